"""The forms in which C++ programs call PopLibs, and the options that they pass."""

import inspect
import io

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from poplar_core import FLOAT, HALF, Execute, InvalidOption
from poplibs_core import poplin, popnn, popops, poprand, poputil
from poplibs_core.popops.arithmetic import ARITHMETIC
from poplibs_core.popops.expr import BinaryOpType, TernaryOpType, UnaryOpType
from tests.poplibs_core.bench import Bench, close, run, same, sample, seeds


@pytest.mark.parametrize(
    "library", [poplin, popnn, popnn.gru, popnn.lstm, popnn.pooling, popops, poprand, poputil]
)
def test_every_call_has_a_docstring_and_names_its_parameters(library):
    for name in getattr(library, "__all__", ()) if library is not popops else dir(popops):
        if inspect.isroutine(function := getattr(library, name)):
            kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
            assert function.__doc__ and inspect.Parameter.VAR_KEYWORD not in kinds, name


def test_every_operation_has_its_enum_and_its_three_functions():
    assert {op.value for kind in (UnaryOpType, BinaryOpType, TernaryOpType) for op in kind} == set(ARITHMETIC)
    assert all(
        hasattr(popops, name + form) for name in ARITHMETIC for form in ("", "_in_place", "_with_output")
    )
    assert list(inspect.signature(popops.add).parameters) == [
        "graph",
        "a",
        "b",
        "prog",
        "debug_context",
        "options",
    ]


def test_a_map_of_an_op_type_takes_its_operands_one_by_one():
    x, bench = np.float32([0.5, 1.5]), Bench()
    same(
        run(popops.map, UnaryOpType.NEARBY_INT, x, options={"forceGenerateCodelet": True}),
        run(popops.nearbyint, x),
    )
    bench.call(popops.map_in_place, BinaryOpType.MULTIPLY, t := bench.put(x), x)
    same(bench.read(t), x * x)


def test_powers_and_roots_of_integers_truncate():
    assert run(popops.pow, np.int32([3, 2, -1, -2]), np.int32([4, -1, -3, 3])).tolist() == [81, 0, -1, -8]
    assert run(popops.sqrt, np.int32([0, 15, 16, 2**31 - 1])).tolist() == [0, 3, 4, 46340]


def test_a_variance_converts_to_another_type():
    bench = Bench()
    same(
        bench.read(popops.variance_to_inv_std_dev(bench.graph, bench.put([1e6 - 1]), 1.0, bench.prog, HALF)),
        np.float16([1e-3]),
    )


def test_calls_go_into_compute_sets_or_become_programs():
    bench, sets = Bench(), []
    graph, x = bench.graph, bench.put([[1.5, -2], [3, 4]])
    sums, whole, filled = bench.put([0.0, 0]), bench.put([[0, 0], [0, 0]]), bench.put([1.0, 2, 3, 4])
    popops.reduce_with_output(graph, x, sums, [1], popops.ReduceParams(popops.Operation.ADD), sets, "sum")
    turned = popops.rearrange.partial_transpose(graph, x, sets[0])
    popops.fill(graph, filled, [(0, 1), (3, 4)], 0, sets[0], 7)
    popops.zero(graph, filled[1:2], 0, sets[0])
    for step in Execute(sets[0]), popops.cast(graph, x, whole, "cast"):
        bench.prog.add(step)
    found = [t.tolist() for t in bench.read(sums, turned, filled, whole)]
    assert found == [[-0.5, 7], [[1.5, 3], [-2, 4]], [7, 0, 3, 7], [[1, -2], [3, 4]]]
    assert popops.rearrange.regroup_if_beneficial(graph, x, whole, bench.prog, "regroup") is x


def test_a_scaled_add_can_take_part_of_a_away():
    bench, special = Bench(), popops.ScaledAddSpecialisation.X_MINUS_AX_PLUS_BY
    popops.scaled_add_to(
        bench.graph, a := bench.put([8.0]), 0.25, bench.put([1.0]), 3, bench.prog, special, "axpby"
    )
    assert bench.read(a).tolist() == [9]


def test_the_hard_sigmoids_gradient_is_of_its_input_and_passes_at_both_corners():
    x = np.float32([-2.6, *np.linspace(-2.5, 2.5, 10), 2.6])
    close(run(popnn.non_linearity_input_gradient, "hard_sigmoid", x, np.ones_like(x)), [0, *[0.2] * 10, 0])


def test_a_plain_softmax_of_halves_overflows_where_their_exponential_does():
    assert np.isnan(run(popnn.softmax, np.float16([12, 1, 0]))).all()
    for function, top in (popnn.softmax, 11), (popnn.softmax_stable, 12):
        close(run(function, np.float16([top, 1, 0])), scipy.special.softmax([top, 1, 0]), 1e-3)


@settings(max_examples=10)
@given(st.sampled_from([np.float32, np.float16]), seeds)
def test_log_softmax_matches_scipy(dtype, seed):
    x = sample((2, 3, 7), dtype, seed) * dtype(40)
    close(
        run(popnn.log_softmax, x),
        scipy.special.log_softmax(x.astype(float), -1),
        1e-3 if dtype is np.float16 else 1e-5,
    )


@pytest.mark.parametrize("counting", [False, True])
@pytest.mark.parametrize("scaled", [False, True])
def test_the_loss_takes_scales_and_a_counter(scaled, counting):
    bench, logits, labels, scaling = Bench(), sample((4, 3)), np.uint32([0, 2, 1, 2]), []
    p = bench.call(popnn.scaled_softmax_stable if scaled else popnn.softmax, logits, scaling)
    loss, deltas, correct = bench.put(np.zeros(4, np.float32)), bench.put(logits), bench.put([10], np.uint32)
    extra = [bench.put(8.0), bench.put(scaling[0])] if scaled else []
    extra += [correct] if counting else []
    bench.prog.add(
        popnn.calc_loss(
            bench.graph, p, bench.put(labels), loss, deltas, *extra, popnn.CROSS_ENTROPY_LOSS, "loss"
        )
    )
    loss, deltas, correct = bench.read(loss, deltas, correct)
    expected = scipy.special.softmax(logits, 1)
    close(loss, -np.log(expected[range(4), labels]))
    close(deltas, (expected - np.eye(3)[labels]) * (8 if scaled else 1))
    assert correct == 10 + ((logits.argmax(1) == labels).sum() if counting else 0)


def test_extremes_come_with_their_columns():
    x = np.float16([[1, np.inf, -3], [5, 5, 0]])
    assert [t.tolist() for t in run(popnn.max_and_arg_max, x)] == [[np.inf, 5], [1, 0]]
    assert [t.tolist() for t in run(popnn.min_and_arg_min, x)] == [[-3, 0], [2, 2]]


def test_a_norms_gradients_take_raw_activations_and_half_partials():
    bench = Bench()
    graph, prog, x, grads = (
        bench.graph,
        bench.prog,
        bench.put(sample((3, 4, 5))),
        bench.put(sample((3, 4, 5), seed=1)),
    )
    gamma, beta = popnn.create_norm_params(graph, x)
    graph.set_initial_value(gamma, [1, 2, 3, 4])
    mean, spread = popnn.group_norm_statistics(graph, x, 0.1, prog, 2, False, False, HALF)
    whitened = bench.call(popnn.group_norm_whiten, x, mean, spread)
    raw = [popnn.group_norm_gradients(graph, x, grads, mean, spread, gamma, prog, HALF, "raw")]
    raw += popnn.group_norm_param_gradients(graph, x, grads, mean, spread, prog, HALF, "raw")
    usual = [bench.call(popnn.group_norm_gradients, whitened, grads, spread, gamma)]
    usual += bench.call(popnn.group_norm_param_gradients, whitened, grads)
    bench.call(popnn.group_norm_param_update, *usual[1:], -0.5, gamma, beta)
    *found, gamma, beta, folded = bench.read(
        *raw, *usual, gamma, beta, bench.call(popnn.batch_normalise, x, gamma, beta)
    )
    for ours, theirs in zip(found[:3], found[3:], strict=True):
        same(ours, theirs)
    close([gamma, beta], [np.arange(1, 5) - found[1] / 2, -found[2] / 2])
    close(folded, sample((3, 4, 5)) * gamma[:, None] + beta[:, None])


def test_dropout_lies_where_its_reference_or_its_input_does():
    bench = Bench()
    x, reference = bench.put([1.0]), bench.put([1.0])
    for model, clones_reference in (reference, True), (x, False):
        out = bench.call(poprand.dropout, None, 0, x, reference, 0.5, 2, clones_reference)
        assert bench.graph.get_tile_mapping(out) == bench.graph.get_tile_mapping(model)
    assert bench.graph.get_tile_mapping(x) != bench.graph.get_tile_mapping(reference)


def test_a_matmul_takes_a_cache_a_stream_and_options_that_change_nothing():
    bench, cache, report = Bench(), poplin.PlanningCache(), io.StringIO()
    names = [
        "remapOutputTensor",
        "enableMultiStageReduce",
        "enableFastReduce",
        "inputRHSIsPreArranged",
        "gatherOutput",
    ]
    graph, prog, a, options = bench.graph, bench.prog, sample((2, 3, 3)), dict.fromkeys(names, "true")
    out = poplin.create_mat_mul_grouped_output(graph, FLOAT, FLOAT, a.shape, a.shape, "out", options, cache)
    b = poplin.pre_arrange_mat_mul_grouped_input_rhs(
        graph, a.shape, poplin.transpose_grouped_matrix(bench.put(a)), prog, FLOAT
    )
    poplin.mat_mul_grouped_with_output(graph, bench.put(a), b, out, prog, "product", options, cache)
    close(bench.read(out), a @ a.mT)
    poplin.mat_mul_report_plan(report, graph, FLOAT, FLOAT, [4, 4], [4, 4], options, cache)
    assert report.getvalue().startswith("Plan")
    with pytest.raises(InvalidOption, match="did you mean 'gatherOutput'"):
        poplin.mat_mul_grouped(graph, b, b, prog, options={"gatherOuptut": "true"})
    with pytest.raises(InvalidOption, match="true, false"):
        poplin.mat_mul_grouped(graph, b, b, prog, options={"gatherOutput": "yes"})


def test_a_convolutions_other_calls():
    bench, params = Bench(), poplin.ConvParams(HALF, FLOAT, 2, [5], [2], 3, 4, 1)
    graph, backward = bench.graph, poplin.get_gradient_params(params)
    assert (params.output_type, params.batch_size, params.get_output_field_shape()) == (FLOAT, 2, (4,))
    weights, dy = bench.put(sample(params.weights_shape, np.float16)), sample(params.output_shape, np.float16)
    turned, dx = poplin.create_weights(graph, backward), poplin.create_conv_output(graph, backward)
    bench.call(poplin.weights_transpose_chans_flip_xy, weights, turned)
    bench.call(poplin.convolution_with_output, dy, turned, dx, backward, False)
    biases = poplin.create_biases(graph, bench.put(dy), params, "biases")
    bench.call(poplin.convolution_bias_update, dy, biases, 2, {})
    dx, expected, biases = bench.read(dx, bench.call(poplin.convolution, dy, weights, backward, True), biases)
    close(dx, expected)
    close(biases, 2 * dy.astype(float).sum((0, 2)), 1e-3)


def test_grids_match_numpy():
    bench = Bench()
    grids = poplin.meshgrid2d(bench.graph, poplin.linspace(bench.graph, FLOAT, -1, 1, 3), bench.put([4.0, 5]))
    close(bench.read(*grids), np.meshgrid([-1, 0, 1], [4, 5]))


@settings(max_examples=15)
@given(st.sampled_from([0, 1, 5, 70]), st.booleans(), st.sampled_from([np.float32, np.float16]), seeds)
def test_cholesky_matches_scipy_and_reads_one_triangle(order, lower, dtype, seed):
    root = sample((2, order, order), seed=seed)
    a = (root @ root.mT / max(order, 1) + np.eye(order)).astype(dtype)
    found = run(poplin.cholesky, np.tril(a) if lower else np.triu(a), lower, options={"blockSize": 16})
    for ours, matrix in zip(found, a.astype(float), strict=True):
        close(ours, scipy.linalg.cholesky(matrix, lower), 1e-3 if dtype is np.float16 else 1e-5)


def test_a_matrix_that_is_not_positive_definite_has_no_factor():
    found = run(poplin.cholesky, np.float32([[[1, 2], [2, 1]], [[4, 0], [0, 9]]]), True)
    assert np.isnan(found[0]).all() and found[1].tolist() == [[2, 0], [0, 3]]


@pytest.mark.parametrize("half", [HALF, "half", np.float16])
def test_an_overload_that_has_a_type_knows_it_in_any_spelling(half):
    bench = Bench()
    graph, x = bench.graph, bench.put([[4.0]])
    assert popops.variance_to_inv_std_dev(graph, x, 0.0, bench.prog, half).type is HALF
    assert popnn.create_norm_gamma(graph, x, half).type is HALF
    assert poplin.ConvParams(FLOAT, half, 2, [5], [2], 3, 4).output_type is HALF
    assert poputil.calc_linear_tile_mapping(graph.target, [128], half) == [[(0, 64)], [(64, 128)]]


def test_an_overload_that_has_a_number_takes_one_of_numpys():
    bench, one = Bench(), np.int64(1)
    graph, prog, hot = bench.graph, bench.prog, bench.put([[9.0, 9]])
    popops.encode_one_hot(graph, bench.put([1]), hot, prog, np.float32(0.75), np.float32(0.25))
    params = popnn.pooling.PoolParams("avg", [2], [2], [2], [0], [0], 1, 1, FLOAT)
    spread = popnn.pooling.pool_input_gradient(graph, params, one, bench.put([[[4.0]]]), prog)
    kept = poprand.dropout(graph, None, 0, hot, hot, 1, 2, np.False_, prog)
    assert [t.tolist() for t in bench.read(spread, kept)] == [[[[2, 2]]], [[0.5, 1.5]]]
    table = popops.create_sliceable_tensor(graph, FLOAT, [4, 2], [0], [1], one, "table")
    assert table.shape == (4, 2)
    rows = popops.create_host_transferable_tensor(graph, FLOAT, [4], True, one)
    assert graph.layout(rows).tiles.tolist() == [1]


def test_a_norms_gradients_of_raw_activations_take_keywords():
    bench = Bench()
    graph, prog = bench.graph, bench.prog
    x, grads, gamma = (bench.put(sample(shape, seed=i)) for i, shape in enumerate([(2, 3), (2, 3), (3,)]))
    mean, spread = popnn.layer_norm_statistics(graph, x, 0.1, prog)
    in_order = [popnn.layer_norm_gradients(graph, x, grads, mean, spread, gamma, prog)]
    in_order += popnn.layer_norm_param_gradients(graph, x, grads, mean, spread, prog)
    by_name = [
        popnn.layer_norm_gradients(graph, x, grads, mean=mean, inv_std_dev=spread, gamma=gamma, prog=prog)
    ]
    by_name += popnn.layer_norm_param_gradients(graph, x, grads, mean, spread, prog=prog)
    found = bench.read(*in_order, *by_name)
    for ours, theirs in zip(found[:3], found[3:], strict=True):
        same(ours, theirs)


def test_a_scale_of_zero_is_not_taken_for_no_scale():
    bench = Bench()
    p, loss, deltas = bench.put([[0.5, 0.5]]), bench.put([0.0]), bench.put([[9.0, 9]])
    bench.prog.add(
        popnn.calc_loss(bench.graph, p, bench.put([0]), loss, deltas, "cross_entropy", deltas_scale=0)
    )
    assert bench.read(deltas).tolist() == [[0, 0]]
