"""Counting the pairs of an all-to-all that cross each link of a dragonfly.

A pair's latency depends on its local hops. Within one of the dragonfly's groups it takes up to one. Between
two groups it takes up to two: one to the router by which it leaves, and one from that by which it enters.
Here a device's group of routers is called its home, and the ranks of one all-to-all are a row of an array.
"""

from typing import TYPE_CHECKING

import numpy as np

from gclsim_core.ragged import ragged_ranges
from topology.routing.all_pairs import numbered_in_groups

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from topology.builders.dragonfly import DragonflyWiring

__all__ = ["pairs_on_links"]


def pairs_on_links(wiring: "DragonflyWiring", rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that stay at home, and those that do not. Each is a table by local hops and by link id."""
    devices, homes = rows.ravel(), rows // (wiring.routers_per_group * wiring.devices_per_router)
    # Senders that share a home and a lane use the same global links. Receivers need only share a home.
    senders = _DeviceSets(wiring, rows, numbered_in_groups(homes, wiring.lane(rows)))
    receivers = _DeviceSets(wiring, rows, numbered_in_groups(homes))

    within = np.zeros((2, wiring.num_links))
    receivers.add_pairs(within, peers=receivers.per_router, sending=True)
    within[0, devices] -= 1  # No device sends to itself.
    within[:, wiring.num_devices + devices] = within[:, devices]  # Each receives as much as it sends.

    # Each set of senders meets each set of receivers of its own row that has another home.
    bounds = receivers.row.searchsorted(np.arange(len(rows) + 1))
    sending, receiving = ragged_ranges(bounds[senders.row], np.diff(bounds)[senders.row])
    apart = senders.home[sending] != receivers.home[receiving]
    sending, receiving = sending[apart], receiving[apart]
    here, there, lane = senders.home[sending], receivers.home[receiving], senders.lane[sending]
    leaves, enters = wiring.gate(here, there, lane), wiring.gate(there, here, lane)
    sources, destinations = senders.by_hops_to(sending, leaves), receivers.by_hops_to(receiving, enters)

    between = np.zeros((3, wiring.num_links))
    global_link = wiring.global_link(here, there, lane)
    for hops in (0, 1):  # At the other end of the global link.
        table = between[hops : hops + 2]
        senders.add_pairs(table, peers=senders.table(sending, leaves, destinations[hops]), sending=True)
        receivers.add_pairs(table, peers=receivers.table(receiving, enters, sources[hops]), sending=False)
        for on_links, count in zip(table, destinations, strict=True):
            np.add.at(on_links, global_link, sources[hops] * count)
    return within, between


class _DeviceSets:
    """The devices, in sets whose members differ only in their routers.

    A table is a sparse array, with a row for each set and a column for each router.
    """

    def __init__(self, wiring: "DragonflyWiring", rows: np.ndarray, set_of: np.ndarray) -> None:
        self._wiring = wiring
        self._devices = rows.ravel()
        self._set_of = set_of
        self._routers = self._devices // wiring.devices_per_router
        _, first, self._sizes = np.unique(set_of, return_index=True, return_counts=True)
        self.row = first // rows.shape[1]
        self.home = self._routers[first] // wiring.routers_per_group
        self.lane = wiring.lane(self._devices[first])
        self.per_router = self.table(set_of, self._routers, np.ones(rows.size))

    def table(self, sets: np.ndarray, routers: np.ndarray, amounts: np.ndarray) -> "csr_array":
        from scipy.sparse import csr_array

        shape = len(self._sizes), self._wiring.node_counts()["router"]
        return csr_array((amounts, (sets, routers)), shape)

    def by_hops_to(self, sets: np.ndarray, routers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each set and router in turn, how many members are on that router, and how many a hop away."""
        on_it = self.per_router[sets, routers] if len(sets) else np.zeros(0)
        return on_it, self._sizes[sets] - on_it

    def add_pairs(self, pairs: np.ndarray, peers: "csr_array", *, sending: bool) -> None:
        """Count the members' pairs on their own links and on local ones, by local hops and link id.

        `peers` is a table of how many each member of a set sends to, or receives from, by way of each router.
        """
        wiring = self._wiring
        own_link = self._devices if sending else wiring.num_devices + self._devices
        by_own_router = peers[self._set_of, self._routers]
        pairs[0, own_link] += by_own_router
        pairs[1, own_link] += peers.sum(axis=1)[self._set_of] - by_own_router
        between_routers = (self.per_router.T @ peers).tocoo()
        moving = between_routers.row != between_routers.col
        own, other = (routers[moving].astype(np.intp) for routers in between_routers.coords)
        local_link = wiring.local_link(own, other) if sending else wiring.local_link(other, own)
        pairs[1, local_link] += between_routers.data[moving]
