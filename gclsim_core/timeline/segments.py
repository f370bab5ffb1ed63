"""What the event loop runs: tasks, in segments that it takes in one go.

A *task* is one instance of an operation (see cohorts.py), or something that the simulator adds. It needs one
or more streams. Each need is a *claim*, which is ready once the task's dependencies on that cohort have
ended. Claims are numbered in listed order, so a stream takes its lowest ready claim.

A *gate* is a task with no claim. It stands for something outside its segment, and ends when that did.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gclsim_core.timeline.cohorts import Instance
from gclsim_core.timeline.prices import Price

__all__ = ["FENCE", "LATENESS", "NO_STREAM", "Segment", "SiblingTasks"]

NO_STREAM = -1
"""In the claim of a task that only waits."""
FENCE = -1
"""In place of an operation's number, for a gate or a task that joins others."""
LATENESS = -2
"""In place of an operation's number, for the delay of a late device."""


@dataclass(frozen=True, eq=False)
class SiblingTasks:
    """The tasks of one communication. If all start at the same moment, they run as one, at `price`."""

    tasks: tuple[int, ...]
    price: Price


@dataclass(eq=False)
class Segment:
    """Tasks that the event loop runs in one go. Every list is by task, or else by claim."""

    operations: list[int] = field(default_factory=list)
    instances: list[Instance] = field(default_factory=list)
    costs: list[Any] = field(default_factory=list)
    """Seconds, or a `Price`."""
    streams: list[tuple[int, ...]] = field(default_factory=list)
    """Those that each task claims."""
    claim_tasks: list[int] = field(default_factory=list)
    claim_streams: list[int] = field(default_factory=list)
    claim_dependencies: list[int] = field(default_factory=list)
    """How many tasks each claim waits for."""
    dependencies: list[int] = field(default_factory=list)
    """Those tasks, for one claim after another."""
    siblings: dict[int, SiblingTasks] = field(default_factory=dict)
    cohort_gates: dict[int, int] = field(default_factory=dict)
    """By cohort, the gate that ends when it enters the segment."""
    task_gates: dict[tuple["Segment", int], int] = field(default_factory=dict)
    """By task of an earlier segment, the gate that ends when it did."""

    def __len__(self) -> int:
        return len(self.operations)

    @cached_property
    def successors(self) -> tuple[list[int], list[int]]:
        """The claims that wait for each task, as one list, and where in it each task's part begins."""
        awaited = np.array(self.dependencies, np.intp)
        claims = np.repeat(np.arange(len(self.claim_tasks)), np.array(self.claim_dependencies, np.intp))
        counts = np.bincount(awaited, minlength=len(self))
        return claims[awaited.argsort(kind="stable")].tolist(), [0, *counts.cumsum().tolist()]

    @cached_property
    def parts(self) -> tuple[np.ndarray, np.ndarray]:
        """A task and a cohort, for each part that a cohort has in a task."""
        counts = [len(instance.cohorts) for instance in self.instances]
        cohorts = [cohort for instance in self.instances for cohort in instance.cohorts]
        return np.repeat(np.arange(len(self)), np.array(counts, np.intp)), np.array(cohorts, np.intp)

    def users(self) -> Iterator[tuple[Price, Sequence[int]]]:
        """Each price that may be paid, with the streams that are held meanwhile."""
        for cost, streams in zip(self.costs, self.streams, strict=True):
            if type(cost) is Price:
                yield cost, streams
        for siblings in dict.fromkeys(self.siblings.values()):
            yield siblings.price, [stream for task in siblings.tasks for stream in self.streams[task]]

    def add_task(
        self,
        operation: int,
        instance: Instance,
        cost: float | Price,
        streams: tuple[int, ...] = (),
        awaited: Iterable[Sequence[int]] = (),
    ) -> int:
        """Add a task with a claim on each of `streams`. For each, `awaited` has the tasks to wait for."""
        task = len(self.operations)
        self.operations.append(operation)
        self.instances.append(instance)
        self.costs.append(cost)
        self.streams.append(streams)
        self.claim_streams += streams
        for dependencies in awaited:
            self.claim_tasks.append(task)
            self.claim_dependencies.append(len(dependencies))
            self.dependencies += dependencies
        return task
