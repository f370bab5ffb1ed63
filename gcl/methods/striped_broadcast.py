"""A broadcast across racks that uses every GW-Link, and not only the root's.

The root's rack gets the tensor first. Each of its ranks then sends one stripe to its counterparts, and
the other racks all-gather the stripes.
"""

from dataclasses import dataclass, field
from math import lcm

from gcl.collectives.declarations import ALL_GATHER, BROADCAST, REDUCE, REDUCE_SCATTER, Collective
from gcl.groups.layout import Layout
from gcl.methods.grid import Grid
from gcl.methods.meet_in_middle_ring import MeetInMiddleRing
from gcl.methods.method import Method
from gcl.methods.two_level import TwoLevel
from gcl.schedules.compose import in_sequence, mirrored, refine
from gcl.schedules.schedule import Schedule

__all__ = ["StripedBroadcast"]


@dataclass(frozen=True)
class StripedBroadcast(TwoLevel):
    name = "striped_broadcast"
    collectives = (BROADCAST, REDUCE)

    shares: bool = field(default=True, init=False)
    stripes: Method = field(default_factory=MeetInMiddleRing)
    """The method that all-gathers the stripes."""

    def serves(self, collective: Collective) -> bool:
        return super().serves(collective) and self.stripes.serves(ALL_GATHER)

    def _rooted(self, collective: Collective, layout: Layout, root: int) -> Schedule:
        rack, counterparts = self.split(layout)
        home, place = divmod(root, rack.ranks)
        spread = self.inner.schedule(collective, rack, place)
        gather = self.stripes.all_gather(rack)
        if collective.reduces:
            gather = mirrored(gather, REDUCE_SCATTER)
        cross = self.outer.schedule(collective, counterparts, home)
        chunks = lcm(spread.chunks, gather.chunks * cross.chunks)
        spread, cross = refine(spread, chunks), refine(cross, chunks // gather.chunks)
        grid = Grid(gather, cross, self.labels(layout))
        away = [row for row in range(cross.ranks) if row != home]
        phases = [grid.along_rows(spread, [home]), grid.across(cross), grid.within(gather, away)]
        flows = in_sequence(*(phases[::-1] if collective.reduces else phases))
        return Schedule(collective, layout.ranks, chunks, flows, max(spread.scratch, grid.scratch), root)
