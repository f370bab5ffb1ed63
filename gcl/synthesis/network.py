"""What a search knows of a system: the hops that a transfer can make, and the links that each one loads."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csgraph, csr_array

from gcl.groups.connectivity import joins_all

__all__ = ["ROUNDING", "HopTable", "Network"]

_FLOW_UNITS = 1000  # Flows are found in whole numbers.
ROUNDING = 1 + 1e-9
"""A quota is taken as this much larger, so that rounding turns away no transfer that fits exactly."""


class HopTable(NamedTuple):
    """Some of a network's hops, as the plain arrays that a compiled loop takes."""

    number: np.ndarray
    """Each one's number in the network."""
    sender: np.ndarray
    receiver: np.ndarray
    first_of_node: np.ndarray
    """The hops are sorted by one of their ends, and those of node n start at this index."""
    first: np.ndarray
    link: np.ndarray
    weight: np.ndarray
    """Hop h puts a load of `weight[i]` on `link[i]`, for each i from `first[h]` up to `first[h + 1]`."""


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes, and the hops between them. Each array has an entry for each hop.

    The group's ranks are the first nodes. Any others only pass data on.
    """

    nodes: int
    sender: np.ndarray
    receiver: np.ndarray
    weights: csr_array
    """[hop, link]: the seconds for which each byte of a transfer keeps the link busy."""
    latency: np.ndarray
    """Seconds along the route."""
    fixed: np.ndarray
    """Seconds that a step with this hop spends on barriers and in the library."""
    via: np.ndarray
    """The links to which a transfer must be pinned, as in `Flow.via`."""
    reduction: float = 0.0
    """Seconds for each byte that a rank adds to its own."""

    @property
    def links_per_hop(self) -> float:
        return self.weights.nnz / len(self.sender)

    @cached_property
    def heaviest(self) -> np.ndarray:
        """For each hop, its weight on the link that it keeps busy longest."""
        return np.maximum.reduceat(self.weights.data, self.weights.indptr[:-1])

    @cached_property
    def unit(self) -> np.ndarray:
        """For each link, the load of one chunk: the most that any one hop weighs on it."""
        unit = np.full(self.weights.shape[1], self.weights.data.min())
        np.maximum.at(unit, self.weights.indices, self.weights.data)
        return unit

    @cached_property
    def shares_links(self) -> np.ndarray:
        """For each hop, whether another uses any of its links."""
        users = np.bincount(self.weights.indices)[self.weights.indices]
        return np.maximum.reduceat(users, self.weights.indptr[:-1]) > 1

    @cached_property
    def step_cost(self) -> float:
        """The seconds that a step which uses most hops takes with no data."""
        return float(np.quantile(self.latency + self.fixed, 0.9, method="lower"))

    @cached_property
    def distances(self) -> np.ndarray:
        """The fewest hops from each node to each other."""
        ends = self.sender.astype(np.int32), self.receiver.astype(np.int32)
        graph = csr_array((np.ones(len(self.sender)), ends), (self.nodes, self.nodes))
        return csgraph.shortest_path(graph, unweighted=True)

    @cached_property
    def least_quota(self) -> float:
        """The smallest quota under which the hops that fit in a step still join all the nodes."""

        def is_enough(weight: float) -> bool:
            light = self.heaviest <= weight
            return joins_all(self.nodes, self.sender[light], self.receiver[light])

        options = np.unique(self.heaviest).tolist()
        return options[bisect_left(options, True, key=is_enough)]

    def beyond_bottleneck(self, root: int, seconds_per_byte: float) -> np.ndarray:
        """For each node, 1 if it lies past the narrowest cut between the root and the furthest nodes.

        All are 0 if that cut is no bottleneck, since it carries a byte well within `seconds_per_byte`.
        """
        far = int(self.distances[root].argmax())
        radius = max(self.distances[root, far] // 4, 1)
        near_root, near_far = self.distances[root] <= radius, self.distances[:, far] <= radius
        # The nodes around each end are merged into one, so that the cut does not just ring that end.
        node = np.where(near_root, root, np.where(near_far, far, np.arange(self.nodes))).astype(np.int32)
        rates = (np.minimum(seconds_per_byte / self.heaviest, 2) * _FLOW_UNITS).astype(np.int32)
        graph = csr_array((rates, (node[self.sender], node[self.receiver])), (self.nodes, self.nodes))
        flow = csgraph.maximum_flow(graph, root, far)
        if near_root[far] or flow.flow_value > 1.5 * _FLOW_UNITS:
            return np.zeros(self.nodes, int)
        reached = csgraph.breadth_first_order((graph - flow.flow) > 0, root, return_predecessors=False)
        return 1 - np.isin(node, reached)

    def loads(self, hops: np.ndarray) -> np.ndarray:
        """The seconds per byte on each link, if a transfer makes each of these hops."""
        return np.bincount(hops, minlength=len(self.sender)) @ self.weights

    def as_steps_allow(self, quota: float) -> Self:
        """The network with each link slowed by the part of a step's quota that whole chunks leave unused."""
        if np.isinf(quota):
            return self
        fitting = np.floor(quota * ROUNDING / self.unit)
        slowdown = np.where(fitting > 0, quota / np.maximum(fitting * self.unit, 1e-300), 1e3)
        weights = self.weights.copy()
        weights.data *= slowdown[weights.indices]
        return replace(self, weights=weights)

    def reversed(self) -> Self:
        """The network with every hop turned round, for a routing that will then be run backwards."""
        return replace(self, sender=self.receiver, receiver=self.sender)

    @cached_property
    def opposites(self) -> np.ndarray:
        """For each hop, one that goes the other way, or -1. Parallel hops are paired off in order."""
        there, back = self.sender * self.nodes + self.receiver, self.receiver * self.nodes + self.sender
        order = np.argsort(there, kind="stable")
        ordered = there[order]
        nth = np.argsort(order) - ordered.searchsorted(there)
        start, stop = ordered.searchsorted(back), ordered.searchsorted(back, "right")
        return np.where(start < stop, order[np.minimum(start + nth, stop - 1)], -1)

    def hop_table(self, *, by: np.ndarray, quota: float = np.inf) -> HopTable:
        """The hops that fit in a quota, sorted by the node that `by` gives for each."""
        hops = np.flatnonzero(self.heaviest <= quota * ROUNDING)
        hops = hops[np.argsort(by[hops], kind="stable")]
        rows = self.weights[hops]
        return HopTable(
            number=hops,
            sender=self.sender[hops].astype(np.int64),
            receiver=self.receiver[hops].astype(np.int64),
            first_of_node=by[hops].searchsorted(np.arange(self.nodes + 1)),
            first=rows.indptr.astype(np.int64),
            link=rows.indices.astype(np.int64),
            weight=rows.data,
        )
