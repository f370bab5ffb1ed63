"""Floats as 8-bit integers, evenly spaced up to the largest magnitude of each block."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gcl.wires.codec import DEFAULT_BLOCK, Block, Codec, Encoded, Spacing, as_floats, checked_block, clamped
from gclsim_core.errors import InputError
from poplar_core.numbers import widen

__all__ = ["Int8Wire"]

_LARGEST, _NAN = 127, -128  # The codes of a block's largest magnitude, and of NaN.
_LARGEST_SCALE = np.finfo(np.float32).max


@dataclass(frozen=True)
class Int8Wire(Codec):
    """A block's scale is its largest magnitude, as a float32. NaN and infinities arrive as NaN."""

    block: Block = DEFAULT_BLOCK

    def __post_init__(self) -> None:
        if self.block is None:
            raise InputError("an int8 wire needs a scale, so its block is a number of elements or 'tensor'")
        object.__setattr__(self, "block", checked_block(self.block))

    def encode(self, values: np.ndarray, *, draw: ArrayLike = 0, nanoo: bool = True) -> Encoded:
        values = as_floats(values)
        held = _within_float32(widen(values), nanoo)
        peaks = self.peaks(held).astype(np.float32)
        divisors = self.for_each_element(np.where(peaks > 0, peaks, np.inf), values.shape[-1])
        with np.errstate(invalid="ignore"):
            steps = np.rint(held / divisors * _LARGEST)
        codes = np.where(np.isfinite(steps), np.clip(steps, -_LARGEST, _LARGEST), _NAN).astype(np.int8)
        return Encoded(codes, peaks, values.dtype)

    def decode(self, encoded: Encoded) -> np.ndarray:
        codes, peaks, dtype = encoded
        assert peaks is not None
        fractions = np.where(codes == _NAN, np.nan, codes / np.float32(_LARGEST))
        return clamped(fractions * self.for_each_element(peaks, codes.shape[-1]), dtype)

    def nbytes(self, elements: int) -> int:
        return elements + 4 * self.count_scales(elements)

    def spacing(self, peak: np.ndarray | float) -> Spacing:
        return Spacing(0.0, peak / _LARGEST)

    def __str__(self) -> str:
        return "int8" if self.block == DEFAULT_BLOCK else f"int8(block={self.block})"


def _within_float32(values: np.ndarray, nanoo: bool) -> np.ndarray:
    """A value that no scale can hold overflows by itself, to NaN or to the largest, and spares its block."""
    if values.itemsize <= 4:
        return values
    overflows = np.isfinite(values) & (np.abs(values) > _LARGEST_SCALE)
    return np.where(overflows, np.nan if nanoo else np.copysign(_LARGEST_SCALE, values), values)
