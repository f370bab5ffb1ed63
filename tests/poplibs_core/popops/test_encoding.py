import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poplar_core import ApplicationRuntimeError, InvalidOption, PoplarOverflowError
from poplibs_core import popops
from tests.poplibs_core.bench import Bench, run, same, sample, seeds

floats = st.sampled_from([np.float32, np.float16])
labels = st.lists(st.integers(-1, 5), max_size=6).map(lambda values: np.array(values, np.int32))


@settings(max_examples=20)
@given(labels, st.sampled_from([np.float32, np.float16, np.int32]))
def test_one_hot_rows_are_cold_for_a_label_that_is_no_class(labels, dtype):
    bench, hot = Bench(), labels[:, None] == np.arange(5)
    plain, valued = (bench.put(np.full(hot.shape, 9, dtype)) for _ in range(2))
    bench.call(popops.encode_one_hot, labels, plain)
    on, off = bench.put(7, dtype), bench.put(-2, dtype)
    popops.encode_one_hot(bench.graph, bench.put(labels), valued, bench.prog, on, off, "named")
    for found, expected in zip(bench.read(plain, valued), (hot, np.where(hot, 7, -2)), strict=True):
        same(found, expected.astype(dtype))


@settings(max_examples=20)
@given(labels, floats, seeds)
def test_one_element_of_each_row_is_read_or_lowered(labels, dtype, seed):
    bench, table = Bench(), sample((len(labels), 5), dtype, seed)
    picked = bench.call(popops.select_scalar_from_rows, t := bench.put(table), labels)
    bench.call(popops.update_scalar_in_rows, t, labels)
    picked, lowered = bench.read(picked, t)
    for row, label in enumerate(labels):
        same(picked[row], {-1: 0, 5: np.nan}.get(label, table[row, label % 5]))
        same(lowered[row], table[row] - (np.arange(5) == label) if label < 5 else np.full(5, np.nan, dtype))


@pytest.mark.parametrize("shape", [(), (0,), (7,), (140_001,), (3, 70_000), (30_000, 3)])
@pytest.mark.parametrize(("dtype", "start"), [(np.int32, -5), (np.uint32, 4_000_000_000)])
def test_iota_counts_in_flattened_order(shape, dtype, start):
    bench = Bench()
    bench.call(popops.iota, t := bench.put(np.zeros(shape, dtype)), start)
    same(bench.read(t), (start + np.arange(t.size)).astype(dtype).reshape(shape))


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.int8, 256), (np.int16, 65_536), (np.uint64, 3), (np.int64, 3)]
)
def test_iota_reaches_the_top_of_its_type(dtype, size):
    bench, top = Bench(), np.iinfo(dtype).max
    bench.call(popops.iota, t := bench.put(np.zeros(size, dtype)), top - size + 1)
    assert bench.read(t).tolist() == list(range(top - size + 1, top + 1))


def test_iota_refuses_to_wrap_round():
    with pytest.raises(PoplarOverflowError, match="the last value"):
        run(popops.iota, np.zeros(3, np.int32), 2**31 - 2)


@settings(max_examples=20)
@given(st.sampled_from([0, 5, 70_000]), st.booleans(), floats, seeds)
def test_histogram_matches_numpy(size, absolute, dtype, seed):
    bench, x, levels = Bench(), sample(size, dtype, seed).round(1), np.array([-1, 0, 0, 0.5, 2], dtype)
    expected = np.bincount(np.digitize(np.abs(x) if absolute else x, levels), minlength=6)
    counts = bench.call(popops.histogram, x, levels, absolute)
    bench.call(popops.histogram, x, total := bench.put(np.ones(6, np.float32)), True, levels, absolute)
    counts, total = bench.read(counts, total)
    same(counts, expected.astype(np.uint32))
    same(total, (expected + 1).astype(np.float32))


def test_histograms_options_and_levels_are_checked():
    x, both = (
        np.float32([2, 1]),
        {"useFloatArithmetic": True, "useFloatArithmeticWithUnsignedIntOutput": True},
    )
    same(run(popops.histogram, x, x[:1], False, options={"useFloatArithmetic": True}), np.float32([1, 1]))
    with pytest.raises(InvalidOption, match="only one"):
        run(popops.histogram, x, x, False, options=both)
    with pytest.raises(ApplicationRuntimeError, match="ascending"):
        run(popops.histogram, x, x, False)


@pytest.mark.parametrize("odd", [1, np.nan, -np.inf])
def test_questions_about_all_the_elements(odd):
    x = np.array([[0, odd]], np.float16)
    assert run(popops.has_nan, x) == np.isnan(odd) and run(popops.has_nan_or_inf, x) == (odd != 1)
    assert run(popops.all_true, x >= 0) == (odd == 1)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[:-1], np.s_[1::2], np.s_[::2], np.s_[:0]])
def test_all_true_reads_only_its_view(view):
    bench, flags = Bench(), np.array([True, True, True, True, False])
    assert bench.read(bench.call(popops.all_true, bench.put(flags)[view])) == flags[view].all()
