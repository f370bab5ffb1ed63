"""The arenas of all the processes on one node, as one of them sees them."""

import mmap
from collections.abc import Mapping

import numpy as np

from replicas.shared_memory.arena import Arena

__all__ = ["Address", "NodeMemory"]

Address = tuple[int, int, int]
"""Of a flat array: the process whose arena holds it, its offset there in bytes, and its length."""


class NodeMemory:
    """`files` are the neighbours' arenas, by process. They may be closed afterwards."""

    def __init__(self, arena: Arena, process: int, files: Mapping[int, int]) -> None:
        self.arena = arena
        self._process = process
        self.nowhere: Address = process, 0, 0
        """The address of an array with no elements."""
        self._memories = {other: mmap.mmap(file, 0) for other, file in files.items()}
        self._memories[process] = arena.memory

    def __contains__(self, process: int) -> bool:
        return process in self._memories

    def empty(self, count: int, dtype: np.dtype) -> tuple[np.ndarray, Address]:
        """A new array in this process's arena, and its address."""
        array, offset = self.arena.allocate(count, dtype)
        return array, (self._process, offset, count)

    def address(self, array: np.ndarray) -> Address | None:
        """Of a flat, contiguous array, if it lies in this process's arena."""
        offset = self.arena.locate(array)
        return None if offset is None else (self._process, offset, len(array))

    def view(self, address: Address, dtype: np.dtype) -> np.ndarray:
        """The array at an address. It does not keep its owner from reusing the memory."""
        process, offset, count = address
        return np.frombuffer(self._memories[process], dtype, count, offset)
