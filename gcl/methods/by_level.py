"""Level by level, and dimension by dimension: at each level, the method that suits how it is joined.

A reduce-scatter goes from the innermost level outwards, so that the least data crosses the slowest links.
An all-gather comes back in.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from math import prod

import numpy as np

from gcl.collectives.declarations import (
    ALL_GATHER,
    BROADCAST,
    GATHER,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
    Collective,
)
from gcl.groups.layout import Axis, Layout
from gcl.methods.bidirectional_ring_pair import BidirectionalRingPair
from gcl.methods.clockwise_ring import ClockwiseRing
from gcl.methods.direct import Direct
from gcl.methods.drop_off import DropOff
from gcl.methods.halving_doubling import HalvingDoubling
from gcl.methods.method import EVERY_COLLECTIVE, GeneralMethod, Method, in_turn
from gcl.methods.multi_ring import MultiRing
from gcl.methods.outlines import MOST_LISTED
from gcl.methods.pipelining import one_after_another, pipelined, side_by_side
from gcl.methods.two_level import level_by_level
from gcl.methods.uneven_nodes import scatter_through_home
from gcl.schedules.compose import cut_alike, mirrored, renumbered
from gcl.schedules.schedule import Schedule
from gclsim_core.limits import check_limit, whole_number

__all__ = ["ByDimension", "ByLevel"]

_MOST_PAIRS = 2**24
"""The most transfers that an all-to-all may list, on all its levels together, and still be tried."""
_MOST_ROUTED_AT_ONCE = 2**23
"""The transfers of one step through switches. Routing so many takes about 3 GB."""
_MOST_UNROLLED = 2**20
"""For a pipeline to be tried: the ranks times the hops of their rings, or their peers in an all-to-all."""
_MOST_SLOWING = 4
"""How much finer the chunks may get, in all, to keep short dimensions in time with long ones."""

_IN_TWO_HALVES = {BROADCAST: (SCATTER, ALL_GATHER), REDUCE: (REDUCE_SCATTER, GATHER)}


@dataclass(frozen=True)
class _Levelled(GeneralMethod):
    """Picks a method for each level. A subclass says in which order the levels run."""

    collectives = EVERY_COLLECTIVE

    direct: bool = False
    """Whether each level takes one step, in which every rank sends straight to every other."""

    def worth_trying(self, collective: Collective, layout: Layout) -> bool:
        if collective.transposes:
            return layout.only_timed or sum(each.size for each in layout.axes) * layout.ranks <= _MOST_PAIRS
        halves = _IN_TWO_HALVES.get(collective, [collective])
        return all(level_by_level(self._methods(half, layout)).worth_trying(half, layout) for half in halves)

    def _methods(self, collective: Collective, layout: Layout) -> list[Method]:
        axes = layout.axes or [Axis("rack", "ring", layout.ranks)]
        return [self._method(collective, axis, layout) for axis in axes]

    def _method(self, collective: Collective, axis: Axis, layout: Layout) -> Method:
        is_huge = layout.only_timed and axis.size * layout.placement.replicas > MOST_LISTED
        if collective.transposes and is_huge and not axis.is_switched:
            return Direct() if _counts_pairs_along(axis, layout) else DropOff()
        if collective.transposes and axis.is_switched and layout.placement.system.failed_links:
            check_limit(
                axis.size * layout.placement.replicas,
                _MOST_ROUTED_AT_ONCE,
                "pairs to be routed one by one, because a link has failed,",
                "use smaller groups, or slow the link instead of failing it",
            )
        if self.direct or collective.transposes or collective.rooted:
            return Direct()
        if axis.is_switched:
            return HalvingDoubling()
        if axis.shape == "line" or axis.size <= 2:  # The way back to the start takes up the other direction.
            return ClockwiseRing()
        return BidirectionalRingPair() if axis.shape == "ring" else MultiRing()

    def _in_phases(self, collective: Collective, layout: Layout, root: int) -> Schedule:
        raise NotImplementedError

    def schedule(self, collective: Collective, layout: Layout, root: int = 0) -> Schedule:
        if collective not in _IN_TWO_HALVES:
            return self._in_phases(collective, layout, root)
        halves = [self._in_phases(half, layout, root) for half in _IN_TWO_HALVES[collective]]
        first, second = cut_alike(*halves)
        return in_turn(collective, first, second, root)


def _counts_pairs_along(axis: Axis, layout: Layout) -> bool:
    stride = prod(inner.size for inner in takewhile(lambda each: each != axis, layout.axes))
    return layout.placement.system.counts_pairs_among(layout.devices[: stride * axis.size : stride])


@dataclass(frozen=True)
class ByLevel(_Levelled):
    """Halving and doubling on a switch, and rings elsewhere."""

    name = "by_level"

    pieces: int = 1
    """With several, every level works at once, each on another piece."""

    def __post_init__(self) -> None:
        whole_number("the number of pieces", self.pieces)

    @classmethod
    def suits(cls, collective: Collective, layout: Layout) -> bool:
        return len(layout.axes) > 1 or collective in _IN_TWO_HALVES or _deals_unevenly(collective, layout)

    @classmethod
    def variants(cls, collective: Collective, layout: Layout) -> Iterable[Method]:
        if len(layout.axes) <= 1 and not _deals_unevenly(collective, layout):
            return [cls()]
        always_direct = collective.transposes or (collective.rooted and collective.sharded)
        ways = (False,) if always_direct else (False, True)
        return [cls(direct, pieces) for direct in ways for pieces in (1, 4, 16, 64)]

    def worth_trying(self, collective: Collective, layout: Layout) -> bool:
        axes = [axis for axis in layout.axes if collective.transposes or not axis.is_switched]
        hops = sum(axis.size for axis in axes) * layout.placement.replicas
        fits = self.pieces == 1 or hops <= _MOST_UNROLLED
        return fits and super().worth_trying(collective, layout)

    def _in_phases(self, collective: Collective, layout: Layout, root: int) -> Schedule:
        return level_by_level(self._methods(collective, layout)).schedule(collective, layout, root)

    def schedule(self, collective: Collective, layout: Layout, root: int = 0) -> Schedule:
        if not _deals_unevenly(collective, layout):
            return pipelined(super().schedule(collective, layout, root), self.pieces)
        scatter = scatter_through_home(np.array(layout.uneven_nodes), root)
        return pipelined(mirrored(scatter, collective) if collective.gathers else scatter, self.pieces)


def _deals_unevenly(collective: Collective, layout: Layout) -> bool:
    """Whether it is a scatter or a gather, on nodes that differ in their numbers of ranks."""
    return collective.rooted and collective.sharded and bool(layout.uneven_nodes)


@dataclass(frozen=True)
class ByDimension(_Levelled):
    """For a torus or a mesh. Each part of the data starts with another dimension, so that no link is idle."""

    name = "by_dimension"

    @classmethod
    def suits(cls, collective: Collective, layout: Layout) -> bool:
        return len(layout.axes) > 1 and all(axis.is_dimension for axis in layout.axes)

    @classmethod
    def variants(cls, collective: Collective, layout: Layout) -> Iterable[Method]:
        return [cls(), cls(direct=True)] if cls.suits(collective, layout) else [cls()]

    def _in_phases(self, collective: Collective, layout: Layout, root: int) -> Schedule:
        methods = self._methods(collective, layout)
        if not (collective.transposes or collective.rooted or self.direct):
            methods = [_Slowed(each, by) for each, by in zip(methods, _slowings(layout), strict=True)]
        parts = []
        for first in range(len(methods)):
            order, turned = layout.starting_with(first)
            phases = level_by_level(methods[first:] + methods[:first])
            made = phases.schedule(collective, turned, int((order == root).argmax()))
            parts.append(renumbered(made, order) if first else made)
        return replace(side_by_side(parts), root=root)


def _slowings(layout: Layout) -> list[int]:
    """For each dimension, how many steps to spread each of its own over."""
    longest = max((axis.size for axis in layout.axes), default=layout.ranks)
    slowings, allowed = [], _MOST_SLOWING
    for axis in layout.axes:
        slowings.append(1 if axis.is_switched else min(longest // axis.size, allowed))
        allowed //= slowings[-1]
    return slowings or [1]


@dataclass(frozen=True)
class _Slowed(GeneralMethod):
    """Another method, with each of its steps spread over `by` steps."""

    method: Method
    by: int

    def serves(self, collective: Collective) -> bool:
        return self.method.serves(collective)

    def schedule(self, collective: Collective, layout: Layout, root: int = 0) -> Schedule:
        return one_after_another(self.method.schedule(collective, layout, root), self.by)
