"""A graph's tiles: its replicas, its virtual graphs, and the mapping of tensors to tiles."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from numbers import Integral
from operator import index
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core.errors import (
    GraphReplicationError,
    InvalidMachineModel,
    InvalidTileMapping,
    PoplarIndexError,
)
from poplar_core.graph.contents import Contents
from poplar_core.graph.traffic import TileTraffic, traffic
from poplar_core.target import Target
from poplar_core.tensors.layout import UNMAPPED, TileLayout
from poplar_core.tensors.regions import locate
from poplar_core.tensors.tensor import Tensor, as_tensor
from poplar_core.vertices import VertexRef

__all__ = ["Interval", "TileMapping", "Tiles", "even_starts"]

T = TypeVar("T")


class Interval(NamedTuple):
    """The elements from `begin` up to, but not including, `end`."""

    begin: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.begin

    def __repr__(self) -> str:
        return f"({self.begin}, {self.end})"


TileMapping = list[list[Interval]]
"""For each tile, the half-open intervals of the flattened tensor that lie on it."""


def even_starts(size: int, grain: int, least: int, most_parts: int) -> np.ndarray:
    """Where each part starts, when PopLibs shares `size` elements out in whole grains.

    It makes as many parts as can each have `least` elements, less any that would not shorten the longest.
    """
    grains = ceil_div(size, grain)
    possible = min(most_parts, max(1, grains // max(1, ceil_div(least, grain))))
    parts = ceil_div(grains, max(1, ceil_div(grains, possible)))
    return np.arange(parts) * grains // max(parts, 1) * grain


class Tiles:
    """The part of a `Graph` that knows its tiles, and what lies on each. The other parts build on it."""

    def __init__(self, target: Any, replication_factor: int = 1) -> None:
        """`target` may be a device. Each replica gets an equal share of its IPUs."""
        whole = getattr(target, "target", target)
        if not isinstance(whole, Target):
            raise InvalidMachineModel(f"a graph needs a Target or a device, not {target!r}")
        factors = [n for n in range(1, whole.num_ipus + 1) if whole.num_ipus % n == 0]
        if not isinstance(replication_factor, Integral) or replication_factor not in factors:
            raise GraphReplicationError(
                f"replication factor {replication_factor!r} does not divide the target's {whole.num_ipus} "
                f"IPUs; factors that do: {', '.join(map(str, factors))}"
            )
        self.replication_factor: int = int(replication_factor)
        self.contents: Contents = Contents(whole, self.replication_factor)
        ipus = whole.num_ipus // self.replication_factor
        self.target: Target = whole.create_virtual_target(ipus, whole.tiles_per_ipu)
        """One replica's IPUs, or this virtual graph's part of them."""
        self.tiles: np.ndarray = np.arange(self.target.num_tiles)
        """The top-level graph's number for each of this graph's tiles."""
        self._top_level: Self | None = None  # Never itself, so that a dropped graph is freed at once.
        self._cache: dict[Hashable, Any] = {}
        self._traffic: Callable[..., TileTraffic] = lru_cache(512)(partial(traffic, target=self.target))

    @property
    def top_level(self) -> Self:
        return self._top_level or self

    def get_target(self) -> Target:
        return self.target

    def get_replication_factor(self) -> int:
        return self.replication_factor

    def get_top_level_graph(self) -> Self:
        return self.top_level

    def create_virtual_graph(self, lower: int | Sequence[int], upper: int | None = None) -> Self:
        """A graph on tiles [lower, upper); or, given a count or a list, on those tiles of every IPU."""
        per_ipu, ipus = self.target.tiles_per_ipu, self.target.num_ipus
        given = np.ravel(lower if upper is None else [lower, upper])
        if given.dtype.kind not in "iu":
            raise InvalidTileMapping(f"a virtual graph's tiles are given by integers, not {given.tolist()}")
        if upper is None:
            chosen = given.astype(np.int64) if np.ndim(lower) else np.arange(given[0])
            if not len(chosen) or not np.isin(chosen, range(per_ipu)).all() or len(set(chosen)) < len(chosen):
                raise InvalidTileMapping(f"a virtual graph needs distinct tiles from 0 to {per_ipu - 1}")
            tiles = np.add.outer(np.arange(ipus) * per_ipu, chosen).ravel()
        else:
            begin, end = given.tolist()
            if not 0 <= begin < end <= len(self.tiles):
                message = f"tiles [{lower}, {upper}) are not among this graph's {len(self.tiles)}"
                if self.replication_factor > 1:
                    message += (
                        f"; the device is shared among {self.replication_factor} replicas, "
                        "so count tiles and IPUs on graph.target"
                    )
                raise InvalidTileMapping(message)
            tiles = np.arange(begin, end)
            ipus = (end - 1) // per_ipu - begin // per_ipu + 1
            if ipus > 1 and len(tiles) != ipus * per_ipu:
                raise InvalidTileMapping(
                    f"tiles [{lower}, {upper}) must lie in one IPU, or be whole IPUs of {per_ipu} tiles"
                )
        graph = copy.copy(self)
        graph.target = self.target.create_virtual_target(ipus, len(tiles) // ipus)
        graph.tiles = self.tiles[tiles]
        graph._top_level = self.top_level
        graph._cache = {}
        return graph

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave when this graph was first asked for this key. Layouts make good keys."""
        if (found := self._cache.get(key)) is None:
            found = self._cache[key] = make()
        return found

    def layout(self, tensor: Tensor) -> TileLayout:
        """Its mapping now, in the top-level graph's tiles. Tensors mapped alike often share the object."""
        return self.contents.mappings.get(as_tensor(tensor, "the graph"))

    def tile_elements(self, tensor: Tensor) -> np.ndarray:
        """How many of its elements lie on each of the top-level graph's tiles. Shared, and read-only."""
        return self.layout(tensor).counts(len(self.top_level.tiles))

    def spread(self, per_tile: Any) -> np.ndarray:
        """Figures for this graph's first tiles (or one for them all), over the top-level graph's tiles."""
        result = np.zeros(len(self.top_level.tiles), np.result_type(per_tile))
        result[self.tiles[: len(per_tile)] if np.ndim(per_tile) else self.tiles] = per_tile
        return result

    def traffic(self, source: Tensor, destination: Tensor) -> TileTraffic:
        """What it takes to bring each element of `source` to the tile of its counterpart."""
        repeats = source.size // source.window.distinct() if source.size else 1
        return self._traffic(self.layout(source), self.layout(destination), source.type.size, repeats)

    def make_layout(self, size: int, starts: Any, tiles: Any) -> TileLayout:
        """Intervals that begin at these rising starts, the first of them 0, on these tiles of this graph."""
        tiles = np.asarray(tiles, np.int64)
        if len(tiles) and not 0 <= tiles.min() <= tiles.max() < len(self.tiles):
            raise InvalidTileMapping(f"a layout names tiles outside 0 to {len(self.tiles) - 1}")
        return TileLayout.of(size, np.asarray(starts, np.int64), self.tiles[tiles])

    def linear_layout(self, size: int, grain: int, least: int, offset: int = 0, step: int = 1) -> TileLayout:
        """The parts of `even_starts`, on every `step`-th tile from `offset`."""

        def make() -> TileLayout:
            tiles = len(self.tiles)
            starts = even_starts(size, grain, least, tiles)
            return self.make_layout(size, starts, (offset + step * np.arange(len(starts))) % tiles)

        return self.cached(("linear", size, grain, least, offset, step), make)

    def _tile(self, tile: Any, what: object) -> int:
        if not isinstance(tile, Integral) or not 0 <= int(tile) < len(self.tiles):
            last = len(self.tiles) - 1
            raise InvalidTileMapping(f"cannot map {what} to tile {tile!r}; this graph has tiles 0 to {last}")
        return int(self.tiles[int(tile)])

    def set_tile_mapping(self, what: Tensor | VertexRef, mapping: Any) -> None:
        """Say which tile holds a tensor's elements, or runs a vertex.

        Parameters
        ----------
        mapping
            A tile's number. For a tensor it may also be a list, by tile, of the (begin, end) intervals of the
            flattened tensor that lie there, or a TileLayout.

        Raises
        ------
        InvalidTileMapping
            If the graph has no such tile, or the intervals overlap.
        """
        if isinstance(what, VertexRef):
            what.tile = self._tile(mapping, what)
            return
        as_tensor(what, "set_tile_mapping")
        if isinstance(mapping, Sequence):
            mapping = self._from_intervals(what, mapping)
        elif not isinstance(mapping, TileLayout):
            mapping = TileLayout.on_tile(what.size, self._tile(mapping, what))
        if mapping.size != what.size:
            raise InvalidTileMapping(f"cannot map {what} with a layout of {mapping.size} elements")
        self.contents.mappings.set(what, mapping)

    def _from_intervals(self, tensor: Tensor, mapping: Sequence[Any]) -> TileLayout:
        try:
            rows = [(index(a), index(b), tile) for tile, spans in enumerate(mapping) for a, b in spans]
        except (TypeError, ValueError):
            raise InvalidTileMapping(
                f"the mapping of {tensor} must list (begin, end) pairs of integers by tile"
            ) from None
        starts, ends, tiles = np.array(sorted(row for row in rows if row[0] != row[1]), int).reshape(-1, 3).T
        self._tile(tiles.max(initial=0), tensor)
        if (np.diff(np.r_[0, np.column_stack([starts, ends]).ravel(), tensor.size]) < 0).any():
            raise InvalidTileMapping(
                f"the intervals for {tensor} must not overlap, and must lie in [0, {tensor.size})"
            )
        return TileLayout.on_tile(tensor.size, UNMAPPED).painted([(starts, ends, self.tiles[tiles])])

    def get_tile_mapping(self, what: Tensor | VertexRef, require_complete: bool = True) -> Any:
        """A vertex's tile, or for each tile the intervals of a flattened tensor that lie there.

        Without `require_complete`, what is not on this graph's tiles is left out, or for a vertex is -1.
        """
        layout = TileLayout.on_tile(1, what.tile) if isinstance(what, VertexRef) else self.layout(what)
        if require_complete and not np.isin(layout.tiles, self.tiles).all():
            raise InvalidTileMapping(f"{what} is not wholly mapped to this graph's tiles")
        if isinstance(what, VertexRef):
            return next(iter(np.flatnonzero(self.tiles == what.tile).tolist()), UNMAPPED)
        return self.list_intervals(layout)

    def get_sorted_contiguous_regions(
        self, tensor: Tensor, regions: Sequence[tuple[int, int]]
    ) -> list[list[Interval]]:
        """These intervals of the flattened tensor, sorted into lists that are each one run of memory."""
        for begin, end in regions:
            if not 0 <= begin <= end <= tensor.size:
                raise PoplarIndexError(f"the interval [{begin}, {end}) is outside {tensor}")
        spans = [np.arange(begin, end) for begin, end in regions]
        positions = np.concatenate([np.zeros(0, np.int64), *spans])
        found = []
        for _, which, offsets in locate(tensor, positions) if len(positions) else ():
            order = np.argsort(offsets, kind="stable")
            for run in np.split(positions[which[order]], np.flatnonzero(np.diff(offsets[order]) != 1) + 1):
                pieces = np.split(run, np.flatnonzero(np.diff(run) != 1) + 1)
                found.append([Interval(int(piece[0]), int(piece[-1]) + 1) for piece in pieces])
        return found

    def reorder_to_simplify(self, tensor: Tensor, others: Sequence[Tensor], sort: bool = True) -> None:
        """Poplar may reorder these views' elements, to lighten its compiler's work. Here they stay."""

    def list_intervals(self, layout: TileLayout) -> TileMapping:
        """Those of a layout's intervals that lie on this graph's tiles."""
        mapping: dict[int, list[Interval]] = {tile: [] for tile in self.tiles.tolist()}
        starts, tiles = (column.tolist() for column in layout.intervals)
        for begin, end, tile in zip(starts, [*starts[1:], layout.size], tiles, strict=False):
            mapping.get(tile, []).append(Interval(begin, end))
        return list(mapping.values())
