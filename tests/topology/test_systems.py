import pickle
import subprocess
import sys
from collections import Counter

import networkx as nx
import numpy as np
import pytest

import topology
from gclsim_core.errors import InputError
from topology import Ladder


@pytest.mark.parametrize(
    ("name", "ladder", "rails", "gw_links"),
    [
        ("pod4", Ladder(4), 2, 0),
        ("MK1-16", Ladder(16), 14, 0),
        ("pod64", Ladder(64, 1, True, "sliding-window", 2), 64, 0),
        ("pod128", Ladder(64, 2, True, "sliding-window", 2, "looped"), 128, 32),
        ("bow-pod1024", Ladder(64, 16, True, "sliding-window", 2, "switched"), 1024, 512),
    ],
)
def test_presets(name, ladder, rails, gw_links):
    pod = topology.system(name)
    assert pod.ladder == ladder
    edges = Counter(kind for *_, kind in pod.graph.edges(data="kind"))
    assert (edges["rung"], edges["rail"], edges["gw-link"]) == (pod.num_ipus, 2 * rails, 2 * gw_links)
    assert [node for node, kind in pod.graph.nodes(data="kind") if kind == "ipu"] == list(range(pod.num_ipus))
    assert all(figure.low <= figure.value <= figure.high for figure in pod.parameters.values())


def test_nodes_say_where_they_are():
    nodes = topology.system("pod256").graph.nodes
    assert nodes[71] == {"name": "IPU 71", "kind": "ipu", "rack": 1, "machine": 17, "rung": 3, "side": 1}
    assert nodes[256 + 17] == {"name": "gateway 17", "kind": "gateway", "rack": 1, "machine": 17}
    assert nodes[321] == {"name": "switch 1", "kind": "switch"}


def test_smallest_pod():
    sizes = [topology.smallest_pod(ipus).num_ipus for ipus in (1, 5, 17, 64, 65, 130, 257)]
    assert sizes == [4, 16, 32, 64, 128, 256, 320]


def test_systems_are_equal_by_content_and_pickle_small():
    pod = topology.system("pod256")
    assert pod.graph and pod.links
    copy = pickle.loads(pickled := pickle.dumps(pod))
    assert copy == pod == topology.pod(racks=4) and hash(copy) == hash(pod) and len(pickled) < 4000
    assert pod != pod.with_late(0, 1e-6)


def test_large_systems_need_neither_networkx_nor_scipy():
    code = (
        "import sys, topology\n"
        "for s in topology.pod(racks=1024), topology.ring(65536): assert s.exchange_time([(0, 40000, 8)])\n"
        "assert not {'networkx', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_parameters_can_be_changed():
    pod = topology.system("pod128").with_parameters(gw_latency="3 us", step_overhead=0, reach=4)
    assert pod.exchange([0], [64], [1]).latency == 3e-6
    assert (pod.step_overhead, pod.ladder.reach, pod.parameters["gw_latency"].status) == (0, 4, "given")
    assert pod.with_parameters(reach="unlimited").ladder.reach is None


def test_from_networkx_orders_devices_before_switches():
    graph = nx.Graph([("hub", 2), ("hub", 1)])
    graph.nodes["hub"]["kind"] = "switch"
    system = topology.from_networkx(graph, bandwidth="1 GB/s", latency="1 us")
    assert [name for _, name in system.graph.nodes(data="name")] == ["1", "2", "hub"]
    assert system.exchange_time([(0, 1, 1000)]) == pytest.approx(3e-6)
    assert (system.step_overhead, system.reduction_rate) == (0, np.inf)


def test_a_directed_graph_is_followed_one_way():
    system = topology.from_networkx(nx.cycle_graph(5, nx.DiGraph), bandwidth=1e9, latency=1.0)
    assert system.exchange_time([(1, 0, 0)]) == 4


def test_only_a_slowed_link_that_is_used_costs_time():
    pod, transfer = topology.system("pod16"), ([0], [4], [1e6])
    before = pod.exchange(*transfer)
    assert pod.with_slow_link(4, 2, 0.5).exchange(*transfer).bandwidth == 2 * before.bandwidth
    assert (
        pod.with_slow_link_id(before.link_bytes.argmax(), 0.5).exchange(*transfer).bandwidth
        == 2 * before.bandwidth
    )
    assert pod.with_slow_link(1, 3, 0.5).exchange(*transfer).seconds == before.seconds


def test_late_ipus():
    assert topology.system("dgx1").with_late("GPU3", "5 us").with_late(1, 2e-6).late == {1: 2e-6, 3: 5e-6}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: topology.system("pod17"), "unknown system 'pod17'.*pod16.*dgx1"),
        (lambda: topology.ring(4).route([0.7], [1]), "whole device numbers"),
        (lambda: topology.ring(4).exchange(["a"], [1], 8), "whole device numbers"),
        (lambda: topology.ring(4).exchange([0], [10**30], 8), "whole device numbers"),
        (lambda: topology.ring(0), "from 1 to"),
        (lambda: topology.ring(10**5000), "thousands of digits"),
        (lambda: topology.ring(4, bandwidth=10**5000), "out of range"),
        (lambda: topology.ring(4).with_late(0, "1e308s"), "at most"),
        (lambda: topology.ring(4).with_slow_link(0, 1, 1e-7).with_slow_link(0, 1, 1e-7), "from 1e-12"),
        (lambda: topology.ring(4).with_nodes(2), "only a cluster.*a ring of 4"),
        (lambda: topology.ring(4, overlap="maybe"), "true or false"),
        (lambda: topology.torus([2048, 2048]), "4,194,304 devices and the limit"),
        (lambda: topology.torus([4, 4], bandwidth=[1e9]), "one for all 2 dimensions"),
        (lambda: topology.torus([4096], kinds="full"), "links and the limit"),
        (lambda: topology.cluster("dgx-b200"), "dgx-a100, dgx-h100"),
        (lambda: topology.cluster(nics=16), "raise nic_rate"),
        (lambda: topology.cluster(oversubscription=0.5), "1 or more"),
        (lambda: topology.cluster(nodes=2).with_late(0, 1).with_nodes(3), "resize it first"),
        (lambda: topology.fat_tree(8, radix=2), "4 ports"),
        (lambda: topology.ring(4, bandwidth=0), "bandwidth: must be above 0"),
        (lambda: topology.ring(4, latency=float("nan")), "latency"),
        (lambda: topology.ring(4, bandwith=1), "no parameter 'bandwith'; it has bandwidth"),
        (lambda: topology.pod(racks=10**6), "from 1 to 16,384"),
        (lambda: topology.pod(2, gateways="star"), "looped, switched"),
        (lambda: topology.pod(chip="mk3"), "mk1, mk2"),
        (lambda: topology.from_networkx(nx.path_graph(2)), "from 0 to 1 has no bandwidth"),
        (lambda: topology.from_networkx(nx.Graph()), "at least one device"),
        (lambda: topology.from_networkx(nx.empty_graph(5000)), "up to 4,096 devices"),
        (lambda: topology.from_networkx(nx.DiGraph([(0, 1)]), bandwidth=1), r"\{0\} and \{1\}"),
        (lambda: topology.system("pod4").with_failed_link(0, 3), "IPU 0 has links to IPU 1, IPU 2"),
        (lambda: topology.system("pod4").with_slow_link(0, 9, 0.5), "no node 9"),
        (lambda: topology.system("pod4").with_slow_link(0, 1, 0), "above 0"),
        (lambda: topology.system("pod4").with_slow_link_id(99, 0.5), "no link 99"),
        (lambda: topology.system("pod128").with_late("gateway 0", 1), "only IPUs"),
        (
            lambda: topology.system("pod4").with_failed_link(0, 2).with_failed_link(1, 3),
            r"cut into 2 parts.*\{IPU 0, IPU 1\} and \{IPU 2, IPU 3\}",
        ),
    ],
)
def test_errors_name_the_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_describe():
    facts = topology.describe(topology.system("pod4").with_failed_link(0, 1).with_late(2, 5e-6))
    assert facts["shape"] == "an open ladder of 4 IPUs"
    assert [(row["kind"], row["count"]) for row in facts["links"]] == [
        ("rung", 2),
        ("rung-through", 2),
        ("rail", 4),
    ]
    assert facts["what_ifs"] == ["the link between IPU 0 and IPU 1 has failed", "IPU 2 is 5 us late"]
