"""Short chunks that are reduced together give the bits of reducing them one by one."""

from dataclasses import replace
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import gcl
import topology
from gcl.execution import reduction

CLUSTER = topology.cluster("dgx-a100", nodes=3)


@settings(max_examples=150)
@given(
    collective=st.sampled_from(["all_reduce", "reduce_scatter"]),
    system=st.sampled_from(["pod16", CLUSTER]),
    length=st.integers(600, 9000),
    dtype=st.sampled_from(["float32", "float16"]),
    op=st.sampled_from(["add", "mul", "mean"]),
    wire=st.sampled_from([None, "f143", "f143(block=8,seed=1)", "int8(block=7)"]),
    shares=st.integers(1, 3),
)
def test_at_any_length_and_in_any_shares(collective, system, length, dtype, op, wire, shares):
    ranks = topology.system(system).num_ipus
    inputs = list(np.random.default_rng(length).uniform(0.5, 1.5, (ranks, length)).astype(dtype))
    prepared = gcl.prepare(collective, [((length,), np.dtype(dtype))], system=system, op=op, wire=wire)

    def outputs_with(short_chunk_bytes):
        move = replace(prepared.operation.moves[0])  # A copy has yet to choose its way.
        outputs = np.empty((ranks, *prepared.shapes_of(0)[0]), dtype)
        with mock.patch.multiple(reduction, SHORT_CHUNK_BYTES=short_chunk_bytes, TINY_ELEMENTS=0):
            for share in range(shares):
                move.perform(inputs, list(outputs), share, shares)
        return outputs.tobytes()

    assert outputs_with(2**20) == outputs_with(0)
