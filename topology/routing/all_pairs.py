"""Exchanges in which every device of a group sends to every other.

A group of 65,536 devices has billions of pairs, which are too many to route. But the time depends only on
how many pairs of each latency cross each link, and a regular wiring can count those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topology.routing.runs import RunRoutes, Runs

__all__ = [
    "AllPairs",
    "CountedRoutes",
    "members_alike",
    "numbered_in_groups",
    "ordered_pairs",
    "peers_by_tier",
]


class AllPairs(NamedTuple):
    """In the exchange numbered `step`, each device sends `weight` bytes to every other of its group."""

    step: int
    groups: np.ndarray
    """A row of devices for each group."""
    weight: float


class CountedRoutes(NamedTuple):
    """Route i loads its links as much as `pairs[i]` transfers do, which is never 0."""

    routes: RunRoutes
    pairs: np.ndarray

    @classmethod
    def of_table(cls, pairs: Sequence[np.ndarray], latency: np.ndarray) -> "CountedRoutes":
        """From some latencies, and for each of them the number of such pairs on every link."""
        occurring = [index for index, on_links in enumerate(pairs) if on_links.any()]
        runs = []
        for route, index in enumerate(occurring):
            links = np.flatnonzero(pairs[index])
            runs.append(Runs.of_links(links, transfers=np.full(len(links), route), share=pairs[index][links]))
        return cls(RunRoutes(runs, latency[occurring]), np.ones(len(occurring)))


def ordered_pairs(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Every ordered pair of different numbers below `count`, sorted."""
    here, other = np.divmod(np.arange(count * (count - 1)), max(count - 1, 1))
    return here, other + (other >= here)


def numbered_in_groups(*labels: np.ndarray) -> np.ndarray:
    """A number for each member, from 0. Two share one if they are in one group and agree in every label.

    Each of `labels` has a row for each group. The result is flat, and its numbers rise with the group.
    """
    groups, size = labels[0].shape
    keys = np.repeat(np.arange(groups), size)
    for label in labels:
        keys = np.unique(keys * (label.max() + 1) + label.ravel(), return_inverse=True)[1]
    return keys


def members_alike(*labels: np.ndarray) -> np.ndarray:
    """For each member, how many of its group agree with it in every label, itself included."""
    numbers = numbered_in_groups(*labels)
    return np.bincount(numbers)[numbers]


def peers_by_tier(groups: np.ndarray, peers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The devices, tiers and counts in a table of how many peers each member meets at each tier of switches.

    Where routes climb to a tier and come down again, a device sends up to it as much as it gets from it. So
    its share of the traffic is so many trips from itself to that tier and back.
    """
    tier, member = np.nonzero(peers)
    return groups.ravel()[member], tier, peers[tier, member]
