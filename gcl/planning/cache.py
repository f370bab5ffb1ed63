"""The one cache behind the planner."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache
from cachetools.keys import hashkey

__all__ = ["Cache"]

T = TypeVar("T")

_BYTES_OF_AN_ENTRY = 2048  # Its key and its Python objects, besides any arrays.


class Cache:
    """Keeps the values used most recently, up to so many bytes. A large value gives its size as `nbytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._recent: LRUCache[Hashable, Any] = LRUCache(max_bytes, _size_of)
        self._too_large: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        """Values larger than the whole cache. They are found again only while someone else holds them."""
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """One thread makes a value while the others wait, so a process's replicas share one proof."""
        key = hashkey(key)  # It remembers its hash, which the cache asks for several times.
        with self._lock:
            try:
                return self._recent[key]
            except KeyError:
                pass
            if (value := self._too_large.get(key)) is None:
                value = make()
                fits = _size_of(value) <= self._recent.maxsize
                (self._recent if fits else self._too_large)[key] = value
            return value

    @property
    def nbytes(self) -> int:
        return int(self._recent.currsize)

    def clear(self) -> None:
        with self._lock:
            self._recent.clear()
            self._too_large.clear()

    def _renew_lock(self) -> None:
        """A forked child has none of its parent's other threads, one of which may hold the old lock."""
        self._lock = threading.RLock()


def _size_of(value: object) -> int:
    return _BYTES_OF_AN_ENTRY + getattr(value, "nbytes", 0)
