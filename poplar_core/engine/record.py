"""The record of one replica's run: which blocks ran, in order, with whatever repeats stored once."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from gclsim_core.timeline.programs import closing_repeats

__all__ = ["BlockRecorder", "Record", "RecordedLoop", "block_counts"]

_FIRST_LOOK = 256  # A record of fewer entries is not searched for repeats.


class RecordedLoop(NamedTuple):
    passes: int
    body: Record


Record = tuple[int | RecordedLoop, ...]
"""The numbers of blocks, and loops of them."""


class BlockRecorder:
    """Writes a record. Branches that come round again, as in a while loop, are folded as they come."""

    __slots__ = ("_entries", "_next_look")

    def __init__(self) -> None:
        self._entries: list[int | RecordedLoop] = []
        self._next_look = _FIRST_LOOK

    def take(self) -> Record:
        """Give the record so far, and start a new one."""
        record = tuple(self._entries)
        self._entries.clear()
        self._next_look = _FIRST_LOOK
        return record

    def add(self, entry: int | RecordedLoop) -> None:
        self._entries.append(entry)
        if len(self._entries) >= self._next_look:
            self._fold()

    def add_loop(self, passes: int, body: Record) -> None:
        last = self._entries[-1] if self._entries else None
        if isinstance(last, RecordedLoop) and last.body == body:
            self._entries[-1] = RecordedLoop(last.passes + passes, body)
        else:
            self.add(RecordedLoop(passes, body))

    def _fold(self) -> None:
        entries = self._entries
        start, period = closing_repeats(entries)
        if period:
            passes, begun = divmod(len(entries) - start, period)
            body = tuple(entries[start : start + period])
            del entries[start:]
            self.add_loop(passes, body)
            entries += body[:begun]
        self._next_look = max(2 * len(entries), 8 * period, _FIRST_LOOK)


def block_counts(record: Record) -> Counter[int]:
    """How many times each block ran, in the order of their first runs."""
    counts: Counter[int] = Counter()
    for entry in record:
        if isinstance(entry, RecordedLoop):
            counts.update({number: entry.passes * n for number, n in block_counts(entry.body).items()})
        else:
            counts[entry] += 1
    return counts
