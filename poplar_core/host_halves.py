"""Poplar's conversions of host buffers to and from the device's half."""

from typing import Any

import numpy as np

from poplar_core.errors import PoplarTypeError
from poplar_core.numbers import encode
from poplar_core.target import Target

__all__ = ["copy_device_half_to_float", "copy_float_to_device_half"]


def _leading(array: Any, count: int | None, what: str) -> np.ndarray:
    """A view of the first `count` floats of an array, or of all of them."""
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f" or not array.flags.c_contiguous:
        raise PoplarTypeError(f"{what} needs a contiguous numpy array of floats")
    if count is not None and count not in range(array.size + 1):
        raise PoplarTypeError(f"{what} cannot use {count!r} elements of an array of {array.size}")
    return array.reshape(-1)[:count]


def _as_halves(buffer: Any, what: str) -> np.ndarray:
    """C++ has no half, so programs keep them in bytes or in 16-bit integers."""
    if not isinstance(buffer, np.ndarray) or buffer.dtype.str[1:] not in ("f2", "u2", "i2", "u1", "i1"):
        raise PoplarTypeError(f"{what} keeps halves in a numpy array of float16, uint16 or bytes")
    if not buffer.flags.c_contiguous or buffer.nbytes % 2:
        raise PoplarTypeError(f"{what} needs a contiguous array of halves, with two bytes for each")
    return buffer.reshape(-1).view(np.float16)


def copy_float_to_device_half(
    target: Target, src: Any, dst: np.ndarray, num_elements: int | None = None
) -> None:
    """Round the first `num_elements` of `src` (by default, all) to half, and put them in `dst`."""
    name = "copy_float_to_device_half"
    values = _leading(np.ravel(src).astype(np.float64), num_elements, name)
    _leading(_as_halves(dst, name), len(values), name)[...] = encode(values, np.dtype(np.float16))


def copy_device_half_to_float(
    target: Target, src: np.ndarray, dst: np.ndarray, num_elements: int | None = None
) -> None:
    """Put the first `num_elements` halves of `src` (by default, all) in `dst`, an array of floats."""
    name = "copy_device_half_to_float"
    halves = _leading(_as_halves(src, name), num_elements, name)
    _leading(dst, len(halves), name)[...] = halves
