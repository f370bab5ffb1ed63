"""Floors that come of putting prices on links, and raising the price of each link that is much used."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csgraph, csr_array

from topology import System

__all__ = ["all_to_all_floor", "loosely_joined_parts", "shortest_of_parallel"]

_MOST_ROUNDS = 400
_LINKS_VISITED = 2**23  # By all the rounds together.
_CLOSE_ENOUGH = 1.003  # The ratio of a time that a flow reaches to the floor, at which the search stops.
_THRESHOLDS = 24


def shortest_of_parallel(
    nodes: int, tail: np.ndarray, head: np.ndarray, lengths: np.ndarray
) -> tuple[csr_array, np.ndarray]:
    """A graph with the shortest link between each two nodes, and which links those are, in its order."""
    order = np.lexsort((lengths, head, tail))
    kept = order[np.unique((tail * nodes + head)[order], return_index=True)[1]]
    starts = tail[kept].searchsorted(np.arange(nodes + 1))
    return csr_array(
        (lengths[kept], head[kept].astype(np.int32), starts.astype(np.int32)), (nodes, nodes)
    ), kept


def all_to_all_floor(system: System, members: np.ndarray, known: float) -> float:
    """Seconds per byte of one rank's array, from the dual of the concurrent multicommodity flow problem.

    At any prices, every shard pays at least for its cheapest path, and in one second the links can earn no
    more than their prices times their rates. So any prices give a true floor. They are found by
    multiplicative weights, which stops early once some flow comes close to the floor, or to the `known` one.
    """
    graph = _rates(system)
    nodes, rates, sources = system.num_nodes, graph.data, members.ravel()
    rounds = min(_LINKS_VISITED // (len(sources) * graph.nnz), _MOST_ROUNDS)
    if not rounds:
        return 0.0
    row = np.repeat(np.arange(len(sources)), members.shape[1])
    goal = np.repeat(members, members.shape[1], axis=0).ravel()
    link_between = graph.copy()
    link_between.data = np.arange(graph.nnz)
    link_between = link_between.toarray()

    def cheapest(earnings: np.ndarray) -> tuple[float, np.ndarray]:
        """The floor if links earn these shares of 1 a second, and the node before each on its path."""
        priced = csr_array((earnings / rates, graph.indices, graph.indptr), graph.shape)
        cost, before = csgraph.dijkstra(priced, indices=sources, return_predecessors=True)
        return float(cost[row, goal].sum()) / members.shape[1], before

    def seconds_on_links(before: np.ndarray) -> np.ndarray:
        shards, rows, here = np.zeros(nodes * len(sources)), row, goal
        while len(here):
            shards += np.bincount(rows * nodes + here, minlength=len(shards))
            here = before[rows, here]
            rows, here = rows[here >= 0], here[here >= 0]
        entered = np.flatnonzero(before.ravel() >= 0)
        links = link_between[before.ravel()[entered], entered % nodes]
        return np.bincount(links, shards[entered], graph.nnz) / members.shape[1] / rates

    floor, mean_seconds = 0.0, np.zeros(graph.nnz)
    earnings = mean_earnings = np.full(graph.nnz, 1 / graph.nnz)
    for number in range(rounds):
        reached, before = cheapest(earnings)
        seconds, weight = seconds_on_links(before), 4 / (number + 4)  # Later rounds count for more.
        mean_seconds = mean_seconds + weight * (seconds - mean_seconds)
        mean_earnings = mean_earnings + weight * (earnings - mean_earnings)
        floor = max(floor, reached, cheapest(mean_earnings)[0] if number % 16 == 15 else 0.0)
        if mean_seconds.max() <= max(floor, known) * _CLOSE_ENOUGH:
            break
        earnings = earnings * np.exp(2 * (1 - number / rounds) ** 3 * seconds / seconds.max())
        earnings = np.maximum(earnings / earnings.sum(), 1e-12)
        earnings /= earnings.sum()
    return floor


def loosely_joined_parts(system: System) -> Iterator[np.ndarray]:
    """Ways to part a graph with little capacity between the parts for their number.

    Spanning trees are packed one by one, each on the links that are least loaded so far. The links that end
    up most loaded are then those between such parts (Thorup, 2008).
    """
    directed = _rates(system)
    graph = csr_array(directed + directed.T)
    tail, head = np.repeat(np.arange(system.num_nodes), np.diff(graph.indptr)), graph.indices
    tail, head, rates = tail[tail < head].astype(np.int32), head[tail < head], graph.data[tail < head]
    ranked = csr_array((np.ones(len(tail)), (tail, head)), graph.shape)
    trees = np.zeros(len(tail))
    for _ in range(min(_LINKS_VISITED // 16 // len(tail), _MOST_ROUNDS, 12 * system.num_nodes)):
        order = np.argsort((trees + 0.5) / rates, kind="stable")
        ranked.data[order] = np.arange(1, len(tail) + 1)  # A link's weight also says which it is.
        trees[order[csgraph.minimum_spanning_tree(ranked).data.astype(int) - 1]] += 1
    loads = trees / rates
    for share in 1 - np.geomspace(0.004, 0.5, _THRESHOLDS):
        light = loads < share * loads.max()
        inner = csr_array((np.ones(light.sum()), (tail[light], head[light])), graph.shape)
        yield csgraph.connected_components(inner, directed=False)[1]


def _rates(system: System) -> csr_array:
    """The rate from each node to each neighbour, summed over the healthy links between them."""
    links, healthy = system.links, ~system.links.failed
    ends = links.source[healthy].astype(np.int32), links.target[healthy].astype(np.int32)
    return csr_array((np.minimum(links.rate[healthy], 1e30), ends), (system.num_nodes,) * 2)
