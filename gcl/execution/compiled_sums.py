"""Sums on hundreds of replicas, by one compiled loop.

Every chunk has its own order, so n replicas make n * n short additions. numpy takes longer to start each
than to do it. Importing this module loads numba.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending

from gcl.schedules.sums import ReductionOrder
from poplar_core.numbers.compiling import compiled, readable, writable

__all__ = ["CompiledSums"]

TILE = 2048
"""Elements that are summed at a time, so that the partial sums stay in a core's own cache."""
AHEAD, FETCHED_BYTES, CACHE_LINE = 24, 4096, 64
"""The start of the operand so many sums ahead is fetched early. These were the quickest on an AMD EPYC."""

intrinsic: Any = extending.intrinsic  # Its stubs count the typing context as an argument.


@intrinsic
def _pointer(typing_context: Any, address: Any, like: Any) -> Any:
    """An address as a pointer to elements of the type that an array has."""
    pointer = numba.types.CPointer(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(numba.int64, like), emit


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    """Ask the processor to start fetching an address into its cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        to_read, into_second_cache, as_data = word(0), word(2), word(1)
        builder.call(prefetch, [builder.inttoptr(arguments[0], byte), to_read, into_second_cache, as_data])

    return numba.void(numba.int64), emit


def _add_chunks(
    addresses: np.ndarray,
    like: np.ndarray,
    edges: np.ndarray,
    operands: np.ndarray,
    tree_of: np.ndarray,
    trees: np.ndarray,
    partials: np.ndarray,
    start: int,
    result: np.ndarray,
) -> None:
    """`Arithmetic.fold` for each chunk from element `start` on. The sum at place a is `partials[a // 2]`."""
    is_a_sum = np.zeros(len(addresses), np.bool_)
    position, stop = start, start + len(result)
    while position < stop:
        chunk = np.searchsorted(edges, position, "right") - 1
        length = min(edges[chunk + 1], stop, position + partials.shape[1]) - position
        ranks, sums, offset = operands[chunk], trees[tree_of[chunk]], position * like.itemsize
        is_a_sum[:] = False
        for turn in range(len(sums)):
            coming = addresses[ranks[sums[min(turn + AHEAD, len(sums) - 1), 1]]] + offset
            for line in range(0, min(length * like.itemsize, FETCHED_BYTES) + CACHE_LINE, CACHE_LINE):
                _prefetch(coming + line)
            a, b = sums[turn, 0], sums[turn, 1]
            total = partials[a // 2]
            if not is_a_sum[a]:
                is_a_sum[a] = True
                operand = _pointer(addresses[ranks[a]] + offset, like)
                for i in range(length):
                    total[i] = operand[i]
            if is_a_sum[b]:
                other = partials[b // 2]
                for i in range(length):
                    total[i] += other[i]
            else:
                operand = _pointer(addresses[ranks[b]] + offset, like)
                for i in range(length):
                    total[i] += operand[i]
        for i in range(length):
            result[position - start + i] = partials[0, i]
        position += length


@cache
def _loop(given: np.dtype, working: np.dtype) -> Callable[..., None]:
    wide, narrow, total = numba.int64, numba.int32, numba.from_dtype(working)
    inputs = readable(wide), readable(numba.from_dtype(given))
    order = readable(wide), readable(narrow, 2), readable(wide), readable(narrow, 3)
    return compiled(_add_chunks, (*inputs, *order, writable(total, 2), wide, writable(total)))


class CompiledSums:
    """Adds up one group's inputs, which are flat and of one type and length, in a `working` type."""

    def __init__(
        self, order: ReductionOrder, edges: np.ndarray, inputs: Sequence[np.ndarray], working: np.dtype
    ) -> None:
        like, elements = inputs[0], int(edges[-1])
        # The loop reads by address, so nothing else would notice an input that is too short.
        assert all(each.dtype == like.dtype and len(each) >= elements for each in inputs)
        self._inputs = [np.ascontiguousarray(each) for each in inputs]
        self._loop, self._working = _loop(like.dtype, working), working
        self._arguments = (
            np.array([each.ctypes.data for each in self._inputs], np.int64),
            self._inputs[0],
            edges,
            np.ascontiguousarray(order.operands, np.int32),
            np.ascontiguousarray(order.tree_of, np.int64),
            np.array([tree.sums for tree in order.trees], np.int32),
            np.empty((len(inputs) // 2, min(TILE, int(np.diff(edges).max()))), working),
        )

    def totals(self, start: int, count: int) -> np.ndarray:
        """The sums of `count` elements, from element `start` on."""
        result = np.empty(count, self._working)
        self._loop(*self._arguments, start, result)
        return result
