"""One call on an LSTM or a GRU: its checks, its variables, and the steps that it adds to a program."""

from collections.abc import Callable
from collections.abc import Sequence as Many
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core import Cost, Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Option, Options, boolean, choice, decimal, integer, without_effect
from poplibs_core.poplin.conv_params import ConvParams
from poplibs_core.poplin.product_call import RESULT_TYPES, ProductCall
from poplibs_core.popnn.non_linearity import Activation, activation_by_output
from poplibs_core.popnn.recurrent.cells import RecurrentCell
from poplibs_core.popnn.recurrent.params import RecurrentWeights
from poplibs_core.popnn.recurrent.passes import backward_pass, forward_pass, weight_gradient_pass
from poplibs_core.poputil.call import INTEGERS

__all__ = ["RecurrentLayer"]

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

_Operands = dict[str, Tensor | Many[Tensor] | None]
"""The tensors of a step, by the keyword that its function takes their arrays as. None is left out."""


class RecurrentLayer(ProductCall):
    """One call on a recurrent layer, with its parameters checked."""

    def __init__(
        self, graph: Graph, operation: str, params: Any, kind: Any, debug_context: Context, options: Options
    ) -> None:
        super().__init__(graph, f"popnn.{operation}", debug_context)
        if not isinstance(params, kind):
            wanted = " or ".join(each.__name__ for each in kind.__subclasses__() or [kind])
            raise self.error("params", f"must be a {wanted}, not {params!r}")
        self.params: Any = params
        self.options(_OPTIONS, options)
        self._planning = {name: value for name, value in (options or {}).items() if name in _PLANNING}
        self.type = self.element_type("params.data_type", self.params.data_type, RESULT_TYPES)
        if np.shape(self.params.layer_sizes) != (2,):
            raise self.error("params.layer_sizes", "must be the size of the input and of the output")
        sizes = [self.params.time_steps, self.params.batch_size, *self.params.layer_sizes]
        self.steps, self.batch, self.input_size, self.size = self.whole_numbers("each size in params", sizes)
        self.cell: RecurrentCell = self.params.cell(self)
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
        gates = self.cell.gates
        size = self.size
        return [(gates, self.input_size, size), (gates, size, size), self.cell.bias_shape(size)]

    def variable(self, shape: Many[int]) -> Tensor:
        return self.output(self.type, shape)

    def operand(self, argument: str, given: Any, shape: Many[int]) -> Tensor:
        return self.tensor(argument, given, [self.type], shape=shape)

    def _weights(self, weights: RecurrentWeights) -> list[Tensor]:
        if not isinstance(weights, RecurrentWeights):
            raise self.error("weights", f"must be what create_weights gives, not {weights!r}")
        named = zip(fields(weights), weights, self.weight_shapes(), strict=True)
        return [self.operand(f"weights.{field.name}", tensor, shape) for field, tensor, shape in named]

    def _lengths(self) -> Tensor | None:
        lengths = self.params.var_time_steps
        if lengths is None:
            return None
        if self.tensor("params.var_time_steps", lengths, INTEGERS).size not in (1, self.batch):
            raise self.error("params.var_time_steps", f"is {lengths}; it needs 1 or {self.batch} elements")
        return lengths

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
        on_tiles = self.graph.spread(plan.on_tiles(np.full(plan.tiles, gating)))
        return replace(products, cycles=products.cycles + on_tiles)

    def _add_pass(
        self, prog: Sequence, function: Callable[..., None], inputs: _Operands, outputs: _Operands, cost: Cost
    ) -> None:
        places: dict[str, int | slice] = {}
        read: list[Tensor] = []
        written: list[Tensor] = []
        for operands, tensors in (inputs, read), (outputs, written):
            for name, operand in operands.items():
                place = len(read) + len(written)
                if isinstance(operand, Tensor):
                    places[name] = place
                    tensors.append(operand)
                elif operand is not None:
                    places[name] = slice(place, place + len(operand))
                    tensors.extend(operand)

        def kernel(_: Replica, *arrays: np.ndarray) -> None:
            function(**{name: arrays[place] for name, place in places.items()})

        self.add(prog, kernel, read, written, cost)

    def forward(
        self,
        state: Many[Tensor],
        input: Tensor,
        weights: RecurrentWeights,
        intermediates: list[Tensor] | None,
        prog: Sequence,
    ) -> list[Tensor]:
        """The output, and then the rest of the last state."""
        cell = self.cell
        inputs: _Operands = {
            "x": self.operand("input", input, self.input_shape),
            "weights": self._weights(weights),
            "state": [self.operand("the initial state", part, self.state_shape) for part in state],
            "lengths": self._lengths(),
        }
        output = self.variable(self.output_shape)
        rest = [self.variable(self.state_shape) for _ in state[1:]]
        saved = None if intermediates is None else self.variable(self._saved_shape(cell.states + cell.kept))
        self.hand_back("intermediates", intermediates, saved)
        outputs: _Operands = {"output": output, "rest_of_last_state": rest, "saved": saved}
        cost = self._cost(self.batch, self.input_size + self.size, cell.gates * self.size, self.steps)
        self._add_pass(prog, partial(forward_pass, cell, self.title), inputs, outputs, cost)
        return [output, *rest]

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
        cell = self.cell
        inputs: _Operands = {
            "saved": self._saved(saved),
            "weights": self._weights(weights)[:2],
            "output_grad": self.operand("output_grad", output_grad, self.output_shape),
        }
        for name, part in zip(["last_output_grad", "last_cell_grad"], last_grad, strict=False):
            if part is not None:
                inputs[name] = self.operand("the last state's gradient", part, self.state_shape)
        inputs["lengths"] = self._lengths()
        if input_grad is not None and not self.params.calc_input_gradients:
            raise self.error("input_grad", "is asked for, but params.calc_input_gradients is False")
        deltas = self.variable(self._saved_shape(cell.deltas))
        state_grad = [self.variable(self.state_shape) for _ in range(cell.states)]
        of_input = None if input_grad is None else self.variable(self.input_shape)
        self.hand_back("input_grad", input_grad, of_input)
        outputs: _Operands = {"deltas": deltas, "state_grad": state_grad, "input_grad": of_input}
        columns = self.size if of_input is None else self.size + self.input_size
        cost = self._cost(self.batch, cell.gates * self.size, columns, self.steps)
        self._add_pass(prog, partial(backward_pass, cell, self.title), inputs, outputs, cost)
        return state_grad, deltas

    def weight_gradients(self, saved: Tensor, deltas: Tensor, input: Tensor, prog: Sequence) -> list[Tensor]:
        """The gradients of the input weights, the output weights and the biases."""
        cell = self.cell
        inputs: _Operands = {
            "saved": self._saved(saved),
            "deltas": self.operand("bwd_intermediates", deltas, self._saved_shape(cell.deltas)),
            "x": self.operand("input", input, self.input_shape),
        }
        grads = [self.variable(shape) for shape in self.weight_shapes()]
        cost = self._cost(self.input_size + self.size, self.steps * self.batch, cell.gates * self.size, 1)
        self._add_pass(prog, partial(weight_gradient_pass, cell), inputs, {"weight_grads": grads}, cost)
        return grads

    def backward_with_weights(
        self,
        saved: Tensor,
        weights: RecurrentWeights,
        input: Tensor,
        output_grad: Tensor,
        last_grad: Many[Tensor | None],
        input_grad: list[Tensor] | None,
        weights_grad: RecurrentWeights,
        prog: Sequence,
    ) -> list[Tensor]:
        """The gradient of the initial state. Those of the weights are put in `weights_grad`."""
        if not isinstance(weights_grad, RecurrentWeights):
            problem = (
                f"is a result, so it must be an empty LstmWeights() or GruWeights(), not {weights_grad!r}"
            )
            raise self.error("weights_grad", problem)
        state_grad, deltas = self.backward(saved, weights, output_grad, last_grad, input_grad, prog)
        grads = self.weight_gradients(saved, deltas, input, prog)
        weights_grad.input_weights, weights_grad.output_weights, weights_grad.biases = grads
        return state_grad
