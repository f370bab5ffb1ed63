"""What a method may know of its group: how its ranks lie along rings, rungs, racks and other levels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple, Self

import numpy as np

from gcl.groups.placement import Placement
from gclsim_core.errors import InputError
from gclsim_core.units import ceil_div, counted

__all__ = ["RING_LAYOUTS", "Axis", "Layout", "axes_of", "compactly", "ranks_per_rack"]

RING_LAYOUTS = (
    "peripheral-ring",
    "ring-on-line",
    "rung-ring-2",
    "rung-ring-4",
    "rung-ring-8",
    "rung-ring-16",
    "barley-twist",
)


class Axis(NamedTuple):
    """One of the system's levels, as a group meets it. Each part holds `size` parts of the level below."""

    name: str
    shape: str
    size: int

    @property
    def is_switched(self) -> bool:
        """Whether all of its parts are equally near to one another."""
        return self.shape in ("switch", "full")

    @property
    def is_dimension(self) -> bool:
        return self.name.startswith("dimension")


@dataclass(frozen=True)
class Layout:
    """One group's place on a system. A method sees its ranks in the order in which their replicas lie."""

    placement: Placement
    members: range | tuple[int, ...]
    """The replicas, with those of one rack or node together. Evenly spaced ones are a range."""
    wanted: str = "auto"
    """The `topology` option: one of RING_LAYOUTS, where the choice is not left to us."""
    per_rack: int | None = None
    """For a group that takes the same several places in each of several racks, how many places."""
    axes: tuple[Axis, ...] = ()
    """Off a POD, the levels that part the ranks evenly, innermost first. Their sizes multiply to `ranks`."""
    only_timed: bool = False
    """Whether the whole job is too large to prove if it is an all-to-all, and so can only be timed."""

    @property
    def devices(self) -> np.ndarray:
        """The first device of each rank."""
        return self._replicas * self.placement.ipus_per_replica

    @property
    def is_tree(self) -> bool:
        """Whether the routes between the ranks are those of a tree."""
        return self.placement.system.is_tree_among(self.devices)

    @property
    def ranks(self) -> int:
        return len(self.members)

    @property
    def stride(self) -> int | None:
        """How many replicas apart the ranks are, if they are evenly spaced."""
        return self.members.step if isinstance(self.members, range) else None

    @cached_property
    def crosses_racks(self) -> bool:
        rack_size = self.placement.per_rack
        return self.members[0] // rack_size != self.members[-1] // rack_size

    @cached_property
    def closed(self) -> bool:
        """Whether the last rank is as near to the first as each is to the next."""
        if self.stride is None:
            return False
        ladder, rack_size = self.placement.system.ladder, self.placement.per_rack
        extent = self.ranks * self.stride
        if ladder is None:
            return extent == rack_size
        if not self.crosses_racks:
            return ladder.torus and extent == rack_size
        are_counterparts = self.stride % rack_size == 0
        return are_counterparts and (extent == ladder.racks * rack_size or ladder.gateways == "switched")

    @cached_property
    def name(self) -> str:
        """The ring layout, by GCL's name where it has one."""
        system, width = self.placement.system, self.placement.ipus_per_replica
        if system.ladder is None:
            possible = ["tour"]
        elif self.crosses_racks or self.stride != 1:
            return "straight" if self.closed else "folded"
        elif width > 1:
            possible = [f"rung-ring-{width}", "ring-on-line"] if self.closed else ["ring-on-line"]
        elif not self.closed or self.ranks % 4:
            possible = ["peripheral-ring"]
        elif system.ladder.routing == "barley-twist":
            possible = ["barley-twist", "peripheral-ring"]
        else:
            possible = ["peripheral-ring", "barley-twist"]
        if self.wanted not in ("auto", *possible):
            raise InputError(
                f"topology {self.wanted} does not fit {self.ranks} replicas of {counted(width, 'IPU')} on "
                f"{system.name}; layouts that do: {', '.join(possible) if system.ladder else 'auto'}"
            )
        return possible[0] if self.wanted == "auto" else self.wanted

    @cached_property
    def ring(self) -> np.ndarray:
        """The ranks in clockwise order."""
        name, ranks = self.name, np.arange(self.ranks)
        if name == "tour":
            ring = np.array(self.placement.system.tour(self.devices))
        elif name == "barley-twist":
            ring = ranks ^ (ranks >> 1 & 1)
        elif name.startswith(("rung-ring", "straight")):
            ring = ranks
        else:  # Out along every other rank, and back along the rest.
            ring = (np.concatenate([ranks[::2], ranks[1::2][::-1]]) + self._turn()) % self.ranks
        ring.setflags(write=False)
        return ring

    @property
    def mirrored_ring(self) -> np.ndarray:
        """The second of a barley twist's two intertwined rings. Any other ring is its own mirror image."""
        return self.ring ^ 1 if self.name == "barley-twist" else self.ring

    @cached_property
    def disjoint_rings(self) -> list[np.ndarray]:
        """Rings that share no link. Where no more than one is found, `ring` each way."""
        cycles = self.placement.system.cycles(self.devices) if self.axes else []
        return cycles if len(cycles) > 1 else [self.ring, self.ring[::-1]]

    @cached_property
    def uneven_nodes(self) -> tuple[int, ...]:
        """How many ranks each node has, in order, if they are on switches in nodes that differ in that."""
        if not self.axes or (nodes := self.placement.system.levels[0]).shape != "switch":
            return ()
        changes = np.flatnonzero(np.diff(nodes.parts[self.devices])) + 1
        sizes = np.diff(changes, prepend=0, append=self.ranks)
        return tuple(sizes.tolist()) if (sizes != sizes[0]).any() else ()

    def _turn(self) -> int:
        """A folded ring leaves a torus uncrossed at one place. Turn it to keep it off a failed link."""
        if not self.closed or self.crosses_racks or self.stride is None:
            return 0
        system, width = self.placement.system, self.placement.ipus_per_replica
        failed = [sorted(ends) for ends in system.failed_links if max(ends) < system.num_ipus]
        # The ring folds just above a failed rail. It uses only the rungs at its fold, so a rung lies aside.
        folds = [high if high - low == 2 else low for low, high in failed if high - low > 1]
        folds += [low + 4 for low, _ in failed]
        if not folds:
            return 0
        first_ipu_of_rung = folds[0] % (self.placement.per_rack * width) & ~1
        return ceil_div(first_ipu_of_rung, width * self.stride)

    @cached_property
    def reach(self) -> int:
        """How many ranks ahead any rank can send without a relay."""
        if not self.placement.system.limits_reach:
            return self.ranks
        replicas = self._replicas
        reached = self.placement.next_hop(np.full_like(replicas, replicas[0]), replicas) == replicas
        return self.ranks if reached.all() else max((int(reached.argmin()) - 1) & ~1, 1)

    @property
    def likeness(self) -> Hashable:
        """A value that is equal for groups that lie alike, and that can therefore share a schedule."""
        return self.name, self.closed, self.reach, self.axes, self.uneven_nodes, self.ring.tobytes()

    def split(self, width: int) -> tuple[Self, Self]:
        """The layouts of a block of `width` neighbours, and of the ranks at one place in every block."""
        wanted = self.wanted if self.crosses_racks else "auto"
        inner, outer = self.axes[:1], self.axes[1:]
        if self.axes and not (outer and inner[0].size == width):
            inner = (inner[0]._replace(size=width),)
            outer = (self.axes[-1]._replace(size=self.ranks // width),)
        block = replace(
            self, members=compactly(self.members[:width]), wanted=wanted, per_rack=None, axes=inner
        )
        return block, replace(self, members=compactly(self.members[::width]), per_rack=None, axes=outer)

    @cached_property
    def by_rack(self) -> tuple[Self, Self]:
        """For a group that has `per_rack`, the layouts of one rack and of the counterparts across racks."""
        assert self.per_rack
        return self.split(self.per_rack)

    def starting_with(self, axis: int) -> tuple[np.ndarray, Self]:
        """The ranks in the order that makes this axis the innermost, and the layout in that order."""
        order = np.arange(self.ranks).reshape(-1, prod(each.size for each in self.axes[:axis])).T.ravel()
        members, axes = compactly(self._replicas[order]), self.axes[axis:] + self.axes[:axis]
        return order, replace(self, members=members, axes=axes)

    @property
    def _replicas(self) -> np.ndarray:
        members = self.members
        if isinstance(members, range):
            return np.arange(members.start, members.stop, members.step)
        return np.array(members)


def compactly(replicas: Sequence[int] | np.ndarray) -> range | tuple[int, ...]:
    """A range if the replicas rise evenly, and otherwise a tuple. So equal lists have one form."""
    if isinstance(replicas, range) and replicas.step > 0:
        return replicas
    numbers = np.asarray(replicas)
    gaps = np.diff(numbers)
    stride = int(gaps[0]) if len(gaps) else 1
    if stride > 0 and (gaps == stride).all():
        return range(int(numbers[0]), int(numbers[-1]) + 1, stride)
    return tuple(numbers.tolist())


def axes_of(placement: Placement, replicas: np.ndarray) -> tuple[Axis, ...]:
    """The levels that part a group evenly, off a POD. The replicas are in the order in which they lie."""
    if placement.system.ladder:
        return ()
    levels, devices = placement.system.levels, replicas * placement.ipus_per_replica
    axes, inner = [], 1
    for level in levels:
        parts = level.parts[devices]
        size = int((parts == parts[0]).sum())
        if size > inner and len(parts) % size == 0:
            rows = parts.reshape(-1, size)
            if (rows == rows[:, :1]).all() and (rows[1:, 0] != rows[:-1, 0]).all():
                axes.append(Axis(level.name, level.shape, size // inner))
                inner = size
    return tuple(axes) or (Axis(levels[0].name, levels[0].shape, 1),)


def ranks_per_rack(placement: Placement, members: np.ndarray) -> int | None:
    """If every group (a rising row of replicas) takes the same places in several racks, how many places."""
    rack, place = np.divmod(members, placement.per_rack)
    ranks = members.shape[1]
    width = int((rack[0] == rack[0, 0]).sum())
    if width in (1, ranks) or ranks % width:
        return None
    rack, place = (each.reshape(len(each), -1, width) for each in (rack, place))
    return width if (rack == rack[:, :, :1]).all() and (place == place[:, :1]).all() else None
