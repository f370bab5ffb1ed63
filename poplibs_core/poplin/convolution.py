"""Convolutions: the forward pass, the backward pass and the weight update."""

from typing import Any, TextIO

import numpy as np

from poplar_core import Copy, Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.options import Options
from poplar_core.overloads import optional_argument
from poplibs_core.poplin.conv_params import ConvParams, get_weight_update_params
from poplibs_core.poplin.planner import Plan
from poplibs_core.poplin.product_call import OPERAND_TYPES, OPTIONS, RESULT_TYPES, PlanningCache, ProductCall
from poplibs_core.poplin.products import HalfPartials, correlate

__all__ = [
    "calculate_weight_deltas",
    "convolution",
    "convolution_weight_update",
    "convolution_with_output",
    "create_conv_output",
    "create_input",
    "create_weights",
    "report_plan_estimated_costs",
    "report_plan_info",
    "weights_transpose_chans_flip_xy",
]


class _ConvolutionCall(ProductCall):
    def __init__(self, graph: Graph, name: str, params: ConvParams, debug_context: Context = None) -> None:
        super().__init__(graph, f"poplin.{name}", debug_context)
        if not isinstance(params, ConvParams):
            raise self.error("params", f"must be a ConvParams, not {type(params).__name__}")
        self.type = self.element_type("the convolution's input type", params.input_type, OPERAND_TYPES)

    def operand(self, argument: str, given: Tensor, shape: tuple[int, ...]) -> None:
        self.tensor(argument, given, OPERAND_TYPES, shape=shape)
        self.same_type(argument, given, "the input type of params", self.type)


def _convolve(
    call: _ConvolutionCall,
    inputs: Tensor,
    weights: Tensor,
    out: Tensor,
    params: ConvParams,
    transpose_and_flip_weights: bool,
    prog: Sequence,
    options: Options,
) -> None:
    groups, outs, ins, *kernel = params.weights_shape
    call.operand("inputs", inputs, params.input_shape)
    channels = (ins, outs) if transpose_and_flip_weights else (outs, ins)
    call.operand("weights", weights, (groups, *channels, *kernel))

    def product(
        inputs: np.ndarray, weights: np.ndarray, out: np.ndarray, partials: HalfPartials | None
    ) -> None:
        if transpose_and_flip_weights:
            weights = np.flip(weights.swapaxes(1, 2), tuple(range(3, weights.ndim)))
        out[...] = correlate(inputs, weights, params, partials)

    call.add_product(prog, call.plan(params, options), product, inputs, weights, out)


def convolution(
    graph: Graph,
    inputs: Tensor,
    weights: Tensor,
    params: ConvParams,
    transpose_and_flip_weights: bool,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """Slide the weights over the inputs, as a convolutional layer does.

    Parameters
    ----------
    inputs
        [batch, groups * input channels, field...].
    weights
        [groups, output channels, input channels, kernel...].
    transpose_and_flip_weights
        True for the backward pass, with `get_gradient_params(params)` and the forward pass's weights.

    Returns
    -------
    A new tensor, [batch, groups * output channels, output field...].

    Raises
    ------
    PoplibsError
        If a tensor's shape or type is not the one that `params` gives.

    Examples
    --------
    >>> from poplibs_core import Sandbox, poplin
    >>> box = Sandbox()
    >>> params = poplin.ConvParams("float", 1, [4], [2], 1, 1)
    >>> x, weights = box.variable([[[1.0, 2.0, 4.0, 8.0]]]), box.variable([[[[-1.0, 1.0]]]])
    >>> box.read(poplin.convolution(box.graph, x, weights, params, False, box.prog)).tolist()
    [[[1.0, 2.0, 4.0]]]
    """
    call = _ConvolutionCall(graph, "convolution", params, debug_context)
    out = call.output(params.output_type, params.output_shape)
    _convolve(call, inputs, weights, out, params, transpose_and_flip_weights, prog, options)
    return out


def convolution_with_output(
    graph: Graph,
    inputs: Tensor,
    weights: Tensor,
    out: Tensor,
    params: ConvParams,
    transpose_and_flip_weights: bool,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> None:
    """`convolution`, into a tensor that exists."""
    call = _ConvolutionCall(graph, "convolution_with_output", params, debug_context)
    call.tensor("out", out, [params.output_type], shape=params.output_shape, written=True)
    _convolve(call, inputs, weights, out, params, transpose_and_flip_weights, prog, options)


def weights_transpose_chans_flip_xy(
    graph: Graph,
    weights_in: Tensor,
    weights_out: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> None:
    """Copy forward weights into those of the backward pass, with channels swapped and kernels reversed."""
    call = ProductCall(graph, "poplin.weights_transpose_chans_flip_xy", debug_context)
    call.options(OPTIONS, options)
    turned = call.tensor("weights_in", weights_in).dim_shuffle_partial([1], [2])
    for dimension in range(3, turned.rank):
        turned = turned.reverse(dimension)
    call.tensor("weights_out", weights_out, [turned.type], shape=turned.shape, written=True)
    call.append(prog, Copy(turned, weights_out, call.name))


def _weight_deltas(
    call: _ConvolutionCall,
    deltas: Tensor,
    activations: Tensor,
    params: ConvParams,
    prog: Sequence,
    options: Options,
    out: Tensor | None = None,
    scale: Tensor | None = None,
) -> Tensor:
    call.operand("z_deltas", deltas, params.output_shape)
    call.operand("activations", activations, params.input_shape)
    update = get_weight_update_params(params)
    plan = call.plan(update, options)
    batch = params.batch_size
    groups, outs, ins, *kernel = params.weights_shape

    def product(
        inputs: np.ndarray, deltas: np.ndarray, out: np.ndarray, partials: HalfPartials | None
    ) -> None:
        inputs = inputs.reshape(batch, groups, ins, *params.input_field_shape).swapaxes(0, 2)
        deltas = np.moveaxis(deltas.reshape(batch, groups, outs, *params.output_field_shape), 0, 2)
        result = correlate(inputs.reshape(update.input_shape), deltas, update, partials)
        out[...] = np.moveaxis(result.reshape(ins, groups, outs, *kernel), 0, 2)

    out = call.output(params.output_type, params.weights_shape) if out is None else out
    call.add_product(prog, plan, product, activations, deltas, out, scale)
    return out


def calculate_weight_deltas(
    graph: Graph,
    z_deltas: Tensor,
    activations: Tensor,
    params: ConvParams,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """The gradient of a convolution's weights, as a new tensor of their shape.

    Parameters
    ----------
    z_deltas
        The gradient of the forward pass's output.
    activations, params
        The forward pass's input and parameters.
    """
    call = _ConvolutionCall(graph, "calculate_weight_deltas", params, debug_context)
    return _weight_deltas(call, z_deltas, activations, params, prog, options)


def convolution_weight_update(
    graph: Graph,
    z_deltas: Tensor,
    weights: Tensor,
    activations: Tensor,
    params: ConvParams,
    scale: float | Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> None:
    """weights += scale * their gradient, which is what `calculate_weight_deltas` gives.

    For gradient descent, the scale is the negated learning rate.
    """
    call = _ConvolutionCall(graph, "convolution_weight_update", params, debug_context)
    call.tensor("weights", weights, RESULT_TYPES, shape=params.weights_shape, written=True)
    factor = call.scalar("scale", scale, RESULT_TYPES)
    _weight_deltas(call, z_deltas, activations, params, prog, options, out=weights, scale=factor)


@optional_argument(0, "out", lambda rest: hasattr(rest[0], "write"))
def report_plan_info(
    graph: Graph,
    params: ConvParams,
    options: Options = None,
    cache: PlanningCache | None = None,
    *,
    out: TextIO | None = None,
) -> Plan:
    """The plan that this convolution would get. It is printed to `out`, which may come first."""
    plan = _ConvolutionCall(graph, "report_plan_info", params).plan(params, options)
    if out is not None:
        print(plan, file=out)
    return plan


report_plan_estimated_costs = report_plan_info
"""A plan has the `cycles` and the `memory` of PopLibs' PlanCosts."""


def create_input(
    graph: Graph,
    params: ConvParams,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
    *,
    metadata: Any = None,
) -> Tensor:
    """A variable for a convolution's input, spread evenly. QUARTER takes its FP8 `metadata`."""
    call = _ConvolutionCall(graph, "create_input", params, debug_context)
    call.plan(params, options)
    return call.output(call.type, params.input_shape, metadata=metadata)


def create_weights(
    graph: Graph,
    params: ConvParams,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
    *,
    metadata: Any = None,
) -> Tensor:
    """A variable for a convolution's weights, spread evenly. QUARTER takes its FP8 `metadata`."""
    call = _ConvolutionCall(graph, "create_weights", params, debug_context)
    call.plan(params, options)
    return call.output(call.type, params.weights_shape, metadata=metadata)


def create_conv_output(
    graph: Graph,
    params: ConvParams,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """A variable for a convolution's result, spread evenly."""
    call = _ConvolutionCall(graph, "create_conv_output", params, debug_context)
    call.plan(params, options)
    return call.output(params.output_type, params.output_shape)
