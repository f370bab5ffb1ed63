"""The cheapest paths over any links: the routes of a general graph, and the way round a failed link."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gclsim_core.limits import check_limit
from gclsim_core.ragged import ragged_ranges
from topology.links import Links
from topology.routing.traffic import LinkTraffic

__all__ = ["PathRoutes", "Paths", "costs_by_rate"]

_BLOCK = 1 << 22  # Table entries worked on at once.
_MOST_DETOUR_WORK = 1 << 27  # Destinations times links. So many take about ten seconds.
_MOST_HOPS = 1 << 26  # That are listed at once. So many take 2 GB.
_UNIT_COST = 5040  # Of the fastest link. It has many divisors, so routes of equal cost tie exactly.
_WIDEST_RATIO = 1e6  # Links that are slower than the fastest by more than this all cost the same.
_BUNDLE_RATIO = 8  # A link this many times slower than one beside it is left out of their bundle.
_UNLIMITED = 1e30  # Stands for an unlimited rate, so that such links share evenly.


def costs_by_rate(links: Links) -> np.ndarray:
    """What each link adds to a route: the inverse of its rate, as in OSPF, or 0 if it is never used.

    Parallel links count as one, of their summed rate. Of two routes that cost the same, the one of fewer
    hops is the cheaper.
    """
    rate = np.minimum(links.rate, _UNLIMITED)
    _, bundle = np.unique(
        links.source * (links.target.max(initial=0) + 1) + links.target, return_inverse=True
    )
    rate = np.where(links.failed, 0, rate)
    widest = np.zeros(len(links))
    np.maximum.at(widest, bundle, rate)
    used = rate * _BUNDLE_RATIO > widest[bundle]
    total = np.bincount(bundle, rate * used)[bundle]
    fastest = total[total < _UNLIMITED].max(initial=0) or _UNLIMITED
    slowness = fastest / np.maximum(total, fastest / _WIDEST_RATIO)
    return np.where(used, np.rint(_UNIT_COST * slowness) + 1, 0)


class _NextHops(NamedTuple):
    """A table by state, where state = the destination's row * nodes + the present node."""

    first: np.ndarray
    """The state's links are link[first[state]:first[state + 1]]. There are none at the destination."""
    link: np.ndarray
    latency: np.ndarray
    """By row and source device: the seconds along the slowest of the cheapest paths."""


class PathRoutes(NamedTuple):
    """Some transfers' routes. At each node, the links that lead on share the bytes by their rates."""

    links: Links
    table: _NextHops
    states: np.ndarray
    latency: np.ndarray

    def traffic(self, weights: np.ndarray, labels: np.ndarray) -> LinkTraffic:
        links, (first, next_links, _) = self.links, self.table
        state, label, amount = self.states, labels, weights
        waves, cells = [], (labels.max(initial=0) + 1) * len(links)
        hops = 0
        while len(state):
            ways = first[state + 1] - first[state]
            owner, entry = ragged_ranges(first[state], ways)
            link, label, amount = next_links[entry].astype(np.intp), label[owner], amount[owner]
            forked = ways.max() > 1
            if forked:
                rate = np.minimum(links.rate[link], _UNLIMITED)
                amount = amount * (rate / np.bincount(owner, rate)[owner])
            if len(link) > cells:
                load = np.bincount(label * len(links) + link, amount)
                used = np.flatnonzero(load)
                waves.append(LinkTraffic.on_links(*np.divmod(used, len(links)), load[used]))
            else:
                waves.append(LinkTraffic.on_links(label, link, amount))
            hops += waves[-1].runs
            check_limit(hops, _MOST_HOPS, "or more hops of searched routes in one step", "use smaller groups")
            state = state[owner] + links.target[link] - links.source[link]
            if forked or len(link) > cells:  # All of one label that meets at a node goes on as one.
                keys, merged = np.unique(label * len(first) + state, return_inverse=True)
                (label, state), amount = np.divmod(keys, len(first)), np.bincount(merged, amount)
        return LinkTraffic.join(waves)


class Paths:
    """The cheapest paths to devices. They pass through as few as they can of those that do not forward."""

    def __init__(self, links: Links, costs: np.ndarray, forwards: np.ndarray, num_devices: int) -> None:
        """`costs` are whole numbers: the same for parallel links, or 0 for a link that cannot be used."""
        from scipy.sparse import csr_array

        self._links = links
        self._forwards = forwards
        self._num_devices = num_devices
        self._num_nodes = nodes = len(forwards)
        ids = np.flatnonzero(costs)
        self._ids = ids = ids[np.argsort(links.source[ids], kind="stable")].astype(np.int32)
        self._source, self._target = links.source[ids], links.target[ids]
        dearer_than_any_path = float(costs.max(initial=0)) * nodes
        self._cost = costs[ids] + np.where(forwards[self._source], 0, dearer_than_any_path)
        _, one = np.unique(self._source * nodes + self._target, return_index=True)
        ends = self._target[one].astype(np.int32), self._source[one].astype(np.int32)
        self._reversed = csr_array((self._cost[one], ends), shape=(nodes, nodes))
        self._table = lru_cache(maxsize=4)(self._fill_table)

    def parts(self) -> list[np.ndarray]:
        """The sets of devices within which each can reach every other."""
        from scipy.sparse.csgraph import connected_components

        labels = connected_components(self._reversed, connection="strong")[1][: self._num_devices]
        order = np.argsort(labels, kind="stable")
        return sorted(np.split(order, np.flatnonzero(np.diff(labels[order])) + 1), key=lambda part: part[0])

    def costs_to(self, destinations: np.ndarray) -> np.ndarray:
        """A row for each destination, of the cost from every node. It is infinite where there is no way."""
        from scipy.sparse.csgraph import dijkstra

        return dijkstra(self._reversed, indices=destinations)

    def used_links(self) -> np.ndarray:
        """The ids of the links that are on some route between two devices."""
        return np.flatnonzero(np.bincount(self._table(range(self._num_devices)).link))

    def direct_rates(self, members: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """The rate from each of these nodes to each other, where the route is one hop, and otherwise 0.

        `costs[a, b]` is the cost of the route from member a to member b.
        """
        position = np.full(self._num_nodes, -1)
        position[members] = np.arange(len(members))
        a, b = position[self._source], position[self._target]
        direct = (a >= 0) & (b >= 0) & (self._cost == costs[a, b])
        rates = np.zeros((len(members), len(members)))
        np.add.at(rates, (a[direct], b[direct]), self._links.rate[self._ids[direct]])
        return rates

    def routes(self, sources: np.ndarray, destinations: np.ndarray, *, few: bool = False) -> PathRoutes:
        """With `few`, paths are searched for only to these destinations, and not to every device."""
        wanted: range | tuple[int, ...] = range(self._num_devices)
        if few:
            distinct, destinations = np.unique(destinations, return_inverse=True)
            wanted = tuple(distinct.tolist())
            check_limit(
                len(wanted) * len(self._ids),
                _MOST_DETOUR_WORK,
                "visits to links to find the ways round failed ones",
                "use a smaller system, or slow the link instead of failing it",
            )
        table = self._table(wanted)
        states = destinations * self._num_nodes + sources
        return PathRoutes(self._links, table, states, table.latency[destinations, sources])

    def first_stops(self, sources: np.ndarray, destinations: np.ndarray) -> np.ndarray:
        """The first device on each path that does not forward, or else its end. It is -1 with no path."""
        table, stops = self._table(range(self._num_devices)), sources.copy()
        moving = np.flatnonzero(sources != destinations)
        while len(moving):
            state = destinations[moving] * self._num_nodes + stops[moving]
            has_way = table.first[state + 1] > table.first[state]
            stops[moving[~has_way]] = -1
            moving = moving[has_way]
            stops[moving] = here = self._links.target[table.link[table.first[state[has_way]]]]
            moving = moving[self._forwards[here] & (here != destinations[moving])]
        return stops

    def _fill_table(self, destinations: range | tuple[int, ...]) -> _NextHops:
        counts, links, latencies = [np.zeros(1, np.int32)], [], []
        nodes = self._num_nodes
        rows = max(1, _BLOCK // max(len(self._ids), nodes))
        for top in range(0, len(destinations), rows):
            cost = self.costs_to(np.array(destinations[top : top + rows]))
            onward = cost.take(self._target, axis=1)
            leads_on = (cost.take(self._source, axis=1) == onward + self._cost) & (onward < np.inf)
            row, link = np.nonzero(leads_on)
            here, there = row * nodes + self._source[link], row * nodes + self._target[link]
            counts.append(np.bincount(here, minlength=cost.size).astype(np.int32))
            links.append(self._ids[link])
            latency = _slowest_paths(cost, here, there, self._links.latency[links[-1]])
            latencies.append(latency[:, : self._num_devices])
        first = np.concatenate(counts).cumsum(dtype=np.int32)
        return _NextHops(first, np.concatenate(links), np.concatenate(latencies))


def _slowest_paths(cost: np.ndarray, here: np.ndarray, there: np.ndarray, delay: np.ndarray) -> np.ndarray:
    """The greatest latency from each state along these hops, worked outwards from the destinations."""
    order = np.argsort(cost, axis=1)
    rising = np.take_along_axis(cost, order, axis=1)
    rank = np.zeros(cost.shape, np.uint16 if cost.shape[1] <= 1 << 16 else np.uint32)
    np.put_along_axis(rank, order[:, 1:], (rising[:, 1:] > rising[:, :-1]).cumsum(axis=1), axis=1)
    hop_rank = rank.ravel()[here]
    latency = np.zeros(cost.size)
    for hops in np.split(np.argsort(hop_rank, kind="stable"), np.bincount(hop_rank).cumsum()[:-1]):
        np.maximum.at(latency, here[hops], latency[there[hops]] + delay[hops])
    return latency.reshape(cost.shape)
