"""The arithmetic of matrix products and convolutions, on float32 arrays and always through BLAS."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gclsim_core.units import ceil_div
from poplibs_core.poplin.conv_params import ConvParams, InputTransform, Shape
from poplibs_core.poputil.kernels import CACHED_ELEMENTS, blocks

__all__ = ["HalfPartials", "correlate", "multiply"]

PATCH_ELEMENTS = 1 << 21  # Of unrolled input at a time, which bounds a convolution's host memory.


@dataclass(frozen=True)
class HalfPartials:
    """How a sum is rounded when its running totals are halves.

    The sum is shared among `tiles` tiles. Each adds `depth` products in float, and then rounds its running
    total to half. The tiles' totals are added in float.
    """

    depth: int
    tiles: int
    round: Callable[[np.ndarray], object]
    """Rounds float32 values to half in place, as the tiles do."""


def multiply(
    a: np.ndarray, b: np.ndarray, partials: HalfPartials | None = None, out: np.ndarray | None = None
) -> np.ndarray:
    """[groups, m, k] times [groups, k, n]; the groups may be left out."""
    if partials is None or not a.size or not b.size:
        return np.matmul(a, b, out=out)
    *groups, m, k = a.shape
    n = b.shape[-1]
    depth = partials.depth
    roundings = ceil_div(k, depth * partials.tiles)
    tiles = ceil_div(k, depth * roundings)
    if spare := tiles * roundings * depth - k:
        a = np.concatenate([a, np.zeros((*groups, m, spare), a.dtype)], axis=-1)
        b = np.concatenate([b, np.zeros((*groups, spare, n), b.dtype)], axis=-2)
    # Both become [rounding, tile, groups, rows, columns].
    a = np.moveaxis(a.reshape(*groups, m, tiles, roundings, depth), (-2, -3), (0, 1))
    b = np.moveaxis(b.reshape(*groups, tiles, roundings, depth, n), (-3, -4), (0, 1))
    result = np.empty((*groups, m, n), np.float32) if out is None else out
    result[...] = 0
    row_size = math.prod(groups) * n
    # The running totals are passed over once for each rounding, so only as many as the cache holds are kept.
    for rows in blocks(m, max(CACHED_ELEMENTS // row_size, 64)):
        for some_tiles in blocks(tiles, CACHED_ELEMENTS // (row_size * m)):
            total = np.zeros((), np.float32)
            for left, right in zip(a[:, some_tiles, ..., rows, :], b[:, some_tiles], strict=True):
                term = left @ right
                term += total
                partials.round(term)
                total = term
            result[..., rows, :] += total.sum(axis=0)
    return result


def _trim(array: np.ndarray, lower: Shape, upper: Shape, steps: Shape | None = None) -> np.ndarray:
    """A view without so many elements at the two ends of each trailing dimension."""
    parts = zip(array.shape[array.ndim - len(lower) :], lower, upper, steps or [1] * len(lower), strict=True)
    index: Any = (..., *(slice(a, size - b, step) for size, a, b, step in parts))
    return array[index]


def _flip(array: np.ndarray, flags: Shape) -> np.ndarray:
    return np.flip(array, tuple(d - len(flags) for d, flag in enumerate(flags) if flag))


def _transformed(array: np.ndarray, t: InputTransform) -> np.ndarray:
    leading = array.ndim - len(t.dilation)
    kept = _trim(array, t.truncation_lower, t.truncation_upper)
    shape = t.sizes(array.shape[leading:])
    if shape == kept.shape[leading:]:
        return _flip(kept, t.flip)
    padded = np.zeros(array.shape[:leading] + shape, array.dtype)
    _trim(padded, t.padding_lower, t.padding_upper, t.dilation)[...] = kept
    return _flip(padded, t.flip)


def _patches(inputs: np.ndarray, params: ConvParams) -> np.ndarray:
    """A view, [batch, groups, in, kernel..., output...], of the input that each weight meets at each output.

    The kernel's own padding and dilation are never multiplied: its taps are picked out of each window.
    """
    kernel = params.kernel_transform
    output = params.output_transform
    field = range(3, inputs.ndim)
    padded = _transformed(inputs, params.input_transform)
    windows = sliding_window_view(padded, kernel.sizes(params.kernel_shape), tuple(field))
    taps = _trim(_flip(windows, kernel.flip), kernel.padding_lower, kernel.padding_upper, kernel.dilation)
    taps = np.moveaxis(taps, field, range(-len(field), 0))
    return _trim(taps, output.truncation_lower, output.truncation_upper, output.stride)


def correlate(
    inputs: np.ndarray, weights: np.ndarray, params: ConvParams, partials: HalfPartials | None = None
) -> np.ndarray:
    """[batch, groups * in, field...] with [groups, out, in, kernel...], by unrolling into a matrix."""
    batch = params.batch_size
    rank = params.num_field_dims
    groups, outs, ins = weights.shape[:3]
    result = np.zeros((batch, groups, outs, *params.output_field_shape), np.float32)
    computed = _trim(result, params.output_transform.padding_lower, params.output_transform.padding_upper)
    weights = _trim(
        weights, params.kernel_transform.truncation_lower, params.kernel_transform.truncation_upper
    )
    if not computed.size or not weights.size:
        return result.reshape(params.output_shape)
    inputs = inputs.reshape(batch, groups, ins, *params.input_field_shape)
    matrix = weights.reshape(groups, outs, -1)
    kernel = range(3, 3 + rank)
    field = range(3 + rank, 3 + 2 * rank)
    inner = matrix.shape[-1]
    shape = computed.shape[3:]
    row = groups * inner * math.prod(shape[1:])
    # A few images at a time, or a few rows of one.
    bands: list[Any] = [(rows,) for rows in blocks(shape[0], PATCH_ELEMENTS // row)] if rank else [()]
    for some in blocks(batch, PATCH_ELEMENTS // (row * math.prod(shape[:1]))):
        patches = _patches(inputs[some], params)
        for band in bands:
            part = patches[(slice(None),) * (3 + rank) + band]
            target = computed[(some, slice(None), slice(None), *band)]
            # Copy along whichever of the field and the kernel has the longer rows.
            if computed.shape[-1] >= weights.shape[-1]:
                columns = part.transpose(1, 2, *kernel, 0, *field).reshape(groups, inner, -1)
            else:
                columns = part.transpose(1, 0, *field, 2, *kernel).reshape(groups, -1, inner).mT
            product = multiply(matrix, columns, partials).reshape(groups, outs, -1, *target.shape[3:])
            target[...] = np.moveaxis(product, 2, 0)
    return result.reshape(params.output_shape)
