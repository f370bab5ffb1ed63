from itertools import permutations

import networkx as nx
import numpy as np
import pytest

import topology


def hops(system, ipus=None):
    """The bytes that a one-byte ring step puts on links, which is the tour's length."""
    ipus = np.arange(system.num_ipus) if ipus is None else np.array(ipus)
    order = system.tour(ipus)
    assert sorted(order) == list(range(len(ipus)))
    return system.exchange(ipus[order], np.roll(ipus[order], -1), 1).link_bytes.sum()


def shuffled(graph, latency=0.0):
    labels = np.random.default_rng(0).permutation(len(graph)).tolist()
    return topology.from_networkx(
        nx.relabel_nodes(graph, dict(zip(graph, labels, strict=True))), bandwidth=1e9, latency=latency
    )


@pytest.mark.parametrize(
    "graph",
    [
        nx.cycle_graph(30),
        nx.cycle_graph(9, nx.DiGraph),
        nx.grid_2d_graph(6, 7),
        nx.grid_graph((4, 4, 4), periodic=True),
        nx.hypercube_graph(6),
        nx.dodecahedral_graph(),
    ],
    ids=str,
)
def test_a_cycle_of_direct_links_is_found(graph):
    assert hops(shuffled(graph)) == len(graph)


@pytest.mark.parametrize("seed", range(30))
def test_small_graphs_agree_with_brute_force(seed):
    graph = nx.compose(nx.gnp_random_graph(7, 0.3, seed), nx.random_labeled_tree(7, seed=seed))
    exists = any(nx.is_path(graph, [0, *rest, 0]) for rest in permutations(range(1, 7)))
    assert (hops(shuffled(graph)) == pytest.approx(7)) == exists


def test_a_tree_is_toured_with_each_link_used_once_each_way():
    assert hops(shuffled(nx.balanced_tree(2, 4))) == 2 * 30


def test_the_fastest_links_are_preferred():
    dgx = topology.system("dgx1")
    order = dgx.tour(range(8))
    assert dgx.exchange(order, np.roll(order, -1), 50e9).bandwidth == 1


@pytest.mark.parametrize("link", [(0, 2), (31, 33), (62, 0), (10, 11)])
def test_a_tour_keeps_off_a_failed_link(link):
    assert hops(topology.system("pod64").with_failed_link(*link)) == 64


@pytest.mark.parametrize("devices, broken", [(16, 0), (64, 63), (512, 7), (4096, 1000)])
@pytest.mark.parametrize("stride", [1, 4])
def test_a_ring_with_a_failed_link_is_toured_as_the_line_that_is_left(devices, broken, stride):
    ring = topology.ring(devices, latency=1e-6).with_failed_link(broken, (broken + 1) % devices)
    members = np.arange(0, devices, stride)
    tour = members[ring.tour(members)]
    step = ring.exchange(tour, np.roll(tour, -1), 1)
    assert step.latency == pytest.approx(2 * stride * 1e-6)
    assert step.link_bytes.max() == 1


def test_a_line_whose_devices_are_numbered_in_any_order_is_toured_in_short_hops():
    line = shuffled(nx.path_graph(40), latency=1e-6)
    tour = line.tour(range(40))
    assert np.bincount(line.route(tour, np.roll(tour, -1)).transfers).max() == 2


def test_some_members_only():
    assert hops(topology.system("two-tier"), [0, 4, 1, 5]) == 2 + 4 + 2 + 4
    assert topology.ring(8).tour([0, 2, 4]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("system", [topology.ring(16), topology.system("pod16")], ids=repr)
def test_members_may_be_listed_in_any_order(system):
    members = np.random.default_rng(0).permutation(16)
    assert hops(system, members) == 16
    assert system.tour(members)[0] == 0
    assert not system.tour(members).flags.writeable
