"""Keeping Python's garbage collector out of work that makes millions of small containers."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["without_garbage_collection"]

_MANY_CONTAINERS = 100_000


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For a block whose containers have no cycles, so that the collector would search them in vain."""
    was_enabled = gc.isenabled()
    if was_enabled:  # If not, another thread's block may end at any moment, and must have the last word.
        gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_CONTAINERS and not gc.get_freeze_count():
            # This moves them to the oldest generation, so that they are not searched right after the block.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
