"""The event loop. An event is the end of a task or of one of its stages, never of a message."""

from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from gclsim_core.timeline.prices import Price
from gclsim_core.timeline.segments import NO_STREAM, Segment, SiblingTasks
from gclsim_core.timeline.sharing import Contention, SharedLinks

__all__ = ["NO_CAUSE", "TaskTimes", "time_tasks"]

NO_CAUSE = -1
_FREE = -1
_SAME_MOMENT = 1 + 1e-13  # Sums of the same times in different orders differ by less.


class TaskTimes(NamedTuple):
    """By task."""

    starts: np.ndarray
    ends: np.ndarray
    causes: list[int]
    """The task whose end let each one start."""
    united: list[SiblingTasks]
    """Those that ran as one."""


def time_tasks(segment: Segment, gates: dict[int, float], streams: int, contention: Contention) -> TaskTimes:
    """Run a segment's tasks, given when each of its gates opens.

    A free stream takes its lowest ready claim. If that task still lacks other streams, this one waits for
    it, but gives way to any lower claim that becomes ready meanwhile. So the first unfinished task can
    always start, and there is no deadlock.

    It is one long function because its locals are read millions of times.
    """
    costs = segment.costs
    siblings_of = segment.siblings
    streams_of = segment.streams
    claim_tasks, claim_streams = segment.claim_tasks, segment.claim_streams
    successors, first_successors = segment.successors
    starts = [0.0] * len(segment)
    ends = [0.0] * len(segment)
    causes = [NO_CAUSE] * len(segment)
    unmet = segment.claim_dependencies.copy()  # By claim, the dependencies that have not ended.
    lacking = list(map(len, streams_of))  # By task, the streams that it has not yet been given.
    ready: list[list[int]] = [[] for _ in range(streams)]  # By stream, a heap of claims.
    taken = [_FREE] * streams  # By stream, the claim that holds it.
    woken: dict[int, int] = {}  # Streams that have something to take, and the task that woke each.
    starting: dict[SiblingTasks, list[int]] = {}  # Those of each that start at this moment.
    united: dict[int, SiblingTasks] = {}  # Those that run as one, by their first task.

    events = [(time, gate) for gate, time in gates.items()]
    for gate, time in gates.items():
        starts[gate] = time
    for claim in [claim for claim, count in enumerate(unmet) if not count]:
        if (stream := claim_streams[claim]) == NO_STREAM:
            events.append((0.0, claim_tasks[claim]))
        else:
            ready[stream].append(claim)
            woken[stream] = NO_CAUSE
    heapify(events)
    traffic = SharedLinks(events, contention)

    def launch(task: int, price: Price) -> None:
        if price in contention.contenders:
            traffic.start(task, price, now)
        else:
            heappush(events, (now + price.seconds, task))

    now = 0.0
    while True:
        # End all that ends at this moment, before any stream chooses.
        moment = now * _SAME_MOMENT
        while events and events[0][0] <= moment:
            time, task = heappop(events)
            if task < 0:  # The end of a stage on shared links.
                task = ~task
                if not traffic.finishes(task, time):
                    continue
            if time > now:
                now = time
            ends[task] = time
            if united and task in united:
                for sibling in united[task].tasks[1:]:
                    heappush(events, (time, sibling))
            for stream in streams_of[task]:
                if stream != NO_STREAM:
                    taken[stream] = _FREE
                    if ready[stream]:
                        woken[stream] = task
            for claim in successors[first_successors[task] : first_successors[task + 1]]:
                unmet[claim] -= 1
                if unmet[claim]:
                    continue
                stream = claim_streams[claim]
                if stream == NO_STREAM:
                    waiter = claim_tasks[claim]
                    starts[waiter] = now
                    causes[waiter] = task
                    heappush(events, (now, waiter))
                    continue
                heappush(ready[stream], claim)
                woken[stream] = task
                if (held := taken[stream]) > claim and lacking[claim_tasks[held]]:  # It gives way.
                    lacking[claim_tasks[held]] += 1
                    heappush(ready[stream], held)
                    taken[stream] = _FREE

        for stream, cause in woken.items():
            if taken[stream] != _FREE:
                continue
            claim = taken[stream] = heappop(ready[stream])
            task = claim_tasks[claim]
            lacking[task] -= 1
            if lacking[task]:
                continue
            starts[task] = now
            causes[task] = cause
            if type(cost := costs[task]) is float:
                heappush(events, (now + cost, task))
            elif task in siblings_of:
                starting.setdefault(siblings_of[task], []).append(task)
            else:
                launch(task, cost)
        woken.clear()
        while starting:
            siblings, tasks = starting.popitem()
            if len(tasks) == len(siblings.tasks):
                united[siblings.tasks[0]] = siblings
                launch(siblings.tasks[0], siblings.price)
            else:
                for task in tasks:
                    launch(task, costs[task])

        if traffic.unsettled:
            traffic.settle(now)
        if not events:
            return TaskTimes(np.array(starts), np.array(ends), causes, list(united.values()))
        now = events[0][0]
