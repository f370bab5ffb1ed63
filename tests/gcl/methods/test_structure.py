"""Steps, bytes and links of each method, and which method is chosen."""

import numpy as np
import pytest

import gcl
import topology
from gcl.collectives.declarations import COLLECTIVES

SHARD = 4096


@pytest.mark.parametrize("n", [4, 6, 8, 16])
@pytest.mark.parametrize("collective", ["reduce_scatter", "all_gather"])
@pytest.mark.parametrize(
    ("method", "steps", "message", "copies", "directions"),
    [
        ("clockwise_ring", lambda n: n - 1, SHARD, 1, {1}),
        ("anticlockwise_ring", lambda n: n - 1, SHARD, 1, {-1}),
        ("bidirectional_ring_pair", lambda n: n - 1, SHARD / 2, 2, {1, -1}),
        ("meet_in_middle_ring", lambda n: n // 2, SHARD, 2, {1, -1}),
        ("quad_directional_ring", lambda n: n - 1, SHARD / 4, 4, {1, -1}),
    ],
)
def test_ring_methods(method, steps, message, copies, directions, collective, n):
    ring = topology.ring(n, bandwidth=1e9, latency=1e-6)
    timing = gcl.predict(collective, n * SHARD, ring, method=method)
    assert (timing.steps, timing.chunk_bytes, len(timing.plan.copy_maps())) == (steps(n), message, copies)
    assert timing.link_bytes.sum() == n * (n - 1) * SHARD
    used = timing.link_bytes > 0
    assert used.sum() == n * len(directions)
    assert set((ring.links.target - ring.links.source)[used] % n) == {way % n for way in directions}
    assert gcl.predict("all_reduce", n * SHARD, ring, method=method).steps == 2 * steps(n)


def test_which_fragment_each_place_sends():
    n, ring = 8, topology.ring(8, bandwidth=1e9, latency=1e-6)

    def sent_by_zero(collective, method):
        steps = gcl.predict(collective, SHARD, ring, method=method).plan.schedule.expand()
        return [
            {
                (int(r), int(c))
                for r, c in zip(s.receiver[s.sender == 0], s.source[s.sender == 0], strict=True)
            }
            for s in steps
        ]

    assert sent_by_zero("reduce_scatter", "clockwise_ring") == [{(1, -t % n)} for t in range(1, n)]
    assert sent_by_zero("all_gather", "anticlockwise_ring") == [{(7, t - 1)} for t in range(1, n)]
    assert sent_by_zero("reduce_scatter", "meet_in_middle_ring") == [
        {(1, 4)},
        {(1, 3), (7, 5)},
        {(1, 2), (7, 6)},
        {(1, 1), (7, 7)},
    ]
    assert sent_by_zero("all_gather", "meet_in_middle_ring") == [
        {(1, 0), (7, 0)},
        {(1, 7), (7, 1)},
        {(1, 6), (7, 2)},
        {(1, 5)},
    ]


def test_the_broadcast_method_pays_latency_once_and_reduces_in_rank_order():
    timing = gcl.predict("all_reduce", 64, "pod4", method="broadcast")
    assert (timing.steps, timing.phases[0].bytes_sent) == (1, 3 * 64)
    assert gcl.verify(timing.plan.schedule).expression(0) == "((0 + 1) + 2) + 3"


def test_the_serpents_of_a_barley_twist_use_every_rail():
    pod = topology.pod(routing="barley-twist")
    timing = gcl.predict("all_reduce", "64MiB", pod)
    rails, rungs = (set(timing.link_bytes[pod.links.kind == kind]) for kind in ("rail", "rung"))
    assert timing.method == "quad_directional_ring"
    assert (rails, rungs) == ({2 * 63 * 2**18}, {4 * 63 * 2**18})


@pytest.mark.parametrize(
    ("system", "width", "name"),
    [
        ("pod16", 1, "peripheral-ring"),
        ("pod64", 1, "peripheral-ring"),
        ("pod16", 2, "ring-on-line"),
        ("pod16", 4, "ring-on-line"),
    ]
    + [("pod64", width, f"rung-ring-{width}") for width in (2, 4, 8, 16)],
)
def test_ring_layouts_need_no_relay(system, width, name):
    options = {"syncful.useStoreAndForward": False, "topology": name}
    timing = gcl.predict(
        "all_gather", "1MiB", system, ipus_per_replica=width, method="clockwise_ring", options=options
    )
    assert (timing.plan.layout.name, timing.steps) == (name, timing.replicas - 1)
    assert width == 1 or not timing.link_bytes[timing.system.links.kind != "rail"].any()


def test_a_shard_is_split_at_a_multiple_of_the_grain():
    def chunk_bytes(method):
        return gcl.predict("reduce_scatter", 4 * 4 * 9, "pod4", method=method).chunk_bytes

    assert [
        chunk_bytes(name) for name in ("clockwise_ring", "bidirectional_ring_pair", "quad_directional_ring")
    ] == [36, 24, 16]


@pytest.mark.parametrize(
    ("collective", "size", "system", "how", "method"),
    [
        ("all_reduce", 128, "pod16", {}, "broadcast"),
        ("all_reduce", 132, "pod16", {}, "meet_in_middle_ring"),
        ("all_reduce", 132, "pod16", {"options": {"syncful.maxBroadcastSize": 100000}}, "broadcast"),
        ("all_reduce", 8, "pod16", {"group": "orthogonal:4"}, "meet_in_middle_ring"),
        ("reduce_scatter", 39_845_884, "pod16", {}, "meet_in_middle_ring"),
        ("reduce_scatter", 39_845_888, "pod16", {}, "bidirectional_ring_pair"),
        ("all_gather", 4 * 622_588, "pod4", {}, "meet_in_middle_ring"),
        ("all_gather", 4 * 622_592, "pod4", {}, "bidirectional_ring_pair"),
        ("all_reduce", "64MiB", "pod16", {}, "bidirectional_ring_pair+meet_in_middle_ring"),
        ("all_reduce", "1GiB", "pod64", {}, "meet_in_middle_ring"),
        ("all_reduce", "1MiB", "pod16", {"ipus_per_replica": 2}, "clockwise_ring"),
        ("all_reduce", "1GiB", "pod64", {"ipus_per_replica": 8}, "meet_in_middle_ring"),
        ("all_reduce", "1MiB", "pod128", {}, "meet_in_middle_ring/clockwise_ring"),
        ("all_to_all", "1MiB", "pod16", {}, "single_step"),
        ("all_to_all", "1MiB", "pod16", {"options": {"syncful.allToAll": "drop_off"}}, "drop_off"),
        ("all_to_all", "1MiB", "pod64", {}, "drop_off"),
    ],
)
def test_auto_follows_gcl(collective, size, system, how, method):
    assert gcl.predict(collective, size, system, **how).method == method


def test_fastest_beats_auto_on_a_pod64():
    gains = [
        gcl.predict("all_reduce", size, "pod64").seconds
        / gcl.predict("all_reduce", size, "pod64", method="fastest").seconds
        for size in (1024 * 4**power for power in range(10))
    ]
    assert np.exp(np.log(gains).mean()) >= 2
    assert gains[-1] >= 1.8


@pytest.mark.parametrize("system", ["pod4", "pod16", "pod64", "pod128", "pod256", "mk1-16", "bow-pod1024"])
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_fastest_is_never_slower_than_a_named_method(collective, system):
    def seconds_by(method):
        # While a timing is held, its plan serves the next size, even if it is too large for the cache.
        sizes = (8, 10_000, "3MB", "256MiB")
        timings = [gcl.predict(collective, size, system, method=method) for size in sizes]
        return np.array([timing.seconds for timing in timings])

    fastest = seconds_by("fastest")
    for name in ["auto", *gcl.methods_for(collective)]:
        assert (fastest <= seconds_by(name)).all(), name


def test_the_rung_pipeline_keeps_rungs_and_rails_equally_busy():
    timing = gcl.predict("all_reduce", "1GiB", "pod64", method="rung_pipeline")
    links = timing.system.links
    busy = (timing.link_bytes / links.rate)[links.kind != "rung-through"]
    assert busy.min() > 0.9 * timing.seconds
