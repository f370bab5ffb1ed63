"""One replica's arrays and destinations as users give them, for the array calls and for `comm` alike."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from gcl.calls.call import Call
from gclsim_core.errors import InputError

__all__ = [
    "as_array",
    "check_apart",
    "destinations_of",
    "fill",
    "is_list_form",
    "is_plain",
    "tensors_of",
    "works_in_place",
]


def works_in_place(call: Call) -> bool:
    """Whether a call reads each element before it writes over it, so that an output may be its input."""
    rounds_what_others_read = call.wire is not None and not call.collective.reduces
    return not (call.collective.sharded or rounds_what_others_read)


def is_list_form(data: object) -> TypeGuard[Sequence[np.ndarray]]:
    """A list of arrays is several tensors. A list of numbers, or of lists, is one."""
    return (
        isinstance(data, (list, tuple)) and bool(data) and all(isinstance(each, np.ndarray) for each in data)
    )


def as_array(data: Any) -> np.ndarray:
    """A plain array in this machine's byte order."""
    if type(data) is not np.ndarray:
        _refuse_masks(data)
        try:
            data = np.asarray(data)
        except (TypeError, ValueError) as error:
            raise InputError(f"arrays that go together must all be of the same shape: {error}") from None
    return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder("="))


def _refuse_masks(data: Any) -> None:
    """numpy would drop a mask without a word, and the hidden values would be summed."""
    if isinstance(data, list | tuple) and data and not np.isscalar(data[0]):
        for each in data:
            _refuse_masks(each)
    elif isinstance(data, np.ndarray) and hasattr(data, "mask"):
        raise InputError("a collective cannot honour a masked array's mask; give array.filled(value) instead")


def tensors_of(data: Any) -> list[np.ndarray]:
    """The one array that was given, or each of a list of them."""
    return list(map(as_array, data)) if is_list_form(data) else [as_array(data)]


def destinations_of(
    out: Any, tensors: list[np.ndarray], shapes: Sequence[tuple[int, ...]]
) -> list[np.ndarray]:
    """The arrays of `out`, checked against the tensors' types and the results' shapes."""
    results = list(out) if is_list_form(out) else [out]
    _refuse_masks(results)
    if len(results) != len(tensors) or not all(
        isinstance(result, np.ndarray)
        and result.flags.writeable
        and result.shape == shape
        and result.dtype.newbyteorder("=") == tensor.dtype
        for result, tensor, shape in zip(results, tensors, shapes, strict=True)
    ):
        wanted = ", ".join(f"{each.dtype}{list(shape)}" for each, shape in zip(tensors, shapes, strict=True))
        what = "a list of writable arrays" if len(tensors) > 1 else "a writable array"
        raise InputError(f"out must be {what}: {wanted}")
    return list(map(np.asarray, results))


def fill(
    results: list[np.ndarray],
    call: Call,
    inputs: list[np.ndarray],
    perform: Callable[[list[np.ndarray]], None],
    empty: Callable[[int, np.dtype], np.ndarray] = np.empty,
) -> None:
    """Have `perform` fill flat outputs: each result itself where that is safe, and else a staging buffer."""
    check_apart(results)
    direct = _safe_to_fill(results, inputs, works_in_place(call))
    outputs = [
        result.ravel() if safe else empty(result.size, source.dtype)
        for result, safe, source in zip(results, direct, inputs, strict=True)
    ]
    perform(outputs)
    for result, safe, output in zip(results, direct, outputs, strict=True):
        if not safe:
            result[...] = output.reshape(result.shape)


def check_apart(results: list[np.ndarray]) -> None:
    """Raise if any byte lies in two results, or twice in one. The columns of a matrix are apart."""
    cluster: list[np.ndarray] = []  # Results whose spans of memory overlap.
    end = 0
    for result in sorted((each for each in results if each.size), key=byte_bounds):
        start, stop = byte_bounds(result)
        if start >= end:
            _check_cluster(cluster, end)
            cluster = []
        cluster.append(result)
        end = max(end, stop)
    _check_cluster(cluster, end)


def _check_cluster(results: list[np.ndarray], end: int) -> None:
    """Mark every byte of each on a map of their span. If none is shared, as many are marked as they have."""
    if not results or (len(results) == 1 and results[0].flags.forc):
        return
    start = byte_bounds(results[0])[0]
    marked = np.zeros(end - start, bool)
    for result in results:
        first = marked[result.ctypes.data - start :]
        as_strided(first, (*result.shape, result.itemsize), (*result.strides, 1))[...] = True
    if np.count_nonzero(marked) < sum(result.nbytes for result in results):
        raise InputError(
            "two arrays in out share memory, so one result would overwrite another; "
            "give each its own, which `[array] * n` does not"
        )


def is_plain(array: np.ndarray) -> bool:
    """Whether a collective can write to it where it lies."""
    flags = array.flags
    return flags.c_contiguous and flags.writeable and array.dtype.isnative


def _safe_to_fill(results: list[np.ndarray], inputs: list[np.ndarray], in_place: bool) -> list[bool]:
    """Which results a collective can write straight to, as nothing that it has yet to read lies there."""
    if len(inputs) == 1 and not np.may_share_memory(results[0], inputs[0]):
        return [is_plain(results[0])]
    bounds = [byte_bounds(each) for each in inputs]
    starts, stops = map(sorted, zip(*bounds, strict=True))
    safe = []
    for result, own in zip(results, bounds, strict=True):
        start, stop = byte_bounds(result)
        overlaps = bisect_left(starts, stop) - bisect_right(stops, start)
        safe.append(is_plain(result) and overlaps == (in_place and (start, stop) == own))
    return safe
