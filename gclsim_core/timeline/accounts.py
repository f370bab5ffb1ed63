"""Where the time of a simulation went, and what its links carried."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from gclsim_core.timeline.history import History, SegmentRun, weighted
from gclsim_core.timeline.operations import COLLECTIVE, COMPUTE, TRANSFER, WAIT, WorkloadOperation
from gclsim_core.timeline.prices import LinkPattern, Price

__all__ = ["Accounts", "accounts_of", "link_bytes_of", "prices_paid"]


class Accounts(NamedTuple):
    """Seconds by cohort. Communication is exposed while the cohort has no compute running."""

    compute: np.ndarray
    exposed: np.ndarray
    exposures: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    """Columns of operations, cohorts and seconds. Communications that run together split the time evenly."""


def accounts_of(history: History, operations: list[WorkloadOperation], cohorts: int) -> Accounts:
    # The simulator's own tasks are numbered -1 and -2. They index the two extra entries, and count as waits.
    kinds = np.array([operation.kind for operation in operations] + [WAIT, WAIT], np.int8)
    compute, exposed = np.zeros((2, cohorts))
    exposures = []
    for run, weight in _weights(history).items():
        one = _accounts_of_run(run, kinds, cohorts)
        compute += weight * one.compute
        exposed += weight * one.exposed
        exposures += [(numbers, whose, weight * seconds) for numbers, whose, seconds in one.exposures]
    return Accounts(compute, exposed, exposures)


def _accounts_of_run(run: SegmentRun, kinds: np.ndarray, cohorts: int) -> Accounts:
    """Sweep through each cohort's starts and ends, counting what is running between one and the next."""
    tasks, whose = run.segment.parts
    numbers = np.array(run.segment.operations, np.intp)[tasks]
    counted = np.isin(kinds[numbers], (COMPUTE, COLLECTIVE, TRANSFER))
    tasks, whose, numbers = tasks[counted], whose[counted], numbers[counted]
    computes = (kinds[numbers] == COMPUTE).astype(np.int32)
    communicates = 1 - computes

    owners = np.concatenate([whose, whose])
    # A message may arrive while its receiver is still in an earlier run, which has counted that time.
    times = np.maximum(np.concatenate([run.times.starts[tasks], run.times.ends[tasks]]), run.entered[owners])
    order = np.lexsort((times, owners))
    owners, times = owners[order], times[order]
    gaps = np.diff(times, append=times[-1:])
    computing = np.concatenate([computes, -computes])[order].cumsum()
    communicating = np.concatenate([communicates, -communicates])[order].cumsum()
    exposed = np.where((communicating > 0) & (computing == 0), gaps, 0.0)

    # A communication's share is the growth of this running total between its start and its end.
    shares = exposed / np.maximum(communicating, 1)
    before = np.empty(len(order))
    before[order] = shares.cumsum() - shares
    at_start, at_end = before.reshape(2, -1)
    chosen = communicates.astype(bool)
    return Accounts(
        np.bincount(owners, np.where(computing > 0, gaps, 0.0), cohorts),
        np.bincount(owners, exposed, cohorts),
        [(numbers[chosen], whose[chosen], np.maximum(at_end - at_start, 0.0)[chosen])],
    )


def prices_paid(history: History) -> dict[Price, float]:
    """How many times each price was paid."""
    paid: dict[Price, float] = defaultdict(float)
    for run, weight in _weights(history).items():
        costs = run.segment.costs
        counts = Counter([cost for cost in costs if type(cost) is Price])
        for siblings in run.times.united:
            counts.subtract(costs[task] for task in siblings.tasks)
            counts[siblings.price] += 1
        for price, count in (+counts).items():
            paid[price] += weight * count
    return paid


def link_bytes_of(paid: dict[Price, float], links: int) -> np.ndarray:
    scales: dict[LinkPattern, float] = defaultdict(float)
    for price, count in paid.items():
        for _, pattern, scale in price.stages:
            if pattern is not None:
                scales[pattern] += count * scale
    link_bytes = np.zeros(links)
    for pattern, scale in scales.items():
        link_bytes[pattern.links] += scale * pattern.nbytes
    return link_bytes


def _weights(history: History) -> dict[SegmentRun, float]:
    weights: dict[SegmentRun, float] = defaultdict(float)
    for run, weight in weighted(history):
        weights[run] += weight
    return weights
