"""The time of each training step."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gclsim.torch.recording.record import OPTIMIZER_STEP
from gclsim_core.tables import Table
from gclsim_core.timeline.prices import Members
from gclsim_core.timeline.result import Simulation
from gclsim_core.units import format_seconds

__all__ = ["TimedStep", "optimizer_steps", "step_table"]

_MOST_ROWS = 12
_SAME = 1e-6  # Steps whose times differ by less, relatively, share a row.


class TimedStep(NamedTuple):
    """One training step's time. The other three fields are means over the ranks, and add up to `seconds`."""

    seconds: float
    compute: float
    exposed_communication: float
    idle: float


def optimizer_steps(simulation: Simulation) -> list[TimedStep]:
    """Cut a script's simulated run where the last rank ends each optimiser step.

    Parameters
    ----------
    simulation
        Of a `ScriptRun`'s workload.

    Returns
    -------
    One for each step, in order. The first includes the script's set-up.
    """
    cohort_of = np.array(simulation.cohorts.of_rank)
    cohorts_in: dict[Members, set[int]] = {}
    computing, busy, step_ends = defaultdict(list), defaultdict(list), defaultdict(list)
    for interval in simulation.intervals():
        if interval.groups not in cohorts_in:
            cohorts_in[interval.groups] = set(cohort_of[interval.ranks].tolist())
        for cohort in cohorts_in[interval.groups]:
            if interval.kind in ("compute", "collective", "transfer"):
                busy[cohort].append((interval.start, interval.end))
            if interval.kind == "compute":
                computing[cohort].append((interval.start, interval.end))
            if interval.name == OPTIMIZER_STEP:
                step_ends[cohort].append(interval.end)
    if not step_ends:
        return []
    edges = np.array([0.0, *map(max, zip(*step_ends.values(), strict=False))])
    shares = {cohort: count / len(cohort_of) for cohort, count in Counter(cohort_of.tolist()).items()}
    compute, active = (
        sum(shares[cohort] * _covered(spans, edges) for cohort, spans in by_cohort.items())
        for by_cohort in (computing, busy)
    )
    seconds = np.diff(edges)
    columns = np.column_stack([seconds, compute, active - compute, seconds - active])
    columns[columns < 1e-12 * edges[-1]] = 0  # Less is rounding.
    return [TimedStep(*row) for row in columns.tolist()]


def step_table(steps: Sequence[TimedStep]) -> Table:
    """A table of the steps, in which neighbours that take the same time share a row."""
    firsts = [0]
    for index, step in enumerate(steps):
        if not np.allclose(step, steps[firsts[-1]], rtol=0, atol=_SAME * step.seconds):
            firsts.append(index)
    firsts = firsts[:_MOST_ROWS]
    rows = [
        [
            f"{first + 1}-{stop}" if stop - first > 1 else str(stop),
            *map(format_seconds, np.mean(steps[first:stop], axis=0)),
        ]
        for first, stop in zip(firsts, [*firsts[1:], len(steps)], strict=True)
    ]
    note = "Step 1 includes the script's set-up. A row of several steps gives their mean."
    return Table(["step", "time", "compute", "exposed communication", "idle"], rows, "Optimiser steps", note)


def _covered(spans: list[tuple[float, float]], edges: np.ndarray) -> np.ndarray:
    """Between each edge and the next, the time that lies in at least one span."""
    starts, ends = np.array(sorted(spans)).T
    ends = np.maximum.accumulate(ends)
    starts[1:] = np.maximum(starts[1:], ends[:-1])
    totals = np.cumsum(ends - starts)
    times = np.column_stack([starts, ends]).ravel()
    so_far = np.column_stack([totals - (ends - starts), totals]).ravel()
    return np.diff(np.interp(edges, times, so_far))
