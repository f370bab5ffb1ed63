"""What a simulation did: runs of segments, and passes of loops that it had no need to run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gclsim_core.timeline.events import TaskTimes
from gclsim_core.timeline.segments import Segment

__all__ = ["History", "SegmentRun", "SkippedPasses", "weighted"]


@dataclass(frozen=True, eq=False)
class SegmentRun:
    segment: Segment
    times: TaskTimes
    entered: np.ndarray
    """By cohort, when it had finished all that came before."""
    sources: dict[int, tuple["SegmentRun", int]]
    """For each gate that stands for a task of an earlier run, that run and task."""


class SkippedPasses(NamedTuple):
    """Passes of a loop that do `repeats` times what `sample` did. The clocks are by cohort."""

    passes: int
    sample: "History"
    repeats: float
    before: np.ndarray
    after: np.ndarray


History = list[SegmentRun | SkippedPasses]


def weighted(
    history: Iterable[SegmentRun | SkippedPasses], weight: float = 1.0
) -> Iterator[tuple[SegmentRun, float]]:
    """Runs, with how many times each counts in a total. A run may come more than once."""
    for item in history:
        if isinstance(item, SegmentRun):
            yield item, weight
        else:
            yield from weighted(item.sample, weight * item.repeats)
