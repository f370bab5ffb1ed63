"""Looking for a message again and again for a moment, before going to sleep until it comes."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

__all__ = ["Spinner"]

T = TypeVar("T")

_SPIN_SECONDS = 200e-6
_LOST_SECONDS = 1.5e-3  # A spin that lasts this long has lost the core for a whole time slice.
_SHORTEST_REST, _LONGEST_REST = 0.005, 5.0  # seconds
_RECOVERY = 0.98  # of the next rest is left after each spin that goes well


class Spinner:
    """Waking an idle core takes longer than a small collective does, so a short wait is spent awake.

    Between looks, the core is offered to others. If something long-running takes it, sleeping would have been
    far quicker, since the system lets a process that wakes go first. Spinning then stops for a while, and for
    twice as long if that happens again.
    """

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._rest = _SHORTEST_REST
        self._resting_until = 0.0

    def spin(self, look: Callable[[], list[T]]) -> list[T]:
        """What `look` finds within a moment, which may be nothing."""
        started = now = self._clock()
        if now < self._resting_until:
            return []
        while not (found := look()) and now - started < _SPIN_SECONDS:
            os.sched_yield()
            now = self._clock()
        if now - started > _LOST_SECONDS:
            self._resting_until = now + self._rest
            self._rest = min(2 * self._rest, _LONGEST_REST)
        elif self._rest > _SHORTEST_REST:
            self._rest *= _RECOVERY
        return found
