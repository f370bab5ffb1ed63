"""When each operation ran, and the chain of them that set the end time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gclsim_core.timeline.cohorts import Cohorts
from gclsim_core.timeline.events import NO_CAUSE
from gclsim_core.timeline.history import History, SegmentRun, SkippedPasses
from gclsim_core.timeline.operations import WAIT, OperationKind, WorkloadOperation
from gclsim_core.timeline.prices import Members, Price
from gclsim_core.timeline.segments import FENCE, LATENESS, NO_STREAM
from gclsim_core.units import counted

__all__ = ["IntervalReader", "TimedInterval"]

_KIND_NAMES = [kind.name.lower() for kind in OperationKind]


class TimedInterval(NamedTuple):
    """One stretch of simulated time on some ranks."""

    operation: int | None
    """Its number in the workload. None for a late device's delay, and for the skipped passes of a loop."""
    name: str
    kind: str
    """One of "compute", "host", "collective", "transfer", "late" and "loop"."""
    groups: Members
    """The ranks of each group, or the (source, destination) pairs of a transfer."""
    stream: str
    start: float
    end: float
    alone: float
    """The seconds that it would take if it shared no link."""
    method: str = ""

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def ranks(self) -> list[int]:
        return sorted({rank for group in self.groups for rank in group})


class IntervalReader:
    """Reads a history as intervals."""

    def __init__(
        self,
        history: History,
        operations: list[WorkloadOperation],
        cohorts: Cohorts,
        streams: list[tuple[int, str]],
    ) -> None:
        self._history = history
        self._operations = operations
        self._cohorts = cohorts
        self._streams = streams

    def on_streams(self) -> Iterator[tuple[TimedInterval, list[tuple[int, str]]]]:
        """Every interval in listed order, with the (cohort, stream) of each place where it ran."""
        for item in self._history:
            if isinstance(item, SkippedPasses):
                for cohort in np.flatnonzero(item.after > item.before).tolist():
                    yield self._skipped(item, cohort), [(cohort, "loop")]
                continue
            united = _united_prices(item)
            for task in range(len(item.segment)):
                if interval := self._interval(item, task, united):
                    yield interval, self._places(item, task)

    def critical_path(self, last_cohort: int) -> list[TimedInterval]:
        """Walk back from a cohort's end. Each task started when its cause ended."""
        path: list[TimedInterval] = []
        position = len(self._history) - 1
        cohort = last_cohort
        task: int | None = None
        while position >= 0:
            item = self._history[position]
            if isinstance(item, SkippedPasses):
                if item.after[cohort] > item.before[cohort]:
                    path.append(self._skipped(item, cohort))
                position -= 1
                continue
            if task is None and (task := _last_task(item, cohort)) is None:
                position -= 1
                continue
            united, causes = _united_prices(item), item.times.causes
            while True:
                if interval := self._interval(item, task, united):
                    path.append(interval)
                if causes[task] == NO_CAUSE:
                    break
                task = causes[task]
            if task in item.sources:  # The chain began at a gate for a task of an earlier run.
                source, task = item.sources[task]
                while self._history[position] is not source:
                    position -= 1
            elif item.times.starts[task] > 0:  # It began when a cohort entered this run.
                position -= 1
                cohort = item.segment.instances[task].cohorts[0]
                task = None
            else:
                break
        return path[::-1]

    def _places(self, run: SegmentRun, task: int) -> list[tuple[int, str]]:
        segment = run.segment
        number, starters = segment.operations[task], segment.instances[task].starters
        if number >= 0 and (not self._operations[number].entries or NO_STREAM in segment.streams[task]):
            return [(cohort, self._operations[number].stream) for cohort in starters]
        return [self._streams[stream] for stream in segment.streams[task]]

    def _interval(self, run: SegmentRun, task: int, united: dict[int, Price]) -> TimedInterval | None:
        segment = run.segment
        number, groups = segment.operations[task], segment.instances[task].groups
        if number == FENCE or (number >= 0 and self._operations[number].kind is WAIT):
            return None
        start, end = run.times.starts.item(task), run.times.ends.item(task)
        cost: Any = united.get(task, segment.costs[task])
        if number == LATENESS:
            _, stream = self._places(run, task)[0]
            return TimedInterval(None, "late", "late", groups, stream, start, end, cost)
        operation = self._operations[number]
        stream = self._places(run, task)[0][1] if operation.entries else operation.stream
        alone, method = (cost.seconds, cost.method) if isinstance(cost, Price) else (cost, "")
        kind = _KIND_NAMES[operation.kind]
        return TimedInterval(number, operation.label, kind, groups, stream, start, end, alone, method)

    def _skipped(self, skipped: SkippedPasses, cohort: int) -> TimedInterval:
        start, end = skipped.before.item(cohort), skipped.after.item(cohort)
        name = counted(skipped.passes, "more pass", "more passes") + " of a loop"
        groups = self._cohorts.alone(cohort).groups
        return TimedInterval(None, name, "loop", groups, "loop", start, end, end - start)


def _united_prices(run: SegmentRun) -> dict[int, Price]:
    return {task: siblings.price for siblings in run.times.united for task in siblings.tasks}


def _last_task(run: SegmentRun, cohort: int) -> int | None:
    """The task that set a cohort's clock in a run, if any did."""
    tasks, cohorts = run.segment.parts
    own = tasks[cohorts == cohort][::-1]
    ends = run.times.ends[own]
    return int(own[ends.argmax()]) if len(own) and ends.max() > run.entered[cohort] else None
