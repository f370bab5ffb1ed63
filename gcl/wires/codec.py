"""What every wire format is: a way to encode and decode, with a size and a cost."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from gclsim_core.names import letters
from gclsim_core.units import ceil_div
from poplar_core import numbers

__all__ = ["DEFAULT_BLOCK", "Block", "Codec", "Encoded", "Spacing", "as_floats", "checked_block", "clamped"]

Block = int | Literal["tensor"] | None
"""The elements that share a scale: so many, the whole tensor, or None for no scale."""
DEFAULT_BLOCK = 256
_LONGEST_BLOCK = 2**40


class Encoded(NamedTuple):
    """What crosses a link."""

    codes: np.ndarray
    """The encoded values, in the shape that they had."""
    scales: np.ndarray | None
    """A scale for each block along the last axis, if the format has them."""
    dtype: np.dtype
    """The type that the values had. It is not sent, since the receiver knows it."""


class Spacing(NamedTuple):
    """The gap between a value and its neighbour is at most `relative` times the value, or else `absolute`."""

    relative: float
    absolute: np.ndarray | float


class Codec(ABC):
    """A wire format. Give an instance of a subclass as `wire=`.

    A subclass is a frozen dataclass, because calls are cached and compared by value. Values come as the
    rows of an array, and blocks run along each row from its start.
    """

    block: Block = None
    seed: int | None = None
    """The seed of stochastic rounding. None rounds to nearest."""
    least_peak: float = 0.0
    """A magnitude that every scale must hold, whatever its block has. See `for_tensors`."""

    @abstractmethod
    def encode(self, values: np.ndarray, *, draw: ArrayLike = 0, nanoo: bool = True) -> Encoded:
        """Turn values into what crosses a link.

        For stochastic rounding, `draw` is the number of each row's first random draw. `nanoo` is the IPU's
        setting for NaN on overflow: without it, a value that overflows becomes the format's largest.
        """

    @abstractmethod
    def decode(self, encoded: Encoded) -> np.ndarray:
        """The values that the receiver sees, in their original type."""

    @abstractmethod
    def nbytes(self, elements: int) -> int:
        """The size of a message of so many elements, with its scales."""

    @abstractmethod
    def spacing(self, peak: np.ndarray | float) -> Spacing:
        """How finely it rounds in a block whose largest magnitude is `peak`."""

    def round_trip(self, values: np.ndarray, *, draw: ArrayLike = 0, nanoo: bool = True) -> np.ndarray:
        """Encode and decode. A subclass may have a quicker way to the same bits."""
        return self.decode(self.encode(values, draw=draw, nanoo=nanoo))

    def cost(self, elements: int, dtype: np.dtype) -> tuple[int, int]:
        """The bytes of memory that encoding reads and writes, and those that decoding does."""
        in_memory = elements * dtype.itemsize
        cast = in_memory + self.nbytes(elements)
        finding_scales = in_memory if self.block else 0
        return finding_scales + cast, cast

    def stochastic(self, seed: int) -> Self:
        """This codec on a device that is told to round stochastically. Only some formats can follow that."""
        return self

    def for_tensors(self, tensors: Iterable[np.ndarray], squared: bool = False) -> Self:
        """This codec, with one scale for a whole reduction of these flat tensors, or of their squares.

        A reduction sends a chunk at a time. Each takes this scale, or a larger one if its sums outgrow it.
        """
        if self.block != "tensor":
            return self
        peak = max((float(self.peaks(each)[0]) for each in tensors if each.size), default=0.0)
        agreed = copy.copy(self)
        largest = float(np.finfo(np.float32).max)
        object.__setattr__(agreed, "least_peak", min(peak * peak if squared else peak, largest))
        return agreed

    def block_length(self, elements: int) -> int:
        """How many elements share a scale, in a row of so many."""
        return max(min(self.block, elements) if isinstance(self.block, int) else elements, 1)

    def count_scales(self, elements: int) -> int:
        """How many scales go with a row of so many elements."""
        return ceil_div(elements, self.block_length(elements)) if self.block else 0

    def peaks(self, values: np.ndarray) -> np.ndarray:
        """The largest finite magnitude of each block."""
        magnitudes = np.abs(numbers.widen(values))
        magnitudes[~np.isfinite(magnitudes)] = 0
        length = values.shape[-1]
        starts = np.arange(0, length, self.block_length(length))
        return np.maximum(np.maximum.reduceat(magnitudes, starts, axis=-1), np.float32(self.least_peak))

    def for_each_element(self, of_blocks: np.ndarray, elements: int) -> np.ndarray:
        """Repeat each block's value for every element of the block."""
        return np.repeat(of_blocks, self.block_length(elements), axis=-1)[..., :elements]


def as_floats(values: ArrayLike) -> np.ndarray:
    """Values as a user gives them to a codec, as an array of at least one axis in native byte order."""
    array = np.atleast_1d(values)
    if array.dtype.kind != "f" and not numbers.is_narrow(array.dtype):
        raise InputError(f"a wire carries floats, not {array.dtype}; convert the values with astype first")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def checked_block(block: object) -> Block:
    """A block as a user gives it, in its one proper form."""
    if block is None:
        return None
    if isinstance(block, str):
        if letters(block) == "tensor":
            return "tensor"
        raise InputError(f"a wire's block is a number of elements, 'tensor' or None, not {block!r}")
    return min(whole_number("a wire's block", block), _LONGEST_BLOCK)


def clamped(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Decoded values in their own type. One that was rounded up past that type's largest steps back to it."""
    if numbers.is_narrow(dtype) or dtype.itemsize >= values.itemsize:
        return numbers.convert(values, dtype, nanoo=False)
    largest = np.finfo(dtype).max
    return np.where(np.isinf(values), values, np.clip(values, -largest, largest)).astype(dtype)
