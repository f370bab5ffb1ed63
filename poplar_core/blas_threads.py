"""Sharing the machine's cores among replicas that multiply matrices in one process.

BLAS starts a thread for each core. If every replica uses them all they spin waiting for each other, and on a
busy machine a small product takes milliseconds. The number of threads also decides the order of its sums.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

__all__ = ["sharing_cores"]

_SET_BY_IMPORT = "KMP_DUPLICATE_LIB_OK"  # threadpoolctl sets this, but the environment is the user's.
_LOCK = threading.Lock()
_LIMITS = ExitStack()
"""The limits are the whole process's, so they are lifted only when the last of the runs under way ends."""
_runs = 0


@contextmanager
def sharing_cores(replicas: int) -> Iterator[None]:
    """Within the block, BLAS has at most one replica's share of the cores, as it has in a Ray actor."""
    global _runs
    if replicas < 2:
        yield
        return
    share = max((os.cpu_count() or 1) // replicas, 1)
    try:
        with _LOCK:
            _runs += 1
            for library in _blas_libraries():
                if (threads := library.get_num_threads()) > share:
                    _LIMITS.callback(library.set_num_threads, threads)
                    library.set_num_threads(share)
        yield
    finally:
        with _LOCK:
            _runs -= 1
            if not _runs:
                _LIMITS.close()


@cache  # Finding them takes longer than a short run does.
def _blas_libraries() -> list[Any]:
    was_set = _SET_BY_IMPORT in os.environ
    from threadpoolctl import ThreadpoolController

    if not was_set:
        os.environ.pop(_SET_BY_IMPORT, None)
    return ThreadpoolController().select(user_api="blas").lib_controllers
