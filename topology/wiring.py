"""The interface that each kind of system implements: its nodes, its links, and what it knows of routes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gclsim_core.names import letters
from topology.levels import Level
from topology.links import Links
from topology.routing.all_pairs import CountedRoutes
from topology.routing.paths import costs_by_rate
from topology.routing.pinned import PinnedHops
from topology.routing.runs import RunRoutes

__all__ = ["MAX_DEVICES", "Values", "Wiring"]

MAX_DEVICES = 1 << 20
Values = Mapping[str, float]
"""A system's parameters, by name."""


class Wiring(ABC):
    """How nodes are joined. A subclass is a frozen dataclass. Nodes are numbered, devices first."""

    word: ClassVar[str] = "device"
    """What its devices are called."""
    non_forwarding: tuple[int, ...] = ()
    """The devices that pass on no traffic."""

    @abstractmethod
    def node_counts(self) -> dict[str, int]:
        """How many nodes there are of each sort, in the order of their numbers."""

    @abstractmethod
    def links(self, values: Values) -> Links:
        """Every one-way link, with the rates and latencies that these parameters give."""

    @abstractmethod
    def summary(self) -> str:
        """The shape in a phrase, such as "a ring of 8"."""

    @abstractmethod
    def file_keys(self, values: Values) -> dict[str, Any]:
        """The part of a system file that builds it."""

    def levels(self) -> list[Level] | None:
        """Its levels, innermost first, or None to have them inferred from the links."""
        return None

    def routes(self, values: Values, sources: np.ndarray, destinations: np.ndarray) -> RunRoutes | None:
        """The routes between different devices in closed form, or None to have them searched for."""
        return None

    def tour(self, devices: np.ndarray) -> np.ndarray | None:
        """Positions in `devices` in a good order for a ring, or None to have one searched for."""
        return np.argsort(devices)

    def is_tree_among(self, devices: np.ndarray) -> bool:
        """As `System.is_tree_among`, with no link failed."""
        return False

    def counts_pairs_among(self, devices: np.ndarray) -> bool:
        """Whether `all_pairs` serves a group that lies as these devices do."""
        return self.is_tree_among(devices)

    def all_pairs(self, values: Values, groups: np.ndarray) -> CountedRoutes:
        """What the routes between every two devices in each row of `groups` put on the links, in all.

        This default holds for devices that all meet at one tier of switches. There, a shift by one place
        loads the links as every other shift does.
        """
        shift = self.routes(values, groups.ravel(), np.roll(groups, 1, axis=1).ravel())
        assert shift is not None, "only routes in closed form are known to be a tree"
        return CountedRoutes(shift, np.full(groups.size, groups.shape[1] - 1))

    def link_costs(self, links: Links) -> np.ndarray:
        """What each link adds to a route that is searched for, or 0 if it serves none."""
        return costs_by_rate(links)

    def barred_hops(self, links: Links, hops: PinnedHops) -> Iterable[tuple[np.ndarray, str]]:
        """Its own rules for pinned routes: for each rule, which hops break it, and how to say so."""
        return ()

    def barriers(self, values: Values, sources: np.ndarray, destinations: np.ndarray) -> np.ndarray | float:
        """Seconds that each transfer adds to the fixed cost of its exchange, where the greatest counts."""
        return 0.0

    @property
    def limits_reach(self) -> bool:
        """Whether some devices are too far apart for one transfer, so that `next_hop` must be asked."""
        return False

    def next_hop(self, senders: np.ndarray, receivers: np.ndarray, replicas: int, width: int) -> np.ndarray:
        """As `System.next_hop`, for replicas of `width` devices."""
        return receivers

    def resized(self, nodes: int) -> "Wiring | None":
        """The same with so many nodes of devices, if it is made of such nodes."""
        return None

    @cached_property
    def num_devices(self) -> int:
        return self.node_counts()[self.word]

    @cached_property
    def num_nodes(self) -> int:
        return sum(self.node_counts().values())

    def nodes_of(self, sort: str) -> np.ndarray:
        """The numbers of the nodes of one of the sorts in `node_counts`."""
        counts = self.node_counts()
        first = sum(list(counts.values())[: list(counts).index(sort)])
        return np.arange(first, first + counts[sort])

    def node_name(self, node: int) -> str:
        """Its sort, and its number among those, such as "leaf 3"."""
        for sort, count in self.node_counts().items():
            if node < count:
                return f"{sort} {node}"
            node -= count
        raise IndexError(node)

    def node_named(self, name: str) -> int | None:
        """The node whose name this is, in any letter case and spacing, if there is one."""
        for sort, count in self.node_counts().items():
            numbered = re.fullmatch(rf"{letters(sort)}(\d{{1,18}})", letters(name))
            if numbered and int(numbered[1]) < count:
                return int(self.nodes_of(sort)[int(numbered[1])])
        return None

    def node_attributes(self, node: int) -> dict[str, Any]:
        """The node's attributes in `System.graph`. Any device but a GPU has an IPU's chip."""
        if node >= self.num_devices:
            return {"kind": "switch"}
        return {"kind": "gpu" if self.word == "GPU" else "ipu"}
