import networkx as nx
import numpy as np
import pytest

import topology


def plain(system):
    return nx.Graph(system.graph.to_undirected())


@pytest.mark.parametrize(("build", "periodic"), [(topology.torus, True), (topology.mesh, False)])
def test_grids_are_those_of_networkx_and_their_routes_are_shortest(build, periodic):
    system = build([5, 4, 3], latency=1.0)
    expected = nx.convert_node_labels_to_integers(nx.grid_graph([5, 4, 3], periodic), ordering="sorted")
    assert set(map(frozenset, plain(system).edges)) == set(map(frozenset, expected.edges))
    hops = nx.shortest_path_length(expected, 7)
    assert system.route(7, range(60)).latency.tolist() == [hops[device] for device in range(60)]


@pytest.mark.parametrize("system", [topology.torus([4, 3, 2]), topology.mesh([5, 4])], ids=repr)
def test_a_tour_of_a_grid_takes_only_direct_links(system):
    order = system.tour(range(system.num_ipus))
    assert len(system.route(order, np.roll(order, -1)).links) == system.num_ipus


def test_like_nics_meet_at_a_leaf_and_others_at_the_spine():
    system = topology.cluster("dgx-a100", nodes=2, nics=4)
    kinds = [set(system.links.kind[links]) for links, _, _ in system.route(0, [1, 9, 10])]
    assert kinds == [{"in-node"}, {"to-nic", "nic"}, {"to-nic", "nic", "uplink"}]


@pytest.mark.parametrize(("nics", "oversubscription", "rate"), [(8, 1, 10e9), (4, 1, 5e9), (8, 4, 2.5e9)])
def test_a_shift_between_leaves_gets_its_share_of_the_network(nics, oversubscription, rate):
    system = topology.cluster(nodes=64, nics=nics, nic_rate=10e9, oversubscription=oversubscription)
    gpus = np.arange(512)
    assert system.exchange(gpus, gpus ^ 256, 1).bandwidth == pytest.approx(1 / rate)


def test_a_fat_tree_blocks_no_permutation():
    shuffled = np.random.default_rng(0).permutation(128)
    assert topology.fat_tree(128, 1e9, radix=8).exchange(range(128), shuffled, 1e9).bandwidth == 1


def test_a_balanced_dragonfly_has_a_global_port_for_each_device_and_three_hops_between_routers():
    system = topology.dragonfly(9, 4, 2, latency=1.0)
    assert set(np.bincount(system.links.source[system.links.kind == "global"])[72:]) == {2}
    assert system.route(*np.divmod(np.arange(72**2), 72)).latency.max() == 2 + 3


def test_a_cluster_is_resized():
    assert topology.system("DGX-H100").with_nodes(3).with_nodes(10) == topology.cluster("dgx-h100", 10)


def test_the_graph_of_a_cluster_has_gpus():
    kinds = [kind for _, kind in topology.cluster(devices_per_node=2).graph.nodes(data="kind")]
    assert kinds == ["gpu", "gpu", "switch"]


@pytest.mark.parametrize(
    "system", [topology.fat_tree(40, radix=4), topology.cluster(nodes=2, nics=4), topology.pod(3)], ids=repr
)
def test_every_node_is_found_by_its_name(system):
    for node, name in system.graph.nodes(data="name"):
        assert system.node(name) == system.node(name.upper().replace(" ", "_")) == node


def test_devices():
    gpu, ipu = topology.system("dgx-h100"), topology.system("pod16")
    assert (gpu.device.word, gpu.device.memory, gpu.overlap) == ("GPU", 80 * 2**30, True)
    assert (ipu.device.word, ipu.device.memory, ipu.overlap) == ("IPU", 1472 * 638_976, False)
    changed = ipu.with_parameters(overlap=True, half_flops="1 PFLOP/s")
    assert (changed.overlap, changed.device.half_flops) == (True, 1e15)
    assert all(each.low <= each.value <= each.high for each in gpu.parameters.values())


def unbuilt(system):
    return topology.from_networkx(system.graph)


@pytest.mark.parametrize(
    ("system", "counts"),
    [
        (topology.system("pod256"), [4, 1]),
        (topology.cluster(nodes=70), [70, 3, 1]),
        (topology.cluster(nodes=1, devices_per_node=1), [1]),
        (topology.fat_tree(128, radix=8), [32, 8, 1]),
        (topology.dragonfly(9, 4, 2), [36, 9, 1]),
        (topology.system("two-tier"), [4, 1]),
        (topology.system("four-plus-six"), [2, 1]),
        (topology.system("switched-8gpu"), [1]),
        (unbuilt(topology.cluster(nodes=3, nics=4)), [3, 1]),
        (unbuilt(topology.torus([4, 3, 5])), [15, 5, 1]),
        (unbuilt(topology.mesh([3, 3])).with_failed_link(0, 1), [3, 1]),
        (topology.from_networkx(nx.petersen_graph(), bandwidth=1e9), [1]),
    ],
    ids=repr,
)
def test_levels_are_declared_or_inferred(system, counts):
    assert [level.count for level in system.levels] == counts


@pytest.mark.parametrize(
    "system",
    [
        topology.cluster("dgx-h100", 8192),
        topology.torus([64, 32, 32]),
        topology.fat_tree(65536),
        topology.dragonfly(128, 32, 16),
    ],
    ids=repr,
)
def test_65536_devices_are_routed_in_closed_form(system):
    devices = np.arange(65536)
    load = system.exchange(devices, devices[::-1], 1).link_bytes
    assert load[system.links.source < 65536].sum() >= 65536
