"""Several rings at once, each with an equal part of every shard, so that every port has work."""

import numpy as np

from gcl.collectives.declarations import Collective
from gcl.groups.layout import Layout
from gcl.methods.ring import Arm, RingMethod
from gcl.methods.uneven_nodes import leaders_of
from gclsim_core.ragged import ragged_ranges

__all__ = ["MultiRing"]

_MOST_RINGS = 16


class MultiRing(RingMethod):
    """A ring for each NIC of a node, as NCCL has; or, on a graph, for each cycle that shares no link."""

    name = "multi_ring"

    @classmethod
    def suits(cls, collective: Collective, layout: Layout) -> bool:
        return bool(layout.axes)

    def arms(self, layout: Layout) -> list[Arm]:
        if layout.uneven_nodes:
            rings = _through_uneven_nodes(np.array(layout.uneven_nodes))
        elif len(layout.axes) > 1 and layout.axes[0].shape == "switch":
            rings = _through_nodes(layout)
        else:
            rings = layout.disjoint_rings
        return [
            Arm(f"ring {part}", ring, layout.ranks - 1, part, len(rings)) for part, ring in enumerate(rings)
        ]


def _through_nodes(layout: Layout) -> list[np.ndarray]:
    """Each ring visits the nodes in turn, and enters and leaves them at places of its own.

    A ring enters a node at the place at which it left the one before, so it stays on one rail between them.
    """
    width = layout.axes[0].size
    nodes = layout.split(width)[1].ring
    places = np.tile(np.arange(width), (len(nodes), 1))
    places[1::2] = places[0, ::-1]
    if len(nodes) % 2 and width > 2:  # The last node cannot enter and leave at place 0, so it enters at 1.
        places[-2, -2:] = 0, 1
        places[-1] = np.roll(places[0], -1)
    count = min(width, _MOST_RINGS)
    return [
        (nodes[:, None] * width + (places + ring * width // count) % width).ravel() for ring in range(count)
    ]


def _through_uneven_nodes(sizes: np.ndarray) -> list[np.ndarray]:
    """Each ring enters every node at a rank of its own, and goes round the node from there."""
    node, place = ragged_ranges(np.zeros_like(sizes), sizes)
    first = np.arange(len(node)) - place
    return [first + (leaders[node] - first + place) % sizes[node] for leaders in leaders_of(sizes)]
