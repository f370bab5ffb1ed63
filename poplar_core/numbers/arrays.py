"""Whole arrays into and out of the narrow formats. numba is loaded by the first call, not by the import."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gclsim_core.errors import InputError
from poplar_core.numbers.formats import FloatFormat, float_format, is_narrow

__all__ = ["combine", "convert", "decode", "encode", "round_blocks", "round_to", "widen"]

Seed = int | Sequence[int] | None

_FLOAT32 = np.dtype(np.float32)
_CODES: dict[int, np.dtype] = {1: np.dtype(np.uint8), 2: np.dtype(np.uint16)}
_OPERATIONS = {"add": 0, "mul": 1, "min": 2, "max": 3}
_NO_DRAWS = np.uint64(0), np.empty(0, np.uint64)


@functools.cache
def _loop(name: str, itemsize: int) -> Callable[..., None]:
    from poplar_core.numbers import kernels

    return kernels.compile_loop(name, itemsize)


@functools.cache
def _format_fields(kind: FloatFormat | np.dtype, scale: int, nanoo: bool) -> tuple[int, ...]:
    from poplar_core.numbers import kernels

    format = float_format(kind)
    lowest, highest = -126 - format.min_exponent, 128 - math.frexp(format.max)[1]
    if scale not in range(lowest, highest + 1):
        raise InputError(f"the scale of {format} must be an integer in {lowest}..{highest}, not {scale!r}")
    return kernels.format_fields(format, int(scale), nanoo)


def _apply(
    loop: Callable[..., None], source: np.ndarray, dtype: np.dtype, out: np.ndarray | None, *arguments: Any
) -> np.ndarray:
    """Run a loop over an array of any shape and strides, straight into `out` where that is possible."""
    if out is not None and (out.shape != source.shape or out.dtype != dtype or not out.flags.writeable):
        raise InputError(f"out must be a writable {dtype} array of shape {source.shape}, "
                         f"not {out.dtype} of shape {out.shape}")  # fmt: skip
    if out is not None and out.flags.c_contiguous and not np.may_share_memory(source, out):
        result = out
    else:
        result = np.empty(source.shape, dtype)
    loop(source.ravel(), result.ravel().view(_CODES.get(dtype.itemsize, dtype)), *arguments)
    if out is None or out is result:
        return result
    out[...] = result
    return out


def decode(
    array: np.ndarray, out: np.ndarray | None = None, *, format: Any = None, scale: int = 0
) -> np.ndarray:
    """The exact float32 values of a narrow array (or of unsigned codes in `format`), times 2**scale."""
    array = np.asarray(array)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if out is None and array.flags.fnc:  # A transposed matrix stays transposed, at no cost.
        return decode(array.T, format=format, scale=scale).T
    kind = array.dtype if format is None else float_format(format)
    fields = _format_fields(kind, scale, True)
    if isinstance(kind, FloatFormat) and array.dtype != _CODES[kind.bits // 8] and array.dtype != kind.dtype:
        raise InputError(f"the codes of {kind} are uint{kind.bits}, not {array.dtype}")
    return _apply(_loop("decode", array.itemsize), array.view(_CODES[array.itemsize]), _FLOAT32, out, fields)


def widen(array: np.ndarray) -> np.ndarray:
    """An array that numpy can compute with: float32 for a narrow one, and any other as it is."""
    return decode(array) if is_narrow(array.dtype) else array


def _as_float32(values: ArrayLike) -> np.ndarray:
    array = widen(np.asarray(values))
    if array.dtype.kind not in "biuf":
        raise InputError(f"only real numbers can be rounded, not {array.dtype}")
    if np.can_cast(array.dtype, _FLOAT32):
        return array.astype(_FLOAT32, copy=False)
    return _apply(_loop("round_to_odd", 4), array.astype(np.float64, copy=False), _FLOAT32, None)


def encode(
    values: ArrayLike,
    format: Any,
    *,
    nanoo: bool = True,
    out: np.ndarray | None = None,
    scale: int = 0,
    seed: Seed = None,
    offset: ArrayLike = 0,
) -> np.ndarray:
    """values / 2**scale, rounded once into an array of `format.dtype`.

    Overflow follows the format's rule, or saturates when `nanoo` is off. Rounding is to nearest, ties to
    even, or stochastic when there is a seed. `offset` is then the place of the first value in the whole
    tensor, so that its pieces round as the whole would. It may be an array, with a place for each row.
    """
    format = float_format(format)
    dtype, array = format.dtype, _as_float32(values)
    fields = _format_fields(format, scale, nanoo)
    if seed is None:
        return _apply(_loop("encode", dtype.itemsize), array, dtype, out, fields)
    draws = _draws(seed, offset)
    if np.ndim(offset) and np.shape(offset) != array.shape[:-1]:
        raise InputError(f"values of shape {array.shape} need one offset, or one for each row")
    return _apply(_loop("encode_stochastically", dtype.itemsize), array, dtype, out, fields, *draws)


@functools.lru_cache(maxsize=64)
def _key(seed: int | tuple[int, ...]) -> np.uint64:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]


def _draws(seed: Any, offset: Any) -> tuple[np.uint64, np.ndarray]:
    try:
        return _key(tuple(seed) if np.iterable(seed) else seed), np.array(offset, np.uint64).ravel()
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"seed {seed!r} and offset {offset!r} must be non-negative integers") from None


def round_blocks(
    rows: np.ndarray,
    format: FloatFormat,
    block: int,
    peak: float,
    nanoo: bool,
    seed: Seed,
    offsets: ArrayLike,
) -> np.ndarray:
    """`round_to` for a float32 matrix, in which each `block` of a row takes the least scale that holds it.

    A block of 0 is no scale, and every scale holds `peak` too. With a seed, there is an offset for each row.
    """
    rounded = np.empty(rows.shape, _FLOAT32)
    key, starts = _NO_DRAWS if seed is None else _draws(seed, offsets)
    if seed is not None and len(starts) != len(rows):
        starts = np.broadcast_to(starts, len(rows)).copy()
    _loop("round_blocks", 4)(
        np.ascontiguousarray(rows), rounded, _format_fields(format, 0, nanoo), block, peak, key, starts
    )
    return rounded


def convert(values: np.ndarray, dtype: np.dtype, **rounding: Any) -> np.ndarray:
    """To any float type, rounded once. The keywords are `encode`'s, and bear only on a narrow type."""
    if values.dtype == dtype:
        return values
    if is_narrow(dtype):
        return encode(values, dtype, **rounding)
    return widen(values).astype(dtype, copy=False)


def round_to(
    values: ArrayLike,
    format: Any,
    *,
    nanoo: bool = True,
    out: np.ndarray | None = None,
    scale: int = 0,
    seed: Seed = None,
    offset: ArrayLike = 0,
) -> np.ndarray:
    """The values that `encode` would store, as float64 if they came so and otherwise as float32."""
    array, format = np.asarray(values), float_format(format)
    codes = encode(array, format, nanoo=nanoo, scale=scale, seed=seed, offset=offset)
    if (array if out is None else out).dtype != np.float64:
        return decode(codes, out, format=format, scale=scale)
    if out is None:
        out = np.empty(array.shape)
    out[...] = decode(codes, format=format, scale=scale)
    return out


def combine(op: str, a: np.ndarray, b: np.ndarray, out: np.ndarray, *, nanoo: bool = True) -> np.ndarray:
    """out = a op b, rounded once, on arrays of one narrow type and shape. `out` may be `a` or `b`."""
    dtype = out.dtype
    if op not in _OPERATIONS:
        raise InputError(f"unknown operation {op!r}; the operations are {', '.join(_OPERATIONS)}")
    if not (a.shape == b.shape == out.shape and a.dtype == b.dtype == dtype and dtype.isnative):
        given = ", ".join(f"{array.dtype} {array.shape}" for array in (a, b, out))
        raise InputError(f"combine needs three arrays of one type and shape, not {given}")
    fields = _format_fields(dtype, 0, nanoo)
    codes = _CODES[dtype.itemsize]
    result = out if out.flags.c_contiguous else np.empty(out.shape, dtype)
    _loop("combine", dtype.itemsize)(
        a.ravel().view(codes), b.ravel().view(codes), result.ravel().view(codes), fields, _OPERATIONS[op]
    )
    if result is not out:
        out[...] = result
    return out
