"""Floats in a narrower float format, with or without scales that are powers of two."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gcl.wires.codec import DEFAULT_BLOCK, Block, Codec, Encoded, Spacing, as_floats, checked_block, clamped
from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from poplar_core import numbers
from poplar_core.numbers.formats import MOST_BLOCK_SCALE, FloatFormat

__all__ = ["Wire", "spacing_of"]

_FLOAT32_EXPONENT_BITS = 8


@dataclass(frozen=True, init=False, repr=False)
class Wire(Codec):
    """The float format in which a collective's values cross links.

    Parameters
    ----------
    format
        Such as "half", "bfloat16", "f143" or "f152".
    block
        How many elements share a scale: a number, "tensor" for all of them, or None for no scale.
        A scale is one byte, and is the least power of two that keeps its block from overflowing.
        The default is 256 for FP8, and None for wider formats.
    seed
        With one, rounding is stochastic, and so unbiased. Equal seeds give equal bits, so change it from
        one training step to the next.

    Raises
    ------
    InputError
        If the format is no float, or has no use for a scale or a seed.

    Examples
    --------
    >>> wire = gcl.Wire("f143", block=2)
    >>> encoded = wire.encode(np.array([1000.0, 3.3, 2e-6, 1e-7], np.float32))
    >>> encoded.scales.tolist(), wire.nbytes(4)
    ([3, -26], 6)
    >>> wire.decode(encoded)[:2].tolist()
    [1024.0, 3.25]
    """

    dtype: np.dtype
    block: Block
    seed: int | None

    def __init__(
        self,
        format: DTypeLike | FloatFormat,
        block: Block | Literal["default"] = "default",
        seed: int | None = None,
    ) -> None:
        dtype = numbers.as_dtype(format)
        if dtype.kind != "f" and not numbers.is_narrow(dtype):
            raise InputError(f"the wire format is a float type, such as half, bfloat16 or f143, not {dtype}")
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "block", self._default_block if block == "default" else checked_block(block))
        object.__setattr__(self, "seed", None if seed is None else whole_number("a wire's seed", seed, 0))
        if self.block and (self._format is None or self._format.exponent_bits >= _FLOAT32_EXPONENT_BITS):
            raise InputError(f"a {self.name} wire has the range of float32, so it takes no block scale")
        if self.seed is not None and self._format is None:
            raise InputError(f"stochastic rounding is for formats of 8 or 16 bits, not {self.name}")

    @property
    def name(self) -> str:
        return str(self._format or self.dtype)

    def encode(self, values: np.ndarray, *, draw: ArrayLike = 0, nanoo: bool = True) -> Encoded:
        values = as_floats(values)
        scaled = numbers.widen(values)
        scales = None
        if self.block:
            scales = self._scales(self.peaks(scaled))
            scaled = np.ldexp(scaled, -self.for_each_element(scales, values.shape[-1]))
        codes = numbers.convert(scaled, self.dtype, nanoo=nanoo, seed=self.seed, offset=draw)
        return Encoded(codes, scales, values.dtype)

    def decode(self, encoded: Encoded) -> np.ndarray:
        values = numbers.widen(encoded.codes)
        if encoded.scales is not None:
            powers = np.ldexp(1.0, encoded.scales)
            values = values * self.for_each_element(powers, values.shape[-1])
        return clamped(values, encoded.dtype)

    def round_trip(self, values: np.ndarray, *, draw: ArrayLike = 0, nanoo: bool = True) -> np.ndarray:
        values = as_floats(values)
        if self._format is None or values.itemsize > 4 or not values.size:
            return super().round_trip(values, draw=draw, nanoo=nanoo)
        rows = (values if values.itemsize == 4 else numbers.decode(values)).reshape(-1, values.shape[-1])
        block = self.block_length(rows.shape[1]) if self.block else 0
        rounded = numbers.round_blocks(rows, self._format, block, self.least_peak, nanoo, self.seed, draw)
        return numbers.convert(rounded.reshape(values.shape), values.dtype, nanoo=False)

    def nbytes(self, elements: int) -> int:
        return elements * self.dtype.itemsize + self.count_scales(elements)

    def cost(self, elements: int, dtype: np.dtype) -> tuple[int, int]:
        return (0, 0) if dtype == self.dtype and not self.block else super().cost(elements, dtype)

    def spacing(self, peak: np.ndarray | float) -> Spacing:
        relative, absolute = spacing_of(self.dtype)
        return Spacing(relative, np.ldexp(absolute, self._scales(peak)) if self.block else absolute)

    def stochastic(self, seed: int) -> Self:
        keeps_its_own = self.seed is not None or self._format is None
        return self if keeps_its_own else type(self)(self.dtype, self.block, seed)

    def __str__(self) -> str:
        """This text can be given as `wire=`."""
        settings = [] if self.block == self._default_block else [f"block={str(self.block).lower()}"]
        if self.seed is not None:
            settings.append(f"seed={self.seed}")
        return f"{self.name}({','.join(settings)})" if settings else self.name

    def __repr__(self) -> str:
        return f"Wire({self.name!r}, block={self.block!r}, seed={self.seed})"

    @cached_property
    def _format(self) -> FloatFormat | None:
        return numbers.float_format(self.dtype) if numbers.is_narrow(self.dtype) else None

    @property
    def _default_block(self) -> Block:
        return DEFAULT_BLOCK if self.dtype.itemsize == 1 else None

    def _scales(self, peaks: Any) -> np.ndarray:
        """For each block's largest magnitude, the exponent of the least power of two that holds it."""
        fraction, exponent = np.frexp(peaks)
        top_fraction, top_exponent = math.frexp(numbers.float_format(self.dtype).max)
        scales = np.where(peaks > 0, exponent - top_exponent + (fraction > top_fraction), -MOST_BLOCK_SCALE)
        return np.clip(scales, -MOST_BLOCK_SCALE, MOST_BLOCK_SCALE).astype(np.int8)


def spacing_of(dtype: np.dtype) -> Spacing:
    """How finely a float type rounds, whatever its width."""
    if numbers.is_narrow(dtype):
        return Spacing(numbers.float_format(dtype).eps, numbers.float_format(dtype).min_subnormal)
    return Spacing(float(np.finfo(dtype).eps), float(np.finfo(dtype).smallest_subnormal))
