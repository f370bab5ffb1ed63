"""GCL's broadcast method: everyone sends straight to everyone, so latency is paid once."""

import numpy as np

from gcl.collectives.declarations import COLLECTIVES, Collective, Holding
from gcl.groups.layout import Layout
from gcl.methods.method import GeneralMethod
from gcl.schedules.schedule import Flow, Schedule, check_transfers

__all__ = ["Broadcast"]

MOST_PAIRS_TRIED = 2**20
"""The most that a search tries, in all groups together: one group of 1,024, or 16,384 in racks of 64."""


class Broadcast(GeneralMethod):
    """Its one step follows from a collective's declaration, so it serves every collective."""

    name = "broadcast"
    collectives = tuple(COLLECTIVES.values())

    def serves(self, collective: Collective) -> bool:
        return True

    def worth_trying(self, collective: Collective, layout: Layout) -> bool:
        return collective.rooted or layout.ranks * layout.placement.replicas <= MOST_PAIRS_TRIED

    def schedule(self, collective: Collective, layout: Layout, root: int = 0) -> Schedule:
        ranks = layout.ranks
        givers, getters = (
            np.array([root]) if holding is Holding.AT_ROOT else np.arange(ranks)
            for holding in (collective.before, collective.after)
        )
        check_transfers(len(givers) * len(getters))
        sender, receiver = np.repeat(givers, len(getters)), np.tile(getters, len(givers))
        if not (collective.reduces or collective.transposes):  # What a rank has already stays where it is.
            moving = sender != receiver
            sender, receiver = sender[moving], receiver[moving]
        owner = sender if collective.gathers else receiver
        flow = Flow(
            collective.label,
            "the root and each rank" if collective.rooted else "all pairs",
            sender,
            receiver,
            steps=np.array([0]),
            source=owner if collective.sharded else np.zeros_like(sender),
            target=ranks + sender if collective.transposes else None,
            reduce=sender > 0 if collective.reduces else False,  # The first overwrites, and the rest add.
        )
        flows = (flow,) if len(sender) else ()
        return Schedule(collective, ranks, ranks if collective.sharded else 1, flows, root=root)
