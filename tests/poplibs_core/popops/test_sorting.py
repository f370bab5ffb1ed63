import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poplibs_core import popnn, popops, poputil
from tests.poplibs_core.bench import Bench, run, same, sample, seeds

dtypes = st.sampled_from([np.float32, np.float16, np.int32, np.uint32])


def with_ties(shape, dtype, seed):
    return np.random.default_rng(seed).integers(0, 6, shape).astype(dtype)


@settings(max_examples=60)
@given(
    st.integers(0, 9), st.booleans(), st.sampled_from(list(popops.SortOrder)), st.booleans(), dtypes, seeds
)
def test_top_k_matches_pythons_stable_sort(k, largest, order, stable, dtype, seed):
    bench, keys, values = Bench(), with_ties((2, 3, 9), dtype, seed), sample((2, 3, 9), np.int32, seed)
    graph, prog, params = bench.graph, bench.prog, popops.TopKParams(k, largest, order, stable)
    alone, top, positions, again, carried = bench.read(
        popops.top_k(graph, prog, bench.put(keys), params),
        *popops.top_k_with_permutation(graph, prog, bench.put(keys), params),
        *popops.top_k_key_value(graph, prog, bench.put(keys), bench.put(values), params),
    )
    descending = largest if order is popops.SortOrder.NONE else order is popops.SortOrder.DESCENDING
    for row in np.ndindex(2, 3):
        chosen = sorted(range(9), key=keys[row].__getitem__, reverse=largest)[:k]
        expected = sorted(sorted(chosen), key=keys[row].__getitem__, reverse=descending)
        for found in alone, top, again:
            same(found[row], keys[row][expected])
        same(keys[row][positions[row]], top[row])
        same(carried[row], values[row][positions[row]])
        assert positions[row].tolist() == expected if stable else len(set(positions[row])) == k


@settings(max_examples=25)
@given(st.integers(0, 2), dtypes, seeds)
def test_sorts_match_numpy(dim, dtype, seed):
    keys, values = with_ties((3, 5, 4), dtype, seed), sample((3, 5, 4), np.float16, seed)
    moved = np.take_along_axis(values, np.argsort(keys, dim, kind="stable"), dim)
    same(run(popops.sort, keys, dim), np.sort(keys, dim))
    same(run(popops.sort_key_value, keys, values, dim), moved)
    bench = Bench()
    bench.call(popops.sort_key_value_in_place, k := bench.put(keys), v := bench.put(values), dim)
    for found, expected in zip(bench.read(k, v), (np.sort(keys, dim), moved), strict=True):
        same(found, expected)


def test_infinities_stay_and_nan_comes_last():
    values = np.array([np.nan, np.inf, 1, -np.inf], np.float16)
    same(run(popops.sort, values, 0), values[::-1].copy())


def test_popnns_top_k_hands_back_the_columns():
    bench, columns = Bench(), []
    values = bench.call(popnn.top_k, bench.put([[1.0, 9, 4]]), columns, 2, True)
    assert [t.tolist() for t in bench.read(values, columns[0])] == [[[9, 4]], [[1, 2]]]
    with pytest.raises(poputil.PoplibsError, match=r"params.k is 4.* below 4"):
        bench.call(popnn.top_k, bench.put([[1.0, 9, 4]]), columns, 4, True)
