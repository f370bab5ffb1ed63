"""The clocks of a replica's IPUs while it runs, for `cycle_count` and for the device's own clocks.

They take each exchange to have the links to itself. timing.py counts link sharing, once the run is over.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from gclsim_core.ranks.context import RankContext
    from poplar_core.engine.step_times import StepTime
    from poplar_core.programs.exchanges import JointWork
    from poplar_core.target import Target

__all__ = ["IpuClocks", "SingleClock", "advance_over"]


def advance_over(steps: Sequence[StepTime], target: Target) -> Any:
    """What some steps do to the clocks, leaving out collectives between replicas.

    For one IPU this is their seconds. For several it is a matrix, whose [i, j] is the longest chain of
    work from IPU j's start to IPU i's end, or minus infinity if i never waits for j.
    """
    if not any(step.tiles or step.before or step.after for step in steps):
        return None
    if target.num_ipus == 1:
        cycles = sum([step.tiles[0].cycles for step in steps if step.tiles])
        joints = [joint for step in steps for joint in step.after if joint.groups is None]
        return cycles / target.clock + sum(joint.seconds for joint in joints)
    chains = np.where(np.eye(target.num_ipus), 0.0, -np.inf)
    since = [0.0] * target.num_ipus  # Each IPU's seconds that are not yet in `chains`.
    # IPUs that last joined each other have equal rows, so joining them again needs no new maximum.
    last_joined: list[tuple[int, ...]] = [()] * target.num_ipus

    def join(joints: Sequence[JointWork]) -> None:
        for joint in joints:
            if joint.groups is not None:
                continue
            ipus = list(joint.ipus)
            start = max([since[ipu] for ipu in ipus])
            if any(last_joined[ipu] != joint.ipus for ipu in ipus):
                chains[ipus] = (chains[ipus] + np.array(since)[ipus, None]).max(axis=0)
                start = 0.0
            end = start + joint.seconds
            for ipu in ipus:
                since[ipu], last_joined[ipu] = end, joint.ipus

    for step in steps:
        join(step.before)
        for ipu, on_tiles in step.tiles.items():
            since[ipu] += on_tiles.cycles / target.clock
        join(step.after)
    return chains + np.array(since)[:, None]


class SingleClock:
    """The clock of a replica that is one IPU: the rank's own, plus the seconds not yet added to that."""

    def __init__(self, context: RankContext) -> None:
        self._context = context
        self._unbooked = 0.0

    def advance(self, seconds: float) -> None:
        self._unbooked += seconds

    def advance_repeatedly(self, seconds: float, times: int) -> None:
        self._unbooked += seconds * times

    def now(self, ipu: int) -> float:
        return self._context.clock.now + self._unbooked

    def give_to_rank(self, ipus: Sequence[int]) -> None:
        self._context.compute(self._unbooked)
        self._unbooked = 0.0

    def take_from_rank(self, ipus: Sequence[int]) -> None:
        pass


class IpuClocks:
    """The clocks of a replica's several IPUs. The rank has one, which those in a collective borrow."""

    def __init__(self, context: RankContext, ipus: int) -> None:
        self._context = context
        self._booked = [context.clock] * ipus
        """The rank's clock, as each IPU last left it."""
        self._now = np.full(ipus, context.clock.now)

    def advance(self, chains: np.ndarray) -> None:
        self._now = np.maximum.reduce(chains + self._now, 1)

    def advance_repeatedly(self, chains: np.ndarray, times: int) -> None:
        """By squaring: the chains of two passes follow from those of one."""
        while times > len(chains):
            if times % 2:
                self.advance(chains)
            chains = np.array([(row[:, None] + chains).max(axis=0) for row in chains])
            times //= 2
        for _ in range(times):
            self.advance(chains)

    def now(self, ipu: int) -> float:
        return self._now.item(ipu)

    def give_to_rank(self, ipus: Sequence[int]) -> None:
        """Set the rank's clock to that of the latest of these IPUs."""
        latest = max(ipus, key=self.now)
        self._context.clock = booked = self._booked[latest]
        self._context.compute(max(self.now(latest) - booked.now, 0.0))

    def take_from_rank(self, ipus: Sequence[int]) -> None:
        """Set the clocks of these IPUs to the rank's, after a collective."""
        clock = self._context.clock
        for ipu in ipus:
            self._booked[ipu] = clock
            self._now[ipu] = clock.now
