"""Many transfers in one call, built-in phases within a user's schedule, and pinned routes."""

import json
import weakref
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

import gcl
import topology
from tests.gcl.replay import replay


def built_in(collective, ranks, method):
    return gcl.predict(collective, "1MiB", topology.ring(ranks), method=method).plan.group_schedule


def test_arrays_add_the_same_transfers_as_a_loop():
    many, singly, ranks = (
        gcl.ScheduleBuilder("all_gather", 5),
        gcl.ScheduleBuilder("all_gather", 5),
        np.arange(5),
    )
    for step in range(4):
        many.send(ranks, (ranks + 1) % 5, (ranks - step) % 5)
        for rank in range(5):
            singly.send(rank, (rank + 1) % 5, (rank - step) % 5)
        many.next_step()
        singly.next_step()
    assert many.build().digest == singly.build().digest
    with pytest.raises(gcl.ScheduleError, match=r"rank 4 sends chunk 4 to rank 5: a rank is out of range"):
        many.send(ranks, ranks + 1, ranks)


@pytest.mark.parametrize("middle", ["tree", "flood", "bidirectional_ring_pair"])
def test_a_hierarchical_all_reduce_from_built_in_phases(middle):
    grid, builder = np.arange(12).reshape(3, 4), gcl.ScheduleBuilder("all_reduce", 12, chunks=24)
    builder.include(built_in("reduce_scatter", 4, "clockwise_ring"), ranks=grid)
    builder.include(built_in("all_reduce", 3, middle), ranks=grid.T, chunks=np.arange(24).reshape(4, 6))
    builder.include(built_in("all_gather", 4, "halving_doubling"), ranks=grid)
    data = np.random.default_rng(0).normal(size=(12, 240)).astype(np.float32)
    result = gcl.all_reduce(data, method=builder.build())
    assert result.outputs.tobytes() == replay(result.timing.plan, data).tobytes()
    np.testing.assert_allclose(result.outputs[7], data.sum(axis=0), atol=1e-5)


def test_an_included_all_to_all_keeps_its_scratch_apart_from_the_users():
    builder, ranks = gcl.ScheduleBuilder("all_to_all", 6), np.arange(6)
    builder.send(ranks[:, None], ranks[:, None], ranks, into=builder.scratch(ranks))
    builder.include(
        built_in("all_to_all", 6, "drop_off"), chunks=builder.scratch(ranks), into=builder.output(ranks)
    )
    assert builder.build().scratch == 12


def test_a_pinned_transfer_takes_its_own_route_and_keeps_it_in_a_file(tmp_path):
    triangle = topology.from_networkx(nx.cycle_graph(3), bandwidth=1e9)
    links = triangle.links
    (first,), (second,) = (
        np.flatnonzero((links.source == a) & (links.target == b)) for a, b in [(0, 2), (2, 1)]
    )

    def seconds(via):
        builder = gcl.ScheduleBuilder("broadcast", 2, chunks=2)
        builder.send(0, 1, 0)
        builder.send(0, 1, 1, via=via)
        gcl.save_schedule(builder.build(), tmp_path / "s.json")
        assert gcl.load_schedule(tmp_path / "s.json").digest == builder.build().digest
        assert json.loads((tmp_path / "s.json").read_text())["version"] == (1 if via is None else 2)
        return gcl.predict("broadcast", "8MB", triangle, replicas=2, method=tmp_path / "s.json").seconds

    assert (seconds(None), seconds([first, second])) == pytest.approx((8e-3, 4e-3))
    with pytest.raises(gcl.InputError, match="route"):
        seconds([second, first])


def test_a_schedule_is_proved_once_and_its_proof_does_not_keep_it_alive():
    builder = gcl.ScheduleBuilder("all_reduce", ranks=2, chunks=1)
    builder.reduce([0, 1], [1, 0], chunk=0)
    schedule = builder.build()
    assert gcl.verify(schedule) is gcl.verify(schedule)
    with pytest.raises(gcl.ScheduleError, match="missing the contribution"):
        gcl.verify(replace(schedule, flows=()))
    proof = weakref.ref(gcl.verify(schedule))
    del schedule
    assert proof() is None
