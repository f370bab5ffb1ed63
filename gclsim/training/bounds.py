"""Times that a layout's step cannot beat, found without simulating it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from gcl.communications import Message
from gclsim.training.blocks import ModelBlock
from gclsim.training.grid import DeviceGrid
from gclsim.training.job import TrainingJob
from gclsim.training.kernels import PlannedCollective
from gclsim.training.layouts import ParallelLayout
from gclsim.training.work import StepWork, Timed, timed_pass

__all__ = ["bounds_for"]


def bounds_for(job: TrainingJob) -> list[tuple[TrainingJob, Callable[[StepWork], float]]]:
    """The cheapest first, each with the job whose work it is to be given."""
    # A slow or failed link at the first stage says nothing of the others, so the bounds do without them.
    if job.system.slowed or job.system.failed_links:
        job = replace(job, system=replace(job.system, slowed=(), failed_links=()))
    if not job.on_ipus:
        return [(job, _compute_bound), (job, _replica_bound), (job, _step_bound)]
    unplanned = replace(job, products_at_peak=True)
    return [(unplanned, _replica_bound), (unplanned, _step_bound), (job, _step_bound)]


def _compute_bound(work: StepWork) -> float:
    """As if communication were free."""
    return _pipeline_seconds(work, work.compute_seconds, work.compute_seconds)


def _replica_bound(work: StepWork) -> float:
    """With what a pass waits for, but nothing for gradients and weights that go between replicas."""
    forward, backward, send = _pass_seconds(work)
    return _pipeline_seconds(work, forward + backward, forward + backward, send)


def _step_bound(work: StepWork) -> float:
    """With all communication, as if no links were shared."""
    stages = work.stages
    forward, backward, send = _pass_seconds(work)
    reduction = cache(lambda block: _seconds(work, work.reductions([block])))
    gather: Callable[[ModelBlock], float] = cache(
        lambda block: _seconds(work, work.gathers([block])) if work.gathers_every_pass else 0.0
    )
    tail = _seconds(work, [*work.before_update(0), work.update_seconds(0), *work.after_update(0)])
    tail += work.streaming_seconds(0) + work.rack_seconds + work.job.rates.host_seconds
    if work.reduces_every_pass:  # Nothing hides a pass's first gather or its last reduction.
        gathers, reductions = stages.total(gather), stages.total(reduction)
        forward = np.maximum(forward + stages.at_end(0, gather), gathers)
        backward = backward + stages.at_end(-1, gather)
        busy = forward + np.maximum(backward + stages.at_end(0, reduction), gathers + reductions)
        if not work.job.system.overlap:
            busy = np.maximum(busy, work.compute_seconds + 2 * gathers + reductions)
        return _pipeline_seconds(work, forward + backward + 2 * send, busy) + tail
    if work.reduces_in_last_pass:
        buckets = [reduction(block) for block in stages.blocks_in(0)]
        tail += max(buckets[0], sum(buckets) - backward[0, 0])
    return _pipeline_seconds(work, forward + backward, forward + backward, send) + tail


def _pipeline_seconds(work: StepWork, transit: np.ndarray, busy: np.ndarray, send: float = 0.0) -> float:
    """A stage starts when a micro-batch has come through those before it, and its last one must go back.

    The arrays are by [turn, stage], and for both ways: to get through a chunk, and to be free for the next.
    A stage is also held up while it sends a gradient back, which is in both terms for its last.
    """
    hops = transit[0] + 2 * send
    sends = np.full(busy.shape, send)
    sends[0, 0] = 0.0
    by_stage = hops.cumsum() - hops + work.layout.accumulation * (busy + sends).sum(axis=0) - sends[0]
    return float(by_stage.max())


def _pass_seconds(work: StepWork) -> tuple[np.ndarray, np.ndarray, float]:
    """Of each chunk's forward and backward passes, and of a message from one stage to the next."""
    return _pass_seconds_of(work.job, work.layout._replace(zero=0, streaming_optimiser=False))


@lru_cache(maxsize=4096)  # Layouts that differ only in where their state lies share these.
def _pass_seconds_of(job: TrainingJob, layout: ParallelLayout) -> tuple[np.ndarray, np.ndarray, float]:
    work = StepWork(job, layout)
    stages = work.stages
    forward = stages.total(lambda block: _seconds(work, timed_pass(job, block, False)))
    backward = stages.total(lambda block: _seconds(work, timed_pass(job, block, True)))
    if layout.pipeline == 1:
        return forward, backward, 0.0
    arrival = _seconds(work, work.on_arrival())
    forward.ravel()[1:] += arrival
    backward.ravel()[:-1] += arrival
    return forward, backward, _send_seconds(work.grid, stages.blocks.boundary_bytes)


def _seconds(work: StepWork, timed: Iterable[Timed]) -> float:
    return sum(_alone(work.grid, each) if isinstance(each, PlannedCollective) else each for each in timed)


@lru_cache(maxsize=4096)
def _alone(grid: DeviceGrid, planned: PlannedCollective) -> float:
    """At the first stage, which starts where a node and a rack do. No other stage lies better."""
    communication = grid.communication(planned.axis, planned.collective, planned.nbytes)
    groups = grid.groups(planned.axis, 0)
    return communication.price(grid.job.system, groups).seconds


@lru_cache(maxsize=4096)
def _send_seconds(grid: DeviceGrid, nbytes: int) -> float:
    return Message(nbytes).price(grid.job.system, grid.pairs(0, 1)).seconds
