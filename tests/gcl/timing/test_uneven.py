"""Shards of different sizes are timed by their real bytes."""

import numpy as np
import pytest

import gcl
import topology
from gcl.planning.planner import PLANNER

RING = topology.ring(4, bandwidth=1e9, latency=1e-6)


@pytest.mark.parametrize("system", ["pod16", "pod128"])
@pytest.mark.parametrize("collective", ["all_gather", "all_to_all", "gather", "scatter"])
def test_equal_sizes_given_one_by_one_take_the_time_of_the_even_call(collective, system):
    ranks = topology.system(system).num_ipus
    sizes = np.full((ranks, ranks) if collective == "all_to_all" else ranks, 4096)
    for method in ("auto", "broadcast", "bidirectional_ring_pair"):
        even = gcl.predict(collective, 4096 * ranks, system, method=method)
        uneven = gcl.predict(collective, sizes, system, method=method)
        assert (uneven.size, uneven.steps) == (even.size, even.steps)
        assert uneven.seconds == pytest.approx(even.seconds)
        assert uneven.link_bytes == pytest.approx(even.link_bytes)


def test_a_ring_waits_in_every_step_for_the_largest_shard():
    timing = gcl.predict("all_gather_v", ["4MB", 400, 0, 800], RING, method="clockwise_ring")
    assert timing.seconds == pytest.approx(3 * (1e-6 + 4e6 / 1e9))
    assert timing.link_bytes.sum() == pytest.approx(3 * 4_001_200)
    assert gcl.explain(timing).bound.seconds <= timing.seconds


def test_an_all_to_all_in_one_step_takes_the_time_of_its_exchange():
    sizes = 4 * np.random.default_rng(0).integers(0, 10_000, (4, 4))
    transfers = [(a, b, sizes[a, b]) for a in range(4) for b in range(4)]
    timing = gcl.predict("all_to_all_v", sizes, RING, method="broadcast")
    assert timing.seconds == pytest.approx(RING.exchange_time(transfers))
    assert 0 < gcl.lower_bound("all_to_all_v", sizes, RING).seconds <= timing.seconds


def test_uneven_pieces_reach_their_ranks():
    counts = np.random.default_rng(1).integers(0, 4, (5, 5))
    pieces = [[np.full(count, 10 * a + b) for b, count in enumerate(row)] for a, row in enumerate(counts)]
    prepared = PLANNER.prepare(gcl.Call.of("all_to_all", replicas=5).with_counts(counts, "int64"))
    outputs = [np.empty(prepared.shapes_of(rank)[0], np.int64) for rank in range(5)]
    prepared.operation.moves[0].perform([np.concatenate(row) for row in pieces], outputs)
    for rank, output in enumerate(outputs):
        assert output.tolist() == np.concatenate([row[rank] for row in pieces]).tolist()


@pytest.mark.parametrize(
    ("collective", "sizes", "message"),
    [
        ("all_gather_v", "4MiB", "give a list of sizes"),
        ("all_to_all_v", [4, 4], "a row for each sender"),
        ("all_reduce", [4, 4], "one group that copies shards"),
        ("all_gather_v", [4, -4], "bad size"),
    ],
)
def test_sizes_that_do_not_suit_the_collective_are_refused(collective, sizes, message):
    with pytest.raises(gcl.InputError, match=message):
        gcl.predict(collective, sizes, "pod4")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "system", [topology.cluster("dgx-a100", nodes=5, nics=2), topology.torus([6, 6])], ids=repr
)
def test_auto_times_few_tunings_of_a_large_all_to_all_and_loses_little_by_it(system, seed):
    rng, ranks = np.random.default_rng(seed), system.num_ipus
    popularity = rng.lognormal(0, seed / 2, ranks)
    sizes = 4 * (rng.integers(2**18, size=(ranks, ranks)) * popularity).astype(int)
    standard = ["direct", "by_level", "rail_local" if system.num_nodes > ranks else "by_dimension"]
    best = min(gcl.predict("all_to_all_v", sizes, system, method=method).seconds for method in standard)
    assert gcl.predict("all_to_all_v", sizes, system).seconds <= 1.05 * best
