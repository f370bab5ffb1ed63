"""Which hops each chunk makes: a tree or a path for each, so that no link has much more than its share.

Trees and paths are laid under congestion prices. A link's price is a power of its load, every route is taken
up and laid again several times, and the power rises from round to round.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from gcl.synthesis.loops.flooding import flood
from gcl.synthesis.loops.rerouting import reroute
from gcl.synthesis.network import HopTable, Network
from gclsim_core.units import ceil_div

__all__ = ["Routing", "flooded_trees", "priced_paths", "priced_trees", "trees_there_and_back"]

_NOT_YET = 2**30  # The step of arrival of a chunk that has not arrived.


@dataclass(frozen=True, eq=False)
class Routing:
    """Transfers that have no steps yet. Each array has an entry for each transfer.

    A *value* is a chunk as one node holds it at one stage. A transfer reads the value numbered `source`,
    and makes or adds to the one numbered `target`. That is all that says which must wait for which.
    """

    chunks: int
    chunk: np.ndarray
    hop: np.ndarray
    source: np.ndarray
    target: np.ndarray
    reduces: np.ndarray
    order: np.ndarray | None = None
    """Which transfers should go first, where that is known: the lowest."""

    def backwards(self, reduces: bool) -> Self:
        """Gather what this routing spreads. It must have been made on the reversed network."""
        order = None if self.order is None else self.order.max() - self.order
        flags = np.full(len(self.hop), reduces)
        return replace(self, source=self.target, target=self.source, reduces=flags, order=order)

    def then(self, spreading: "Routing", roots: np.ndarray, nodes: int) -> "Routing":
        """These trees sum each chunk at its root, and those of `spreading` copy it back from there."""
        chunk, values = spreading.chunk, self.chunks * nodes
        from_root = spreading.source == chunk * nodes + roots[chunk]
        order = None
        if self.order is not None and spreading.order is not None:
            order = np.append(self.order, spreading.order + self.order.max() + 1)
        return Routing(
            self.chunks,
            np.append(self.chunk, chunk),
            np.append(self.hop, spreading.hop),
            np.append(self.source, np.where(from_root, spreading.source, spreading.source + values)),
            np.append(self.target, spreading.target + values),
            np.append(self.reduces, spreading.reduces),
            order,
        )


def flooded_trees(network: Network, roots: np.ndarray, quota: float, cluster: np.ndarray) -> Routing:
    """A tree from each root, found by spreading the rarest chunks first, step by step within a quota.

    `cluster` gives each node a number. A chunk enters a cluster twice only by a hop that would else be idle.
    """
    quota = max(quota, network.least_quota)
    hops = network.hop_table(by=network.receiver, quota=quota)
    arrival = np.full((network.nodes, len(roots)), _NOT_YET, np.int32)
    arrival[roots, np.arange(len(roots))] = -1
    entered_by = np.full(arrival.shape, -1, np.int32)
    starts = hops.first_of_node[:-1]
    cost = network.weights.sum(axis=1)[hops.number].astype(np.float32)  # Rounded, so that like hops tie.
    is_choosy = np.minimum.reduceat(cost, starts) < np.maximum.reduceat(cost, starts)
    is_choosy |= np.logical_or.reduceat(cluster[hops.sender] != cluster[hops.receiver], starts)
    beside_a_root = np.logical_or.reduceat(np.isin(hops.sender, roots), starts)
    flood(hops, cost, cluster, is_choosy, beside_a_root, len(network.unit), quota, arrival, entered_by)
    return replace(_of_trees(hops, entered_by.T), order=arrival.T[entered_by.T >= 0])


def priced_trees(network: Network, roots: np.ndarray, depth_cost: float, rounds: int) -> Routing:
    """A spanning tree from each root. One more level is worth the share `depth_cost` of a link's load."""
    hops = network.hop_table(by=network.sender)
    no_goals = np.zeros((len(roots), 0), int)
    entered_by = _lay(network, hops, roots, no_goals, network.nodes, depth_cost, rounds)
    return _of_trees(hops, entered_by[:, 0])


def trees_there_and_back(network: Network, roots: np.ndarray, depth_cost: float, rounds: int) -> Routing:
    """Each chunk is summed up a tree and copied down the same one. Every hop must have an opposite."""
    back = network.opposites
    both_ways = replace(network, weights=csr_array(network.weights + network.weights[back]))
    down, centres = _from_centres(priced_trees(both_ways, roots, depth_cost, rounds), back, network.nodes)
    return replace(down, hop=back[down.hop]).backwards(reduces=True).then(down, centres, network.nodes)


def priced_paths(network: Network, starts: np.ndarray, goals: np.ndarray, batch: int, rounds: int) -> Routing:
    """A path from each of `starts` to each of `goals`. Chunk i * len(goals) + j goes from start i to goal j.

    Prices are brought up to date after every `batch` of paths.
    """
    hops = network.hop_table(by=network.sender)
    batches = ceil_div(len(goals), batch)
    shuffled = np.random.default_rng(0).permutation(len(goals))
    # Paths that end where they start pad the last batch.
    table = np.repeat(starts[:, None], batches * batch, axis=1)
    table[:, shuffled] = goals
    roots = np.repeat(starts, batches)
    laid = _lay(network, hops, roots, table.reshape(-1, batch), network.nodes - 1, 0.0, rounds)
    longest = int((laid >= 0).any(axis=(0, 1)).sum())
    by_start = laid[:, :, :longest].reshape(len(starts), -1, longest)
    paths = by_start[:, shuffled, ::-1].reshape(-1, longest)  # They were laid last hop first.
    chunk, place = np.nonzero(paths >= 0)
    hop = hops.number[paths[chunk, place]]
    source = np.arange(len(chunk)) + chunk  # A path has one more value than it has hops.
    return Routing(len(paths), chunk, hop, source, source + 1, np.zeros(len(chunk), bool))


def _from_centres(trees: Routing, back: np.ndarray, nodes: int) -> tuple[Routing, np.ndarray]:
    """The same trees, each rooted where it is shallowest, and those roots. Leaves are peeled to find them."""
    degree = np.bincount(np.append(trees.source, trees.target))
    turned = np.zeros(len(trees.hop), bool)
    left = np.arange(len(trees.hop))
    while len(left):
        to_leaf, from_leaf = degree[trees.target[left]] == 1, degree[trees.source[left]] == 1
        turned[left[from_leaf & ~to_leaf]] = True
        peeled, left = left[to_leaf | from_leaf], left[~(to_leaf | from_leaf)]
        np.subtract.at(degree, np.append(trees.source[peeled], trees.target[peeled]), 1)
    source, target = np.where(turned, [trees.target, trees.source], [trees.source, trees.target])
    centres = np.flatnonzero(np.bincount(target, minlength=len(degree)) == 0) % nodes
    hop = np.where(turned, back[trees.hop], trees.hop)
    return replace(trees, hop=hop, source=source, target=target), centres


def _lay(
    network: Network,
    hops: HopTable,
    roots: np.ndarray,
    goals: np.ndarray,
    length: int,
    depth_cost: float,
    rounds: int,
) -> np.ndarray:
    """The `routes` that `reroute` gives after several rounds. Each has room for `length` hops."""
    # Neighbouring rows are alike, so they are laid in a scattered order.
    order = np.random.default_rng(0).permutation(len(roots))
    roots, goals = roots[order].astype(np.int64), goals[order].astype(np.int64)
    routes = np.full((len(roots), max(goals.shape[1], 1), length), -1, np.int32)
    load = np.zeros(len(network.unit))
    for squarings in np.linspace(3, 6 if rounds > 2 else 4, rounds).round().astype(int).tolist():
        depth_penalty = (1 + depth_cost) ** (2**squarings)
        reroute(hops, network.unit, load, roots, goals, routes, squarings, depth_penalty)
    return routes[np.argsort(order)]


def _of_trees(hops: HopTable, entered_by: np.ndarray) -> Routing:
    """`entered_by[chunk, node]` is the hop that brings a chunk to a node, or -1 at the chunk's root."""
    chunks, nodes = entered_by.shape
    chunk, node = np.nonzero(entered_by >= 0)
    hop = entered_by[chunk, node]
    source, target = chunk * nodes + hops.sender[hop], chunk * nodes + node
    return Routing(chunks, chunk, hops.number[hop], source, target, np.zeros(len(hop), bool))
