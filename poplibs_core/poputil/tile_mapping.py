"""Spreading tensors evenly over tiles, and asking how they are spread."""

from collections.abc import Sequence as Many
from itertools import pairwise
from math import prod
from numbers import Integral
from typing import Any
from zlib import crc32

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core import Graph, Interval, InvalidTileMapping, Target, Tensor, TileLayout, Type, as_type
from poplar_core.graph.tiles import TileMapping, even_starts
from poplar_core.graph.variables import LEAST_TILE_BYTES
from poplar_core.overloads import alternative, is_a
from poplar_core.tensors.tensor import as_shape, as_tensor
from poplibs_core.poputil.call import names_a_type

__all__ = [
    "calc_linear_tile_mapping",
    "calc_linear_tile_mapping_and_new_offset",
    "choose_mapping_offset",
    "dim_is_split_over_ipus",
    "dim_is_split_over_tiles",
    "get_tile_imbalance",
    "inv_transform_tile_index",
    "map_tensor_linearly",
    "map_tensor_linearly_with_offset",
    "transform_tile_index",
]


def _grains(target: Target, type: Type | None, least: Any, grain: Any) -> tuple[int, int]:
    """The grain and the minimum for a tile, with the type's defaults."""
    if type is not None:
        grain = target.get_vector_width(type) if grain is None else grain
        least = LEAST_TILE_BYTES // type.size if least is None else least
    if not isinstance(grain, Integral) or not isinstance(least, Integral) or grain < 1 or least < 0:
        raise InvalidTileMapping(
            f"cannot map in grains of {grain} with at least {least} elements a tile; "
            "both are integers, a grain at least 1 and the minimum at least 0"
        )
    return int(grain), int(least)


def _walk(offset: int, ascending_order: bool) -> tuple[int, int]:
    """The first tile, and the step to each next one."""
    if not isinstance(offset, Integral) or not isinstance(ascending_order, bool | np.bool_):
        raise InvalidTileMapping(
            f"the tensor is followed by an offset and a bool, not by {offset!r} and {ascending_order!r}; "
            "give a minimum and a grain as min_elements_per_tile= and grain_size="
        )
    return (offset, 1) if ascending_order else (-1 - offset, -1)


def map_tensor_linearly(
    graph: Graph, tensor: Tensor, min_elements_per_tile: int | None = None, grain_size: int | None = None
) -> None:
    """Give the flattened tensor to tiles 0, 1, 2 and so on, in runs that are as equal as they can be.

    Parameters
    ----------
    min_elements_per_tile
        A small tensor uses fewer tiles, so that each has at least this many. The default is 128 bytes' worth.
    grain_size
        Each run is a multiple of this. The default is what a tile handles at once, which is 8 bytes.

    Examples
    --------
    >>> from poplar_core import FLOAT, Graph, Target
    >>> graph = Graph(Target.create_ipu_target(1, "ipu2"))
    >>> x = graph.add_variable(FLOAT, [99])
    >>> map_tensor_linearly(graph, x)
    >>> graph.get_tile_mapping(x)[:4]
    [[(0, 32)], [(32, 66)], [(66, 99)], []]
    """
    _map_in_grains(graph, tensor, min_elements_per_tile, grain_size, 0)


def _map_in_grains(
    graph: Graph, tensor: Tensor, least: Any, grain: Any, offset: int, ascending_order: bool = True
) -> None:
    grains = _grains(graph.target, as_tensor(tensor, "a linear mapping").type, least, grain)
    graph.set_tile_mapping(tensor, graph.linear_layout(tensor.size, *grains, *_walk(offset, ascending_order)))


@alternative(3, lambda rest: not isinstance(rest[0], bool | np.bool_), _map_in_grains)
def map_tensor_linearly_with_offset(
    graph: Graph,
    tensor: Tensor,
    offset: int = 0,
    ascending_order: bool = True,
    *,
    min_elements_per_tile: int | None = None,
    grain_size: int | None = None,
) -> None:
    """`map_tensor_linearly`, from `offset` tiles in: counting up from the first tile, or down from the last.

    As in PopLibs, the minimum and the grain may also come together before `offset`.
    """
    _map_in_grains(graph, tensor, min_elements_per_tile, grain_size, offset, ascending_order)


def _mapping_of_shape(
    graph: Graph | Target,
    shape: Many[int],
    least: Any,
    grain: Any,
    offset: int = 0,
    ascending_order: bool = True,
    type: Type | None = None,
) -> TileMapping:
    target = graph.target if isinstance(graph, Graph) else graph
    size = prod(as_shape(shape, "a linear mapping"))
    edges = [*even_starts(size, *_grains(target, type, least, grain), target.num_tiles).tolist(), size]
    first, step = _walk(offset, ascending_order)
    mapping: TileMapping = [
        [] for _ in range(len(edges) - 1 if (first, step) == (0, 1) else target.num_tiles)
    ]
    for part, (begin, end) in enumerate(pairwise(edges)):
        mapping[(first + step * part) % target.num_tiles].append(Interval(begin, end))
    return mapping


def _mapping_of_type(
    target: Target, shape: Many[int], type: Any, offset: int = 0, ascending_order: bool = True
) -> TileMapping:
    return _mapping_of_shape(target, shape, None, None, offset, ascending_order, as_type(type))


@alternative(2, names_a_type, _mapping_of_type)
@alternative(1, is_a(list | tuple), _mapping_of_shape)
def calc_linear_tile_mapping(
    graph: Graph,
    tensor: Tensor,
    offset: int = 0,
    ascending_order: bool = True,
    *,
    min_elements_per_tile: int | None = None,
    grain_size: int | None = None,
) -> TileMapping:
    """The mapping that `map_tensor_linearly_with_offset` would give.

    In place of the tensor may come `shape, min_elements_per_tile, grain_size` or `shape, type`, and then a
    target will do for the graph.

    Returns
    -------
    The intervals on each tile. A mapping that counts up from tile 0 ends at the last tile that it uses.
    """
    shape = as_tensor(tensor, "a linear mapping").shape
    type = tensor.type
    return _mapping_of_shape(graph, shape, min_elements_per_tile, grain_size, offset, ascending_order, type)


def calc_linear_tile_mapping_and_new_offset(
    graph: Graph, tensor: Tensor, offset: int = 0
) -> tuple[TileMapping, int]:
    """The mapping from tile `offset`, and the tile after the last that it uses."""
    tiles = graph.target.num_tiles
    mapping = calc_linear_tile_mapping(graph, tensor, offset)
    after = (offset + sum(map(len, mapping))) % tiles
    return mapping + [[] for _ in range(tiles - len(mapping))], after


def choose_mapping_offset(num_tiles: int, shape: Many[int], seed: int = 0) -> int:
    """A tile that depends on the shape, so that tensors of different shapes start on different tiles."""
    if num_tiles < 1:
        raise InvalidTileMapping("cannot choose an offset among no tiles")
    return crc32(repr((as_shape(shape, "a mapping"), seed)).encode()) % num_tiles


def transform_tile_index(tile: int, num_tiles: int, offset: int, ascending: bool) -> int:
    """Where a linear mapping with this offset and order puts what would be on `tile`."""
    moved = (tile + offset) % num_tiles
    return moved if ascending else num_tiles - 1 - moved


def inv_transform_tile_index(tile: int, num_tiles: int, offset: int, ascending: bool) -> int:
    """The inverse of `transform_tile_index`."""
    return ((tile if ascending else num_tiles - 1 - tile) - offset) % num_tiles


def _imbalance(mapping: TileMapping, min_elements_per_tile: int = 0, grain_size: int = 1) -> int:
    counts = [sum(end - begin for begin, end in intervals) for intervals in mapping] or [0]
    balanced = max(ceil_div(sum(counts), len(counts)), min_elements_per_tile, grain_size)
    return max(0, max(counts) - balanced)


@alternative(0, is_a(list), _imbalance)
def get_tile_imbalance(
    graph: Graph, tensor: Tensor, min_elements_per_tile: int = 0, grain_size: int = 1
) -> int:
    """How many more elements the fullest tile holds than it would if the tensor were spread evenly.

    An even share is taken to be no less than the minimum, and no less than one grain. A tile mapping may take
    the place of the graph and the tensor.
    """
    return _imbalance(graph.get_tile_mapping(tensor), min_elements_per_tile, grain_size)


def _is_split(graph: Graph, tensor: Tensor, dimension: int, tiles_together: int) -> bool:
    def owners(layout: TileLayout) -> np.ndarray:
        starts, tiles = layout.intervals
        return np.repeat(tiles // tiles_together, np.diff(starts, append=layout.size))

    rolled = tensor.dim_roll(dimension)
    by_element = owners(graph.layout(rolled)).reshape(rolled.shape)
    return bool((by_element != by_element[:1]).any())


def dim_is_split_over_tiles(graph: Graph, tensor: Tensor, dimension: int) -> bool:
    """Whether any two elements that differ only in this dimension lie on different tiles."""
    return _is_split(graph, tensor, dimension, 1)


def dim_is_split_over_ipus(graph: Graph, tensor: Tensor, dimension: int) -> bool:
    """Whether any two elements that differ only in this dimension lie on different IPUs."""
    return _is_split(graph, tensor, dimension, graph.top_level.target.tiles_per_ipu)
