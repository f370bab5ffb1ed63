"""One rank's own view of a job: its steps in order, as plain data. matching.py joins the ranks' programs."""

from array import array
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gclsim_core.limits import whole_number
from gclsim_core.timeline.graph import checked_cost
from gclsim_core.timeline.operations import (
    COLLECTIVE,
    COMPUTE,
    HOST,
    MAIN_STREAM,
    TRANSFER,
    WAIT,
    OperationKind,
)
from gclsim_core.timeline.prices import Communication, Members, Workable

__all__ = ["ASYNC_STREAM", "ProgramLoop", "ProgramStep", "RankProgram", "Recorder", "closing_repeats"]

ASYNC_STREAM = "async"
_FIRST_LOOK = 1024  # A record of fewer steps is not searched for repeats.


class ProgramStep(NamedTuple):
    """One call of a rank.

    A send has the kind TRANSFER. A receive is a WAIT with `groups`, and its `cost` is the bytes that it
    expects, or None for any number.
    """

    kind: OperationKind
    cost: Any
    groups: Members = ()
    """All the groups or (source, destination) pairs of the call. The rank has a part in one."""
    tag: Hashable = 0
    stream: str = MAIN_STREAM
    after: tuple[int, ...] = ()
    """How many steps back each dependency is. The start and the end of a loop wait for all before them."""
    name: str = ""
    source: Hashable = None
    """Where it came from, for messages."""


class ProgramLoop(NamedTuple):
    passes: int
    body: "RankProgram"


RankProgram = tuple[ProgramStep | ProgramLoop, ...]


class Recorder:
    """Writes down a rank's calls in program order. Each returns a handle, for `wait`.

    A call starts after the last blocking one. Calls that repeat are folded into a loop as they come.
    """

    def __init__(self) -> None:
        self._items: list[ProgramStep | ProgramLoop] = []
        self._tail: list[tuple[Any, ...]] = []
        """Steps not yet in `_items`. The last field of each says whether it leaves nothing in flight."""
        self._next_look = _FIRST_LOOK
        self._body: list[tuple[Any, ...]] = []
        """The steps that the latest calls have been repeating, if any. While they do, the tail is empty."""
        self._followed = 0
        """How many calls have repeated the body so far."""
        self._calls = 0
        self._last_blocking = -1
        self._in_flight: set[int] = set()

    def compute(
        self,
        seconds: float | Workable,
        *,
        blocking: bool = True,
        stream: str = "",
        name: str = "",
        host: bool = False,
    ) -> int:
        return self._add(HOST if host else COMPUTE, checked_cost(seconds), (), 0, stream, name, blocking)

    def collective(
        self,
        communication: Communication,
        groups: Members,
        *,
        tag: Hashable = 0,
        blocking: bool = True,
        stream: str = "",
        name: str = "",
    ) -> int:
        """Collectives with the same groups and tag match by their order."""
        return self._add(COLLECTIVE, communication, groups, tag, stream, name, blocking)

    def send(
        self,
        communication: Communication,
        pairs: Members,
        *,
        tag: Hashable = 0,
        blocking: bool = True,
        stream: str = "",
        name: str = "",
    ) -> int:
        """Sends and receives with the same pairs and tag match by their order."""
        return self._add(TRANSFER, communication, pairs, tag, stream, name, blocking)

    def receive(
        self,
        pairs: Members,
        *,
        tag: Hashable = 0,
        nbytes: int | None = None,
        blocking: bool = True,
        stream: str = "",
        name: str = "",
    ) -> int:
        """It ends when the message has arrived. With `nbytes`, a message of another size is an error."""
        return self._add(WAIT, nbytes, pairs, tag, stream, name, blocking)

    def wait(self, handle: int) -> None:
        """Have later calls start after a call that did not block."""
        if handle in self._in_flight:
            self._in_flight.remove(handle)
            self._add(WAIT, None, (), 0, "", "", True, (self._calls - handle,))

    @contextmanager
    def repeat(self, passes: int) -> Iterator[None]:
        """Record a block once, to run `passes` times. Its start and end wait for what is in flight."""
        passes = whole_number("the number of passes", passes)
        outer = list(self.program())
        self._restart([])
        try:
            yield
            outer.append(ProgramLoop(passes, self.program()))
        finally:
            self._restart(outer)

    def program(self) -> RankProgram:
        """All that has been recorded so far."""
        if not self._body:
            return (*self._items, *_steps(self._tail))
        passes, begun = divmod(self._followed, len(self._body))
        return (*self._items, ProgramLoop(passes, _steps(self._body)), *_steps(self._body[:begun]))

    def take(self, least: int) -> RankProgram:
        """Hand over the record and forget it, provided that it has `least` steps and none is in flight."""
        if self._in_flight or len(self._items) + len(self._tail) < least:
            return ()
        program = self.program()
        self._restart([])
        self._next_look = _FIRST_LOOK
        return program

    def _restart(self, items: list[ProgramStep | ProgramLoop]) -> None:
        self._items = items
        self._tail = []
        self._body = []
        self._in_flight.clear()

    def _add(
        self,
        kind: OperationKind,
        cost: Any,
        groups: Members,
        tag: Hashable,
        stream: str,
        name: str,
        blocking: bool,
        also_after: tuple[int, ...] = (),
    ) -> int:
        handle = self._calls
        self._calls = handle + 1
        after = (handle - self._last_blocking, *also_after)
        if blocking:
            self._last_blocking = handle
        else:
            self._in_flight.add(handle)
        stream = stream or (MAIN_STREAM if blocking else ASYNC_STREAM)
        step = kind, cost, groups, tag, stream, after, name, not self._in_flight
        if body := self._body:
            if step == body[self._followed % len(body)]:
                self._followed += 1
                return handle
            passes, begun = divmod(self._followed, len(body))
            self._items.append(ProgramLoop(passes, _steps(body)))
            self._tail = body[:begun]
            self._body = []
        self._tail.append(step)
        if len(self._tail) >= self._next_look:
            self._fold()
        return handle

    def _fold(self) -> None:
        """If the tail ends in repeats, follow them as a loop. Passes start where nothing is in flight."""
        tail = self._tail
        start, period = closing_repeats(tail)
        start = next((i + 1 for i in range(start, start + period) if tail[i][-1]), 0)
        if not start:
            self._next_look = 2 * len(tail)
            return
        self._items += _steps(tail[:start])
        self._body = tail[start : start + period]
        self._followed = len(tail) - start
        self._tail = []
        self._next_look = _FIRST_LOOK


def _steps(recorded: list[tuple[Any, ...]]) -> tuple[ProgramStep, ...]:
    return tuple([ProgramStep(*step[:-1]) for step in recorded])


def closing_repeats(steps: Sequence[Hashable]) -> tuple[int, int]:
    """Where the repeats that fill the second half of `steps` start, and their period. (0, 0) if none do."""
    # With a number for each distinct step, a search of bytes finds where the second half starts again.
    numbers: dict[Hashable, int] = {}
    spelled = array("q", [numbers.setdefault(step, len(numbers)) for step in steps])
    half = spelled[len(steps) // 2 :]
    found = half.tobytes().find(half[: len(half) // 2].tobytes(), 1)
    if (period := found // spelled.itemsize) < 1:
        return 0, 0
    sequence = np.array(spelled)
    breaks = np.flatnonzero(sequence[period:] != sequence[:-period])
    start = int(breaks[-1]) + 1 if len(breaks) else 0
    return (start, period) if start <= len(steps) // 2 else (0, 0)
