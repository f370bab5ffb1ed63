"""The figures here follow from PopLibs' published rule, worked by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poplar_core import BOOL, FLOAT, HALF, InvalidTileMapping, Sequence, TensorCloneMethod
from poplibs_core import poputil
from tests.poplar_core.harness import new_graph, results, variable


def used(mapping):
    return [tile for tile, intervals in enumerate(mapping) if intervals]


def test_the_grains_are_shared_evenly_and_the_spare_ones_go_late():
    graph = new_graph(tiles=1472)
    poputil.map_tensor_linearly(graph, x := graph.add_variable(FLOAT, [99]))
    assert graph.get_tile_mapping(x)[:4] == [[(0, 32)], [(32, 66)], [(66, 99)], []]
    assert poputil.calc_linear_tile_mapping(graph, x) == graph.get_tile_mapping(x)[:3]


@pytest.mark.parametrize("type", [FLOAT, HALF, BOOL])
@pytest.mark.parametrize("size", [0, 1, 33, 65, 1000, 47_105, 1_000_003])
def test_tiles_differ_by_a_grain_at_most_and_hold_the_minimum(type, size):
    graph = new_graph(tiles=1472)
    poputil.map_tensor_linearly(graph, x := graph.add_variable(type, [size]))
    lengths = [intervals[0].size for intervals in graph.get_tile_mapping(x) if intervals]
    whole = np.array(lengths[:-1], int) * type.size
    assert sum(lengths) == size and not (whole % 8).any() and (whole >= 128).all()
    assert not whole.size or np.ptp(whole) <= 8


def test_an_offset_and_an_order_follow_the_tensor():
    graph = new_graph(tiles=1472)
    x = graph.add_variable(FLOAT, [1000])
    assert used(poputil.calc_linear_tile_mapping(graph, x, 100, True)) == list(range(100, 130))
    assert used(poputil.calc_linear_tile_mapping(graph.target, [1000], FLOAT, 1, False)) == list(
        range(1441, 1471)
    )
    assert used(poputil.calc_linear_tile_mapping(graph, [1000], 64, 8, 500)) == list(range(500, 514))
    assert poputil.calc_linear_tile_mapping_and_new_offset(graph, x, 1460)[1] == 18
    poputil.map_tensor_linearly_with_offset(graph, x, 64, 8, 500)
    assert used(graph.get_tile_mapping(x)) == list(range(500, 514))
    poputil.map_tensor_linearly_with_offset(graph, x, 2, False)
    assert graph.get_tile_mapping(x)[poputil.transform_tile_index(0, 1472, 2, False)] == [(0, 32)]
    assert poputil.inv_transform_tile_index(1469, 1472, 2, False) == 0
    with pytest.raises(InvalidTileMapping, match="min_elements_per_tile="):
        poputil.calc_linear_tile_mapping(graph, x, 64, 8)


def test_imbalance_is_against_an_equal_share_of_all_the_tiles():
    graph = new_graph(tiles=1472)
    graph.set_tile_mapping(x := graph.add_variable(FLOAT, [32]), 7)
    assert poputil.get_tile_imbalance(graph, x) == 31
    assert poputil.get_tile_imbalance(graph, x, 20) == 12
    assert poputil.get_tile_imbalance([[(0, 6)], [(6, 8)]]) == 2


def test_copies_on_another_ipu_or_graph_keep_their_tile_numbers():
    graph, prog = new_graph(ipus=2), Sequence()
    x = graph.add_variable(FLOAT, [2, 3])
    graph.set_initial_value(x, np.arange(6))
    graph.set_tile_mapping(x, [[], [(0, 3)], [], [(3, 6)]])
    copy = poputil.copy_to_ipu(graph, x, prog, 1)
    assert used(graph.get_tile_mapping(copy)) == [9, 11]
    with pytest.raises(poputil.PoplibsError, match=r"dst_ipu is 2; it must be .* below 2"):
        poputil.copy_to_ipu(graph, x, prog, 2)
    clone = poputil.clone_to_graph(graph.create_virtual_graph(1, 5), graph.create_virtual_graph(4, 8), x)
    assert used(graph.get_tile_mapping(clone)) == [4, 6]
    assert [poputil.dim_is_split_over_tiles(graph, x, d) for d in (0, 1)] == [True, False]
    assert not poputil.dim_is_split_over_ipus(graph, x, 0)
    assert poputil.clone_n(graph, x, 4).shape == (4, 2, 3)
    aliased = poputil.duplicate(
        graph, x[:1].broadcast(2, 0), prog, "", TensorCloneMethod.PRESERVE_ORDER_AND_ALIASES
    )
    assert aliased.contains_aliases()
    assert [t.tolist() for t in results(graph, prog, copy, aliased)] == [
        [[0, 1, 2], [3, 4, 5]],
        [[0, 1, 2]] * 2,
    ]


def test_broadcasts_follow_numpy():
    graph = new_graph()
    a, b, c = (variable(graph, shape) for shape in ([3, 1], [4], [2, 1, 1]))
    assert {t.shape for t in poputil.broadcast_to_match(a, b, c)} == {(2, 3, 4)}
    assert [t.shape for t in poputil.expand_to_match_ranks(b, c)] == [(1, 1, 4), (2, 1, 1)]
    assert poputil.broadcast_to_match(b, [2, 4]).shape == (2, 4)
    assert poputil.can_broadcast_to_match(a, b) and not poputil.can_broadcast_to_match(a.flatten(), b)
    with pytest.raises(poputil.PoplibsError, match="do not broadcast"):
        poputil.broadcast_to_match(a.flatten(), b)


@given(st.lists(st.integers(0, 20), max_size=5), st.integers(1, 4), st.integers(1, 6), st.integers(4, 30))
def test_split_regions_covers_every_element_once_in_whole_grains(lengths, grain, parts, most):
    regions = [(100 * i, 100 * i + length) for i, length in enumerate(lengths)]
    split = poputil.split_regions(regions, grain, parts, 0, most)
    elements = [[i for interval in part for i in range(*interval)] for part in split]
    assert [i for part in elements for i in part] == [i for region in regions for i in range(*region)]
    assert all(0 < len(part) <= most for part in elements) and not any(len(p) % grain for p in elements[:-1])


def test_a_views_regions_are_sorted_into_runs_of_memory_and_split_between_workers():
    graph = new_graph()
    x = variable(graph, [2, 3], value=np.arange(6))
    flat = x.transpose().flatten()
    runs = graph.get_sorted_contiguous_regions(flat, [(0, 4)])
    assert runs == [[(0, 1), (2, 3)], [(1, 2), (3, 4)]]
    assert [t.tolist() for t in results(graph, Sequence(), *flat.slices(runs))] == [[0, 1], [3, 4]]
    assert poputil.split_regions_between_workers(graph.target, runs, 2) == [[runs[0]], [runs[1]]]
