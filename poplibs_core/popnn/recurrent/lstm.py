"""Long short-term memory layers, forward and backward.

Where C++ gives a result through a pointer, pass a list for the tensor to be put in, or None to go without.
"""

from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from typing import NamedTuple

from poplar_core import Graph, Sequence, Tensor, concat
from poplar_core.debug import Context
from poplar_core.options import Options
from poplar_core.overloads import is_a, optional_argument
from poplibs_core.poplin.product_call import PlanningCache
from poplibs_core.popnn.recurrent.cells import LstmCell
from poplibs_core.popnn.recurrent.layer import RecurrentLayer
from poplibs_core.popnn.recurrent.params import RecurrentParams, RecurrentWeights
from poplibs_core.popnn.recurrent.variables import (
    create_initial_output,
    create_input,
    create_weights_biases,
    create_weights_kernel,
)
from poplibs_core.poputil.call import FLOATS, Call
from poplibs_core.poputil.estimate import sweep

__all__ = [
    "BASIC_LSTM_CELL_NUM_UNITS",
    "BasicLstmCellUnit",
    "LstmParams",
    "LstmState",
    "LstmWeights",
    "create_initial_cell_state",
    "create_initial_output",
    "create_initial_state",
    "create_input",
    "create_weights",
    "create_weights_biases",
    "create_weights_kernel",
    "get_default_basic_lstm_cell_order",
    "lstm_bwd",
    "lstm_bwd_with_wu",
    "lstm_fwd",
    "lstm_wu",
    "zero_initial_state",
]


class BasicLstmCellUnit(IntEnum):
    """The gates, in their default order. `params.cell_order` lists them as they lie in the weights."""

    BASIC_LSTM_CELL_FORGET_GATE = 0
    BASIC_LSTM_CELL_INPUT_GATE = 1
    BASIC_LSTM_CELL_CANDIDATE = 2
    BASIC_LSTM_CELL_OUTPUT_GATE = 3


BASIC_LSTM_CELL_NUM_UNITS = len(BasicLstmCellUnit)


def get_default_basic_lstm_cell_order() -> list[BasicLstmCellUnit]:
    """The order that an empty `params.cell_order` means."""
    return list(BasicLstmCellUnit)


@dataclass
class LstmParams(RecurrentParams):
    """An LSTM. RecurrentParams describes its attributes."""

    _: KW_ONLY
    preserve_final_state: bool = False
    """No effect: the last state is always that of each sequence's own last step."""

    def cell(self, layer: RecurrentLayer) -> LstmCell:
        return LstmCell(layer.gate_places(LstmCell.gates), *layer.activations())


LstmParams.__init__ = optional_argument(4, "var_time_steps", is_a(Tensor))(LstmParams.__init__)  # type: ignore[method-assign]


class LstmWeights(RecurrentWeights):
    """The weights and biases of an LSTM's four gates, or their gradients."""


class LstmState(NamedTuple):
    """What one step hands to the next, or its gradient. Both are [batch, output size]."""

    output: Tensor
    cell_state: Tensor

    def get_as_tensor(self) -> Tensor:
        return concat([part.expand([0]) for part in self])


def create_weights(
    graph: Graph,
    params: LstmParams,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> LstmWeights:
    """Variables for all the weights and biases."""
    layer = RecurrentLayer(graph, "lstm.create_weights", params, LstmParams, debug_context, options)
    return LstmWeights(*map(layer.variable, layer.weight_shapes()))


create_initial_cell_state = create_initial_output


def create_initial_state(
    graph: Graph,
    params: LstmParams,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> LstmState:
    """Variables for the state before the first step."""
    layer = RecurrentLayer(graph, "lstm.create_initial_state", params, LstmParams, debug_context, options)
    return LstmState(layer.variable(layer.state_shape), layer.variable(layer.state_shape))


def zero_initial_state(
    graph: Graph, initial_state: LstmState, prog: Sequence, debug_context: Context = None
) -> None:
    """Add a step that sets both halves of a state to zero."""
    call = Call(graph, "popnn.lstm.zero_initial_state", debug_context)
    for part in initial_state:
        call.tensor("initial_state", part, FLOATS, written=True)
        call.add(prog, lambda _, out: out.fill(0), [], [part], sweep(part), raw=True)


def lstm_fwd(
    graph: Graph,
    params: LstmParams,
    state_init: LstmState,
    input: Tensor,
    weights: LstmWeights,
    intermediates: list[Tensor] | None,
    fwd_prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> tuple[Tensor, Tensor]:
    """Run the layer over a batch of sequences.

    Parameters
    ----------
    state_init, weights
        Of the shapes that `create_initial_state` and `create_weights` give.
    input
        [time steps, batch, input size].
    intermediates
        For training, a list that is given the tensor that the backward pass needs.

    Returns
    -------
    The output, and the last cell state. The output is [time steps, batch, output size], with zeros past the
    end of a sequence; or only the last step's, if `params.output_full_sequence` is False.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popnn
    >>> box = Sandbox()
    >>> lstm = popnn.lstm
    >>> params = lstm.LstmParams("float", batch_size=8, time_steps=5, layer_sizes=[3, 16])
    >>> x, weights = lstm.create_input(box.graph, params), lstm.create_weights(box.graph, params)
    >>> state = lstm.create_initial_state(box.graph, params)
    >>> output, cell_state = lstm.lstm_fwd(box.graph, params, state, x, weights, None, box.prog)
    >>> output.shape, cell_state.shape
    ((5, 8, 16), (8, 16))
    """
    layer = RecurrentLayer(graph, "lstm.lstm_fwd", params, LstmParams, debug_context, options)
    if not isinstance(state_init, tuple | list) or len(state_init) != 2:
        raise layer.error("state_init", f"must be an LstmState, not {state_init!r}")
    output, cell_state = layer.forward(state_init, input, weights, intermediates, fwd_prog)
    return output, cell_state


def _as_state(grad: LstmState | Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """A tensor alone is the gradient of the cell state."""
    return grad if isinstance(grad, LstmState) else (None, grad)


def lstm_bwd(
    graph: Graph,
    params: LstmParams,
    prog: Sequence,
    fwd_state_init: LstmState,
    fwd_intermediates: Tensor,
    weights: LstmWeights,
    input: Tensor,
    output: Tensor,
    output_grad: Tensor,
    last_step_state_grad: LstmState | Tensor | None,
    input_grad: list[Tensor] | None,
    bwd_intermediates: list[Tensor] | None,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> LstmState:
    """Carry gradients back through the sequence.

    Parameters
    ----------
    fwd_state_init, input, output
        Those of the forward pass. They are not read, since `fwd_intermediates` holds all that is needed.
    output_grad
        The gradient of the forward pass's output.
    last_step_state_grad
        The gradient of the last state, or of its cell state alone. None means zeros.
    input_grad
        A list that is given the gradient of the input.
    bwd_intermediates
        A list that is given the tensor that `lstm_wu` needs.

    Returns
    -------
    The gradient of the initial state.
    """
    layer = RecurrentLayer(graph, "lstm.lstm_bwd", params, LstmParams, debug_context, options)
    last = _as_state(last_step_state_grad)
    state_grad, deltas = layer.backward(fwd_intermediates, weights, output_grad, last, input_grad, prog)
    layer.hand_back("bwd_intermediates", bwd_intermediates, deltas)
    return LstmState(*state_grad)


def lstm_wu(
    graph: Graph,
    params: LstmParams,
    prog: Sequence,
    fwd_state_init: LstmState,
    fwd_intermediates: Tensor,
    bwd_intermediates: Tensor,
    weights: LstmWeights,
    input: Tensor,
    output: Tensor,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> LstmWeights:
    """The gradients of the weights, from the intermediates of the two passes. "WU" is the weight update."""
    layer = RecurrentLayer(graph, "lstm.lstm_wu", params, LstmParams, debug_context, options)
    return LstmWeights(*layer.weight_gradients(fwd_intermediates, bwd_intermediates, input, prog))


def lstm_bwd_with_wu(
    graph: Graph,
    params: LstmParams,
    prog: Sequence,
    fwd_state_init: LstmState,
    fwd_intermediates: Tensor,
    weights: LstmWeights,
    input: Tensor,
    output: Tensor,
    output_grad: Tensor,
    last_step_state_grad: LstmState | Tensor | None,
    input_grad: list[Tensor] | None,
    weights_grad: LstmWeights,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> LstmState:
    """`lstm_bwd` and then `lstm_wu`, whose results are put in `weights_grad`, an empty `LstmWeights()`."""
    layer = RecurrentLayer(graph, "lstm.lstm_bwd_with_wu", params, LstmParams, debug_context, options)
    last = _as_state(last_step_state_grad)
    state_grad = layer.backward_with_weights(
        fwd_intermediates, weights, input, output_grad, last, input_grad, weights_grad, prog
    )
    return LstmState(*state_grad)
