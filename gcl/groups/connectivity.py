"""Which of a system's links a group's schedule may name, and which are worth naming."""

import numpy as np

from gcl.groups.membership import Membership
from topology import System

__all__ = ["can_pin", "joins_all", "useful_links"]

_NEGLIGIBLE = 8  # Links are left out if the next slowest is this many times faster than all of them together.


def can_pin(membership: Membership) -> bool:
    """Whether a schedule may choose its own routes.

    A POD's hardware fixes its routes, and a pinned route serves only one pair of devices.
    """
    placement, groups = membership.placement, membership.groups
    return not placement.system.ladder and placement.ipus_per_replica == 1 and groups.size == groups.replicas


def useful_links(system: System, members: np.ndarray) -> np.ndarray:
    """The ids of the healthy links, less any that are far slower than the rest and can be done without.

    So adding such a link to a system changes nothing in a search, and cannot make its answer worse.
    """
    links = system.links
    ids = np.flatnonzero(~links.failed)
    while True:
        rates = np.sort(links.rate[ids])
        gaps = np.flatnonzero((rates.cumsum()[:-1] * _NEGLIGIBLE <= rates[1:]) & np.isfinite(rates[:-1]))
        if not len(gaps):
            return ids
        faster = ids[links.rate[ids] > rates[gaps[0]]]
        if not joins_all(system.num_nodes, links.source[faster], links.target[faster], members):
            return ids
        ids = faster


def joins_all(nodes: int, sender: np.ndarray, receiver: np.ndarray, among: np.ndarray | None = None) -> bool:
    """Whether these links lead from every node to every other, or from each of some nodes to the rest."""
    from scipy.sparse import csgraph, csr_array

    graph = csr_array(
        (np.ones(len(sender)), (sender.astype(np.int32), receiver.astype(np.int32))), (nodes, nodes)
    )
    _, part = csgraph.connected_components(graph, connection="strong")
    return len(np.unique(part if among is None else part[among])) == 1
