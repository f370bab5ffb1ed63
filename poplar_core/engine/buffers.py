"""Sharing the host's memory among temporaries that are never live together."""

import heapq
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from poplar_core.engine.liveness import Range
from poplar_core.tensors.bases import Variable

__all__ = ["SharedBuffer", "share_buffers"]

_CANDIDATES = 8  # Free buffers tried for a variable that comes back to life, before it gets a new one.


class SharedBuffer(NamedTuple):
    """Host memory in which some variables take turns."""

    nbytes: int
    in_collectives: bool
    """Whether a collective uses it, so that other processes must be able to see it."""
    variables: list[Variable]


@dataclass
class _Bookings:
    """The variables that have been given one buffer, and the ranges of steps in which it is taken."""

    variables: list[Variable] = field(default_factory=list)
    booked: list[Range] = field(default_factory=list)

    def is_free(self, ranges: list[Range]) -> bool:
        for start, end in ranges:
            before = bisect_left(self.booked, (end + 1,))
            if before and self.booked[before - 1][1] >= start:
                return False
        return True


def share_buffers(
    ranges: Mapping[Variable, list[Range]], in_collectives: set[Variable]
) -> list[SharedBuffer]:
    """Give each temporary a buffer, which it shares only with variables within a factor of 2 of its size.

    A variable that is in a collective gets a buffer even if it is no temporary.
    """
    buffers: list[_Bookings] = []
    free: dict[int, list[int]] = defaultdict(list)  # By size class, the numbers of buffers.
    busy: list[tuple[int, int, int]] = []  # A heap of (last step in use, size class, number).
    for variable, lives in sorted(ranges.items(), key=lambda item: item[1][0]):
        first_step, last_step = lives[0]
        while busy and busy[0][0] < first_step:
            _, size_class, number = heapq.heappop(busy)
            free[size_class].append(number)
        size_class = (variable.nbytes - 1).bit_length()
        spare = free[size_class]
        # The latest to be freed is the likeliest to be in the cache.
        for place in reversed(range(len(spare))[-_CANDIDATES:]):
            if buffers[spare[place]].is_free(lives):
                number = spare.pop(place)
                break
        else:
            number = len(buffers)
            buffers.append(_Bookings())
        buffers[number].variables.append(variable)
        for life in lives:
            insort(buffers[number].booked, life)
        heapq.heappush(busy, (last_step, size_class, number))
    groups = [buffer.variables for buffer in buffers] + [[v] for v in in_collectives if v not in ranges]
    return [
        SharedBuffer(max(v.nbytes for v in group), not in_collectives.isdisjoint(group), group)
        for group in groups
    ]
