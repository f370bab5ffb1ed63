"""Views against numpy on an array of element numbers."""

import tracemalloc

import numpy as np
import pytest

import poplar_core as pc
from poplar_core import FLOAT, INT, Copy, Sequence, concat
from tests.poplar_core.harness import constant, new_graph, results, variable

SHAPES = [(4, 6), (2, 3, 4), (24,), (5, 3)]


def random_view(rng, pool, depth):
    """A tensor, and the number of each of its elements."""
    if not depth:
        return pool[rng.integers(len(pool))]
    t, a = random_view(rng, pool, depth - 1)
    if not a.ndim:
        return t.expand([0]), a[None]
    d = int(rng.integers(a.ndim))
    before = (slice(None),) * d
    match rng.choice(
        ["slice", "slice", "index", "shuffle", "reshape", "reshape", "concat", "concat", "other"]
    ):
        case "slice":
            low = int(rng.integers(a.shape[d] // 2 + 1))
            high = int(rng.integers(min(low + 1, a.shape[d]) if rng.random() < 0.95 else low, a.shape[d] + 1))
            return t.slice(low, high, d), a[(*before, slice(low, high))]
        case "index" if a.shape[d]:
            key = (*before, int(rng.integers(a.shape[d])), ...)
            return t[key], a[key]
        case "shuffle":
            order = rng.permutation(a.ndim).tolist()
            return t.dim_shuffle(order), a.transpose(order)
        case "reshape" if a.size:
            first = rng.choice([n for n in range(1, a.size + 1) if a.size % n == 0])
            shape = [(-1,), (first, -1)][rng.integers(2)]
            return t.reshape(shape), a.reshape(shape)
        case "concat":
            u, b = random_view(rng, pool, int(rng.integers(depth)))
            shape = list(a.shape)
            shape[d] = 1
            if not (layer := int(np.prod(shape))) or b.size < layer:
                return concat(t.flatten(), u.flatten()), np.r_[a.ravel(), b.ravel()]
            shape[d] = b.size // layer
            size = shape[d] * layer
            u, b = u.flatten()[:size].reshape(shape), b.ravel()[:size].reshape(shape)
            return concat([t, u], d), np.concatenate([a, b], d)
    return [
        (t.reverse(d), np.flip(a, d)),
        (t.sub_sample(2, d), a[(*before, slice(None, None, 2))]),
        (t.broadcast(2, d), np.concatenate([a, a], d)),
        (t.upsample(2, d), np.repeat(a, 2, d)),
        (t.dim_roll(d), np.moveaxis(a, d, 0)),
    ][rng.integers(5)]


def tiles_of(graph, tensor):
    tiles = np.full(tensor.size, -1)
    for tile, intervals in enumerate(graph.get_tile_mapping(tensor)):
        for begin, end in intervals:
            tiles[begin:end] = tile
    return tiles


def map_to(graph, tensor, tiles):
    graph.set_tile_mapping(tensor, [[(i, i + 1) for i in np.flatnonzero(tiles == t)] for t in range(8)])


@pytest.mark.parametrize("seed", range(8))
def test_views_read_write_and_map_the_elements_that_numpy_does(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        graph, pool, total = new_graph(), [], 0
        for shape in SHAPES:
            numbers = total + np.arange(np.prod(shape)).reshape(shape)
            pool.append((variable(graph, shape, type=INT, value=numbers), numbers))
            total += numbers.size
        everything = concat([t.flatten() for t, _ in pool])
        tiles = np.repeat(rng.integers(8, size=total), rng.integers(1, 9, total))[:total]
        map_to(graph, everything, tiles)
        (view, ids), (other, other_ids) = (random_view(rng, pool, int(rng.integers(1, 8))) for _ in "ab")
        unique = len(np.unique(ids)) == ids.size

        assert view.shape == ids.shape
        assert view.contains_aliases() != unique
        assert view.intersects_with(other) == np.isin(ids, other_ids).any()
        assert graph.tile_elements(view).tolist() == np.bincount(tiles[ids].ravel(), minlength=8).tolist()
        assert tiles_of(graph, view).tolist() == tiles[ids].ravel().tolist()

        seen, expected = graph.clone(view), np.arange(total)
        program = Sequence(Copy(view, seen))
        if unique:
            expected[ids] = -1 - np.arange(ids.size).reshape(ids.shape)
            program.add(Copy(constant(graph, expected[ids], INT), view))
            tiles[ids] = np.sort(rng.integers(8, size=ids.size)).reshape(ids.shape)
            map_to(graph, view, tiles[ids].ravel())
        graph.set_tile_mapping(other, 3)
        tiles[other_ids] = 3
        assert tiles_of(graph, everything).tolist() == tiles.tolist()
        got, after = results(graph, program, seen, everything)
        np.testing.assert_array_equal(got, ids)
        np.testing.assert_array_equal(after, expected)


def test_views_of_a_huge_tensor_cost_no_memory_per_element():
    graph = new_graph(tiles=1472)
    tracemalloc.start()
    x, y = variable(graph, [10_000, 10_000]), variable(graph, [10_000, 10_000])
    view = concat([x.transpose(), y[::2].broadcast(2, 0)], 1)[100:9000]
    copy = graph.clone(view)
    assert graph.tile_elements(copy).sum() == view.size
    graph.set_tile_mapping(x.transpose(), graph.layout(y))
    assert not concat(x.flatten(), y.flatten())[7:-7].contains_aliases()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_a_slice_of_a_concat_is_a_plain_view_again():
    graph = new_graph()
    x, y = variable(graph, [3, 4], "x"), variable(graph, [5], "y")
    assert concat(x.flatten(), y)[13:].is_contiguous()
    assert concat(list(x.flatten().slices([(0, 5), (5, 12)]))).is_contiguous()
    assert pc.append(x, y[:4]).shape == (4, 4)


def test_clones_of_views_of_clones_keep_each_elements_tile():
    rng = np.random.default_rng(1)
    for _ in range(150):
        graph = new_graph()
        t, tiles = variable(graph, [4, 6, 5]), rng.integers(8, size=(4, 6, 5))
        map_to(graph, t, tiles.ravel())
        for _ in range(4):
            view, tiles = random_view(rng, [(t, tiles)], 2)
            t = graph.clone(view)
        assert graph.tile_elements(t).tolist() == np.bincount(tiles.ravel(), minlength=8).tolist()
        assert tiles_of(graph, t).tolist() == tiles.ravel().tolist()


def test_long_chains_of_clones_stay_cheap_and_can_be_sliced():
    graph = new_graph()
    first = turned = rolled = variable(graph, [16, 16])
    for _ in range(600):
        turned, rolled = (
            graph.clone(turned.transpose()),
            graph.clone(concat(rolled, rolled.transpose()))[8:24],
        )
    assert graph.layout(turned) is graph.layout(first)
    assert graph.tile_elements(rolled[5]).sum() == 16


def test_a_slice_that_was_just_mapped_follows_later_mappings():
    graph = new_graph()
    x = graph.add_variable(FLOAT, [3, 2])
    for view, tile, expected in [(x[1], 5, [5, 5]), (x[:, 0], 2, [2, 5]), (x[1], 4, [4, 4]), (x, 7, [7, 7])]:
        graph.set_tile_mapping(view, tile)
        assert tiles_of(graph, x[1]).tolist() == expected


def test_copying_part_of_a_vector_into_a_matrix():
    graph = new_graph()
    matrix = variable(graph, [4, 4])
    (got,) = results(graph, Copy(constant(graph, [1, 1.5, 2, 2.5])[:3], matrix.slice([1, 1], [2, 4])), matrix)
    assert got.tolist() == [[0] * 4, [0, 1, 1.5, 2], [0] * 4, [0] * 4]


def test_overlapping_copies_read_before_they_write():
    graph = new_graph()
    x, y = (variable(graph, [3], value=values) for values in ([1, 2, 3], [4, 5, 6]))
    got = results(graph, Sequence(Copy(x[:2], x[1:]), Copy(concat(x, y), concat(y, x))), x, y)
    assert [one.tolist() for one in got] == [[4, 5, 6], [1, 1, 2]]


def test_reinterpret_shows_the_same_bits_even_across_a_concat():
    graph = new_graph()
    x, i = variable(graph, [2], value=[1, -2]), variable(graph, [1], type=INT, value=7)
    (got,) = results(graph, Sequence(), concat(x.reinterpret(INT), i))
    assert got.tolist() == [0x3F800000, -0x40000000, 7]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda x: x[2], pc.PoplarIndexError),
        (lambda x: x[0, 0, 0], pc.PoplarIndexError),
        (lambda x: x.slice(1, 4, 1), pc.PoplarIndexError),
        (lambda x: x.slice(0, 1, 2), pc.PoplarIndexError),
        (lambda x: x.squeeze([0]), pc.PoplarIndexError),
        (lambda x: x.expand([3]), pc.PoplarIndexError),
        (lambda x: x.dim_shuffle([0, 0]), pc.PoplarIndexError),
        (lambda x: x.reshape([4, 2]), pc.TensorCreationError),
        (lambda x: x.reshape([-1, -1, 6]), pc.TensorCreationError),
        (lambda x: x.broadcast_to([4, 3]), pc.TensorCreationError),
        (lambda x: concat(x, x.transpose()), pc.TensorCreationError),
        (lambda x: concat(x, x.reinterpret(INT)), pc.PoplarTypeError),
        (lambda x: x.reinterpret(pc.HALF), pc.PoplarTypeError),
        (lambda x: x.get_metadata(), pc.TensorMetadataError),
        (np.asarray, pc.PoplarTypeError),
    ],
)
def test_bad_views_name_the_tensor(make, error):
    with pytest.raises(error, match="'weights'"):
        make(new_graph().add_variable(FLOAT, [2, 3], "weights"))
