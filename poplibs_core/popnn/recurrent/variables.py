"""The variables that LSTMs and GRUs create in the same way. `lstm` and `gru` both offer these."""

from poplar_core import Graph, Tensor
from poplar_core.debug import Context
from poplar_core.options import Options
from poplibs_core.poplin.product_call import PlanningCache
from poplibs_core.popnn.recurrent.layer import RecurrentLayer
from poplibs_core.popnn.recurrent.params import RecurrentParams

__all__ = ["create_initial_output", "create_input", "create_weights_biases", "create_weights_kernel"]


def create_input(
    graph: Graph,
    params: RecurrentParams,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """A variable for the input: [time steps, batch, input size]."""
    layer = RecurrentLayer(graph, "create_input", params, RecurrentParams, debug_context, options)
    return layer.variable(layer.input_shape)


def create_weights_kernel(
    graph: Graph,
    params: RecurrentParams,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> tuple[Tensor, ...]:
    """Variables for the input weights and for the output weights."""
    layer = RecurrentLayer(graph, "create_weights_kernel", params, RecurrentParams, debug_context, options)
    return tuple(map(layer.variable, layer.weight_shapes()[:2]))


def create_weights_biases(
    graph: Graph,
    params: RecurrentParams,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """A variable for the biases."""
    layer = RecurrentLayer(graph, "create_weights_biases", params, RecurrentParams, debug_context, options)
    return layer.variable(layer.weight_shapes()[2])


def create_initial_output(
    graph: Graph,
    params: RecurrentParams,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """A variable for one part of the state before the first step: [batch, output size]."""
    layer = RecurrentLayer(graph, "create_initial_output", params, RecurrentParams, debug_context, options)
    return layer.variable(layer.state_shape)
