"""The double binary tree of Sanders, Speck and Träff, which NCCL uses between nodes.

Two trees carry half of the data each, and a rank that has children in one is a leaf in the other. So no
rank sends more than it would in a ring, and the steps grow only as the logarithm of the ranks.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gcl.collectives.declarations import ALL_REDUCE, BROADCAST, REDUCE, Collective
from gcl.groups.layout import Layout
from gcl.methods.clockwise_ring import ClockwiseRing
from gcl.methods.method import Method
from gcl.methods.pipelining import pipelined
from gcl.methods.striped_broadcast import StripedBroadcast
from gcl.methods.tree import up_and_down
from gcl.methods.two_level import level_by_level
from gcl.methods.uneven_nodes import along_chains, leaders_of
from gcl.schedules.compose import embed, in_sequence
from gcl.schedules.schedule import Flow, Schedule
from gclsim_core.limits import whole_number

__all__ = ["DoubleTree"]


@dataclass(frozen=True)
class DoubleTree(Method):
    """Where ranks lie in nodes, rings work within the nodes, and each place in a node has its own trees."""

    name = "double_tree"
    collectives = (ALL_REDUCE, BROADCAST, REDUCE)

    pieces: int = 1

    def __post_init__(self) -> None:
        whole_number("the number of pieces", self.pieces)

    @classmethod
    def variants(cls, collective: Collective, layout: Layout) -> Iterable[Method]:
        return [cls(pieces) for pieces in ((1, 4, 16, 64, 256) if layout.reach == layout.ranks else (1,))]

    def broadcast(self, layout: Layout, root: int) -> Schedule:
        ring, trees = ClockwiseRing(), _TwoTrees()
        method = StripedBroadcast(ring, trees, stripes=ring) if _has_nodes(layout) else trees
        return pipelined(method.broadcast(layout, root), self.pieces)

    def all_reduce(self, layout: Layout) -> Schedule:
        if layout.uneven_nodes:
            return pipelined(_through_uneven_nodes(np.array(layout.uneven_nodes)), self.pieces)
        method = level_by_level([ClockwiseRing(), _TwoTrees()]) if _has_nodes(layout) else _TwoTrees()
        return pipelined(method.all_reduce(layout), self.pieces)


def _has_nodes(layout: Layout) -> bool:
    return len(layout.axes) > 1 and layout.axes[0].is_switched


class _TwoTrees(Method):
    collectives = (ALL_REDUCE, BROADCAST, REDUCE)

    def broadcast(self, layout: Layout, root: int) -> Schedule:
        """The root stands above both trees, which hold the other ranks."""
        others = np.delete(np.arange(layout.ranks), root)
        return Schedule(BROADCAST, layout.ranks, 2, _down_both(others, above=root), root=root)

    def all_reduce(self, layout: Layout) -> Schedule:
        return up_and_down(_down_both(np.arange(layout.ranks)), layout.ranks, chunks=2)


def _through_uneven_nodes(sizes: np.ndarray) -> Schedule:
    """As in NCCL, each stripe of the data has a chain in every node, and two trees of the chains' heads."""
    leaders = leaders_of(sizes)
    chunks = np.arange(2 * len(leaders)).reshape(-1, 2, 1)
    trees = Schedule(BROADCAST, len(sizes), 2, _down_both(np.arange(len(sizes))))
    down = in_sequence(embed(trees, leaders, chunks), list(along_chains(sizes, leaders, width=2)))
    return up_and_down(down, int(sizes.sum()), chunks.size)


def _down_both(ranks: np.ndarray, above: int | None = None) -> tuple[Flow, ...]:
    """Chunk 0 goes down a tree of the ranks in order, and chunk 1 down the same tree moved one place."""
    parent, depth = _binary_tree(len(ranks))
    trees = np.array([np.insert(order, 0, above or 0) for order in (ranks, np.roll(ranks, 1))])
    flows = []
    for step, generation in enumerate(range(int(above is None), depth.max(initial=-1) + 1)):
        children = np.flatnonzero(depth == generation)
        senders, receivers = trees[:, parent[children]].ravel(), trees[:, children + 1].ravel()
        chunks = np.repeat([0, 1], len(children))
        flows.append(Flow(BROADCAST.label, "two trees", senders, receivers, np.array([step]), chunks))
    return tuple(flows)


def _binary_tree(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The parent and the depth of the places 1 to `count`. Odd places are leaves; 0 tops them all."""
    place = np.arange(1, count + 1)
    span = place & -place
    is_left_child = (place & 2 * span == 0) & (place + span <= count)
    parent = np.where(is_left_child, place + span, place - span)
    depth, ancestor = np.zeros(count, int), parent
    while ancestor.any():
        depth += ancestor > 0
        ancestor = np.where(ancestor > 0, parent[ancestor - 1], 0)
    return parent, depth
