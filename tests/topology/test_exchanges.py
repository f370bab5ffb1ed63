"""The time of a step, against the rule worked out link by link."""

import networkx as nx
import numpy as np
import pytest

import topology
from gclsim_core.errors import InputError
from topology import Envelopes, Protocol, padded_routes


def mixed_graph(seed, devices=10):
    random = np.random.default_rng(seed)
    graph = nx.compose(nx.gnp_random_graph(devices, 0.25, seed), nx.random_labeled_tree(devices, seed=seed))
    for edge in graph.edges.values():
        edge.update(bandwidth=random.choice([12.5e9, 25e9, 50e9]), latency=random.uniform(2e-7, 2e-6))
    return graph


def by_the_rule(system, a, b, nbytes):
    routes, end = system.route(a, b), 0.0
    latency, load = routes.latency[routes.transfers], routes.shares * nbytes[routes.transfers]
    for link in np.unique(routes.links):
        starts, amounts = latency[routes.links == link], load[routes.links == link]
        waiting = (starts >= starts[:, None]) @ amounts
        end = max(end, (starts + waiting / system.links.rate[link]).max())
    return end


SYSTEMS = [
    topology.ring(16),
    topology.ring(900).with_slow_link(40, 41, 0.3).with_slow_link(700, 701, 2),
    topology.system("pod64").with_failed_link(0, 2),
    topology.pod(racks=40, gateways="looped"),
    topology.system("two-tier"),
    topology.torus([30, 40]),
    topology.cluster("dgx-a100", 100, nics=4),
    topology.from_networkx(mixed_graph(0)),
]


@pytest.mark.parametrize("system", SYSTEMS, ids=repr)
def test_a_step_ends_when_its_last_link_drains_alone_or_in_a_batch(system):
    random = np.random.default_rng(0)
    steps = random.permutation(np.repeat(np.arange(7), [1, 0, 2, 5, 40, 700, 1]))
    a, b = random.integers(system.num_ipus, size=(2, len(steps)))
    weights = random.uniform(0, 3, len(steps))
    batch = system.exchanges(steps, a, b, weights, count=8)
    for step in range(8):
        own = a[steps == step], b[steps == step]
        alone = system.exchange(*own, weights[steps == step])
        for scale in (0, 3e3, 1e5, 1e9):
            expected = alone.fixed + by_the_rule(system, *own, weights[steps == step] * scale)
            assert alone.at(scale) == pytest.approx(expected, rel=1e-9)
            assert batch.at(scale)[step] == pytest.approx(expected, rel=1e-9)
            latency, slope = batch.lines.ruling(scale)
            assert batch.fixed[step] + latency[step] + slope[step] * scale == pytest.approx(expected)
        used, loads = batch.link_loads(2 * (np.arange(8) == step))
        assert used.tolist() == np.flatnonzero(alone.link_bytes).tolist()
        assert loads == pytest.approx(2 * alone.link_bytes[used])


def test_a_long_route_does_not_delay_a_busy_link_that_it_avoids():
    ring = topology.ring(8, bandwidth=1e9, latency=1e-6)
    assert ring.exchange_time([(0, 1, 5000), (2, 5, 1000)]) == pytest.approx(6e-6)


def test_lines_that_never_rule_are_dropped():
    ring = topology.ring(4096)
    scatter = ring.exchange(0, np.arange(4096), 1)
    assert len(scatter.slopes) == 2
    assert (scatter.latency, scatter.bandwidth) == pytest.approx((2048 * 500e-9, 2048 / 50e9))


def test_envelopes_join():
    ring = topology.ring(8)
    parts = [ring.exchanges([0, 0, 1], [0, 2, 0], [1, 5, hops], [9, 1, 1]).lines for hops in (1, 3)]
    assert Envelopes.join(parts).at(1e5).tolist() == [*parts[0].at(1e5), *parts[1].at(1e5)]


def test_a_protocol_adds_its_latency_and_holds_back_the_links():
    protocols = Protocol("small", 1e-6, 1e9, up_to=1000), Protocol("large", 5e-6, 1e12, efficiency=0.5)
    ring = topology.ring(4, 10e9, 0)
    fitted = topology.System("fitted", ring.wiring, ring.parameters, protocols=protocols)
    assert fitted.exchange_time([(0, 1, 1000)]) == pytest.approx(2e-6)
    assert fitted.exchange_time([(0, 1, 5000)]) == pytest.approx(6e-6)


def test_a_pinned_transfer_takes_its_own_route():
    ring = topology.ring(4, 1e9, 1e-6)
    long_way = [key for a, b in [(0, 3), (3, 2), (2, 1)] for key in ring.graph[a][b]]
    via = padded_routes([[], long_way])
    usual, pinned = ring.route([0, 0], [1, 1], via)
    assert (len(usual[0]), sorted(pinned[0]), pinned[2]) == (1, sorted(long_way), pytest.approx(3e-6))
    assert ring.exchange([0, 0], [1, 1], 1e6, via).seconds == pytest.approx(1e-3 + 3e-6)


def test_a_pods_rules_for_pinned_routes_do_not_bind_a_graph_with_the_same_labels():
    pod = topology.system("pod128")
    for system in (pod, topology.from_networkx(pod.graph)):
        by_gateway = [[key for a, b in [(0, 128), (128, 1)] for key in system.graph[a][b]]]
        if system.ladder:
            with pytest.raises(InputError, match="turns back at a gateway"):
                system.route([0], [1], by_gateway)
        else:
            assert len(system.route([0], [1], by_gateway).links) == 2


@pytest.mark.parametrize(
    ("via", "cause"),
    [
        ([[99]], "does not exist"),
        ([[1]], "does not start at the source"),
        ([[0, 2]], "does not start where the one before it ends"),
        ([[0]], "does not end at the destination"),
        ([[7, 6]], "has failed"),
        ([0, 1], "a row of link ids"),
    ],
)
def test_bad_pinned_routes(via, cause):
    with pytest.raises(InputError, match=cause):
        topology.ring(4).with_failed_link(0, 3).exchange([0], [2], 1, via)
