"""Shared memory: each process allocates arrays in one sparse file, which its neighbours map too.

The file never has a name. So only those who are handed it can read it, and it goes when they do.
"""

import mmap
import os
import sys
import tempfile
import threading
import weakref
from bisect import bisect
from collections import deque

import numpy as np
from numpy.typing import DTypeLike

from gclsim_core.units import ceil_div
from replicas.shared_memory.budget import NotEnoughMemoryError, check_memory, free_memory, total_memory

__all__ = ["Arena"]

_ALIGNMENT = 64  # bytes: a cache line
_LARGEST = 2**38  # A process maps its neighbours' too, and hundreds must fit in 47 bits of address.
_GROWTH = 2**18  # The least by which the reserved part grows.
_PIECE = 2**25  # Reserved at a time, with a look at the free memory, which neighbours are taking too.


class _Lease(weakref.ref[np.ndarray]):
    """The bytes from `start` to `stop`, for as long as the array whose id is `owner` lives."""

    __slots__ = ("owner", "start", "stop")
    owner: int
    start: int
    stop: int


class Arena:
    """Allocates arrays in this process's shared file, first fit.

    Page faults cost more than the collectives do, so an array's memory is used again once it is collected.
    """

    def __init__(self) -> None:
        if sys.platform == "linux":  # Unlike /dev/shm, which Docker limits to 64 MB, this has no quota.
            self.file = os.memfd_create("gcl-arena")
        else:
            with tempfile.TemporaryFile() as unnamed:
                self.file = os.dup(unnamed.fileno())
        weakref.finalize(self, os.close, self.file)
        os.fchmod(self.file, 0o600)
        os.ftruncate(self.file, min(total_memory(), _LARGEST))
        self.memory = mmap.mmap(self.file, 0)
        self._address = np.frombuffer(self.memory, np.uint8).ctypes.data
        self._capacity = len(self.memory)
        self._holes = [(0, self._capacity)]
        """The free (start, stop) ranges, in order."""
        self._leases: dict[int, _Lease] = {}
        """By the id of the array, until its memory is reclaimed."""
        self._collected: deque[_Lease] = deque()
        self._lock = threading.Lock()
        self.reserved = self._peak = 0

    def empty(self, count: int, dtype: DTypeLike) -> np.ndarray:
        return self.allocate(count, np.dtype(dtype))[0]

    def allocate(self, count: int, dtype: np.dtype) -> tuple[np.ndarray, int]:
        """A flat array, and where it starts in the file."""
        size = (count * dtype.itemsize // _ALIGNMENT + 1) * _ALIGNMENT
        with self._lock:
            self._reclaim()
            start = self._take(size)
            # Every view of this array keeps it alive, because its own base is no array.
            array = np.frombuffer(self.memory, dtype, count, start)
            lease = self._leases[id(array)] = _Lease(array, self._collected.append)
            lease.owner, lease.start, lease.stop = id(array), start, start + size
        return array, start

    def locate(self, array: np.ndarray) -> int | None:
        """Where a contiguous array starts in the file, if it lies there."""
        base = array.base
        if base is None:
            return None
        whole = base if type(base) is np.ndarray and base.nbytes == array.nbytes else array
        lease = self._leases.get(id(whole))
        if lease is not None and lease() is whole:  # Asking numpy for the address takes several times longer.
            return lease.start
        offset = array.ctypes.data - self._address
        return offset if 0 <= offset < self._capacity else None

    def trim(self) -> None:
        """Give the system back what has not been needed since the last call."""
        with self._lock:
            self._reclaim()
            self._release(max(self._peak, self._holes[-1][0]))
            self._peak = 0

    def _take(self, size: int) -> int:
        for index, (start, stop) in enumerate(self._holes):
            if start + size < stop or (start + size == stop and index + 1 < len(self._holes)):
                break
        else:
            check_memory(size, "an array", stop - start - 1)
        if start + size > self.reserved:
            self._reserve(min(start + size + _GROWTH, self._capacity))
        self._holes[index : index + 1] = [(start + size, stop)] if start + size < stop else []
        self._peak = max(self._peak, start + size)
        return start

    def _reclaim(self) -> None:
        holes = self._holes
        while self._collected:
            lease = self._collected.popleft()
            start, stop = lease.start, lease.stop
            if self._leases.get(lease.owner) is lease:  # A new array may have the same id.
                del self._leases[lease.owner]
            low = high = bisect(holes, (start, stop))
            if low and holes[low - 1][1] == start:
                low, start = low - 1, holes[low - 1][0]
            if holes[high][0] == stop:
                high, stop = high + 1, holes[high][1]
            holes[low:high] = [(start, stop)]

    def _reserve(self, end: int) -> None:
        """Take the pages now, when a lack of them is an error, not on first touch, when it is a bus error."""
        before = self.reserved
        try:
            while self.reserved < end:
                check_memory(end - self.reserved, "an array")
                piece = min(_PIECE, end - self.reserved)
                if sys.platform == "linux":
                    os.posix_fallocate(self.file, self.reserved, piece)
                else:
                    piece = os.pwrite(self.file, bytes(piece), self.reserved)
                self.reserved += piece
        except (OSError, NotEnoughMemoryError):
            room = self.reserved - before
            self._release(before)
            check_memory(end - before, "an array", min(room + free_memory(), end - before - 1))

    def _release(self, start: int) -> None:
        start = ceil_div(start + _GROWTH, mmap.PAGESIZE) * mmap.PAGESIZE
        if sys.platform == "linux" and self.reserved > start + _PIECE:
            self.memory.madvise(mmap.MADV_REMOVE, start, self.reserved - start)
            self.reserved = start
