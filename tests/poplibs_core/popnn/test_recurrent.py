"""Against the textbook equations, one sequence and one step at a time, in double precision."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from poplar_core import FLOAT, HALF, ApplicationRuntimeError
from poplibs_core import poputil
from poplibs_core.popnn import gru, lstm
from tests.poplibs_core.bench import Bench, close, finite_differences, sample, seeds

STEPS, BATCH, INPUTS, SIZE = 3, 2, 2, 3
GATES = {"sigmoid": expit, "hard_sigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1)}
lengths = st.none() | st.sampled_from([[2], [3, 1], [0, 2]])


def lstm_step(x, state, w, u, b, params):
    (h, c), gate = state, GATES[params.recurrent_activation]
    f, i, g, o = (x @ w[n] + h @ u[n] + b[n] for n in np.argsort(params.cell_order))
    c = gate(f) * c + gate(i) * np.tanh(g)
    return gate(o) * np.tanh(c), c


def gru_step(x, state, w, u, b, params):
    (h,), gate, (r, z, n) = state, GATES[params.recurrent_activation], np.argsort(params.cell_order)
    total = b.sum(1) if params.reset_after else b
    reset, update = (gate(x @ w[i] + h @ u[i] + total[i]) for i in (r, z))
    recurrent = reset * (h @ u[n] + b[n, 1]) + b[n, 0] if params.reset_after else (reset * h) @ u[n] + b[n]
    return (update * h + (1 - update) * np.tanh(x @ w[n] + recurrent),)


def unrolled(step, params, lengths, x, w, u, b, *initial):
    """The output, and the rest of the last state."""
    outputs, last = np.zeros((STEPS, BATCH, SIZE)), np.array(initial, float)
    for row, length in enumerate(np.broadcast_to(lengths or STEPS, BATCH)):
        for t in range(length):
            last[:, row] = step(x[t, row], last[:, row], w, u, b, params)
            outputs[t, row] = last[0, row]
    return [outputs if params.output_full_sequence else last[0], *last[1:]]


def describe(kind, bench, lengths, order, gate, full, type=FLOAT):
    steps = [STEPS] if lengths is None else [STEPS, bench.put(lengths, np.uint32)]
    params = kind(type, BATCH, *steps, [INPUTS, SIZE], "tanh", gate)
    params.cell_order, params.output_full_sequence = order, full
    return params


def filled(bench, tensors, seed):
    arrays = [sample(t.shape, t.dtype, seed + i) for i, t in enumerate(tensors)]
    for tensor, array in zip(tensors, arrays, strict=True):
        bench.graph.set_initial_value(tensor, array)
    return [array.astype(float) for array in arrays]


def check(bench, reference, arrays, results, weights, gradients, tolerance=2e-4):
    found = bench.read(*results, *gradients)
    for ours, theirs in zip(found, reference(*arrays), strict=False):
        close(ours, theirs, tolerance)
    for i, gradient in enumerate(found[len(results) :]):

        def loss(changed, i=i):
            outputs = reference(*arrays[:i], changed, *arrays[i + 1 :])
            return sum((out * weight).sum() for out, weight in zip(outputs, weights, strict=True))

        close(gradient, finite_differences(loss, arrays[i], 1e-6), tolerance)


def check_lstm(lengths, order, gate, full, seed, type=FLOAT, tolerance=2e-4):
    bench = Bench()
    graph, prog, params = (
        bench.graph,
        bench.prog,
        describe(lstm.LstmParams, bench, lengths, order, gate, full, type),
    )
    x, weights, state = (
        make(graph, params, "layer")
        for make in (lstm.create_input, lstm.create_weights, lstm.create_initial_state)
    )
    assert weights.input_weights.shape == (lstm.BASIC_LSTM_CELL_NUM_UNITS, INPUTS, SIZE)
    saved, d_x, d_weights = [], [], lstm.LstmWeights()
    results = lstm.lstm_fwd(
        graph, params, state, x, weights, saved, prog, "fwd", {"recomputationMode": "full"}
    )
    d_out, d_cell = map(graph.clone, results)
    d_state = lstm.lstm_bwd_with_wu(
        graph, params, prog, state, saved[0], weights, x, results[0], d_out, d_cell, d_x, d_weights
    )
    arrays, pulls = filled(bench, [x, *weights, *state], seed), filled(bench, [d_out, d_cell], seed + 9)
    gradients = [d_x[0], *d_weights, *d_state]
    check(
        bench,
        lambda *given: unrolled(lstm_step, params, lengths, *given),
        arrays,
        results,
        pulls,
        gradients,
        tolerance,
    )


@settings(max_examples=12, deadline=None)
@given(
    lengths,
    st.permutations(lstm.get_default_basic_lstm_cell_order()),
    st.sampled_from(list(GATES)),
    st.booleans(),
    seeds,
)
def test_an_lstm_matches_its_equations_and_its_gradients_finite_differences(lengths, order, gate, full, seed):
    check_lstm(lengths, order, gate, full, seed)


def test_an_lstm_in_half():
    check_lstm(None, [0, 1, 2, 3], "sigmoid", True, 0, HALF, 1e-2)


@settings(max_examples=16, deadline=None)
@given(
    lengths,
    st.permutations(gru.get_default_basic_gru_cell_order()),
    st.sampled_from(list(GATES)),
    st.booleans(),
    st.booleans(),
    seeds,
)
def test_a_gru_matches_its_equations_and_its_gradients_finite_differences(
    lengths, order, gate, full, after, seed
):
    bench = Bench()
    graph, prog, params = bench.graph, bench.prog, describe(gru.GruParams, bench, lengths, order, gate, full)
    params.reset_after = after
    x, weights, state = (
        make(graph, params) for make in (gru.create_input, gru.create_weights, gru.create_initial_state)
    )
    saved, d_x, d_weights = [], [], gru.GruWeights()
    out = gru.gru_fwd(graph, params, state, x, weights, saved, prog)
    inferred, d_out = gru.gru_fwd(graph, params, state, x, weights, None, prog), graph.clone(out)
    d_state = gru.gru_bwd_with_wu(
        graph, params, prog, state, saved[0], weights, x, out, d_out, d_x, d_weights
    )
    arrays, pulls = filled(bench, [x, *weights, state], seed), filled(bench, [d_out], seed + 9)
    check(
        bench,
        lambda *given: unrolled(gru_step, params, lengths, *given),
        arrays,
        [inferred],
        pulls,
        [d_x[0], *d_weights, d_state],
    )


def test_mistakes_are_named():
    bench = Bench()
    graph, params = bench.graph, describe(gru.GruParams, bench, [4], [0, 1, 2], "sigmoid", True)
    given = (
        gru.create_initial_state(graph, params),
        gru.create_input(graph, params),
        gru.create_weights(graph, params),
    )
    with pytest.raises(AttributeError, match="did you mean 'reset_after'"):
        params.resetAfter = True
    with pytest.raises(poputil.PoplibsError, match="intermediates is a result, so it must be a list"):
        bench.call(gru.gru_fwd, params, *given, given[0])
    with pytest.raises(ApplicationRuntimeError, match=r"holds \[4\]; the most is 3"):
        bench.read(bench.call(gru.gru_fwd, params, *given, None))
    params.activation = "gelu"
    with pytest.raises(poputil.PoplibsError, match="activation is GELU"):
        gru.create_input(graph, params)


@pytest.mark.parametrize(("library", "kind"), [(lstm, "Lstm"), (gru, "Gru")])
def test_the_backward_pass_and_the_weight_update_give_apart_what_they_give_together(library, kind):
    fwd, bwd, wu, bwd_with_wu = (
        getattr(library, f"{kind.lower()}_{name}") for name in ("fwd", "bwd", "wu", "bwd_with_wu")
    )
    bench = Bench()
    graph, prog = bench.graph, bench.prog
    params = getattr(library, f"{kind}Params")(FLOAT, BATCH, STEPS, [INPUTS, SIZE])
    x, weights = library.create_input(graph, params), library.create_weights(graph, params)
    state = library.create_initial_state(graph, params)
    d_out = bench.put(sample((STEPS, BATCH, SIZE)))
    filled(bench, [x, *weights], 1)
    saved, deltas, d_x_apart, d_x_together = [], [], [], []
    together = getattr(library, f"{kind}Weights")()
    fwd(graph, params, state, x, weights, saved, prog)
    forward = graph, params, prog, state, saved[0]
    gradients = [d_out, None] if library is lstm else [d_out]
    bwd(*forward, weights, x, None, *gradients, d_x_apart, deltas)
    apart = wu(*forward, deltas[0], weights, x, None)
    bwd_with_wu(*forward, weights, x, None, *gradients, d_x_together, together)
    found = bench.read(*d_x_apart, *apart, *d_x_together, *together)
    for ours, theirs in zip(found[:4], found[4:], strict=True):
        assert ours.any() and np.array_equal(ours, theirs)
