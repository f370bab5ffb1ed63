"""A broadcast round the ring in small pieces, so that every link works at once."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gcl.collectives.declarations import BROADCAST, REDUCE, Collective
from gcl.groups.layout import Layout
from gcl.methods.bidirectional_ring_pair import BidirectionalRingPair
from gcl.methods.meet_in_middle_ring import MeetInMiddleRing
from gcl.methods.method import Method
from gcl.methods.ring import RingMethod
from gcl.schedules.schedule import Schedule
from gclsim_core.limits import whole_number

__all__ = ["PipelinedBroadcast"]

_MOST_HOPS_TRIED = 2**21
"""The most hops, of all the pieces together, for which a search tries it."""


@dataclass(frozen=True)
class PipelinedBroadcast(Method):
    name = "pipelined_broadcast"
    collectives = (BROADCAST, REDUCE)

    ring: RingMethod = field(default_factory=MeetInMiddleRing)
    pieces: int = 16

    def __post_init__(self) -> None:
        whole_number("the number of pieces", self.pieces)

    @classmethod
    def variants(cls, collective: Collective, layout: Layout) -> Iterable[Method]:
        # Half way round is the shorter pipe to fill; half of the data each way is the wider one.
        short = [cls(MeetInMiddleRing(), pieces) for pieces in (4, 16, 64)]
        return short + [cls(BidirectionalRingPair(), pieces) for pieces in (16, 64, 256)]

    def worth_trying(self, collective: Collective, layout: Layout) -> bool:
        return layout.ranks * self.pieces <= _MOST_HOPS_TRIED

    def broadcast(self, layout: Layout, root: int) -> Schedule:
        return self.ring.broadcast(layout, root, self.pieces)
