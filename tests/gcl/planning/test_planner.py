"""The planner's cache, and what it says of its choices."""

import itertools

import numpy as np
import pytest

import gcl
import topology
from gcl.methods.direct import Direct
from gcl.planning.planner import Planner


def test_calls_that_are_spelt_differently_are_one_value():
    first = gcl.predict("all_reduce", "1MiB", "pod16", op="sum", method="Clockwise-Ring")
    second = gcl.predict("AllReduce", 2**20, replicas=16, options={"method": "clockwise_ring"})
    assert first.call == second.call and hash(first.call) == hash(second.call)
    assert first.plan is second.plan


def test_schedules_that_share_a_name_do_not_share_a_plan():
    def chain(order):
        builder = gcl.ScheduleBuilder("all_reduce", 3, chunks=1)
        for sender, receiver in itertools.pairwise(order):
            builder.reduce(sender, receiver, 0)
            builder.next_step()
        builder.send(order[-1], order[:-1], 0)
        return builder.build()

    data = np.float32([[1e8], [-1e8], [1]])
    totals = [
        gcl.all_reduce(data, options={"method": chain(o)}).outputs[0, 0] for o in ([0, 1, 2], [2, 1, 0])
    ]
    assert totals == [1, 0]


def test_a_schedule_file_that_changes_is_read_again(tmp_path):
    path = tmp_path / "mine.json"
    for method, steps in (("clockwise_ring", 6), ("broadcast", 1)):
        gcl.save_schedule(gcl.predict("all_reduce", 64, "pod4", method=method).plan.group_schedule, path)
        assert gcl.all_reduce(np.ones((4, 4)), method=path).timing.steps == steps


def test_what_is_cached_cannot_be_changed():
    timing = gcl.all_reduce(np.ones((16, 999))).timing
    plan, flow = timing.plan, timing.plan.schedule.flows[0]
    shared = [plan.layout.ring, plan.schedule.groups, flow.senders, flow.steps, timing.costs.sent]
    for array in [*shared, timing.link_demands()[0].links]:
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0


def test_the_cache_keeps_within_its_bytes():
    planner = Planner(cache_bytes=200_000)
    for replicas in range(2, 64):
        call = gcl.Call.of("all_reduce", [((100,), "float32")], replicas=replicas)
        assert (
            planner.prepare(call).timing.seconds == gcl.predict("all_reduce", 400, replicas=replicas).seconds
        )
        assert 0 < planner.cache.nbytes <= 200_000


def test_fastest_says_what_it_left_untried(monkeypatch):
    assert (
        "of all the methods" in gcl.predict("broadcast", "16MiB", topology.ring(9), method="fastest").reason
    )
    monkeypatch.setattr("gcl.methods.broadcast.MOST_PAIRS_TRIED", 50)
    reason = gcl.predict("all_to_all", "1MiB", topology.ring(10, 7e9), method="fastest").reason
    assert "of all the methods" not in reason and "broadcast (too slow to plan at this size)" in reason


def test_whatever_changed_the_answer_is_shown_with_it(monkeypatch):
    monkeypatch.setenv("GCL_OPTIONS", '{"method": "clockwise_ring"}')
    how = {"wire": "half", "options": {"syncful.maxBroadcastSize": 0}}
    shown = str(gcl.explain(gcl.predict("all_reduce", "1MiB", "pod16", method="fastest", **how)).summary())
    for words in ("GCL_OPTIONS asked for it", "wire", "syncful.maxBroadcastSize=0"):
        assert words in shown
    comparison = gcl.compare("all_reduce", ["1MiB"], "pod16", ["fastest"], **how)
    assert list(comparison.timings) == ["fastest (ran as clockwise_ring)"] and "wire" in str(comparison)
    assert "wire" in str(gcl.sweep("all_reduce", ["1MiB"], "pod16", **how))


def test_fastest_is_no_slower_than_a_direct_all_to_all_on_a_large_dragonfly():
    system = topology.dragonfly(groups=33, routers_per_group=8, devices_per_router=2)
    fastest, direct = (gcl.predict("all_to_all", "1GiB", system, method=m) for m in ("fastest", "broadcast"))
    assert fastest.seconds <= direct.seconds


def test_the_cache_counts_the_sizes_of_uneven_shards_that_it_keeps():
    planner, call = Planner(), gcl.Call.of("all_to_all", system=topology.cluster("dgx-a100", 8)).by(Direct())
    planner.time(call.with_counts(np.full((64, 64), 1000)))
    before = planner.cache.nbytes
    planner.time(call.with_counts(np.full((64, 64), 1001)))
    assert planner.cache.nbytes - before > 64 * 64 * 32


def test_a_bad_argument_is_refused_even_after_an_equal_good_one():
    gcl.prepare("broadcast", (((4,), "float32"),), 4, root=1)
    with pytest.raises(gcl.InputError, match=r"root 1\.0"):
        gcl.prepare("broadcast", (((4,), "float32"),), 4, root=1.0)


def test_a_system_file_that_changes_is_read_again(tmp_path):
    path = tmp_path / "mine.toml"
    for preset, ipus in (("pod4", 4), ("pod16", 16)):
        path.write_text(f'version = 1\npreset = "{preset}"\n')
        assert gcl.predict("all_reduce", 64, str(path)).replicas == ipus
