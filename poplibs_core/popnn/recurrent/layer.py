"""What LSTMs and GRUs share: their sizes, their variables, and the steps that run a cell over a sequence."""

from collections.abc import Iterator
from collections.abc import Sequence as Many
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from gclsim_core.names import suggestion
from gclsim_core.units import ceil_div
from poplar_core import ApplicationRuntimeError, Cost, Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Option, Options, boolean, choice, decimal, integer, without_effect
from poplibs_core.poplin.conv_params import ConvParams
from poplibs_core.poplin.product_call import RESULT_TYPES, ProductCall
from poplibs_core.popnn.non_linearity import Activation, NonLinearityType, activation_by_output
from poplibs_core.popnn.recurrent.cells import Cell, State
from poplibs_core.poputil.call import INTEGERS

__all__ = ["Layer", "RecurrentParams", "RecurrentWeights"]

_PLANNING = ("availableMemoryProportion", "partialsType")
_OPTIONS = {
    "availableMemoryProportion": Option(decimal(0, 1)),
    "partialsType": Option(choice("half", "float")),
    # The rest trade PopLibs' code and memory for its speed.
    **without_effect(boolean, "disableWUPartialInterleaving inferenceOnly preCalcWeights rnnCodeReuse"),
    **without_effect(integer(0), "numShards rnnStepsPerWU"),
    "recomputationMode": Option(choice("none", "cellAndTanh", "full")),
    "weightAccumulatorsType": Option(choice("half", "float")),
}
_GATE_CYCLES = 14  # For a vector of one gate: its activation function, and the products that use it.


@dataclass
class RecurrentParams:
    """A recurrent layer. As in PopLibs, set the attributes that follow `recurrent_activation` afterwards.

    Parameters
    ----------
    time_steps
        The length of the sequence.
    layer_sizes
        The size of the input and of the output, at each step.
    var_time_steps
        A tensor of one integer, or of one for each sequence: how many of the steps to take when the
        program runs. It may also come straight after `time_steps`.
    output_full_sequence
        Whether the result is every step's output, or only the last.
    """

    data_type: Any
    batch_size: int
    time_steps: int
    layer_sizes: Many[int]
    activation: NonLinearityType | str = NonLinearityType.TANH
    recurrent_activation: NonLinearityType | str = NonLinearityType.SIGMOID
    _: KW_ONLY
    var_time_steps: Tensor | None = None
    output_full_sequence: bool = True
    calc_input_gradients: bool = True
    cell_order: Many[int] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        """A misspelt name would otherwise become a new attribute, and change nothing."""
        if name not in (known := [field.name for field in fields(self)]):
            raise AttributeError(
                f"{type(self).__name__} has no {name!r}; {suggestion(name, known, 'attributes')}"
            )
        super().__setattr__(name, value)

    @property
    def rnn(self) -> Self:
        """PopLibs keeps the sizes in a member of this name."""
        return self

    @property
    def max_time_steps(self) -> int:
        return self.time_steps


@dataclass
class RecurrentWeights:
    """A layer's weights or their gradients. Made with no arguments, it is for a backward pass to fill."""

    input_weights: Any = None
    """[gates, input size, output size]."""
    output_weights: Any = None
    """[gates, output size, output size]."""
    biases: Any = None
    """[gates, output size]; for a GRU with `reset_after`, [gates, 2, output size]."""

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.input_weights, self.output_weights, self.biases))


def _running(lengths: Many[np.ndarray], steps: int, title: str) -> list[np.ndarray | None]:
    """For each step that any sequence takes: which do, as a column, or None if all do."""
    if not lengths:
        return [None] * steps
    limits = lengths[0].astype(np.int64).reshape(-1, 1)
    if ((limits < 0) | (limits > steps)).any():
        raise ApplicationRuntimeError(
            f"{title}: var_time_steps holds {limits.ravel().tolist()}; the most is {steps}"
        )
    return [None if (step < limits).all() else step < limits for step in range(limits.max(initial=0))]


def _where(running: np.ndarray | None, new: State, old: State) -> State:
    return new if running is None else tuple(np.where(running, *pair) for pair in zip(new, old, strict=True))


def _by_gate(steps: np.ndarray) -> np.ndarray:
    """[steps, arrays, batch, size] as [arrays, steps * batch, size]."""
    return steps.swapaxes(0, 1).reshape(steps.shape[1], steps.shape[0] * steps.shape[2], steps.shape[3])


class Layer(ProductCall):
    """One call on a recurrent layer, with its parameters checked."""

    def __init__(
        self, graph: Graph, operation: str, params: Any, kind: Any, debug_context: Context, options: Options
    ) -> None:
        super().__init__(graph, f"popnn.{operation}", debug_context)
        if not isinstance(params, kind):
            raise self.error("params", f"must be a {kind.__name__}, not {params!r}")
        self.params: Any = params
        self.options(_OPTIONS, options)
        self._planning = {name: value for name, value in (options or {}).items() if name in _PLANNING}
        self.type = self.element_type("params.data_type", self.params.data_type, RESULT_TYPES)
        if np.shape(self.params.layer_sizes) != (2,):
            raise self.error("params.layer_sizes", "must be the size of the input and of the output")
        sizes = [self.params.time_steps, self.params.batch_size, *self.params.layer_sizes]
        self.steps, self.batch, self.input_size, self.size = self.whole_numbers("each size in params", sizes)
        self.cell: Cell = self.params.cell(self)
        self.state_shape = self.batch, self.size
        self.input_shape = self.steps, self.batch, self.input_size
        self.output_shape = (
            (self.steps, *self.state_shape) if self.params.output_full_sequence else self.state_shape
        )

    def gate_places(self, gates: int) -> tuple[int, ...]:
        """Where each gate lies in the weights."""
        order = list(self.params.cell_order) or list(range(gates))
        if sorted(order) != list(range(gates)):
            raise self.error("params.cell_order", f"is {order}; it must name each of the {gates} gates once")
        return tuple(order.index(gate) for gate in range(gates))

    def activations(self) -> tuple[Activation, Activation]:
        return (
            activation_by_output(self, "params.activation", self.params.activation),
            activation_by_output(self, "params.recurrent_activation", self.params.recurrent_activation),
        )

    def weight_shapes(self) -> list[tuple[int, ...]]:
        gates, size = self.cell.gates, self.size
        biases = (gates, 2, size) if getattr(self.params, "reset_after", False) else (gates, size)
        return [(gates, self.input_size, size), (gates, size, size), biases]

    def variable(self, shape: Many[int]) -> Tensor:
        return self.output(self.type, shape)

    def operand(self, argument: str, given: Any, shape: Many[int]) -> Tensor:
        return self.tensor(argument, given, [self.type], shape=shape)

    def _weights(self, weights: RecurrentWeights) -> list[Tensor]:
        if not isinstance(weights, RecurrentWeights):
            raise self.error("weights", f"must be what create_weights gives, not {weights!r}")
        named = zip(fields(weights), weights, self.weight_shapes(), strict=True)
        return [self.operand(f"weights.{field.name}", tensor, shape) for field, tensor, shape in named]

    def _lengths(self) -> list[Tensor]:
        lengths = self.params.var_time_steps
        if lengths is not None and self.tensor("params.var_time_steps", lengths, INTEGERS).size not in (
            1,
            self.batch,
        ):
            raise self.error("params.var_time_steps", f"is {lengths}; it needs 1 or {self.batch} elements")
        return [] if lengths is None else [lengths]

    def _saved_shape(self, arrays: int) -> tuple[int, ...]:
        return self.steps, arrays, *self.state_shape

    def _saved(self, given: Any) -> Tensor:
        return self.operand("fwd_intermediates", given, self._saved_shape(self.cell.states + self.cell.kept))

    def _cost(self, rows: int, inner: int, columns: int, times: int) -> Cost:
        """A planned product for each step, each followed by the work on its gates."""
        plan = self.plan(ConvParams(self.type, rows, (), (), inner, columns), self._planning)
        products = self.repeated_product(plan, times)
        target = self.graph.target
        vectors = ceil_div(self.batch * self.size, target.get_vector_width(self.type) * plan.tiles)
        gating = self.steps * (target.sync_cycles + vectors * self.cell.gates * _GATE_CYCLES)
        return replace(
            products, cycles=products.cycles + self.graph.spread(plan.on_tiles(np.full(plan.tiles, gating)))
        )

    def forward(
        self,
        state: Many[Tensor],
        input: Tensor,
        weights: RecurrentWeights,
        intermediates: list[Tensor] | None,
        prog: Sequence,
    ) -> list[Tensor]:
        """The output, and then the rest of the last state."""
        cell, steps, title, full = self.cell, self.steps, self.title, self.params.output_full_sequence
        inputs = [self.operand("input", input, self.input_shape), *self._weights(weights)]
        inputs += [self.operand("the initial state", part, self.state_shape) for part in state]
        lengths = self._lengths()
        results = [self.variable(self.output_shape), *(self.variable(self.state_shape) for _ in state[1:])]
        saved = [] if intermediates is None else [self.variable(self._saved_shape(cell.states + cell.kept))]
        self.hand_back("intermediates", intermediates, saved[0] if saved else None)
        reads = cell.states + len(lengths)
        keeps = bool(saved)

        def kernel(
            _: Replica,
            x: np.ndarray,
            w_in: np.ndarray,
            w_out: np.ndarray,
            biases: np.ndarray,
            *rest: np.ndarray,
        ) -> None:
            now = tuple(rest[: cell.states])
            outputs = rest[reads:]
            running = _running(rest[cell.states : reads], steps, title)
            weighted = (x.reshape(steps * x.shape[1], x.shape[2]) @ w_in).reshape(
                cell.gates, steps, *now[0].shape
            )
            record = (
                outputs[-1] if keeps else np.empty((1, cell.states + cell.kept, *now[0].shape), np.float32)
            )
            for step, alive in enumerate(running):
                kept = record[step if keeps else 0]
                for place, part in enumerate(now if keeps else ()):
                    kept[place] = part
                new = cell.forward(weighted[:, step], now, w_out, biases, kept[cell.states :])
                now = _where(alive, new, now)
                if full:
                    outputs[0][step] = new[0] if alive is None else np.where(alive, new[0], 0)
            record[len(running) :] = 0
            if full:
                outputs[0][len(running) :] = 0
            for out, last in list(zip(outputs, now, strict=False))[1 if full else 0 :]:
                out[...] = last

        cost = self._cost(self.batch, self.input_size + self.size, cell.gates * self.size, steps)
        self.add(prog, kernel, [*inputs, *lengths], [*results, *saved], cost)
        return results

    def backward(
        self,
        saved: Tensor,
        weights: RecurrentWeights,
        output_grad: Tensor,
        last_grad: Many[Tensor | None],
        input_grad: list[Tensor] | None,
        prog: Sequence,
    ) -> tuple[list[Tensor], Tensor]:
        """The gradient of the initial state, and the deltas for `weight_gradients`."""
        cell, steps, title, full = self.cell, self.steps, self.title, self.params.output_full_sequence
        given = {place: part for place, part in enumerate(last_grad) if part is not None}
        inputs = [
            self._saved(saved),
            *self._weights(weights)[:2],
            self.operand("output_grad", output_grad, self.output_shape),
        ]
        inputs += [
            self.operand("the last state's gradient", part, self.state_shape) for part in given.values()
        ]
        lengths = self._lengths()
        places = list(given)
        deltas = self.variable(self._saved_shape(cell.deltas))
        results = [self.variable(self.state_shape) for _ in range(cell.states)]
        if input_grad is not None and not self.params.calc_input_gradients:
            raise self.error("input_grad", "is asked for, but params.calc_input_gradients is False")
        of_input = [] if input_grad is None else [self.variable(self.input_shape)]
        self.hand_back("input_grad", input_grad, of_input[0] if of_input else None)
        reads = len(places) + len(lengths)

        def kernel(
            _: Replica,
            saved: np.ndarray,
            w_in: np.ndarray,
            w_out: np.ndarray,
            d_out: np.ndarray,
            *rest: np.ndarray,
        ) -> None:
            deltas, *outputs = rest[reads:]
            running = _running(rest[len(places) : reads], steps, title)
            last = np.zeros((cell.states, *outputs[0].shape), np.float32)
            for place, part in zip(places, rest, strict=False):
                last[place] = part
            last[0] += 0 if full else d_out
            now = tuple(last)
            deltas[len(running) :] = 0
            for step, alive in reversed(list(enumerate(running))):
                incoming = (now[0] + d_out[step], *now[1:]) if full else now
                state = tuple(saved[step, : cell.states])
                kept = saved[step, cell.states :]
                now = _where(alive, cell.backward(incoming, state, w_out, kept, deltas[step]), now)
                if alive is not None:
                    np.copyto(deltas[step], 0, where=~alive)
            for out, first in zip(outputs, now, strict=False):
                out[...] = first
            for out in outputs[cell.states :]:
                out[...] = np.tensordot(deltas[:, : cell.gates], w_in, ((1, 3), (0, 2)))

        columns = self.size + (self.input_size if of_input else 0)
        cost = self._cost(self.batch, cell.gates * self.size, columns, steps)
        self.add(prog, kernel, [*inputs, *lengths], [deltas, *results, *of_input], cost)
        return results, deltas

    def weight_gradients(self, saved: Tensor, deltas: Tensor, input: Tensor, prog: Sequence) -> list[Tensor]:
        cell, rows = self.cell, self.steps * self.batch
        inputs = [
            self._saved(saved),
            self.operand("bwd_intermediates", deltas, self._saved_shape(cell.deltas)),
        ]
        inputs.append(self.operand("input", input, self.input_shape))
        results = [self.variable(shape) for shape in self.weight_shapes()]

        def kernel(
            _: Replica, saved: np.ndarray, deltas: np.ndarray, x: np.ndarray, *outputs: np.ndarray
        ) -> None:
            d_in, d_out, d_biases = outputs
            deltas = _by_gate(deltas)
            np.matmul(x.reshape(rows, x.shape[2]).T, deltas[: cell.gates], out=d_in)
            d_out[...], d_biases[...] = cell.recurrent_gradients(
                _by_gate(saved[:, :1])[0], saved[:, cell.states :], deltas
            )

        cost = self._cost(self.input_size + self.size, rows, cell.gates * self.size, 1)
        self.add(prog, kernel, inputs, results, cost)
        return results
