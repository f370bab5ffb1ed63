"""The vectorised routes, against walks over the networkx graph, hop by hop."""

from collections import Counter
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gcl
import topology
from gclsim_core.errors import InputError

SYSTEMS = [
    *map(topology.system, ["pod4", "pod16", "pod64", "pod128", "pod256", "dgx1", "two-tier"]),
    *(topology.pod(racks, ipus_per_rack=12, gateways="looped", torus=True) for racks in (3, 4)),
    topology.pod(ipus_per_rack=4, torus=True),
    *map(topology.ring, (1, 2, 3, 8)),
    topology.system("pod64").with_failed_link(0, 2).with_failed_link(4, 5),
    topology.system("pod128").with_failed_link("gateway 0", "gateway 16").with_failed_link(5, "gateway 1"),
    topology.system("pod256").with_failed_link("gateway 0", "switch 1"),
    topology.ring(7).with_failed_link(6, 0),
    topology.torus([4, 1, 2, 5], latency=[1e-6, 2e-6, 3e-6, 4e-6]).with_failed_link(0, 1),
    topology.torus([3, 4, 2, 3], kinds=["switch", "full", "switch", "line"]),
    topology.torus([1, 5], kinds="switch"),
    topology.cluster(nodes=5, devices_per_node=6, nics=4, nodes_per_leaf=2),
    topology.cluster(nodes=7, devices_per_node=1, nodes_per_leaf=3),
    topology.cluster(nodes=3, devices_per_node=3, rails=False).with_failed_link("GPU 1", "leaf 0"),
    topology.system("dgx-h100"),
    topology.fat_tree(21, radix=4),
    topology.dragonfly(4, 3, 2, global_latency=2e-6),
    topology.dragonfly(7, 1, 1),
]


def used(system, a, b):
    load = system.exchange([a], [b], [8.0]).link_bytes
    return {system.links.name(link): load[link] for link in np.flatnonzero(load)}


@pytest.mark.parametrize("system", SYSTEMS, ids=repr)
@settings(max_examples=15)
@given(st.data())
def test_a_route_is_a_flow_from_its_source_to_its_destination(system, data):
    ipu = st.integers(0, system.num_ipus - 1)
    transfers = data.draw(st.lists(st.tuples(ipu, ipu, st.floats(1, 1e9)), min_size=1, max_size=8))
    links, total, latencies = system.links, np.zeros(len(system.links)), []
    for a, b, nbytes in transfers:
        one = system.exchange([a], [b], [nbytes])
        net = np.zeros(len(system.graph))
        np.add.at(net, links.target, one.link_bytes)
        np.subtract.at(net, links.source, one.link_bytes)
        net[a] += nbytes
        net[b] -= nbytes
        assert abs(net).max() < 1e-9 * nbytes
        walked = nx.DiGraph()
        for link in np.flatnonzero(one.link_bytes):
            walked.add_edge(links.source[link], links.target[link], weight=links.latency[link])
        assert one.latency == pytest.approx(nx.dag_longest_path_length(walked), abs=1e-15)
        total += one.link_bytes
        latencies.append(one.latency)
    together = system.exchange(*zip(*transfers, strict=True))
    np.testing.assert_allclose(together.link_bytes, total, atol=1e-5)
    assert not together.link_bytes[links.failed | (total == 0)].any()
    assert together.latency == max(latencies)
    assert together.bandwidth == pytest.approx((total / links.rate).max(initial=0))


@pytest.mark.parametrize(
    "system", [topology.system("pod16"), topology.system("pod64"), topology.ring(9)], ids=repr
)
def test_routes_in_one_domain_are_shortest(system):
    for a in (0, 3, system.num_ipus - 1):
        for b, hops in nx.shortest_path_length(system.graph, a).items():
            assert sum(used(system, a, b).values()) == 8 * hops


def test_the_rung_comes_first_and_has_two_shares():
    pod = topology.system("pod16")
    assert list(used(pod, 0, 1)) == ["IPU 0 -> IPU 1 (rung)"]
    assert list(used(pod, 0, 3)) == ["IPU 0 -> IPU 1 (rung-through)", "IPU 1 -> IPU 3 (rail)"]
    assert pod.exchange_time([(0, 3, 27_520)]) == pytest.approx(0.51e-6 + 202e-9 + 146e-9 + 1e-6)


@pytest.mark.parametrize("name", ["pod128", "pod256"])
def test_counterparts_load_every_gw_link_alike(name):
    pod = topology.system(name)
    ipus = np.arange(pod.num_ipus)
    exchange = pod.exchange(ipus, np.roll(ipus, 64), 1000)
    assert set(exchange.link_bytes[pod.links.kind == "gw-link"]) == {2000}
    assert not exchange.link_bytes[np.isin(pod.links.kind, ["rail", "rung", "rung-through"])].any()
    assert exchange.fixed == pytest.approx(5.51e-6)
    assert exchange.latency == pytest.approx(2e-6 if name == "pod128" else 3e-6)
    assert exchange.bandwidth == pytest.approx(2000 / (12.5e9 * 0.85))


@pytest.mark.parametrize(
    ("system", "kind"), [(topology.system("pod64"), "rail"), (topology.ring(64), "link")]
)
def test_half_way_ties_load_both_directions_evenly(system, kind):
    ipus = np.arange(64)
    assert len(set(system.exchange(ipus, ipus ^ 32, 1).link_bytes[system.links.kind == kind])) == 1


def test_equal_paths_share_traffic_by_rate():
    graph = nx.MultiGraph([(0, 1, {"bandwidth": 1e9}), (0, 1, {"bandwidth": "3 GB/s"})])
    assert topology.from_networkx(graph).exchange_time([(0, 1, 4e9)]) == pytest.approx(1)
    fabric = used(topology.system("two-tier"), 0, 15)
    assert fabric["leaf0 -> spine0 (uplink)"] == fabric["leaf0 -> spine1 (uplink)"] == 4


def test_a_tree_carries_what_its_only_paths_add_up_to():
    tree, expected = nx.random_labeled_tree(20, seed=1), Counter()
    a, b, nbytes = np.random.default_rng(0).integers(0, 20, (3, 200))
    for source, destination, count in zip(a, b, nbytes, strict=True):
        expected.update(dict.fromkeys(pairwise(nx.shortest_path(tree, source, destination)), count))
    system = topology.from_networkx(tree, bandwidth=1e9)
    load = system.exchange(a, b, nbytes).link_bytes
    assert all(load[link] == expected[u, v] for u, v, link in system.graph.edges)


def test_a_detour_on_a_large_pod_stays_on_its_ladder():
    pod = topology.pod(racks=32).with_failed_link(0, 2)
    assert [name.split("(")[1] for name in used(pod, 0, 2)] == ["rung-through)", "rung-through)", "rail)"]


def test_nothing_to_move_costs_nothing():
    pod = topology.system("pod4")
    assert pod.exchange_time([]) == pod.exchange_time([(1, 1, 4096)]) == 0


@pytest.mark.parametrize(
    ("transfers", "cause"),
    [
        ([(0, 4, 1)], "no device 4; its devices are 0 to 3"),
        ([(-1, 0, 1)], "no device -1"),
        ([(0, 1, -1)], "not negative"),
        ([(0, 1)], "list of"),
        ([(0.5, 1, 1)], "whole device numbers"),
        ((0, 1, 1), "list of"),
    ],
)
def test_bad_transfers(transfers, cause):
    with pytest.raises(InputError, match=cause):
        topology.system("pod4").exchange_time(transfers)


def boxes(count, size, rate):
    graph = nx.Graph()
    for box in range(count):
        graph.add_node(f"box{box}", kind="switch")
        graph.add_edges_from(
            ((box * size + i, f"box{box}") for i in range(size)), bandwidth=rate, latency=5e-7
        )
    return graph


def test_a_far_slower_link_or_switch_attracts_nothing():
    graph = nx.MultiGraph(boxes(1, 8, 300e9))
    plain = topology.from_networkx(graph)
    graph.add_edge(0, 1, bandwidth="1 Gb/s", latency=5e-5)
    graph.add_edge(2, "box0", bandwidth="1 Gb/s", latency=5e-5)
    graph.add_node("management", kind="switch")
    graph.add_edges_from(((device, "management") for device in range(8)), bandwidth="1 Gb/s", latency=5e-5)
    cluttered = topology.from_networkx(graph)
    for size in ("1KiB", "256MiB"):
        times = [gcl.predict("all_reduce", size, system).seconds for system in (plain, cluttered)]
        assert times[0] == pytest.approx(times[1])
    for method in ("auto", "fastest"):
        timing = gcl.predict("all_reduce", "256MiB", cluttered, method=method)
        assert timing.seconds == pytest.approx(2 * 7 / 8 * 2**28 / 300e9, rel=0.02)


def test_traffic_inside_a_box_keeps_off_the_network():
    graph = boxes(4, 8, 300e9)
    graph.add_node("network", kind="switch")
    graph.add_edges_from(((device, "network") for device in range(32)), bandwidth=25e9, kind="network")
    system = topology.from_networkx(graph)
    load = system.exchange(*np.divmod(np.arange(64), 8), 1).link_bytes
    assert not load[system.links.kind == "network"].any()


@pytest.mark.parametrize("seed", range(10))
def test_routes_on_a_graph_are_the_cheapest_by_the_inverse_of_the_rate(seed):
    graph, random = nx.connected_watts_strogatz_graph(12, 4, 0.5, seed=seed), np.random.default_rng(seed)
    for edge in graph.edges.values():
        edge["bandwidth"] = random.choice([10e9, 25e9, 50e9, 200e9])
    system = topology.from_networkx(graph)
    cheapest = nx.single_source_dijkstra_path_length(
        graph, 0, weight=lambda a, b, edge: 1 / edge["bandwidth"]
    )
    for b, (links, shares, _) in enumerate(system.route(0, range(12))):
        assert (shares / system.links.rate[links]).sum() == pytest.approx(cheapest[b], abs=1e-18)


def test_a_huge_system_with_a_failed_link_answers_or_refuses_and_says_why():
    torus = topology.torus([256, 256])
    failed = torus.with_failed_link(0, 1)
    seconds = [gcl.predict("all_gather", "1GiB", system).seconds for system in (torus, failed)]
    assert seconds[0] < seconds[1] < 4 * seconds[0]
    with pytest.raises(InputError, match="ways round failed ones"):
        failed.route(0, np.arange(65536))
    cluster = topology.cluster("dgx-h100", 8192).with_failed_link("GPU 0", "leaf 0")
    with pytest.raises(InputError, match="because a link has failed"):
        gcl.predict("all_to_all", "1GiB", cluster)
