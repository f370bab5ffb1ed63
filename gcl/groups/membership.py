"""Who takes part in a call: a communicator's replicas, cut into groups that run side by side."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gcl.groups.comm_group import CommGroup, Groups
from gcl.groups.layout import Layout, axes_of, compactly, ranks_per_rack
from gcl.groups.placement import Placement
from gcl.limits import MAX_SLOTS
from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from gclsim_core.names import shown

__all__ = ["AlikeGroups", "Membership"]


@dataclass(frozen=True, eq=False)
class AlikeGroups:
    """Groups that lie alike on the system, and so share a schedule."""

    layout: Layout
    """The layout of the first of these groups."""
    groups: np.ndarray
    """The numbers of these groups."""
    rank_at: np.ndarray | None = None
    """The rank at each of the layout's places, where ranks do not rise with their replicas."""


@dataclass(frozen=True)
class Membership:
    """The replicas of a call, the system that they lie on, and the groups into which they are cut."""

    placement: Placement
    communicator: range | tuple[int, ...]
    """The replicas that take part, in the order of their ranks."""
    groups: Groups
    """How the communicator's ranks are cut into groups."""

    @classmethod
    def of(cls, placement: Placement, ranks: Sequence[int] | None, group: CommGroup | str | None) -> Self:
        """With no `ranks`, every replica takes part."""
        communicator = range(placement.replicas) if ranks is None else _checked(ranks, placement.replicas)
        return cls(placement, communicator, CommGroup.of(group).over(len(communicator)))

    @property
    def replicas(self) -> np.ndarray:
        """A row of replicas per group, in rank order."""
        listed = self.communicator
        if isinstance(listed, range):
            return listed.start + listed.step * self.groups.members
        return np.array(listed)[self.groups.members]

    def alike_groups(self, ring_layout: str, each_apart: bool = False) -> tuple[AlikeGroups, ...]:
        """The groups, sorted by how they lie. With `each_apart`, no two count as alike."""
        rows = self.replicas
        system = self.placement.system
        devices = rows * self.placement.ipus_per_replica
        levels = () if system.ladder else system.levels[:-1]
        rank_at = np.lexsort((rows, *(level.parts[devices] for level in levels)))
        rising = np.take_along_axis(rows, rank_at, axis=1)
        per_rack = ranks_per_rack(self.placement, rising)
        only_timed = 2 * self.groups.size * (int(rows.max()) + 1) > MAX_SLOTS

        def layout_of(group: int) -> Layout:
            members, axes = compactly(rising[group]), axes_of(self.placement, rising[group])
            return Layout(self.placement, members, ring_layout, per_rack, axes, only_timed)

        # On a POD, GCL compiles one program for all of its evenly spaced groups.
        one_program = system.ladder and isinstance(self.communicator, range)
        if not each_apart and (one_program or self.groups.size == 1):
            return (AlikeGroups(layout_of(0), np.arange(len(rows))),)
        kinds: dict[Hashable, tuple[Layout, list[int]]] = {}
        for group in range(len(rows)):
            layout = layout_of(group)
            key = group if each_apart or len(rows) == 1 else (layout.likeness, rank_at[group].tobytes())
            kinds.setdefault(key, (layout, []))[1].append(group)
        in_order = (rows == rising).all(axis=1)
        return tuple(
            AlikeGroups(layout, np.array(groups), None if in_order[groups[0]] else rank_at[groups[0]])
            for layout, groups in kinds.values()
        )


def _checked(ranks: Sequence[int], replicas: int) -> range | tuple[int, ...]:
    if isinstance(ranks, str) or not np.iterable(ranks):
        raise InputError(f"ranks is a list of replicas, such as [0, 2, 5], not {ranks!r}")
    listed = ranks if isinstance(ranks, range) else [whole_number("a rank", rank, least=0) for rank in ranks]
    if not listed:
        raise InputError("ranks is empty; a collective needs at least one")
    lowest, highest = sorted((listed[0], listed[-1])) if isinstance(listed, range) else (0, max(listed))
    if lowest < 0 or highest >= replicas:
        stray = lowest if lowest < 0 else highest
        raise InputError(f"there is no rank {shown(stray)}; the ranks are 0 to {replicas - 1}")
    if not isinstance(listed, range) and len(set(listed)) < len(listed):
        repeated = next(rank for rank, count in Counter(listed).items() if count > 1)
        raise InputError(f"rank {repeated} is listed twice")
    return compactly(listed)
