"""Making a plan: run a method for each group, put the schedules on the replicas, and add any relays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from gcl.calls.call import Call
from gcl.collectives.declarations import Collective
from gcl.groups.membership import AlikeGroups, Membership
from gcl.methods import Method
from gcl.methods.custom import CustomSchedule
from gcl.schedules.compose import cut_alike, place, renumbered
from gcl.schedules.plan import Plan
from gcl.schedules.relay import refuse_relays, store_and_forward
from gcl.schedules.schedule import Schedule

__all__ = ["Recipe"]


class Recipe(NamedTuple):
    """Everything that a plan depends on. Calls that differ only in their tensors have the same recipe."""

    collective: Collective
    membership: Membership
    root: int
    ring_layout: str
    may_relay: bool
    method: Method

    @classmethod
    def of(cls, call: Call, method: Method) -> Self:
        ring_layout, may_relay = call.settings.ring_layout, call.settings.store_and_forward
        return cls(call.collective, call.membership, call.root, ring_layout, may_relay, method)

    def draft(self, kinds: Sequence[AlikeGroups], given: Schedule | None = None) -> Plan:
        """A plan that has no relays yet. Every group runs `given`, if there is such a schedule."""
        replicas = self.membership.replicas
        schedule_of_group = np.zeros(len(replicas), int)
        if given is not None:
            schedules: tuple[Schedule, ...] = (given,)
        elif isinstance(self.method, CustomSchedule):
            schedules = (self.method.schedule(self.collective, kinds[0].layout, self.root),)
        else:
            schedules = cut_alike(*map(self._schedule_for, kinds))
            for index, kind in enumerate(kinds):
                schedule_of_group[kind.groups] = index
        for array in (schedule_of_group, replicas):
            array.setflags(write=False)
        placed = place(schedules, schedule_of_group, replicas)
        return Plan(self.membership, kinds[0].layout, schedules, schedule_of_group, placed)

    def with_relays(self, placed: Schedule) -> Schedule:
        """Pass each transfer that is out of reach along a chain of replicas. Raise if that is ruled out."""
        placement = self.membership.placement
        if not placement.system.limits_reach:
            return placed
        if placed.pins_routes:
            why_not = "a schedule with pinned routes gets no relays"
        elif not self.may_relay:
            why_not = "syncful.useStoreAndForward is false; set it to auto or true to allow relays"
        else:
            return store_and_forward(placed, placement.next_hop)
        refuse_relays(placed, placement.next_hop, why_not)
        return placed

    def _schedule_for(self, kind: AlikeGroups) -> Schedule:
        """A method numbers the ranks in the order of their replicas, so the group's own order is put back."""
        root = self.root
        if kind.rank_at is not None and self.collective.rooted:
            root = int(np.argmax(kind.rank_at == root))
        schedule = self.method.schedule(self.collective, kind.layout, root)
        if kind.rank_at is not None:
            schedule = renumbered(schedule, kind.rank_at)
        return replace(schedule, name=str(self.method), root=self.root)
