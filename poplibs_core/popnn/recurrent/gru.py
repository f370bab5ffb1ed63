"""Gated recurrent units, forward and backward.

Where C++ gives a result through a pointer, pass a list for the tensor to be put in, or None to go without.
"""

from dataclasses import KW_ONLY, dataclass
from enum import IntEnum

from poplar_core import Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.options import Options
from poplar_core.overloads import is_a, optional_argument
from poplibs_core.poplin.product_call import PlanningCache
from poplibs_core.popnn.recurrent.cells import GruCell
from poplibs_core.popnn.recurrent.layer import RecurrentLayer
from poplibs_core.popnn.recurrent.params import RecurrentParams, RecurrentWeights
from poplibs_core.popnn.recurrent.variables import (
    create_initial_output,
    create_input,
    create_weights_biases,
    create_weights_kernel,
)

__all__ = [
    "BASIC_GRU_CELL_NUM_UNITS",
    "BasicGruCellUnit",
    "GruParams",
    "GruWeights",
    "create_initial_state",
    "create_input",
    "create_weights",
    "create_weights_biases",
    "create_weights_kernel",
    "get_default_basic_gru_cell_order",
    "gru_bwd",
    "gru_bwd_with_wu",
    "gru_fwd",
    "gru_wu",
]


class BasicGruCellUnit(IntEnum):
    """The gates, in their default order. `params.cell_order` lists them as they lie in the weights."""

    BASIC_GRU_CELL_RESET_GATE = 0
    BASIC_GRU_CELL_UPDATE_GATE = 1
    BASIC_GRU_CELL_CANDIDATE = 2


BASIC_GRU_CELL_NUM_UNITS = len(BasicGruCellUnit)


def get_default_basic_gru_cell_order() -> list[BasicGruCellUnit]:
    """The order that an empty `params.cell_order` means."""
    return list(BasicGruCellUnit)


@dataclass
class GruParams(RecurrentParams):
    """A GRU. RecurrentParams describes its attributes."""

    _: KW_ONLY
    reset_after: bool = False
    """Whether the reset gate acts after the candidate's output weights, as in PyTorch, or before them."""

    def cell(self, layer: RecurrentLayer) -> GruCell:
        return GruCell(layer.gate_places(GruCell.gates), *layer.activations(), bool(self.reset_after))


GruParams.__init__ = optional_argument(4, "var_time_steps", is_a(Tensor))(GruParams.__init__)  # type: ignore[method-assign]


class GruWeights(RecurrentWeights):
    """The weights and biases of a GRU's two gates and its candidate, or their gradients."""


def create_weights(
    graph: Graph,
    params: GruParams,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> GruWeights:
    """Variables for all the weights and biases."""
    layer = RecurrentLayer(graph, "gru.create_weights", params, GruParams, debug_context, options)
    return GruWeights(*map(layer.variable, layer.weight_shapes()))


create_initial_state = create_initial_output


def gru_fwd(
    graph: Graph,
    params: GruParams,
    state_init: Tensor,
    input: Tensor,
    weights: GruWeights,
    intermediates: list[Tensor] | None,
    fwd_prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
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
    [time steps, batch, output size], with zeros past the end of a sequence; or only the last step's output,
    if `params.output_full_sequence` is False.
    """
    layer = RecurrentLayer(graph, "gru.gru_fwd", params, GruParams, debug_context, options)
    return layer.forward([state_init], input, weights, intermediates, fwd_prog)[0]


def gru_bwd(
    graph: Graph,
    params: GruParams,
    prog: Sequence,
    fwd_output_init: Tensor,
    fwd_intermediates: Tensor,
    weights: GruWeights,
    input: Tensor,
    output: Tensor,
    output_grad: Tensor,
    input_grad: list[Tensor] | None,
    bwd_intermediates: list[Tensor] | None,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """Carry gradients back through the sequence.

    Parameters
    ----------
    fwd_output_init, input, output
        Those of the forward pass. They are not read, since `fwd_intermediates` holds all that is needed.
    output_grad
        The gradient of the forward pass's output.
    input_grad
        A list that is given the gradient of the input.
    bwd_intermediates
        A list that is given the tensor that `gru_wu` needs.

    Returns
    -------
    The gradient of the initial state.
    """
    layer = RecurrentLayer(graph, "gru.gru_bwd", params, GruParams, debug_context, options)
    (state_grad,), deltas = layer.backward(fwd_intermediates, weights, output_grad, [], input_grad, prog)
    layer.hand_back("bwd_intermediates", bwd_intermediates, deltas)
    return state_grad


def gru_wu(
    graph: Graph,
    params: GruParams,
    prog: Sequence,
    fwd_output_init: Tensor,
    fwd_intermediates: Tensor,
    bwd_intermediates: Tensor,
    weights: GruWeights,
    input: Tensor,
    output: Tensor,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> GruWeights:
    """The gradients of the weights, from the intermediates of the two passes. "WU" is the weight update."""
    layer = RecurrentLayer(graph, "gru.gru_wu", params, GruParams, debug_context, options)
    return GruWeights(*layer.weight_gradients(fwd_intermediates, bwd_intermediates, input, prog))


def gru_bwd_with_wu(
    graph: Graph,
    params: GruParams,
    prog: Sequence,
    fwd_output_init: Tensor,
    fwd_intermediates: Tensor,
    weights: GruWeights,
    input: Tensor,
    output: Tensor,
    output_grad: Tensor,
    input_grad: list[Tensor] | None,
    weights_grad: GruWeights,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """`gru_bwd` and then `gru_wu`, whose results are put in `weights_grad`, an empty `GruWeights()`."""
    layer = RecurrentLayer(graph, "gru.gru_bwd_with_wu", params, GruParams, debug_context, options)
    (state_grad,) = layer.backward_with_weights(
        fwd_intermediates, weights, input, output_grad, [], input_grad, weights_grad, prog
    )
    return state_grad
