"""The rounds between nodes, played out in one process for any placement."""

import contextlib
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import gcl
from replicas.transport.between_nodes import rounds_between_nodes
from replicas.transport.reduction_plan import plan_between_nodes
from tests.replicas import workloads


def delivered(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def play(move, inputs, outputs, node_of):
    def seen_from(node, arrays):
        return [array if node_of[replica] == node else None for replica, array in enumerate(arrays)]

    nodes = set(node_of)
    parts = {
        n: rounds_between_nodes(move, seen_from(n, inputs), seen_from(n, outputs), node_of, n, np.empty)
        for n in nodes
    }
    sending, rounds, nbytes = {node: next(part) for node, part in parts.items()}, 0, 0
    while sending:
        arriving = {
            node: {other: list(map(delivered, sent[node])) for other, sent in sending.items() if node in sent}
            for node in nodes
        }
        nbytes += sum(each.nbytes for sent in sending.values() for batch in sent.values() for each in batch)
        sending, rounds = {}, rounds + 1
        for node, part in parts.items():
            with contextlib.suppress(StopIteration):
                sending[node] = part.send(arriving[node])
        assert len(sending) in (0, len(nodes))
    return rounds, nbytes


@settings(max_examples=300)
@given(st.data())
def test_any_placement_gives_the_bits_of_one_node(data):
    replicas = data.draw(st.sampled_from([2, 4, 6, 8, 12]))
    node_of = tuple(data.draw(st.lists(st.integers(0, 3), min_size=replicas, max_size=replicas)))
    case = collective, _, _, keywords = data.draw(
        st.sampled_from([*workloads.cases(replicas), *workloads.NARROW])
    )
    arrays = [workloads.data(case, rank, replicas) for rank in range(replicas)]
    expected = getattr(gcl, collective)(arrays, **keywords).outputs
    prepared = gcl.prepare(collective, [(arrays[0].shape, arrays[0].dtype)], replicas, **keywords)
    expected = [arrays[0].ravel()[:0] if each is None else each.ravel() for each in expected]
    inputs, outputs = [delivered(each.ravel()) for each in arrays], [np.ones_like(each) for each in expected]
    round_bytes = data.draw(st.sampled_from([0, 2**40]))
    plan_between_nodes.cache_clear()
    with mock.patch("replicas.transport.reduction_plan.ROUND_BYTES", round_bytes):
        rounds, _ = play(prepared.operation.moves[0], inputs, outputs, node_of)
    assert rounds <= 2 or not round_bytes
    assert [each.tobytes() for each in outputs] == [each.tobytes() for each in expected]


def test_a_large_ring_is_relayed_so_that_it_crosses_at_most_three_times():
    arrays = [np.full(2**20, rank, np.int32) for rank in range(16)]
    prepared = gcl.prepare("all_reduce", [((2**20,), arrays[0].dtype)], 16, method="clockwise_ring")
    rounds, nbytes = play(prepared.operation.moves[0], arrays, arrays, (0,) * 8 + (1,) * 8)
    assert rounds == 3 and nbytes <= 3 * arrays[0].nbytes
    assert (np.array(arrays) == 120).all()
