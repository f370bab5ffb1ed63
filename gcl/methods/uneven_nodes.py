"""Using several NICs of each node, for a group that has more ranks in some nodes than in others.

Such ranks form no grid of nodes and places, so a method cannot simply run level by level. Throughout,
`sizes` says how many ranks each node has, and ranks are numbered node by node.
"""

from collections.abc import Iterator

import numpy as np

from gcl.collectives.declarations import BROADCAST, SCATTER
from gcl.schedules.schedule import Flow, Schedule

__all__ = ["along_chains", "leaders_of", "scatter_through_home"]

_MOST_STRIPES = 16


def leaders_of(sizes: np.ndarray) -> np.ndarray:
    """A row for each stripe of the data, of the rank in each node through which it enters and leaves.

    There are as many stripes as the emptiest node has ranks, so that no two share a NIC.
    """
    stripes = min(sizes.min(), _MOST_STRIPES)
    return _first_ranks(sizes) + np.arange(stripes)[:, None] * sizes // stripes


def along_chains(sizes: np.ndarray, leaders: np.ndarray, width: int) -> Iterator[Flow]:
    """Each stripe, of `width` chunks, goes from its leader through the other ranks of every node."""
    chunks = np.arange(len(leaders) * width).reshape(len(leaders), width)
    for hop in range(sizes.max() - 1):
        longer = sizes > hop + 1
        first, size = _first_ranks(sizes)[longer], sizes[longer]
        places = leaders[:, longer] - first + hop
        senders, receivers = first + places % size, first + (places + 1) % size
        slots = np.repeat(chunks, len(size), axis=0)
        yield Flow(
            BROADCAST.label, "chains", senders.ravel(), receivers.ravel(), np.array([hop]), slots, width=width
        )


def scatter_through_home(sizes: np.ndarray, root: int) -> Schedule:
    """The root deals all the shards out in its own node, whose ranks then share the sending to the others."""
    node_of = np.repeat(np.arange(len(sizes)), sizes)
    home, away = np.flatnonzero(node_of == node_of[root]), np.flatnonzero(node_of != node_of[root])
    holder = np.arange(len(node_of))  # Of each shard, between the two steps.
    holder[away] = np.resize(home, len(away))
    dealt = np.flatnonzero(holder != root)
    inside = Flow(
        SCATTER.label, "in the node", np.full(len(dealt), root), holder[dealt], np.array([0]), dealt
    )
    onward = Flow(SCATTER.label, "between nodes", holder[away], away, np.array([int(len(dealt) > 0)]), away)
    flows = (inside, onward) if len(dealt) else (onward,)
    return Schedule(SCATTER, len(node_of), len(node_of), flows, root=root)


def _first_ranks(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes
