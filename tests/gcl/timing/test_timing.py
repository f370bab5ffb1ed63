"""Time, against formulas worked out by hand."""

import numpy as np
import pytest

import gcl
import topology
from gclsim_core.errors import InputError

MIB = 2**20


def ideal(n):
    return topology.ring(n, bandwidth=50e9, latency=500e-9)


@pytest.mark.parametrize("n", [2, 16, 1024, 65536])
def test_a_ring_all_reduce_on_an_ideal_ring(n):
    timing = gcl.predict("all_reduce", "64MiB", ideal(n), method="clockwise_ring")
    assert timing.seconds == pytest.approx(2 * (n - 1) * (500e-9 + 64 * MIB / n / 50e9), rel=1e-12)
    assert timing.busbw == pytest.approx(64 * MIB / timing.seconds / 1e9 * 2 * (n - 1) / n)


def test_both_directions_halve_the_bytes_but_not_the_latency():
    timing = gcl.predict("all_reduce", "64MiB", ideal(16), method="bidirectional_ring_pair")
    assert timing.seconds == pytest.approx(1_273_291.2e-9, rel=1e-12)


def test_a_step_is_the_exchange_plus_overhead_and_reduction():
    pod, shard = topology.system("pod4"), MIB
    step = pod.exchange_time([(0, 2, shard), (2, 3, shard), (3, 1, shard), (1, 0, shard)]) + pod.step_overhead
    scatter, gather = gcl.predict("all_reduce", 4 * shard, pod, method="clockwise_ring").phases
    assert gather.seconds == pytest.approx(3 * step)
    assert scatter.seconds == pytest.approx(3 * (step + 2 * shard / pod.reduction_rate))
    assert scatter.cycles == round(scatter.seconds * pod.chip.clock)


def test_concurrent_groups_share_links():
    how = {"method": "clockwise_ring", "system": ideal(16)}
    neighbours = gcl.predict("all_gather", "64MiB", group="consecutive:16", **how).phases[0]
    interleaved = gcl.predict("all_gather", "32MiB", group="orthogonal:8", **how).phases[0]
    assert interleaved.bandwidth / 7 == pytest.approx(2 * neighbours.bandwidth / 15)


def test_the_timeline_and_the_phases_add_up():
    timing = gcl.predict("all_reduce", "3MB", topology.system("pod256").with_late(70, 1e-4), method="fastest")
    *_, last = timing.timeline()
    assert timing.wait == 1e-4
    assert last.start + last.time.seconds == pytest.approx(timing.seconds)
    assert timing.wait + sum(phase.seconds for phase in timing.phases) == pytest.approx(timing.seconds)


@pytest.mark.parametrize(
    "system",
    [
        "pod128",
        "pod256",
        topology.pod(racks=4, gateways="looped"),
        topology.pod(racks=2, gateways="switched"),
    ],
)
def test_racks_exchange_a_64th_each_and_load_gw_links_evenly(system):
    timing = gcl.predict("all_reduce", "64MiB", system)
    racks = timing.replicas // 64
    assert [phase.name for phase in timing.phases] == [
        "in-rack reduce-scatter",
        "cross-rack reduce-scatter",
        "cross-rack all-gather",
        "in-rack all-gather",
    ]
    assert timing.phases[1].bytes_sent == MIB * (racks - 1) / racks
    loads = timing.link_bytes[timing.system.links.kind == "gw-link"]
    assert loads.min() == pytest.approx(loads.max()) and loads.min() > 0


@pytest.mark.parametrize("replicas", [128, 256])
def test_phases_square_once_and_end_in_rank_order(replicas):
    data = np.random.default_rng(0).integers(0, 99, (replicas, 2 * replicas))
    shards = gcl.reduce_scatter(data, "square_add").outputs
    np.testing.assert_array_equal(shards.ravel(), (data**2).sum(0))


def test_relays_carry_orthogonal_groups_at_a_price():
    data = np.arange(64 * 40).reshape(64, 40)
    result = gcl.all_reduce(data, group="orthogonal:4", system="pod64", method="clockwise_ring")
    np.testing.assert_array_equal(result.outputs, np.tile(data.reshape(4, 16, 40).sum(0), (4, 1)))
    far_reaching = topology.system("pod64").with_parameters(reach=16)
    direct = gcl.all_reduce(data, group="orthogonal:4", system=far_reaching, method="clockwise_ring").timing
    assert (direct.steps, result.timing.steps) == (6, 24)
    assert result.timing.seconds > 2 * direct.seconds
    assert all(each.relayed.all() for each in result.timing.plan.copy_maps())
    with pytest.raises(InputError, match=r"replica 0 cannot reach replica 16 .* syncful.useStoreAndForward"):
        gcl.all_reduce(data, group="orthogonal:4", options={"syncful.useStoreAndForward": "false"})


@pytest.mark.parametrize("link", [(0, 2), (13, 15), (62, 0), (0, 1), (62, 63)])
def test_the_ring_turns_to_miss_a_failed_link(link):
    broken = topology.system("pod64").with_failed_link(*link)
    timing = gcl.predict("all_reduce", "64MiB", broken)
    assert not timing.link_bytes[broken.links.failed].any()
    assert timing.seconds == pytest.approx(gcl.predict("all_reduce", "64MiB", "pod64").seconds)


def test_a_reduce_on_thousands_of_ranks_in_unevenly_filled_racks_takes_a_tree():
    timing = gcl.predict("reduce", "64MiB", topology.pod(racks=33), replicas=2050)
    assert timing.algorithm.name == "tree"
    direct = gcl.predict("reduce", "64MiB", timing.system, replicas=2050, method="broadcast")
    assert timing.seconds < direct.seconds / 10
