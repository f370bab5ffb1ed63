"""The hops that are worth offering to a search, for a group's place on a system.

A hop joins two ranks with no third in between: by a link, or through switches and devices outside the
group. All the groups of a call run one schedule, so a hop's load is that of all of them together.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from gcl.groups.connectivity import can_pin, joins_all, useful_links
from gcl.groups.membership import Membership
from gcl.schedules.schedule import UNPINNED
from gcl.synthesis.network import Network
from gclsim_core.limits import check_limit
from topology import System, padded_routes

__all__ = ["link_network", "rank_network"]

_MOST_ROUTED = 2**20  # Hops, times the groups and the IPUs of a replica.
_OUTSIDE = -1  # The rank of a node that is not in the group.


class _Pairs(NamedTuple):
    """Hops between ranks, each with the links to which it is pinned, as in `Flow.via`."""

    sender: np.ndarray
    receiver: np.ndarray
    via: np.ndarray

    def where(self, kept: np.ndarray) -> "_Pairs":
        return _Pairs(*(column[kept] for column in self))


def link_network(membership: Membership, system: System) -> Network:
    """A hop for each link, for transfers that are pinned from end to end. Other nodes follow the ranks."""
    (members,) = membership.replicas
    links = system.links
    node_of = np.argsort(np.concatenate([members, np.setdiff1d(np.arange(system.num_nodes), members)]))
    ids = useful_links(system, members)
    ids = ids[np.lexsort((links.target[ids], links.source[ids]))]
    every = np.arange(len(ids))
    weights = csr_array((_seconds_per_byte(system)[ids], (every, every)))
    ends = node_of[links.source[ids]], node_of[links.target[ids]]
    return Network(system.num_nodes, *ends, weights, links.latency[ids], np.zeros(len(ids)), ids[:, None])


def rank_network(membership: Membership, system: System, most_peers: int) -> Network:
    """A hop for each pair of neighbouring ranks. Through a switch, a rank has about `most_peers` of them.

    `system` is the placement's own, under one of its protocols.
    """
    placement, rows, links = membership.placement, membership.replicas, system.links
    ranks, width = rows.shape[1], placement.ipus_per_replica
    rank_of = np.full(system.num_nodes, _OUTSIDE)
    rank_of[placement.ipus(rows[0])] = np.repeat(np.arange(ranks), width)
    ids = useful_links(system, placement.ipus(rows[0]))
    tail, head = rank_of[links.source[ids]], rank_of[links.target[ids]]
    direct = (tail != _OUTSIDE) & (head != _OUTSIDE) & (tail != head)
    peers = _peers_outside(membership, system, rank_of, ids, most_peers)
    pairs = _usual_pairs(membership, system, rank_of, np.append(tail[direct] * ranks + head[direct], peers))
    if can_pin(membership):
        own_links = _Pairs(tail[direct], head[direct], ids[direct, None])
        detours = _ways_outside(membership, system, rank_of, ids, peers)
        pairs = _with_pinned(system, rows[0], pairs, [own_links, detours])
    return _weighed(membership, system, pairs)


def _weighed(membership: Membership, system: System, pairs: _Pairs) -> Network:
    """The network of these hops. Each is made at once in every group, by every IPU of a replica."""
    placement, rows = membership.placement, membership.replicas
    ranks, width = rows.shape[1], placement.ipus_per_replica
    count, copies = len(pairs.sender), len(rows) * width
    sources = placement.ipus(rows[:, pairs.sender].T.ravel())
    destinations = placement.ipus(rows[:, pairs.receiver].T.ravel())
    hop, via = np.repeat(np.arange(count), copies), np.repeat(pairs.via, copies, axis=0)
    routes = system.route(sources, destinations, via)
    seconds = routes.shares / width * _seconds_per_byte(system)[routes.links]
    weights = _without_repeats(csr_array((seconds, (hop[routes.transfers], routes.links))))
    empty = system.exchanges(hop, sources, destinations, 0, via)
    latency, fixed = empty.at(0) - empty.fixed, empty.fixed + system.step_overhead
    reduction = 2 / width / system.reduction_rate  # The rate counts both operands' bytes.
    return Network(ranks, pairs.sender, pairs.receiver, weights, latency, fixed, pairs.via, reduction)


def _seconds_per_byte(system: System) -> np.ndarray:
    return 1 / np.minimum(system.links.rate, 1e18)  # An unlimited link still needs a weight.


def _in_reach(membership: Membership, sender: np.ndarray, receiver: np.ndarray) -> np.ndarray:
    """For each pair of ranks, whether one reaches the other with no relay, in every group."""
    starts, goals = membership.replicas[:, sender], membership.replicas[:, receiver]
    reached = membership.placement.next_hop(starts.ravel(), goals.ravel()).reshape(goals.shape)
    return (reached == goals).all(axis=0)


def _peers_outside(
    membership: Membership, system: System, rank_of: np.ndarray, ids: np.ndarray, most_peers: int
) -> np.ndarray:
    """The pairs of ranks, as sender * ranks + receiver, that have links to one cluster of other nodes."""
    ranks = membership.groups.size
    source, target = system.links.source[ids], system.links.target[ids]
    outside = rank_of == _OUTSIDE
    within = outside[source] & outside[target]
    graph = csr_array((np.ones(within.sum()), (source[within], target[within])), (len(outside),) * 2)
    _, cluster = csgraph.connected_components(graph, directed=False)
    border = outside[source] != outside[target]
    outer = np.where(outside[source], source, target)[border]
    inner_rank = np.maximum(rank_of[source], rank_of[target])[border]
    clusters, members = np.divmod(np.unique(cluster[outer] * ranks + inner_rank), ranks)
    pairs = [np.zeros(0, int)]
    for joined in np.split(members, np.flatnonzero(np.diff(clusters)) + 1):
        a, b = np.nonzero(~np.eye(len(joined), dtype=bool))
        check_limit(len(a) * len(membership.replicas), 8 * _MOST_ROUTED, "pairs to search", "use fewer ranks")
        gap = np.minimum(abs(a - b), len(joined) - abs(a - b))
        # Peers 1, 2, 4 ... places away join any two ranks in a few hops.
        kept = (gap & (gap - 1)) == 0
        near = _in_reach(membership, joined[a], joined[b])
        if near.sum() <= most_peers * len(joined):
            kept |= near
        pairs.append(joined[a[kept]] * ranks + joined[b[kept]])
    return np.unique(np.concatenate(pairs))


def _usual_pairs(membership: Membership, system: System, rank_of: np.ndarray, keys: np.ndarray) -> _Pairs:
    """Of these pairs, those within reach whose usual routes meet no third rank, if they are enough."""
    ranks, width = membership.groups.size, membership.placement.ipus_per_replica
    sender, receiver = np.divmod(np.unique(keys), ranks)
    check_limit(
        len(sender) * len(membership.replicas) * width, _MOST_ROUTED, "hops to search", "use fewer ranks"
    )
    devices = membership.replicas[0] * width
    routes = system.route(devices[sender], devices[receiver])
    met, pair = rank_of[system.links.target[routes.links]], routes.transfers
    passes = (met != _OUTSIDE) & (met != sender[pair]) & (met != receiver[pair])
    next_door = np.bincount(pair, passes, len(sender)) == 0
    near = _in_reach(membership, sender, receiver)
    pairs = _Pairs(sender, receiver, np.full((len(sender), 1), UNPINNED))
    for kept in (near & next_door, near, next_door):
        if joins_all(ranks, sender[kept], receiver[kept]):
            return pairs.where(kept)
    return pairs


def _ways_outside(
    membership: Membership, system: System, rank_of: np.ndarray, ids: np.ndarray, peers: np.ndarray
) -> _Pairs:
    """For each pair of peers, the cheapest way between them on which there are only other nodes."""
    links, nodes = system.links, system.num_nodes
    (devices,) = membership.replicas
    sender, receiver = np.divmod(peers, len(devices))
    if not len(peers):
        return _Pairs(sender, receiver, np.zeros((0, 1), int))
    tail, head = rank_of[links.source[ids]], rank_of[links.target[ids]]
    ids = ids[np.where(tail == _OUTSIDE, system.forwards[links.source[ids]], head == _OUTSIDE)]
    # A rank's links leave from a node of its own, so that no way leads on through it.
    tail = rank_of[links.source[ids]]
    starts, ends = np.where(tail == _OUTSIDE, links.source[ids], nodes + tail), links.target[ids]
    fastest_last = np.argsort(links.rate[ids], kind="stable")
    link_of = {(starts[each], ends[each]): ids[each] for each in fastest_last.tolist()}
    edges = np.array(list(link_of), np.int32).T
    costs = _seconds_per_byte(system)[list(link_of.values())]
    graph = csr_array((costs, tuple(edges)), (nodes + len(devices),) * 2)
    _, before = csgraph.dijkstra(graph, indices=nodes + np.arange(len(devices)), return_predecessors=True)
    ways = []
    for rank, node in zip(sender.tolist(), devices[receiver].tolist(), strict=True):
        way = []
        while (previous := before[rank, node]) >= 0:
            way.append(link_of[previous, node])
            node = previous
        ways.append(way[::-1])
    pairs = _Pairs(sender, receiver, padded_routes(ways))
    return pairs.where((pairs.via[:, 0] != UNPINNED) & _in_reach(membership, sender, receiver))


def _with_pinned(system: System, devices: np.ndarray, usual: _Pairs, extras: list[_Pairs]) -> _Pairs:
    """Add each pinned way that starts on a link which the usual route between its ends leaves idle."""
    links, ranks = len(system.links), len(devices)
    routes = system.route(devices[usual.sender], devices[usual.receiver])
    taken = (usual.sender * ranks + usual.receiver)[routes.transfers] * links + routes.links
    parts = [usual]
    for pairs in extras:
        first_links = (pairs.sender * ranks + pairs.receiver) * links + pairs.via[:, 0]
        parts.append(pairs.where(~np.isin(first_links, taken)))
    longest = max(part.via.shape[1] for part in parts)
    padded = [
        np.pad(part.via, ((0, 0), (0, longest - part.via.shape[1])), constant_values=UNPINNED)
        for part in parts
    ]
    sender = np.concatenate([part.sender for part in parts])
    receiver = np.concatenate([part.receiver for part in parts])
    return _Pairs(sender, receiver, np.vstack(padded)).where(np.lexsort((receiver, sender)))


def _without_repeats(weights: csr_array) -> csr_array:
    """Of links that every hop loads equally, keep only one. Groups that lie alike have many such links."""
    fingerprints = np.random.default_rng(0).random(weights.shape[0]) @ weights
    distinct, first = np.unique(fingerprints, return_index=True)
    kept = csr_array(weights[:, first[distinct > 0]])
    kept.sort_indices()
    return kept
