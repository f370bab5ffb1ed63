"""Reduce up a tree and copy back down it, with the tensor cut into pieces that follow one another."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gcl.collectives.declarations import ALL_REDUCE, BROADCAST, REDUCE, Collective
from gcl.groups.layout import Layout
from gcl.methods.method import Method
from gcl.schedules.compose import backwards, in_sequence
from gcl.schedules.schedule import Flow, Schedule
from gcl.schedules.slots import Counting
from gclsim_core.limits import whole_number
from gclsim_core.units import ceil_div

__all__ = ["Tree", "up_and_down"]

Generation = tuple[np.ndarray, np.ndarray]
"""Parents and their children."""


@dataclass(frozen=True)
class Tree(Method):
    name = "tree"
    collectives = (ALL_REDUCE, BROADCAST, REDUCE)

    radix: int = 2
    pieces: int = 1

    def __post_init__(self) -> None:
        whole_number("a tree's radix", self.radix, least=2)
        whole_number("the number of pieces", self.pieces)

    @classmethod
    def variants(cls, collective: Collective, layout: Layout) -> Iterable[Method]:
        if layout.reach < layout.ranks:
            return [cls(pieces=pieces) for pieces in (1, 4, 16)]
        return [cls(radix) for radix in (2, 4, 8)]

    def broadcast(self, layout: Layout, root: int) -> Schedule:
        levels = _chains(layout, root) if layout.reach < layout.ranks else _nomial(layout, root, self.radix)
        flows = tuple(
            Flow(BROADCAST.label, "tree", parents, children, depth + np.arange(self.pieces), Counting(0))
            for depth, (parents, children) in enumerate(levels)
        )
        return Schedule(BROADCAST, layout.ranks, self.pieces, flows, root=root)

    def all_reduce(self, layout: Layout) -> Schedule:
        down = self.broadcast(layout, root=0 if layout.closed else layout.ranks // 2).flows
        return up_and_down(down, layout.ranks, self.pieces)


def up_and_down(down: tuple[Flow, ...], ranks: int, chunks: int) -> Schedule:
    """An all-reduce that sums backwards along the flows of a broadcast, and then runs that broadcast."""
    return Schedule(ALL_REDUCE, ranks, chunks, in_sequence(backwards(down, "reduce", reduce=True), down))


def _nomial(layout: Layout, root: int, radix: int) -> Iterator[Generation]:
    """Where anyone reaches anyone, each level makes `radix` times as many ranks hold the data."""
    n = layout.ranks
    spacing = 1
    while spacing * radix < n:
        spacing *= radix
    while spacing and n > 1:
        children = np.arange(0, n, spacing)
        children = children[children % (spacing * radix) > 0]
        yield (children - children % (spacing * radix) + root) % n, (children + root) % n
        spacing //= radix


def _chains(layout: Layout, root: int) -> Iterator[Generation]:
    """Where reach is short, chains run outwards from the root in the longest hops that it allows."""
    n, hop = layout.ranks, layout.reach
    offsets = np.arange(n) - (n // 2 if layout.closed else root)
    depths = ceil_div(abs(offsets), hop)
    outwards = offsets[np.argsort(depths, kind="stable")]
    parents, children = (outwards - np.clip(outwards, -hop, hop) + root) % n, (outwards + root) % n
    for first, last in pairwise(np.bincount(depths).cumsum().tolist()):
        yield parents[first:last], children[first:last]
