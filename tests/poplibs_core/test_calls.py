"""What every operation shares: its errors, the tiles of its outputs, and its estimate."""

import re

import numpy as np
import pytest

from poplar_core import FLOAT, HALF, INT, QUARTER, Engine, PoplarError, Sequence, UnknownVertexType
from poplibs_core import Sandbox, poplin, popnn, popops, poprand, poputil
from poplibs_core.popops import ReduceParams
from poplibs_core.popops.expr import _1, _2
from tests.poplar_core.harness import constant, loaded, new_graph, variable
from tests.poplibs_core.bench import Bench

X, H, N = np.ones((2, 3), np.float32), np.ones((2, 3), np.float16), np.ones((2, 3), np.int32)
ROWS, SEED = np.uint32([[0]]), np.uint32([1, 2])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (popops.add, [X, X.T], "a and b are .* do not broadcast"),
        (popops.add, [X, H], "the operands of add are float and half"),
        (popops.add, [X, "x"], "b must be a Tensor"),
        (popops.add, [N, 0.5], "a constant is int, which would truncate 0.5"),
        (popops.add_in_place, [X[0], X], r"b is .* does not broadcast to \[3\]"),
        (popops.lt_in_place, [X, X], "a is .* valid types: bool"),
        (popops.exp2, [N], "an operand of exp2 is int; valid types: float, half"),
        (popops.select, [X, X, X], "the condition of select is float"),
        (popops.map, [_1 + _2, X], "expr uses _2, but has 1"),
        (popops.map, [sum([_1] * 2000), X], "expr is nested too deeply"),
        (popops.map_in_place, [[_1, _1], X], "expr has 2 expressions for 1"),
        (popops.cast, [X, QUARTER], "metadata is needed"),
        (popops.cast, [X, "double"], "dst_type is 'double'; valid types"),
        (popops.cast_with_output, [X, N.T], r"dst is .* shape \[2, 3\]"),
        (popops.reduce, [X, [2], "add"], r"dims is \[2\]"),
        (popops.reduce, [X, [0, 0], "add"], "dims .* twice"),
        (popops.reduce, [X, [0], "mean"], "params.op .* are add, mul"),
        (popops.reduce, [X, [0], "logical_or"], "t is .* valid types: bool"),
        (popops.reduce, [X, HALF, [0], "max"], "out_type is half; valid types: float"),
        (popops.reduce, [X, [0], ReduceParams("max", scale=2)], "params scales or updates MAX"),
        (popops.reduce_with_output, [X, X[0], [1], "add"], r"out is .* shape \[2\]"),
        (popops.scaled_add_to, [X, X[0], 1], "b is .* shape"),
        (popops.scaled_add_to, [X, X, X], "scale is .* one element"),
        (popops.dynamic_slice, [X, ROWS, [0], [3]], r"sizes is \[3\]"),
        (popops.dynamic_slice, [X, X, [0], [1]], "offset is .* valid types"),
        (popops.dynamic_update, [X, X, ROWS, [0], [1]], r"s is .* shape \[1, 3\]"),
        (popops.multi_slice, [X, ROWS[0], [0], [1]], "offsets is .* rank 2"),
        (popops.multi_slice, [X, ROWS, [0, 1], [1, 1]], "dims .* one dimension"),
        (popops.multi_update_add, [X, H[:1, None], ROWS, 1, [0], [1]], "s is .* valid types: float"),
        (popops.gather, [X, ROWS, 2], "axis is"),
        (popops.gather, [X, ROWS, 1, [1], [1, 4], [0], [0]], "slice_sizes is"),
        (popops.gather, [X, ROWS, 1, [1], [1, 3], [0], [0, 1]], "start_index_map is"),
        (popops.scatter, [X, ROWS, X, 1, [1], [0], [0]], "updates is"),
        (popnn.non_linearity, ["relu", N], "t is .* valid types"),
        (popnn.non_linearity, ["elu", X], "non_linearity_type .* are sigmoid"),
        (popnn.non_linearity_input_gradient, ["relu", X, X.T], "out_gradient is"),
        (popnn.layer_norm_statistics, [X[0], 0.1], "acts is"),
        (popnn.layer_norm_statistics, [X, -1], "eps is -1"),
        (popnn.group_norm_statistics, [X, 0.1], "num_groups is None; it must divide the 3 channels"),
        (popnn.batch_normalise, [X, X[:, 0], X[0], X[0], X[0]], r"gamma is .* shape \[3\]"),
        (popnn.arg_max, [X[0]], "input is .* rank 2"),
        (poprand.uniform, [SEED[:1], 0, X, FLOAT, 0, 1], r"seed is .* shape \[2\]"),
        (poprand.uniform, [SEED, 0, X, FLOAT, 2, 1], "min_val and max_val are 2 and 1"),
        (poprand.uniform, [SEED, 0, X, HALF, 0, 1e6], "min_val and max_val .* half's range"),
        (poprand.uniform, [SEED, 0, X, INT, 0.2, 0.8], "min_val and max_val .* no int lies between"),
        (poprand.log_uniform, [SEED, 0, X, FLOAT, 0.5, 2], "min_val is 0.5"),
        (poprand.normal, [SEED, 0, X, INT, 0, 1], "out_type is int"),
        (poprand.bernoulli, [SEED, 0, X, INT, np.nan], "prob is nan"),
        (poprand.shaped_dropout, [SEED, 0, X, X.T, 0.5, 2], "reference is .* does not broadcast"),
    ],
)
def test_errors_name_the_operation_and_the_argument(function, arguments, message):
    with pytest.raises(PoplarError, match=rf"^pop\w+\.\w+ \(here\): {message}") as error:
        Bench().call(function, *arguments, debug_context="here")
    assert re.match(rf"\S*{function.__name__} ", str(error.value))


def test_forgotten_codelets_a_missing_program_and_a_constant_written():
    graph = new_graph()
    x = constant(graph, [[1.0]])
    with pytest.raises(UnknownVertexType, match=r"popnn.arg_max .* call popnn.add_codelets\(graph\)"):
        popnn.arg_max(graph, x, Sequence())
    popops.add_codelets(graph)
    with pytest.raises(TypeError, match=r"add\(\) missing .* 'prog'"):
        popops.add(graph, x, x)
    with pytest.raises(PoplarError, match="prog must be a Sequence"):
        popops.add(graph, x, x, "name")
    with pytest.raises(PoplarError, match=r"neg_in_place: a is .* cannot be written"):
        popops.neg_in_place(graph, x, Sequence())


def test_an_output_lies_with_its_input_unless_that_is_broadcast():
    bench = Bench()
    x, one = variable(bench.graph, [512]), constant(bench.graph, [1.0])
    bench.graph.set_tile_mapping(x, 5)
    assert bench.graph.layout(bench.call(popops.add, one.broadcast(512, 0), x)).tiles.tolist() == [5]
    assert len(bench.graph.layout(bench.call(popops.neg, one.broadcast(512, 0))).tiles) == 8


def profile(function, *arguments, type=FLOAT, size=96_000, tiles=(None,)):
    """The one step of a call on tensors that are spread evenly, or that each lie on one tile."""
    bench = Bench()
    tensors = [bench.graph.add_variable(type, [size]) for _ in tiles]
    for tensor, tile in zip(tensors, tiles, strict=True):
        bench.graph.set_tile_mapping(tensor, bench.graph.linear_layout(size, 4, 1) if tile is None else tile)
    bench.call(function, *tensors, *arguments)
    engine: Engine = loaded(bench.graph, bench.prog, {"debug.retainDebugInformation": True})
    engine.run()
    (step,) = engine.get_report().steps
    return step


def test_the_estimate_follows_the_work_on_the_busiest_tile():
    spread = profile(popops.neg).compute_cycles
    assert spread == pytest.approx(96_000 / 8 / 2, rel=0.01)  # 8 tiles, and two floats to a vector.
    assert profile(popops.neg, type=HALF).compute_cycles == pytest.approx(spread / 2, rel=0.01)
    assert profile(popops.neg, size=24_000, tiles=[3]).compute_cycles == pytest.approx(2 * spread, rel=0.01)
    assert profile(popops.sin).compute_cycles > 10 * spread


def test_only_operands_on_other_tiles_are_exchanged():
    assert profile(popops.add, size=1000, tiles=[1, 1]).exchange_cycles == 0
    apart = profile(popops.add, size=1000, tiles=[1, 2])
    assert apart.exchange_cycles == 1000 and apart.tile_temporary_bytes[1] == 4000
    assert profile(popops.reduce, [0], "add").exchange_cycles == 8  # A partial sum from each tile.


def test_a_reduction_over_a_whole_chip_does_not_pile_up_on_its_outputs_tiles():
    bench = Bench(tiles=1472)
    x, out = variable(bench.graph, [256, 1024]), bench.graph.add_variable(FLOAT, [1024])
    bench.graph.set_tile_mapping(out, 0)
    bench.call(popops.reduce_with_output, x, out, [0], "add")
    engine = loaded(bench.graph, bench.prog, {"debug.retainDebugInformation": True})
    engine.run()
    assert engine.get_report().steps[0].tile_temporary_bytes.max() < 3 * out.nbytes


@pytest.mark.parametrize("spelling", [FLOAT, "Float", np.float32, np.dtype("f4")])
def test_an_output_type_in_any_spelling_is_not_taken_for_a_name(spelling):
    bench = Bench()
    poplin.add_codelets(graph := bench.graph)
    a = poplin.create_mat_mul_input_lhs(graph, HALF, spelling, [2, 2], [2, 2])
    assert poplin.mat_mul(graph, a, a, bench.prog, spelling).type is FLOAT
    assert poplin.mat_mul(graph, a, a, bench.prog, "layer").type is HALF


def test_options_in_the_wrong_place_are_refused_and_not_ignored():
    bench, options = Bench(), {"paddingIndexUsed": True}
    graph, prog, x, rows = bench.graph, bench.prog, bench.put(X), bench.put(ROWS)
    for mistake in (
        lambda: popops.dynamic_slice(graph, x, rows, [0], [1], prog, options),
        lambda: popops.multi_slice(graph, x, rows, [0], [1], prog, options),
        lambda: popops.gather(graph, x, rows, 0, prog, options),
        lambda: loaded(graph, prog).run(0, options),
    ):
        with pytest.raises(PoplarError, match="paddingIndexUsed"):
            mistake()


def test_each_read_of_a_sandbox_runs_its_program_from_the_start():
    box = Sandbox()
    x = box.variable([1, 2])
    popops.add_in_place(box.graph, x, 10, box.prog)
    assert [box.read(x).tolist() for _ in range(2)] == [[11, 12], [11, 12]]
    popops.neg_in_place(box.graph, x, box.prog)
    assert box.read(x).tolist() == [-11, -12]
    assert [box.variable(values).type for values in ([1], 1.5, H)] == [INT, FLOAT, HALF]


def test_a_duplicate_keeps_the_old_values():
    bench = Bench()
    old = bench.call(poputil.duplicate, x := bench.put([1, 2]))
    bench.call(popops.zero, x)
    assert [t.tolist() for t in bench.read(old, x)] == [[1, 2], [0, 0]]


def test_a_refused_call_names_its_cause_and_adds_no_step():
    bench = Bench()
    graph, prog, x, h, rows = bench.graph, bench.prog, bench.put(X), bench.put(H), bench.put(ROWS)
    params = popnn.lstm.LstmParams(FLOAT, 1, 2, [3, 4])
    sequence, weights = popnn.lstm.create_input(graph, params), popnn.lstm.create_weights(graph, params)
    state, kept = popnn.lstm.create_initial_state(graph, params), []
    y, _ = popnn.lstm.lstm_fwd(graph, params, state, sequence, weights, kept, Sequence())
    backward = graph, params, prog, state, kept[0], weights, sequence, y, y, None, None
    complement = popops.ScaledAddSpecialisation.X_MINUS_AX_PLUS_BY
    mistakes = {
        "scale_a is needed": lambda: popops.scaled_add_to(graph, x, x, 1, prog, complement),
        "scale is .* one element": lambda: popops.scaled_add_to(graph, x, h, x, prog),
        "output is": lambda: popops.dynamic_slice_with_output(graph, x, x, rows, [0], [1], prog),
        "weights_grad is a result": lambda: popnn.lstm.lstm_bwd_with_wu(*backward, None),
        "must be an LstmState": lambda: popnn.lstm.lstm_fwd(graph, params, None, sequence, weights, [], prog),
        "LstmParams": lambda: popnn.lstm.create_input(graph, None),
        "count is -1": lambda: poplin.linspace(graph, FLOAT, 0, 1, -1),
        r"no element \[2, 0\]": lambda: poputil.flatten_index([2, 3], [2, 0]),
        "no element 6": lambda: poputil.unflatten_index([2, 3], 6),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(poputil.PoplibsError, match=message):
            mistake()
        assert not prog.added
