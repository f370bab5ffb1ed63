"""Every whole tensor goes round the ring to everyone, who then reduce in rank order.

It has half the steps of a reduce-scatter and an all-gather, for n / 2 times the bytes.
"""

import numpy as np

from gcl.collectives.declarations import ALL_REDUCE, Collective
from gcl.groups.layout import Layout
from gcl.methods.broadcast import Broadcast
from gcl.methods.meet_in_middle_ring import MeetInMiddleRing
from gcl.methods.method import Method
from gcl.schedules.compose import embed, in_sequence
from gcl.schedules.schedule import Flow, Schedule, check_transfers

__all__ = ["Flood"]


class Flood(Method):
    name = "flood"
    collectives = (ALL_REDUCE,)

    def worth_trying(self, collective: Collective, layout: Layout) -> bool:
        return Broadcast().worth_trying(collective, layout)

    def all_reduce(self, layout: Layout) -> Schedule:
        check_transfers(layout.ranks**2)
        everyone = np.arange(layout.ranks)
        once = np.array([0])
        scratch = 1 + everyone  # A slot for each rank's tensor.
        origin, rank = np.divmod(np.arange(layout.ranks**2), layout.ranks)  # Every pair, in order of origin.
        gather = embed(MeetInMiddleRing().all_gather(layout), everyone[None], scratch[None, :, None])
        set_aside = Flow("all-gather", "own", everyone, everyone, once, 0, scratch)
        reduce = Flow("all-gather", "own", rank, rank, once, scratch[origin], 0, reduce=origin > 0)
        return Schedule(ALL_REDUCE, layout.ranks, 1, in_sequence([set_aside], gather, [reduce]), layout.ranks)
