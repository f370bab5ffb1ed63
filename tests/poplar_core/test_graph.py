import pickle
import tracemalloc

import numpy as np
import pytest

import poplar_core as pc
from poplar_core import FLOAT, HALF, INT, Copy, Engine, Graph, Sequence, Target
from poplibs_core import poputil
from tests.poplar_core.harness import constant, loaded, new_graph, results, variable


def test_virtual_graphs_renumber_tiles_and_share_tensors():
    graph = new_graph(ipus=4)
    second, edges = graph.create_virtual_graph(8, 16), graph.create_virtual_graph([6, 7])
    assert (second.target.num_ipus, edges.target.num_ipus, edges.target.tiles_per_ipu) == (1, 4, 2)
    x, y = second.add_variable(FLOAT, [4]), edges.add_variable(FLOAT, [256])
    second.create_virtual_graph(2, 4).set_tile_mapping(x, 1)
    poputil.map_tensor_linearly(edges, y)
    assert graph.get_tile_mapping(x)[11] == second.get_tile_mapping(x)[3] == [(0, 4)]
    assert np.flatnonzero(graph.tile_elements(y)).tolist() == [6, 7, 14, 15, 22, 23, 30, 31]
    with pytest.raises(pc.InvalidTileMapping, match="whole IPUs"):
        graph.create_virtual_graph(4, 12)


def test_replicas_share_the_ipus_equally():
    target = Target.create_ipu_target(16)
    assert Graph(target, replication_factor=4).target.num_tiles == 4 * 1472
    with pytest.raises(pc.GraphReplicationError, match="1, 2, 4, 8, 16"):
        Graph(target, replication_factor=3)


def test_each_replica_knows_its_index():
    graph = new_graph(3)
    index = graph.add_replication_index_constant()
    graph.set_tile_mapping(index, 0)
    assert loaded(graph, Sequence(), index=index).read_tensor("index").tolist() == [0, 1, 2]


def test_a_partly_mapped_tensor_is_named_when_compiling():
    graph = new_graph()
    graph.set_tile_mapping(graph.add_variable(FLOAT, [10], "bias")[:7], 0)
    with pytest.raises(pc.InvalidTileMapping, match="3 of the 10 elements of 'bias'"):
        Engine(graph, Sequence())


@pytest.mark.parametrize("mapping", [8, -1, 0.5, [[(0, 11)]], [[(0, 6)], [(5, 10)]], [[(4, 2)]], [3], "0"])
def test_bad_mappings_name_the_tensor(mapping):
    graph = new_graph()
    with pytest.raises(pc.InvalidTileMapping, match="'bias'"):
        graph.set_tile_mapping(graph.add_variable(FLOAT, [10], "bias"), mapping)


@pytest.mark.parametrize(
    ("type", "values", "error"),
    [
        (pc.UNSIGNED_CHAR, 256, pc.PoplarOverflowError),
        (pc.UNSIGNED_INT, [0, -1, 2, 3, 4, 5], pc.PoplarOverflowError),
        (pc.LONGLONG, 2.0**63, pc.PoplarOverflowError),
        (pc.UNSIGNED_LONGLONG, 2**64, pc.PoplarOverflowError),
        (pc.LONGLONG, -(2**63) - 1, pc.PoplarOverflowError),
        (INT, 1.5, pc.PoplarOverflowError),
        (INT, np.nan, pc.PoplarOverflowError),
        (pc.BOOL, 2, pc.PoplarOverflowError),
        (HALF, 65520.0, pc.PoplarOverflowError),
        (HALF, 70_000, pc.PoplarOverflowError),
        (FLOAT, 1e39, pc.PoplarOverflowError),
        (FLOAT, "one", pc.PoplarTypeError),
        (FLOAT, 1j, pc.PoplarTypeError),
        (FLOAT, [[1, 2], [3]], pc.PoplarTypeError),
        (FLOAT, [1, 2, 3], pc.TensorCreationError),
        (FLOAT, np.ones((3, 2)), pc.TensorCreationError),
        (pc.QUARTER, 1, pc.TensorMetadataError),
    ],
)
def test_constants_that_would_lose_something_are_refused(type, values, error):
    with pytest.raises(error, match="'table'"):
        new_graph().add_constant(type, [2, 3], values, "table")


def test_constants_round_broadcast_and_keep_their_own_copy():
    graph, source = new_graph(), np.arange(3, dtype=np.float32)
    scalar = graph.add_constant(pc.UNSIGNED_LONGLONG, [2, 2], 2**64 - 1)
    graph.set_tile_mapping(scalar, 0)
    tensors = constant(graph, source), constant(graph, [0.1, 65519, np.inf], HALF), scalar
    source[:] = 9
    copied, rounded, broadcast = results(graph, Sequence(), *tensors)
    assert copied.tolist() == [0, 1, 2]
    assert rounded.tolist() == [np.float16(0.1), 65504, np.inf]
    assert broadcast.tolist() == [[2**64 - 1] * 2] * 2


def test_a_large_constant_is_copied_once_for_all_replicas():
    graph, values = new_graph(4, tiles=64), np.ones(2_000_000, np.float32)
    tracemalloc.start()
    table = graph.add_constant(FLOAT, values.shape, values)
    poputil.map_tensor_linearly(graph, table)
    out = variable(graph, [])
    loaded(graph, Copy(table[-1], out)).run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * values.nbytes


def test_copies_that_do_not_fit_name_both_tensors():
    graph = new_graph()
    x = variable(graph, [4], "x")
    with pytest.raises(pc.PoplarTypeError, match=r"'x'.*'y'"):
        Copy(x, variable(graph, [4], "y", HALF))
    with pytest.raises(pc.ControlProgramError, match=r"'x'.*'y'.*4 elements into 5"):
        Copy(x, variable(graph, [5], "y"))
    with pytest.raises(pc.ControlProgramError, match="holds constants"):
        Engine(graph, Copy(x, constant(graph, [1, 2, 3, 4])))
    with pytest.raises(pc.ControlProgramError, match=r"'x'.*more than once"):
        Engine(graph, Copy(x, x[:2].broadcast(2, 0)))
    with pytest.raises(pc.PoplarError, match="'stranger' belongs to another graph"):
        Engine(graph, Copy(x, variable(new_graph(), [4], "stranger")))


def test_types_are_found_by_any_of_their_names():
    assert {pc.as_type(name) for name in ("Float", "float32", np.float32, FLOAT)} == {FLOAT}
    assert pc.as_type(np.uint8) is pc.as_type("unsigned char") is pc.UNSIGNED_CHAR
    with pytest.raises(pc.PoplarTypeError, match=r"float64.*half, float"):
        pc.as_type(np.float64)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda graph, x: x.slice(0, 4 / 2), "integer division is //"),
        (lambda graph, x: x.sub_sample(4 / 2, 0), "integer division is //"),
        (lambda graph, x: x.dim_shuffle([0.0]), "takes integers"),
        (lambda graph, x: graph.create_virtual_graph(5 / 2), "given by integers"),
        (lambda graph, x: graph.set_tile_mapping(x, [[(0, 2.5)], [(2.5, 4)]]), "pairs of integers"),
        (lambda graph, x: graph.set_tile_mapping([x], 0), "needs a Tensor, not list"),
        (lambda graph, x: graph.create_host_read(x, "x"), "needs a Tensor, not str"),
        (lambda graph, x: graph.connect(x, x), "needs a field first"),
        (lambda graph, x: graph.add_vertex("Sum", graph.add_compute_set()), "what add_compute_set gave"),
        (lambda graph, x: pc.concat([x, None]), "needs a Tensor"),
        (lambda graph, x: pc.Engine(pc.Sequence(), graph), "needs a Graph"),
        (lambda graph, x: pc.Engine(graph, pc.Kernel("k", print, [np.ones(2)], [x])), "k needs a Tensor"),
        (lambda graph, x: pc.Call(graph.add_host_function("f", [(FLOAT, 1)], []), [1], []), "needs a Tensor"),
        (lambda graph, x: pc.append(x, 1), "needs a Tensor"),
        (lambda graph, x: graph.set_perf_estimate(x, 1), "what add_vertex gave"),
        (lambda graph, x: graph.get_sorted_contiguous_regions(x, [(0, 9)]), r"\[0, 9\) is outside"),
        (lambda graph, x: loaded(graph, Sequence()).write_tensor(np.ones(4), "x"), "no host write"),
    ],
)
def test_slips_made_in_porting_are_named(mistake, message):
    graph = new_graph()
    with pytest.raises(pc.PoplarError, match=message):
        mistake(graph, variable(graph, [4]))


def test_the_deepest_view_works_and_a_deeper_one_is_refused():
    graph, values = new_graph(), np.arange(6).reshape(2, 3)
    view = variable(graph, [2, 3], value=values)
    for _ in range(64):
        view, values = view.transpose().reshape([2, 3]), values.T.reshape(2, 3)
    assert pickle.loads(pickle.dumps(view)).shape == (2, 3)
    assert results(graph, pc.Sequence(), view)[0].tolist() == values.tolist()
    with pytest.raises(pc.TensorCreationError, match="nests more than 64"):
        view.transpose().reshape([2, 3])
