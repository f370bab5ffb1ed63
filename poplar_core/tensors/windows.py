"""The arithmetic of strided windows on a flat run of elements."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

__all__ = ["Window", "dense"]


class Window(NamedTuple):
    """An offset, a shape and strides, as a numpy view has, but counted in elements.

    Apart from strides of zero, a window never meets an element twice.
    """

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def merged(self) -> list[tuple[int, int]]:
        """The fewest (size, stride) pairs that visit the same elements in the same order."""
        dims: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size != 1:
                outer = dims.pop()[0] if dims and dims[-1][1] == size * stride else 1
                dims.append((outer * size, stride))
        return dims

    def is_contiguous(self) -> bool:
        if self.strides == dense(self.shape).strides:
            return True
        dims = self.merged()
        return not dims or (len(dims) == 1 and dims[0][1] == 1) or 0 in self.shape

    def reshaped(self, shape: tuple[int, ...]) -> "Window | None":
        """The same elements in another shape, or None if no strides can show that."""
        if 0 in shape:
            return dense(shape)
        dims = self.merged()
        strides = []
        left = 1
        stride = 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = dims.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Window(self.offset, shape, tuple(reversed(strides)))

    def then(self, other: "Window") -> "Window | None":
        """One window that does what this one does and then `other`, a window on it flattened; or None."""
        sizes, strides = zip(*self.merged(), strict=True)
        steps = dense(sizes).strides
        first = [other.offset // step % size for size, step in zip(sizes, steps, strict=True)]
        low = list(first)
        high = list(first)
        composed = []
        for size, stride in zip(other.shape, other.strides, strict=True):
            d = next((d for d, step in enumerate(steps) if step <= abs(stride)), 0)
            moves, left = divmod(stride if size > 1 else 0, steps[d])
            (high if moves > 0 else low)[d] += moves * (size - 1)
            if left or low[d] < 0 or high[d] >= sizes[d]:
                return None
            composed.append(moves * strides[d])
        offset = self.offset + sum(at * stride for at, stride in zip(first, strides, strict=True))
        return Window(offset, other.shape, tuple(composed))

    def footprint(self) -> "Window":
        """The same elements, each once and in rising order."""
        if 0 in self.shape:
            return dense((0,))
        if self.strides == (1,):  # The commonest view by far, such as a row of a matrix.
            return self
        dims = self.merged()
        offset = self.offset + sum((size - 1) * stride for size, stride in dims if stride < 0)
        rising = sorted(((abs(stride), size) for size, stride in dims if stride), reverse=True)
        return Window(offset, tuple(size for _, size in rising), tuple(stride for stride, _ in rising))

    def distinct(self) -> int:
        """How many different elements it meets."""
        if 0 not in self.strides:
            return prod(self.shape)
        return prod(n if stride else min(n, 1) for n, stride in zip(self.shape, self.strides, strict=True))

    def runs(self) -> tuple[np.ndarray, int]:
        """Where each run of consecutive elements starts, in order, and the length that they share."""
        dims = self.merged()
        length = dims.pop()[0] if dims and dims[-1][1] == 1 else 1
        starts = np.array([self.offset], np.int64)
        for size, stride in dims:
            starts = np.add.outer(starts, np.arange(size) * stride).ravel()
        return starts, length

    def offsets(self, positions: np.ndarray) -> np.ndarray:
        """The elements at these positions of the flattened window."""
        offsets = np.full_like(positions, self.offset)
        for size, stride in reversed(self.merged()):
            positions, index = np.divmod(positions, size)
            offsets += index * stride
        return offsets

    def count_below(self, bounds: np.ndarray) -> np.ndarray:
        """How many of a footprint's elements lie below each bound, without listing them."""
        left = np.maximum(bounds - self.offset, 0)
        count = np.zeros_like(bounds)
        inner = prod(self.shape)
        for size, stride in zip(self.shape, self.strides, strict=True):
            inner //= size
            passed = np.minimum(left // stride, size)
            count += passed * inner
            left = np.where(passed < size, left - passed * stride, 0)
        return count + (left > 0)


@lru_cache(1024)
def dense(shape: tuple[int, ...], offset: int = 0) -> Window:
    """Consecutive elements in row-major order."""
    strides = []
    stride = 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return Window(offset, shape, tuple(reversed(strides)))
