"""Partial sums that are handed from process to process give the bits of `gcl`'s calls on arrays."""

import math

import numpy as np
import pytest

import gcl
from replicas.transport import reduction_plan, relay
from tests.replicas import workloads

REDUCTIONS = ("all_reduce", "reduce", "reduce_scatter")


@pytest.fixture
def relays(monkeypatch):
    """Has every reduction relayed, however small or ill-suited, and lists the moves that were."""
    monkeypatch.setattr(relay, "LEAST_BYTES", 1)
    monkeypatch.setattr(relay, "LEAST_CHUNK_BYTES", 1)
    monkeypatch.setattr(reduction_plan, "MOST_IDLE", math.inf)
    relayed, run = [], relay.Relay.run
    monkeypatch.setattr(relay.Relay, "run", lambda self, moves: relayed.append(moves) or run(self, moves))
    yield relayed
    reduction_plan.plan_relay.cache_clear()


def test_every_method_operator_and_wire_gives_the_same_bits(run_members, relays):
    cases = [case for case in (*workloads.cases(6), *workloads.NARROW) if case[0] in REDUCTIONS]
    results = run_members(lambda comm: workloads.through_comm(comm, cases), size=6)
    for case, got in zip(cases, zip(*results, strict=True), strict=True):
        arrays = [workloads.data(case, rank, 6) for rank in range(6)]
        expected = getattr(gcl, case[0])(arrays, system="pod16", **case[3]).outputs
        assert list(got) == [workloads.digest(each) for each in expected], case
    assert len(relays) > 6 * len(cases) * 0.8


def test_inputs_stay_as_they_were_wherever_they_lie_and_calls_can_overlap(run_members, relays):
    ramp = np.arange(100_003)

    def step(comm):
        data = comm.empty(len(ramp), int) if comm.rank % 2 else np.empty_like(ramp)
        data[:] = ramp * comm.rank
        works = [comm.all_reduce([data + extra, data], async_op=True) for extra in range(3)]
        total = comm.all_reduce(data)
        firsts = [work.wait()[0] for work in works]
        return np.array_equal(
            [data, total, *firsts], [ramp * comm.rank, *(10 * ramp + n for n in (0, 0, 5, 10))]
        )

    assert run_members(step) == [True] * 5
    assert relays


def test_members_that_disagree_are_named_before_any_sum(run_members, relays):
    errors = run_members(lambda comm: comm.all_reduce(np.ones(1000 + (comm.rank == 1))))
    assert [error.replicas for error in errors] == [(1,)] * 5
    assert not relays


def test_a_ring_is_relayed_and_a_single_tree_is_not():
    def plan(method):
        prepared = gcl.prepare("all_reduce", [((2**22,), np.dtype("f4"))], 16, method=method)
        return reduction_plan.plan_relay(prepared.operation.moves[0], tuple(range(16)), (0,) * 16, 0)

    assert plan("clockwise_ring") and plan("meet_in_middle_ring")
    assert plan("tree") is None


def test_actors_that_host_several_replicas_relay_a_large_tensor(packed):
    workloads.assert_cases(packed, [(name, 2**20 + 3, "float32", {}) for name in REDUCTIONS])
