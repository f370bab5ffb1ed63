"""A plan: one method's schedules, placed on a system's replicas. It holds for any size and any data."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gcl.collectives.declarations import Collective
from gcl.groups.comm_group import Groups
from gcl.groups.layout import Layout
from gcl.groups.membership import Membership
from gcl.groups.placement import Placement
from gcl.schedules.schedule import Flow, Schedule
from topology import System
from topology.copy_maps import CopyMap

__all__ = ["Plan"]


@dataclass(frozen=True, eq=False)
class Plan:
    """Who sends what to whom in one call. `timing.plan` is one."""

    membership: Membership
    layout: Layout
    """How the first group lies on the system."""
    group_schedules: tuple[Schedule, ...] = field(repr=False)
    """What the method made, between the ranks of a group: one for each way in which groups lie."""
    schedule_of_group: np.ndarray = field(repr=False)
    """For each group, which of those it runs."""
    schedule: Schedule
    """What runs: between replicas, for all groups, with every transfer within reach."""

    @property
    def group_schedule(self) -> Schedule:
        """The schedule of the first group, between its ranks."""
        return self.group_schedules[0]

    @property
    def collective(self) -> Collective:
        return self.schedule.collective

    @property
    def chunks(self) -> int:
        return self.schedule.chunks

    @property
    def root(self) -> int:
        return self.schedule.root

    @property
    def groups(self) -> Groups:
        return self.membership.groups

    @property
    def placement(self) -> Placement:
        return self.membership.placement

    @property
    def system(self) -> System:
        return self.placement.system

    @cached_property
    def nbytes(self) -> int:
        return self.schedule.nbytes + sum(each.nbytes for each in self.group_schedules)

    def copy_maps(self) -> list[CopyMap]:
        """Who sends to whom: a map for each named flow of each phase, however often it repeats."""
        strands: dict[tuple[str, str], list[Flow]] = {}
        for flow in self.schedule.flows:
            strands.setdefault((flow.phase, flow.name), []).append(flow)
        maps = (self.copy_map(phase, name, flows) for (phase, name), flows in strands.items())
        return [each for each in maps if len(each.senders)]

    def copy_map(self, phase: str, name: str, flows: list[Flow]) -> CopyMap:
        """The distinct pairs of replicas that these flows join."""
        replicas = self.placement.replicas
        pairs = np.concatenate([flow.senders * replicas + flow.receivers for flow in flows])
        relayed = np.concatenate([flow.each(flow.relayed) for flow in flows])
        distinct = np.unique(pairs[pairs // replicas != pairs % replicas])
        return CopyMap(
            self.collective.label,
            phase,
            name,
            distinct // replicas,
            distinct % replicas,
            replicas,
            self.placement.ipus_per_replica,
            self.schedule.groups,
            np.isin(distinct, pairs[relayed]),
        )
