"""Groups that lie in any way: listed ranks, in any order, and groups that differ from one another."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gcl
import topology
from gcl.collectives.declarations import COLLECTIVES
from gcl.performing import perform, replica_inputs
from tests.gcl.replay import replay

SYSTEMS = ["pod16", "pod64", "pod128", "dgx1", topology.ring(12)]


@settings(max_examples=120)
@given(st.data(), st.sampled_from(SYSTEMS), st.sampled_from(list(COLLECTIVES)))
def test_any_ranks_in_any_order_give_the_right_values_by_a_proven_schedule(data, system, collective):
    system, kind = topology.system(system), COLLECTIVES[collective]
    ranks = data.draw(st.lists(st.integers(0, system.num_ipus - 1), min_size=1, max_size=8, unique=True))
    size = len(ranks) // 2 if len(ranks) % 2 == 0 and data.draw(st.booleans()) else len(ranks)
    how = {"group": f"consecutive:{size}", "root": data.draw(st.integers(0, size - 1)) if kind.rooted else 0}
    method = data.draw(st.sampled_from(["auto", "fastest", *gcl.methods_for(collective)]))
    inputs = np.random.default_rng(0).integers(99, size=(len(ranks), *kind.input_shape(5 * size, size)))
    tensors = [(inputs.shape[1:], inputs.dtype)]
    prepared = gcl.prepare(collective, tensors, system=system, ranks=ranks, method=method, **how)
    assert gcl.count_wrong(collective, inputs, perform(prepared, replica_inputs(inputs)), **how) == 0
    timing = prepared.timing
    gcl.verify(timing.plan.schedule)
    assert timing.plan.schedule.groups.ravel().tolist() == ranks
    assert gcl.explain(timing).bound.seconds <= timing.seconds * (1 + 1e-12)


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "all_to_all"])
def test_the_order_of_the_ranks_does_not_change_the_time(collective):
    shuffled = np.random.default_rng(0).permutation(128).tolist()
    listed = gcl.predict(collective, "8MiB", "pod128", ranks=shuffled)
    assert listed.seconds == pytest.approx(gcl.predict(collective, "8MiB", "pod128").seconds)


def test_the_second_rack_alone_takes_as_long_as_the_first():
    second = gcl.predict("all_reduce", "8MiB", "pod128", ranks=range(64, 128))
    assert second.seconds == gcl.predict("all_reduce", "8MiB", "pod64").seconds


def two_cycles(second):
    graph = nx.Graph()
    nx.add_cycle(graph, [0, 1, 2, 3])
    nx.add_cycle(graph, second)
    graph.add_edge(0, 4)
    return topology.from_networkx(graph, bandwidth=50e9, latency=500e-9)


@pytest.mark.parametrize("collective", ["all_reduce", "reduce_scatter", "broadcast"])
def test_each_group_has_its_own_ring(collective):
    in_order, twisted = (
        gcl.predict(collective, "64MiB", two_cycles(second), group="consecutive:4", method="clockwise_ring")
        for second in ([4, 5, 6, 7], [4, 6, 5, 7])
    )
    assert twisted.seconds == pytest.approx(in_order.seconds)
    assert (len(in_order.plan.group_schedules), len(twisted.plan.group_schedules)) == (1, 2)


def test_each_group_sums_in_the_order_of_its_own_ring():
    data = np.random.default_rng(0).normal(size=(8, 999)).astype(np.float32)
    how = {"system": two_cycles([4, 6, 5, 7]), "group": "consecutive:4", "method": "clockwise_ring"}
    result = gcl.all_reduce(data, **how)
    assert result.outputs.tobytes() == replay(result.timing.plan, data).tobytes()


def test_only_a_late_member_is_waited_for():
    late = topology.system("pod16").with_late(0, "1 ms")
    assert gcl.predict("all_reduce", 64, late, ranks=[4, 5]).wait == 0
    assert gcl.predict("all_reduce", 64, late, ranks=[5, 0]).call.delays == {1: 1e-3}


@pytest.mark.parametrize(
    ("ranks", "message"),
    [([], "is empty"), ([1, 1], "rank 1 is listed twice"), ([0, 16], "no rank 16"), (3, "list of replicas")],
)
def test_bad_ranks_are_refused(ranks, message):
    with pytest.raises(gcl.InputError, match=message):
        gcl.predict("all_reduce", 64, "pod16", ranks=ranks)
