"""numba, set up so that the project's loops compile wherever it is installed."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock

from gclsim_core.garbage import without_garbage_collection

__all__ = ["compiled", "inlined", "readable", "writable"]


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging a user's own loops. Ours need machine integers, which wrap."""
    config: Any = numba.config
    with global_compiler_lock:
        disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
        try:
            yield
        finally:
            config.DISABLE_JIT = disabled


def inlined(function: Callable[..., Any]) -> Any:
    """A function for compiled loops to call."""
    with _jit_enabled():
        return numba.njit(forceinline=True, error_model="numpy")(function)


def compiled(function: Callable[..., None], signature: tuple[Any, ...]) -> Callable[..., None]:
    """From numba's cache on disk, or compiled afresh where there is no folder to keep that in."""
    # At its first loop numba sets up tables that it keeps for good, and the collector would double the time.
    with _jit_enabled(), without_garbage_collection():
        try:
            # numba's cache index is not safe against two writers, and of many actors only one need compile.
            with FileLock(Path(tempfile.gettempdir(), f"gcl-sim-kernels-{os.getuid()}.lock")):
                return numba.njit(signature, cache=True, nogil=True)(function)
        except (OSError, RuntimeError):
            return numba.njit(signature, nogil=True)(function)


def readable(element: Any, axes: int = 1) -> Any:
    """For a signature: any contiguous array of these elements."""
    return numba.types.Array(element, axes, "C", readonly=True, aligned=False)


def writable(element: Any, axes: int = 1) -> Any:
    return numba.types.Array(element, axes, "C", aligned=False)
