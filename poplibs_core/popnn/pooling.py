"""Pooling: the maximum, the mean or the sum of each window of a field, and its gradient."""

import math
from collections.abc import Iterator
from collections.abc import Sequence as Many
from dataclasses import dataclass
from enum import Enum
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core import Graph, Sequence, Tensor, as_type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Options, boolean, enum_member, without_effect
from poplar_core.overloads import alternative, is_a
from poplibs_core.poputil.call import FLOATS, Call, PoplibsError
from poplibs_core.poputil.estimate import sweep
from poplibs_core.poputil.kernels import blocks

__all__ = ["PoolParams", "PoolingType", "get_output_field_shape", "pool", "pool_input_gradient"]

_OPTIONS = without_effect(
    boolean, "optimizeForSpeed poolUseIntrospectiveMapping useFloatPartialsWhereBeneficial"
)
_INPUTS_AT_A_TIME = 1 << 17  # They are passed over once for each place in a window, so they should be cached.
_LEAST = {
    "input_field_shape": 0,
    "kernel_shape": 1,
    "stride": 1,
    "input_truncation_or_padding_lower": -math.inf,
    "input_truncation_or_padding_upper": -math.inf,
}
"""The lists in a PoolParams, and the least that each may hold."""


class PoolingType(Enum):
    MAX = "max"
    AVG = "avg"
    SUM = "sum"


@dataclass(frozen=True)
class PoolParams:
    """A pooling layer. Each list has an entry for each dimension that the window slides over (the field).

    Padding adds places but no values: it never wins a maximum, and a mean does not count it. Negative padding
    takes elements away.

    Examples
    --------
    >>> PoolParams("max", [7, 7], [3, 3], [2, 2], [1, 1], [1, 1], 8, 4, "half").get_output_field_shape()
    (4, 4)
    """

    pooling_type: PoolingType | str
    input_field_shape: Many[int]
    kernel_shape: Many[int]
    stride: Many[int]
    input_truncation_or_padding_lower: Many[int]
    input_truncation_or_padding_upper: Many[int]
    num_channels: int
    batch_size: int
    d_type: Any

    def __post_init__(self) -> None:
        clean = vars(self)  # Frozen once its fields are in one spelling.
        clean.update(pooling_type=enum_member(PoolingType, self.pooling_type), d_type=as_type(self.d_type))
        rank = np.size(self.input_field_shape)
        for name, least in _LEAST.items():
            values = np.array(clean[name])
            if values.shape != (rank,) or values.dtype.kind not in "iu" or (values < least).any():
                bound = f" from {least} up" if least >= 0 else ""
                raise PoplibsError(
                    f"pooling: {name} is {clean[name]!r}; it needs an integer{bound} for each "
                    "dimension of the field"
                )
            clean[name] = tuple(values.tolist())
        if min(self.get_output_field_shape()) < 1:
            raise PoplibsError(
                f"pooling: kernel_shape {list(self.kernel_shape)} exceeds the padded field {self._padded()}"
            )

    def _padded(self) -> list[int]:
        sides = self.input_truncation_or_padding_lower, self.input_truncation_or_padding_upper
        return [sum(parts) for parts in zip(self.input_field_shape, *sides, strict=True)]

    def get_num_field_dims(self) -> int:
        return len(self.input_field_shape)

    def get_output_field_shape(self) -> tuple[int, ...]:
        """How many windows fit along each dimension."""
        sizes = zip(self._padded(), self.kernel_shape, self.stride, strict=True)
        return tuple((size - kernel) // stride + 1 for size, kernel, stride in sizes)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.batch_size, self.num_channels, *self.input_field_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.batch_size, self.num_channels, *self.get_output_field_shape()


get_output_field_shape = PoolParams.get_output_field_shape

_Tap = tuple[slice, slice]
"""For one place along one dimension of the window: the inputs that it meets, and the outputs they feed."""


def _taps(params: PoolParams) -> list[list[_Tap]]:
    """For each dimension of the field. Leaving padding out of the slices saves making a padded copy."""
    found = []
    for d, outputs in enumerate(params.get_output_field_shape()):
        size = params.input_field_shape[d]
        stride = params.stride[d]
        lower = params.input_truncation_or_padding_lower[d]
        taps = []
        for shift in range(-lower, params.kernel_shape[d] - lower):
            first = max(ceil_div(-shift, stride), 0)
            end = min(ceil_div(size - shift, stride), outputs)
            if first < end:
                met = slice(first * stride + shift, (end - 1) * stride + shift + 1, stride)
                taps.append((met, slice(first, end)))
        found.append(taps)
    return found


def _window_sizes(params: PoolParams) -> np.ndarray:
    """How many real elements lie in the window of each place in the output field."""
    sizes = np.ones((), np.float32)
    for outputs, taps in zip(params.get_output_field_shape(), _taps(params), strict=True):
        along = np.zeros(outputs, np.float32)
        for _, fed in taps:
            along[fed] += 1
        sizes = np.multiply.outer(sizes, along)
    return sizes


def _in_batches(planes: np.ndarray) -> Iterator[slice]:
    return blocks(len(planes), _INPUTS_AT_A_TIME // max(math.prod(planes.shape[1:]), 1))


def _slide(
    x: np.ndarray, taps: list[list[_Tap]], field: Many[int], combine: np.ufunc, start: float
) -> np.ndarray:
    """Combine the first slice of each tap into its second, for [planes, field...], a dimension at a time."""
    for axis, (along, length) in enumerate(zip(taps, field, strict=True), 1):
        before = (slice(None),) * axis
        if length == 1 and len(along) == x.shape[axis] > 1:  # One window of all of it, as in global pooling.
            x = combine.reduce(x, axis, keepdims=True)
            continue
        first_two = along[:2]
        if [target for _, target in first_two] == [slice(0, length)] * 2:  # They leave nothing to initialise.
            result = combine(*(x[(*before, source)] for source, _ in first_two))
            along = along[2:]
        else:
            result = np.full((*x.shape[:axis], length, *x.shape[axis + 1 :]), start, x.dtype)
        for source, target in along:
            part = result[(*before, target)]
            combine(part, x[(*before, source)], out=part)
        x = result
    return x


def _checked(call: Call, params: PoolParams, options: Options) -> PoolParams:
    call.options(_OPTIONS, options)
    if not isinstance(params, PoolParams):
        raise call.error("params", f"must be a PoolParams, not {params!r}")
    call.element_type("params.d_type", params.d_type, FLOATS)
    return params


def _planes(*tensors: Tensor) -> list[Tensor]:
    return [t.flatten(0, 2) for t in tensors]


def pool(
    graph: Graph,
    params: PoolParams,
    input: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    """The maximum, the mean or the sum of each window.

    Parameters
    ----------
    input
        [batch, channels, field...].

    Returns
    -------
    A new tensor, [batch, channels, output field...]. A window that holds only padding gives 0.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popnn
    >>> box = Sandbox()
    >>> params = popnn.pooling.PoolParams("max", [4], [2], [2], [0], [0], 1, 1, "float")
    >>> x = box.variable([[[1.0, 3.0, 8.0, 2.0]]])
    >>> box.read(popnn.pooling.pool(box.graph, params, x, box.prog)).tolist()
    [[[3.0, 8.0]]]
    """
    call = Call(graph, "popnn.pooling.pool", debug_context)
    call.tensor("input", input, FLOATS, shape=_checked(call, params, options).input_shape)
    out = call.output(params.d_type, params.output_shape)
    taps = _taps(params)
    sizes = _window_sizes(params)
    combine, start = (np.maximum, -np.inf) if params.pooling_type is PoolingType.MAX else (np.add, 0.0)
    divisors = np.maximum(sizes, 1) if params.pooling_type is PoolingType.AVG else None

    def kernel(_: Replica, x: np.ndarray, out: np.ndarray) -> None:
        for some in _in_batches(x):
            pooled = _slide(x[some], taps, sizes.shape, combine, start)
            out[some] = pooled if divisors is None else pooled / divisors
        if not sizes.all():
            out[:, sizes == 0] = 0

    cost = sweep(out, [input], cycles=math.prod(params.kernel_shape))
    call.add(prog, kernel, _planes(input), _planes(out), cost)
    return out


def _spread_gradient(
    graph: Graph,
    params: PoolParams,
    fwd_chans_per_group: int,
    pooled_gradient: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    call = Call(graph, "popnn.pooling.pool_input_gradient", debug_context)
    call.tensor(
        "pooled_gradient", pooled_gradient, FLOATS, shape=_checked(call, params, options).output_shape
    )
    if params.pooling_type is PoolingType.MAX:
        raise call.error("params", "is for MAX, whose gradient needs the input and the pooled tensor too")
    backwards = [[(fed, met) for met, fed in along] for along in _taps(params)]
    divisors = (
        np.maximum(_window_sizes(params), 1) if params.pooling_type is PoolingType.AVG else np.float32(1)
    )
    out = call.output(params.d_type, params.input_shape)

    def kernel(_: Replica, gradient: np.ndarray, out: np.ndarray) -> None:
        for some in _in_batches(out):
            out[some] = _slide(gradient[some] / divisors, backwards, out.shape[1:], np.add, 0.0)

    cost = sweep(out, [pooled_gradient], cycles=_windows_per_input(params))
    call.add(prog, kernel, _planes(pooled_gradient), _planes(out), cost)
    return out


def _windows_per_input(params: PoolParams) -> int:
    return math.prod(map(ceil_div, params.kernel_shape, params.stride))


@alternative(2, is_a(Integral), _spread_gradient)
def pool_input_gradient(
    graph: Graph,
    params: PoolParams,
    input: Tensor,
    pooled: Tensor,
    pooled_gradient: Tensor,
    use_scaled_gradient: bool,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    """The gradient of a pooling layer's input.

    AVG and SUM need only `pool_input_gradient(graph, params, fwd_chans_per_group, pooled_gradient, prog)`,
    where the integer has no effect.

    Parameters
    ----------
    input, pooled
        What the forward pass was given, and what it gave.
    use_scaled_gradient
        For MAX: whether elements that tie in a window share its gradient, or each have all of it.
    """
    call = Call(graph, "popnn.pooling.pool_input_gradient", debug_context)
    call.tensor("input", input, FLOATS, shape=_checked(call, params, options).input_shape)
    for argument, tensor in ("pooled", pooled), ("pooled_gradient", pooled_gradient):
        call.tensor(argument, tensor, FLOATS, shape=params.output_shape)
    if params.pooling_type is not PoolingType.MAX:
        return _spread_gradient(graph, params, 1, pooled_gradient, prog, debug_context, options)
    places = [[(..., *side) for side in zip(*place, strict=True)] for place in product(*_taps(params))]
    out = call.output(params.d_type, params.input_shape, [input])

    def route(x: np.ndarray, pooled: np.ndarray, gradient: np.ndarray, out: np.ndarray) -> None:
        winners = [x[met] == pooled[fed] for met, fed in places]
        if use_scaled_gradient:
            ties = np.zeros_like(gradient)
            for won, (_, fed) in zip(winners, places, strict=True):
                ties[fed] += won
            gradient = gradient / np.maximum(ties, 1)
        out[...] = 0
        for won, (met, fed) in zip(winners, places, strict=True):
            out[met] += won * gradient[fed]

    def kernel(_: Replica, *arrays: np.ndarray) -> None:
        for some in _in_batches(arrays[0]):
            route(*(array[some] for array in arrays))

    inputs = [input, pooled, pooled_gradient]
    cost = sweep(out, inputs, cycles=3 * _windows_per_input(params))
    call.add(prog, kernel, _planes(*inputs), _planes(out), cost)
    return out
