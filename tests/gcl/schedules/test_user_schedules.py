"""The builder, the verifier's refusals, and schedule files."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gcl
from gcl import ScheduleBuilder, ScheduleError
from gcl.collectives.declarations import COLLECTIVES
from gclsim_core.errors import InputError


def ring_steps(n):
    return [
        [("reduce" if t < n - 1 else "send", r, (r + 1) % n, (r - t) % n) for r in range(n)]
        for t in range(2 * n - 2)
    ]


def build(steps, n=4, collective="all_reduce", **how):
    builder = ScheduleBuilder(collective, n, **how)
    for step in steps:
        for action, *arguments in step:
            getattr(builder, action)(*arguments)
        builder.next_step()
    return builder.build()


def test_a_schedule_goes_wherever_a_name_does():
    schedule, data = build(ring_steps(4), name="mine"), np.arange(64 * 10).reshape(64, 10)
    for how in ({"method": schedule}, {"options": {"method": schedule}}):
        result = gcl.all_reduce(data, group="orthogonal:4", **how)
        np.testing.assert_array_equal(result.outputs[:16], data.reshape(4, 16, 10).sum(0))
        assert (result.timing.method, result.timing.steps) == ("mine", 24)
    with pytest.raises(InputError, match="does all-reduce on 4 ranks, but this is all-reduce on 64"):
        gcl.all_reduce(data, method=schedule)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda steps: steps.pop(1),
            r"rank 0 ends with chunk 0 missing the contribution of rank 0, rank 1 \(last",
        ),
        (
            lambda steps: steps.pop(),
            r"rank 0 ends with chunk 2 missing the contribution of rank 1 \(last written in step 1",
        ),
        (
            lambda steps: steps[0].append(steps[0][1]),
            "rank 0 ends with chunk 1 counting rank 1 twice, since step 0",
        ),
        (
            lambda steps: steps[2].append(("send", 0, 4, 1)),
            "step 2: rank 0 sends chunk 1 to rank 4: a rank is out of range",
        ),
        (
            lambda steps: steps[2].append(("send", 0, 1, -1)),
            "step 2: rank 0 sends chunk -1 .* a slot is out of range",
        ),
        (
            lambda steps: steps[3].append(("send", 2, 1, 5)),
            "step 3: rank 2 sends scratch chunk 1 before it holds it",
        ),
        (
            lambda steps: steps[0].append(("reduce", 0, 2, 1, 3)),
            "step 0: rank 2 reduces chunk 1 into chunk 3",
        ),
        (
            lambda steps: steps[0].append(("reduce", 0, 2, 1, 4)),
            "step 0: rank 2 reduces into scratch chunk 0 before",
        ),
        (
            lambda steps: steps.append([("send", 0, 2, 1, 3)]),
            "rank 2 ends with chunk 3 holding chunk 1, not 3",
        ),
    ],
)
def test_a_broken_ring_is_refused(change, message):
    steps = ring_steps(4)
    change(steps)
    with pytest.raises(ScheduleError, match=message):
        build(steps)


def test_one_contribution_doubled_cannot_hide_another_missing():
    steps = [[("reduce", 1, 0, 0), ("reduce", 1, 0, 0)], [("send", 0, 1, 0), ("send", 0, 2, 0)]]
    with pytest.raises(ScheduleError, match="counting rank 1 twice"):
        build(steps, 3, chunks=1)


def test_ranks_that_sum_in_different_orders_are_proved_but_do_not_run_on_floats():
    step = [
        ("reduce", sender, receiver, 0) for sender in range(3) for receiver in range(3) if sender != receiver
    ]
    schedule = build([step], 3, chunks=1)
    orders = [order.expression(0) for order in gcl.verify(schedule).by_rank]
    assert orders == ["(0 + 1) + 2", "(0 + 1) + 2", "(0 + 2) + 1"]
    with pytest.raises(ScheduleError, match=r"sum in different orders.*allowMixedOrders"):
        gcl.all_reduce(np.ones((3, 4)), method=schedule)


def test_a_chunk_cannot_be_passed_on_in_the_step_that_brings_it():
    with pytest.raises(ScheduleError, match="step 0: rank 1 sends chunk 0 before it holds it"):
        build([[("send", 0, 1, 0), ("send", 1, 2, 0)]], 3, "broadcast", chunks=1)


@given(st.data())
def test_losing_any_step_of_any_method_is_caught(data):
    collective = data.draw(st.sampled_from(list(COLLECTIVES)))
    method = data.draw(st.sampled_from(gcl.methods_for(collective)))
    schedule = gcl.predict(
        collective, "1MiB", replicas=data.draw(st.integers(2, 20)), method=method
    ).plan.schedule
    index = data.draw(st.integers(0, len(schedule.flows) - 1))
    flow = schedule.flows[index]
    if (flow.senders != flow.receivers).any():
        flows = (*schedule.flows[:index], replace(flow, steps=flow.steps[:-1]), *schedule.flows[index + 1 :])
        with pytest.raises(ScheduleError, match=r"rank \d+ .*chunk \d+"):
            gcl.verify(replace(schedule, flows=flows))


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_a_saved_schedule_takes_the_same_time(collective, tmp_path):
    root = 3 if COLLECTIVES[collective].rooted else 0
    timing = gcl.predict(collective, "1MiB", "pod16", method="fastest", root=root)
    gcl.save_schedule(timing.plan.group_schedule, tmp_path / "best.json")
    again = gcl.predict(collective, "1MiB", "pod16", method=tmp_path / "best.json", root=root)
    assert (again.method, again.steps) == (timing.method, timing.steps)
    assert again.seconds == pytest.approx(timing.seconds)


VERSION_1 = {
    "format": "gcl-sim schedule",
    "version": 1,
    "name": "swap",
    "collective": "all_reduce",
    "ranks": 2,
    "chunks": 1,
    "root": 0,
    "steps": [{"phase": "swap", "transfers": [[0, 0, 1, 0, "reduce"], [1, 0, 0, 0, "Reduce"]]}],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens(encoding, tmp_path):
    (tmp_path / "swap.JSON").write_text(json.dumps(VERSION_1, indent=2), encoding, newline="\r\n")
    assert gcl.all_reduce([[1], [2]], method=str(tmp_path / "swap.JSON")).outputs.tolist() == [[3], [3]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("import os", "not JSON"),
        ([1, 2], "not a gcl-sim schedule"),
        (VERSION_1 | {"version": 3}, "version 3 is unknown"),
        (VERSION_1 | {"rank": 2}, "unknown field 'rank'"),
        (VERSION_1 | {"ranks": "two"}, "ranks: expected 'int'"),
        (VERSION_1 | {"ranks": 10**12}, "the limit is"),
        (VERSION_1 | {"steps": 3}, "steps: expected 'array'"),
        (VERSION_1 | {"steps": [{"transfers": [[0, 0, 1]]}]}, r"steps\[0\].transfers\[0\]: expected"),
        (
            VERSION_1 | {"steps": [{"transfers": [[0, 0, 1, 0, "reduce"]]}]},
            "rank 0 ends with chunk 0 missing",
        ),
    ],
)
def test_a_bad_file_is_refused_by_name(content, message, tmp_path):
    (tmp_path / "bad.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=rf"bad\.json: .*{message}"):
        gcl.load_schedule(tmp_path / "bad.json")


def test_a_pinned_schedule_says_that_it_was_made_for_another_system():
    builder = gcl.ScheduleBuilder("broadcast", 2, 1)
    builder.send(0, 1, 0, via=[5])
    with pytest.raises(gcl.InputError, match="runs only on the system that it was made for"):
        gcl.predict("broadcast", "1MiB", "pod16", replicas=2, method=builder.build())
