"""A convolution's biases: one number for each output channel."""

import numpy as np

from poplar_core import Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.options import Options
from poplar_core.overloads import is_a, optional_argument
from poplibs_core.poplin.conv_params import ConvParams
from poplibs_core.poplin.product_call import OPTIONS, RESULT_TYPES, PlanningCache
from poplibs_core.poputil.call import Call
from poplibs_core.poputil.estimate import sweep

__all__ = ["add_bias", "convolution_bias_update", "create_biases"]


def _along_channels(call: Call, biases: Tensor, argument: str, activations: Tensor) -> Tensor:
    """The biases, shaped to broadcast over the activations."""
    channels = call.channels(argument, activations, RESULT_TYPES)
    call.tensor("biases", biases, RESULT_TYPES, shape=[channels])
    return biases.reshape([1, channels, *[1] * (activations.rank - 2)])


@optional_argument(2, "params", is_a(ConvParams))
def create_biases(
    graph: Graph,
    activations: Tensor,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
    *,
    params: ConvParams | None = None,
) -> Tensor:
    """A variable with an element for each channel of `activations`. `params` may follow them."""
    call = Call(graph, "poplin.create_biases", debug_context)
    call.options(OPTIONS, options)
    channels = call.channels("activations", activations, RESULT_TYPES)
    return call.output(activations.type, [channels])


def add_bias(
    graph: Graph, activations: Tensor, biases: Tensor, prog: Sequence, debug_context: Context = None
) -> None:
    """Add each bias to its channel of `activations`, [batch, channels, field...], in place."""
    call = Call(graph, "poplin.add_bias", debug_context)
    biases = _along_channels(call, biases, "activations", activations)
    call.tensor("activations", activations, written=True)
    cost = sweep(activations, [biases])
    call.add(
        prog, lambda _, biases, out: np.add(out, biases, out=out), [biases], [activations], cost, updates=True
    )


def convolution_bias_update(
    graph: Graph,
    z_deltas: Tensor,
    biases: Tensor,
    scale: float | Tensor,
    options: Options,
    prog: Sequence,
    debug_context: Context = None,
) -> None:
    """biases += scale * their gradient, which is the sum of `z_deltas` in each channel."""
    call = Call(graph, "poplin.convolution_bias_update", debug_context)
    call.options(OPTIONS, options)
    shaped = _along_channels(call, call.tensor("biases", biases, written=True), "z_deltas", z_deltas)
    inputs = [z_deltas, call.scalar("scale", scale, RESULT_TYPES)]
    others = (0, *range(2, z_deltas.rank))

    def kernel(_: object, deltas: np.ndarray, scale: np.ndarray, biases: np.ndarray) -> None:
        biases += scale * deltas.sum(others, keepdims=True)

    call.add(prog, kernel, inputs, [shaped], sweep(z_deltas, inputs, [shaped]), updates=True)
