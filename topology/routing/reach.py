"""Reach: how far one transfer can go, and who stores and forwards what must go further."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from topology.errors import OutOfReachError
from topology.routing.router import Router
from topology.wiring import Wiring

__all__ = ["RelayedTransfers", "next_hop", "relay_steps"]


class RelayedTransfers(NamedTuple):
    """Transfers that were delivered in `hops` exchanges, which put `link_bytes[j]` on link `links[j]`."""

    seconds: float
    links: np.ndarray
    link_bytes: np.ndarray
    hops: int


def next_hop(
    wiring: Wiring, router: Router, senders: np.ndarray, receivers: np.ndarray, replicas: int, width: int
) -> np.ndarray:
    """As `System.next_hop`. Among devices that do not forward, each replica's first device finds the way."""
    if not wiring.non_forwarding:
        return wiring.next_hop(senders, receivers, replicas, width) if wiring.limits_reach else receivers
    a, b = np.broadcast_arrays(senders * width, receivers * width)
    paths = router.paths_among(range(0, replicas * width, width))
    stops = paths.first_stops(a.ravel().astype(np.intp), b.ravel().astype(np.intp))
    for stuck in np.flatnonzero(stops < 0)[:1]:
        source, destination = (wiring.node_name(int(ends.flat[stuck])) for ends in (a, b))
        raise OutOfReachError(
            f"every way from {source} to {destination} meets a device that does not forward, "
            f"and none of the {replicas} replicas is there to relay; use more of the system"
        )
    return stops.reshape(a.shape) // width


def relay_steps(
    hop: Callable[[np.ndarray, np.ndarray], np.ndarray], sources: np.ndarray, goals: np.ndarray, width: int
) -> np.ndarray:
    """A column for each hop of each transfer: its step, the transfer, and the devices that it joins.

    `hop` is `System.next_hop`. On the way, the bytes keep their place among a replica's `width` devices.
    """
    hops = [np.zeros((4, 0), np.intp)]
    transfers = np.flatnonzero(sources != goals)
    here = sources[transfers]
    while len(transfers):
        goal = goals[transfers]
        replica = hop(here // width, goal // width)
        arrives = replica == goal // width
        there = np.where(arrives, goal, replica * width + here % width)
        hops.append(np.array([np.full(len(here), len(hops) - 1), transfers, here, there]))
        transfers, here = transfers[~arrives], there[~arrives]
    return np.concatenate(hops, axis=1)
