"""Timing a graph of operations on a system."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Real

import numpy as np

from gclsim_core.errors import InputError
from gclsim_core.garbage import without_garbage_collection
from gclsim_core.names import shown
from gclsim_core.timeline.events import time_tasks
from gclsim_core.timeline.graph import OperationGraph
from gclsim_core.timeline.history import History, SegmentRun
from gclsim_core.timeline.loops import LongLoop, Outline, outline_of, run_loop
from gclsim_core.timeline.prices import Communication, Hardware, Members, Price
from gclsim_core.timeline.result import Simulation
from gclsim_core.timeline.segments import Segment
from gclsim_core.timeline.sharing import Contention
from gclsim_core.timeline.tasks import Pricer, TaskMaker

__all__ = ["checked_scale", "simulate"]


def simulate(
    graph: OperationGraph,
    system: Hardware,
    *,
    compute_scale: float = 1.0,
    starts: Sequence[float] = (),
    pricer: Pricer | None = None,
) -> Simulation:
    """Time a graph. Every compute takes `compute_scale` times as long as it says.

    With `starts`, each rank is idle until its own. A `pricer` is asked for each communication's price,
    in place of the communication itself.
    """

    def own_price(communication: Communication, groups: Members) -> Price:
        return communication.price(system, groups)

    with without_garbage_collection():
        result = _simulate(graph, system, pricer or own_price, checked_scale(compute_scale), list(starts))
    if not math.isfinite(result.seconds):
        raise InputError("this workload takes more simulated time than a float can hold")
    return result


def _simulate(
    graph: OperationGraph, system: Hardware, pricer: Pricer, compute_scale: float, starts: list[float]
) -> Simulation:
    notes = list(graph.notes)
    starts = starts or [0.0] * graph.ranks
    maker = TaskMaker(graph, system, pricer, compute_scale, starts)
    outline = outline_of(maker, notes)
    users = (user for segment in maker.segments for user in segment.users())
    runner = _Runner(len(maker.streams), Contention(users, system.links.rate), notes)
    clocks = np.array([starts[ranks[0]] for ranks in maker.cohorts.members], float)
    finish, history = runner.run(outline, clocks)
    assumptions = list(dict.fromkeys(notes))
    return Simulation(graph, system, assumptions, maker.cohorts, list(maker.streams), finish, history)


def checked_scale(compute_scale: float) -> float:
    """The factor on every compute's time, as a float."""
    if not isinstance(compute_scale, Real) or not 0 <= compute_scale < math.inf:
        raise InputError(f"the scale on compute must be finite and not negative, not {shown(compute_scale)}")
    return float(compute_scale)


class _Runner:
    """Runs segments and loops one after another, each from where the cohorts' clocks have got to."""

    def __init__(self, streams: int, contention: Contention, notes: list[str]) -> None:
        self._streams = streams
        self._contention = contention
        self._notes = notes
        self._latest: dict[Segment, SegmentRun] = {}

    def run(self, outline: Outline, clocks: np.ndarray) -> tuple[np.ndarray, History]:
        """The cohorts' clocks after an outline that they enter at `clocks`, and what happened."""
        history: History = []
        for item in outline:
            if isinstance(item, LongLoop):
                clocks, done = run_loop(item.passes, partial(self.run, item.body), clocks, self._notes)
                history += done
            else:
                run = self._latest[item] = self._run_segment(item, clocks)
                history.append(run)
                tasks, cohorts = item.parts
                clocks = clocks.copy()
                np.maximum.at(clocks, cohorts, run.times.ends[tasks])
        return clocks, history

    def _run_segment(self, segment: Segment, clocks: np.ndarray) -> SegmentRun:
        sources = {
            gate: (self._latest[earlier], task) for (earlier, task), gate in segment.task_gates.items()
        }
        gates = {gate: float(run.times.ends[task]) for gate, (run, task) in sources.items()}
        gates |= {gate: float(clocks[cohort]) for cohort, gate in segment.cohort_gates.items()}
        times = time_tasks(segment, gates, self._streams, self._contention)
        return SegmentRun(segment, times, clocks, sources)
