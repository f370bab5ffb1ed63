"""Counting the pairs of an all-to-all gives what routing each of them does."""

import numpy as np
import pytest

import topology
from topology import AllPairs


def check_against_every_pair(system, groups):
    assert system.counts_pairs_among(groups[0])
    sources, destinations = np.broadcast_arrays(groups[:, :, None], groups[:, None, :])
    routed = system.exchanges(0, sources, destinations, 3)
    counted = system.exchanges(0, *groups[0, :2], 0, all_pairs=[AllPairs(0, groups, 3)])
    assert counted.link_bytes() == pytest.approx(routed.link_bytes(), rel=1e-12)
    for scale in 10.0 ** np.arange(-2, 9):
        assert counted.at(scale) == pytest.approx(routed.at(scale), rel=1e-12)


def any_dragonfly(rng):
    lanes = rng.choice([None, 1, 2, 5, 40])
    return topology.dragonfly(
        rng.integers(1, 8), rng.integers(1, 7), rng.integers(2, 6), global_links=lanes, global_latency=1.7e-6
    )


def any_cluster(rng):
    width = rng.integers(1, 9)
    return topology.cluster(
        nodes=rng.integers(2, 12),
        devices_per_node=width,
        nics=rng.integers(1, width + 1),
        rails=rng.choice([True, False]),
        nodes_per_leaf=rng.integers(1, 6),
        oversubscription=3,
    )


def any_fat_tree(rng):
    return topology.fat_tree(rng.integers(2, 90), radix=rng.integers(4, 12), oversubscription=2)


@pytest.mark.parametrize("build", [any_dragonfly, any_cluster, any_fat_tree])
def test_any_groups_on_any_shape(build):
    rng = np.random.default_rng(0)
    for _ in range(40):
        system = build(rng)
        devices = system.num_ipus
        check_against_every_pair(system, np.arange(devices)[None])
        ranks = rng.integers(2, devices + 1)
        groups = rng.permutation(devices)[: devices - devices % ranks].reshape(-1, ranks)
        # A very slow link rules the time, and so shows whether its own pairs have the right latencies.
        for link in rng.integers(len(system.links), size=3):
            check_against_every_pair(system.with_slow_link_id(link, 1e-3), groups)


def test_groups_that_meet_at_one_tier_of_switches():
    check_against_every_pair(topology.pod(racks=5, ipus_per_rack=8), np.arange(40).reshape(5, 8).T)
    check_against_every_pair(topology.torus([5, 3], kinds=["switch", "ring"]), np.arange(15).reshape(3, 5))


@pytest.mark.parametrize("kind", ["ring", "full"])
@pytest.mark.parametrize("size", [2, 3, 6, 7, 8])
def test_whole_lines_of_a_grid(kind, size):
    grid = topology.torus([3, size, 4], latency=[1e-6, 2e-6, 3e-6], kinds=["line", kind, "switch"])
    lines = np.arange(grid.num_ipus).reshape(4, size, 3).transpose(0, 2, 1).reshape(-1, size)
    for link in np.flatnonzero(grid.links.kind == "dimension 1")[::7]:
        check_against_every_pair(grid.with_slow_link_id(link, 0.1), lines[1:])


def test_pairs_are_not_counted_on_part_of_a_ring_through_relays_or_round_a_failed_link():
    assert not topology.ring(8).counts_pairs_among(range(7))
    assert not topology.pod(racks=3).counts_pairs_among([0, 65, 130])  # These need relays.
    broken = topology.dragonfly(3, 3, 2).with_failed_link("router 0", "router 1")
    assert not broken.counts_pairs_among(range(18))
