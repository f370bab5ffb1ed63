"""The methods of clusters, tori and graphs: that they are right, and that they use every port."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gcl
import topology
from gcl.collectives.declarations import COLLECTIVES
from gcl.groups import membership
from gcl.methods import outlines
from gcl.planning.planner import Planner
from gclsim_core.limits import TooLargeError
from tests.gcl.replay import replay
from tests.gcl.test_properties import check, divisors

METHODS = ["multi_ring", "double_tree", "direct", "rail_local", "by_level", "by_dimension"]
TUNINGS = [
    "double_tree(pieces=3)",
    "rail_local(pieces=2)",
    "by_level(pieces=3)",
    "by_level(direct=true,pieces=2)",
]
GIB = 2**30


def by_hand(system, seed=None):
    """The same links as a graph whose levels must be inferred, shuffled if there is a seed."""
    order = (
        range(system.num_ipus) if seed is None else np.random.default_rng(seed).permutation(system.num_ipus)
    )
    return topology.from_networkx(nx.relabel_nodes(system.graph, dict(enumerate(map(int, order)))))


SYSTEMS = [
    topology.cluster(nodes=3, devices_per_node=4, nics=2),
    topology.cluster(nodes=6, devices_per_node=3, nodes_per_leaf=2).with_failed_link("GPU 4", "leaf 1"),
    topology.cluster(nodes=5, devices_per_node=2, nodes_per_leaf=2).with_failed_link("GPU 0", "switch 0"),
    topology.cluster(nodes=7, devices_per_node=1),
    topology.torus([3, 6]).with_failed_link(0, 1),
    topology.torus([2, 3, 3]),
    topology.mesh([5, 3]),
    topology.torus([3, 4], kinds=["switch", "ring"], bandwidth=[100e9, 10e9]),
    topology.fat_tree(13, radix=6),
    topology.dragonfly(3, 3, 2).with_failed_link("router 0", "router 1"),
    topology.system("dgx1"),
    topology.system("four-plus-six"),
    by_hand(topology.cluster(nodes=3, devices_per_node=3), seed=1),
]


@settings(max_examples=250)
@given(st.data())
def test_every_collective_is_right_and_matches_a_replay(data):
    system, method = (
        data.draw(st.sampled_from(SYSTEMS)),
        data.draw(st.sampled_from(["auto", *METHODS, *TUNINGS])),
    )
    served = [name for name in COLLECTIVES if method.partition("(")[0] in ["auto", *gcl.methods_for(name)]]
    kind = COLLECTIVES[data.draw(st.sampled_from(served))]
    replicas = data.draw(st.just(system.num_ipus) | st.integers(1, system.num_ipus))
    size = data.draw(divisors(replicas))
    group = gcl.CommGroup("consecutive", size, data.draw(divisors(replicas // size)))
    how = {"system": system, "method": method, "group": group}
    how |= {"op": "add"} if kind.reduces else {}
    how |= {"root": data.draw(st.integers(0, size - 1))} if kind.rooted else {}
    shape = (size, 5) if kind.name in ("all_to_all", "scatter") else (data.draw(st.sampled_from([1, 301])),)
    values = np.random.default_rng(0).normal(size=(replicas, *shape)).astype(np.float32)
    result = check(kind.name, values, how)
    found = b"".join(each.tobytes() for each in result.outputs if each is not None)
    assert replay(result.timing.plan, values, np.add).tobytes() == found


@pytest.mark.parametrize(
    "method", ["clockwise_ring/clockwise_ring", "direct/halving_doubling/tree(radix=2,pieces=1)"]
)
def test_a_method_can_be_named_for_each_level(method):
    system = topology.cluster(nodes=4, devices_per_node=3, nodes_per_leaf=2)
    values = np.arange(12 * 50).reshape(12, 50)
    timing = check("all_reduce", values, {"system": system, "method": method, "op": "add"}).timing
    assert (timing.method, timing.phases[0].name) == (method, "in-node reduce-scatter")


@pytest.mark.parametrize("nodes", [2, 5])
def test_the_rings_of_a_cluster_load_every_nic_alike_and_stay_on_their_rails(nodes):
    system = topology.cluster(nodes=nodes, nics=4)
    loads = gcl.predict("all_reduce", GIB, system, method="multi_ring").link_bytes
    ranks = system.num_ipus
    assert loads[system.links.kind == "nic"] == pytest.approx(2 * (ranks - 1) / ranks * GIB / 4, rel=1e-4)
    assert not loads[system.links.kind == "uplink"].any()


@pytest.mark.parametrize(("replicas", "emptiest"), [(12, 4), (15, 7), (23, 7), (17, 1)])
def test_unevenly_filled_nodes_use_every_nic_of_the_emptiest(replicas, emptiest):
    system = topology.cluster(nodes=3, devices_per_node=8, node_rate=900e9, nic_rate=10e9)
    timing = gcl.predict("all_gather", "4GiB", system, replicas=replicas, method="multi_ring")
    assert timing.busbw == pytest.approx(10 * emptiest, rel=0.02)
    assert gcl.predict("all_reduce", "4GiB", system, replicas=replicas).busbw > 0.98 * 10 * emptiest
    data = np.arange(replicas * 200).reshape(replicas, 200)
    assert (gcl.all_reduce(data, system=system, method="multi_ring").outputs == data.sum(axis=0)).all()


@pytest.mark.parametrize(("replicas", "emptiest"), [(5, 1), (6, 2), (7, 3)])
def test_trees_between_two_unevenly_filled_nodes_send_the_data_once_each_way(replicas, emptiest):
    system = topology.cluster(nodes=2, devices_per_node=4, node_rate=900e9, nic_rate=10e9)
    timing = gcl.predict("all_reduce", "4GiB", system, replicas=replicas, method="double_tree")
    assert timing.algbw == pytest.approx(10 * emptiest, rel=0.04)


@pytest.mark.parametrize("collective", ["gather", "scatter"])
def test_the_root_of_unevenly_filled_nodes_uses_its_neighbours_nics(collective):
    system = topology.cluster("dgx-a100", nodes=2)
    uneven, even = (gcl.predict(collective, GIB, system, replicas=n).seconds for n in (15, 16))
    assert uneven == pytest.approx(even, rel=0.05)


@pytest.mark.parametrize(
    "ranks", [[0, 1, 2, 4], [0, 4, 5, 6], [1, 2, 3, 5, 6, 8, 9, 10, 11], [9, 0, 4, 1, 8]]
)
def test_methods_for_unevenly_filled_nodes_are_proved(ranks):
    how = {"system": topology.cluster(nodes=3, devices_per_node=4), "ranks": ranks}
    gcl.verify(gcl.predict("all_reduce", GIB, method="double_tree(pieces=3)", **how).plan.group_schedule)
    for collective in ("gather", "scatter"):
        for root in range(len(ranks)):
            timing = gcl.predict(collective, GIB, method="by_level(pieces=2)", root=root, **how)
            gcl.verify(timing.plan.group_schedule)


def test_six_rings_fill_a_dgx1():
    timing = gcl.predict("all_gather", GIB, "dgx1", method="multi_ring")
    assert timing.busbw == pytest.approx(6 * 25, rel=0.01)


@pytest.mark.parametrize(("nodes", "most"), [(2, 1), (9, 2), (16, 2)])
def test_a_double_tree_loads_no_nic_more_than_a_ring_does(nodes, most):
    system = topology.cluster(nodes=nodes, devices_per_node=4)
    timing = gcl.predict("all_reduce", GIB, system, method="double_tree(pieces=1)")
    assert timing.link_bytes[system.links.kind == "nic"].max() == most * GIB / 4
    assert timing.steps <= 2 * (3 + np.log2(nodes))


def test_a_rail_local_all_to_all_keeps_off_the_spine():
    system = topology.cluster(nodes=4, oversubscription=8)
    direct, local = (gcl.predict("all_to_all", GIB, system, method=each) for each in ("direct", "auto"))
    assert not local.link_bytes[system.links.kind == "uplink"].any()
    assert local.seconds < direct.seconds / 5


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "reduce_scatter"])
@pytest.mark.parametrize(
    "system", [topology.torus([8, 8, 8]), topology.torus([16, 8]), by_hand(topology.torus([5, 5]))], ids=repr
)
def test_auto_uses_every_link_of_a_torus(system, collective):
    ports = len(system.links) / system.num_ipus
    assert gcl.predict(collective, GIB, system).busbw > ports * 50 / 1.1


def test_auto_uses_every_nic_of_a_graph_whatever_its_numbering():
    system = topology.cluster(nodes=3, nics=4, node_rate=240e9, nic_rate=24e9)
    rates = [gcl.predict("all_reduce", "128MiB", by_hand(system, seed)).busbw for seed in (None, 0)]
    assert rates[0] == pytest.approx(rates[1], rel=0.05)
    assert rates[0] > 85


@pytest.mark.parametrize(
    ("system", "method", "tolerance"),
    [
        (topology.fat_tree(45, radix=6, oversubscription=2).with_slow_link(7, "leaf 2", 0.5), "direct", 1e-9),
        (topology.cluster(nodes=11, devices_per_node=4, nics=2, nodes_per_leaf=4), "rail_local", 1e-9),
        (
            topology.cluster(nodes=7, nics=3, rails=False, nodes_per_leaf=3, oversubscription=3),
            "direct",
            1e-9,
        ),
        (topology.cluster(nodes=5, devices_per_node=3, nodes_per_leaf=2), "direct", 1e-9),
        (topology.dragonfly(5, 3, 7, global_links=2, global_latency=2e-6), "direct", 1e-9),
        (topology.dragonfly(4, 5, 3, global_bandwidth=9e9), "by_level(pieces=4)", 1e-9),
        (topology.torus([6, 5, 4]).with_slow_link(7, 8, 0.5), "by_dimension", 1e-9),
        (topology.pod(racks=5, ipus_per_rack=12, routing="sliding-window"), "broadcast/direct", 1e-9),
        (topology.ring(33), "drop_off", 1e-9),
        (topology.pod(racks=5), "auto", 0.002),
    ],
    ids=str,
)
def test_an_outline_takes_the_time_of_the_transfers_that_it_stands_for(
    system, method, tolerance, monkeypatch
):
    for size in ("64KiB", "4MiB", "1GiB"):
        listed = gcl.predict("all_to_all", size, system, method=method)
        with monkeypatch.context() as patch:
            patch.setattr(membership, "MAX_SLOTS", 0)
            patch.setattr(outlines, "MOST_LISTED", 0)
            outlined = Planner().time(listed.call)
        assert outlined.seconds == pytest.approx(listed.seconds, rel=tolerance)
        assert outlined.link_bytes == pytest.approx(listed.link_bytes)
        with pytest.raises(TooLargeError, match="outline"):
            gcl.verify(outlined.plan.group_schedule)


@pytest.mark.parametrize("group", [None, "orthogonal:7", "consecutive:5"])
def test_an_outline_serves_groups_of_replicas_of_several_devices(group, monkeypatch):
    how = {"method": "direct", "ipus_per_replica": 3, "group": group}
    listed = gcl.predict("all_to_all", "1MiB", topology.dragonfly(5, 3, 7, global_links=2), **how)
    monkeypatch.setattr(outlines, "MOST_LISTED", 0)
    outlined = Planner().time(listed.call)
    assert outlined.plan.schedule.flows[0].is_outline
    assert outlined.seconds == pytest.approx(listed.seconds, rel=1e-9)
    assert outlined.phases[0].bytes_sent == listed.phases[0].bytes_sent
    assert outlined.link_bytes == pytest.approx(listed.link_bytes)


def test_a_huge_dragonfly_sends_directly_at_the_rate_of_its_global_links():
    timing = gcl.predict("all_to_all", GIB, topology.dragonfly(64, 32, 32, latency=0, global_links=4))
    pairs_on_a_global_link = 1024 * 1024 / 4
    assert timing.method == "direct"
    assert timing.seconds == pytest.approx(pairs_on_a_global_link * GIB / 65536 / 50e9)


def test_an_all_to_all_takes_no_longer_for_being_too_large_to_list():
    rates = [
        gcl.predict("all_to_all", GIB, topology.cluster(nodes=nodes)).busbw for nodes in (128, 512, 2048)
    ]
    assert rates == pytest.approx([25] * 3, rel=0.03)


def test_with_data_auto_passes_over_an_outline(monkeypatch):
    monkeypatch.setattr(outlines, "MOST_LISTED", 0)
    values = np.arange(49).reshape(7, 7, 1)
    assert (gcl.all_to_all(values, system=topology.fat_tree(7)).outputs == values.swapaxes(0, 1)).all()
