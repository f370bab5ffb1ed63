"""What the ring methods share. Each is only a list of arms: ways round a ring, and how far they go."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from gcl.collectives.declarations import (
    ALL_GATHER,
    ALL_TO_ALL,
    BROADCAST,
    REDUCE_SCATTER,
    SCATTER,
    Collective,
)
from gcl.groups.layout import Layout
from gcl.methods.method import EVERY_COLLECTIVE, Method
from gcl.methods.outlines import outline, wants_outline
from gcl.schedules.schedule import Flow, Schedule, check_transfers
from gcl.schedules.slots import AlongRing, Counting, SideBySide

__all__ = ["Arm", "RingMethod", "own_rows"]

_MOST_DEALT = 2**23
"""The most pairs of ranks for which a search tries an all-to-all, a scatter or a gather round a ring."""


@dataclass(frozen=True, eq=False)
class Arm:
    """One part of every shard travels `hops` places along `ring`, to its owner or away from it."""

    name: str
    ring: np.ndarray
    hops: int
    part: int = 0
    parts: int = 1

    @cached_property
    def onward(self) -> np.ndarray:
        return np.roll(self.ring, -1)

    def fragments(self, ahead: int, step: int = 0, width: int = 1, offset: int = 0) -> AlongRing:
        """For each place on the ring, this arm's chunks of `width` shards, from `ahead` places further on.

        In each repeat of a flow they are `step` places further on again.
        """
        return AlongRing(self.ring, Counting(ahead, step, width), self.part, self.parts, offset)

    def inward(self, end: int, stride: int = 1) -> Iterator[Flow]:
        """Partial sums close in on their owners, and arrive in the step before `end`.

        They advance `stride` places in a step, while the places skipped send to where they land.
        """
        for jump in range(1, min(stride, self.hops) + 1):
            to_go = np.arange(jump, self.hops + 1, stride)[::-1]
            yield Flow(
                REDUCE_SCATTER.label,
                self.name if jump == 1 else f"{self.name} by {jump}",
                self.ring,
                np.roll(self.ring, -jump),
                steps=end - 1 - (to_go - 1) // stride,
                source=self.fragments(int(to_go[0]), step=-stride),
                reduce=True,
            )

    def outward(self) -> Flow:
        """Each rank's shard moves away from it, one place in each step."""
        steps = np.arange(self.hops)
        return Flow(ALL_GATHER.label, self.name, self.ring, self.onward, steps, self.fragments(0, step=-1))

    def dropping_off(self) -> Iterator[Flow]:
        """Each rank keeps its own piece of the bundle that arrives, and passes the rest on."""
        outputs = len(self.ring) * self.parts
        scratch = 2 * outputs
        for hop in range(self.hops):
            width = self.hops - hop
            bundle = self.fragments(1, width=width, offset=scratch if hop else 0)
            kept = self.fragments(-hop, offset=outputs)
            passing = self.fragments(2, width=width - 1, offset=scratch)
            target, steps = SideBySide(kept, passing), np.array([hop])
            yield Flow(
                ALL_TO_ALL.label, self.name, self.ring, self.onward, steps, bundle, target, width=width
            )

    def dropping_off_in_outline(self) -> Iterator[Flow]:
        """As many steps and as many shards, in bundles of the mean width."""
        hops = range(self.hops)
        width, wider = divmod(self.hops * (self.hops + 1) // 2, max(self.hops, 1))
        for steps, shards in ((hops[:wider], width + 1), (hops[wider:], width)):
            if steps:
                yield outline(self.name, self.ring, self.onward, steps, shards)

    def spreading(self, root: int, pieces: int) -> Iterator[Flow]:
        """The root's data goes from rank to rank, each of its pieces one step behind the last."""
        ring, steps = self._from(root), np.arange(self.hops + pieces)
        slots = Counting(self.part, step=self.parts)
        for hop in range(self.hops):
            sender, receiver = ring[hop : hop + 1], ring[hop + 1 : hop + 2]
            yield Flow(BROADCAST.label, self.name, sender, receiver, steps[hop : hop + pieces], slots)

    def dealing(self, root: int) -> Iterator[Flow]:
        """The root sends a shard in each step, the furthest first, and all move on one place."""
        ring = self._from(root)
        chunks = ring * self.parts + self.part
        for step in range(self.hops):
            senders, receivers = ring[: step + 1], ring[1 : step + 2]
            on_the_way = chunks[self.hops - step : self.hops + 1]
            yield Flow(SCATTER.label, self.name, senders, receivers, np.array([step]), on_the_way)

    def _from(self, root: int) -> np.ndarray:
        return np.roll(self.ring, -int(np.argmax(self.ring == root)))


def own_rows(ranks: int, parts: int = 1) -> Flow:
    """The piece of an all-to-all that stays at home."""
    everyone, chunks = np.arange(ranks), np.arange(ranks * parts)
    return Flow(
        ALL_TO_ALL.label, "own", everyone, everyone, np.array([0]), chunks, chunks + len(chunks), width=parts
    )


@dataclass(frozen=True)
class RingMethod(Method):
    """A subclass gives its `arms`, and then serves every collective."""

    collectives: ClassVar[tuple[Collective, ...]] = EVERY_COLLECTIVE

    def arms(self, layout: Layout) -> list[Arm]:
        """The ways round the ring that run together, with the one of most hops first."""
        raise self.unwritten("arms")

    def worth_trying(self, collective: Collective, layout: Layout) -> bool:
        """Where shards are dealt out, every step differs, so planning grows as the ranks squared."""
        if collective.transposes and wants_outline(layout):
            return True
        deals = collective.transposes or (collective.rooted and collective.sharded)
        return not deals or layout.ranks * layout.placement.replicas <= _MOST_DEALT

    def reduce_scatter(self, layout: Layout) -> Schedule:
        arms = self.arms(layout)
        flows = tuple(flow for arm in arms for flow in arm.inward(end=arms[0].hops))
        return Schedule(REDUCE_SCATTER, layout.ranks, layout.ranks * arms[0].parts, flows)

    def all_gather(self, layout: Layout) -> Schedule:
        arms = self.arms(layout)
        flows = tuple(arm.outward() for arm in arms if arm.hops)
        return Schedule(ALL_GATHER, layout.ranks, layout.ranks * arms[0].parts, flows)

    def all_to_all(self, layout: Layout) -> Schedule:
        arms = self.arms(layout)
        chunks = layout.ranks * arms[0].parts
        if wants_outline(layout):
            outlined = tuple(flow for arm in arms for flow in arm.dropping_off_in_outline())
            return Schedule(ALL_TO_ALL, layout.ranks, chunks, outlined)
        check_transfers(layout.ranks * sum(arm.hops for arm in arms))
        flows = (
            own_rows(layout.ranks, arms[0].parts),
            *(flow for arm in arms for flow in arm.dropping_off()),
        )
        return Schedule(ALL_TO_ALL, layout.ranks, chunks, flows, scratch=chunks)

    def broadcast(self, layout: Layout, root: int, pieces: int = 1) -> Schedule:
        arms = self.arms(layout)
        flows = tuple(flow for arm in arms for flow in arm.spreading(root, pieces))
        return Schedule(BROADCAST, layout.ranks, pieces * arms[0].parts, flows, root=root)

    def scatter(self, layout: Layout, root: int) -> Schedule:
        arms = self.arms(layout)
        check_transfers(sum(arm.hops**2 for arm in arms) // 2)
        flows = tuple(flow for arm in arms for flow in arm.dealing(root))
        return Schedule(SCATTER, layout.ranks, layout.ranks * arms[0].parts, flows, root=root)
