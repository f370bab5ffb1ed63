"""Wrappers that let a kernel be plain numpy: it need not think of overlapping tensors, or of narrow types."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from poplar_core import Tensor, Type
from poplar_core.engine.replica import Replica
from poplar_core.numbers import decode, widen

__all__ = ["CACHED_ELEMENTS", "NARROW", "blocks", "in_float32", "without_overlap", "working_dtype"]

Function = Callable[..., object]
"""Called as `kernel(replica, *inputs, *outputs)`."""

NARROW = (Type.HALF, Type.BFLOAT16, Type.QUARTER)
CACHED_ELEMENTS = 1 << 16
"""How many elements a kernel can pass over several times, and find them still in the host's cache."""


def blocks(size: int, step: int = CACHED_ELEMENTS) -> Iterator[slice]:
    """Slices that cover `size` elements, `step` at a time, or one at a time if `step` is 0."""
    step = max(step, 1)
    return (slice(start, start + step) for start in range(0, size, step))


def working_dtype(type: Type) -> np.dtype:
    """What a kernel computes in."""
    return np.dtype(np.float32) if type in NARROW else type.dtype


def without_overlap(
    kernel: Function, inputs: Sequence[Tensor], outputs: Sequence[Tensor], elementwise: bool
) -> Function:
    """An input that overlaps an output is copied, unless the kernel is element-wise and they are one view."""

    def clashes(t: Tensor, out: Tensor) -> bool:
        return t.intersects_with(out) and not (elementwise and t.base is out.base and t.window == out.window)

    copied = {i for i, t in enumerate(inputs) if any(clashes(t, out) for out in outputs)}
    if not copied:
        return kernel
    return lambda replica, *arrays: kernel(
        replica, *(array.copy() if i in copied else array for i, array in enumerate(arrays))
    )


def _widened(replica: Replica, tensor: Tensor, array: np.ndarray) -> np.ndarray:
    if not tensor.has_metadata():
        return widen(array)
    metadata = replica.metadata(tensor)
    return decode(array, format=metadata.format, scale=metadata.scale)


def in_float32(
    kernel: Function, inputs: Sequence[Tensor], outputs: Sequence[Tensor], updates: bool
) -> Function:
    """Narrow tensors reach the kernel as float32, and its results are rounded once."""
    if not any(t.type in NARROW for t in (*inputs, *outputs)):
        return kernel

    def run(replica: Replica, *arrays: np.ndarray) -> None:
        operands = [_widened(replica, t, array) for t, array in zip(inputs, arrays, strict=False)]
        stored = list(zip(outputs, arrays[len(inputs) :], strict=True))
        results = [
            np.empty(out.shape, np.float32) if t.type in NARROW and not updates else _widened(replica, t, out)
            for t, out in stored
        ]
        kernel(replica, *operands, *results)
        for (tensor, out), result in zip(stored, results, strict=True):
            if result is not out:
                replica.store(result, out, replica.metadata(tensor) if tensor.has_metadata() else None)

    return run
