"""Tile mappings as immutable values, so that tensors that are mapped alike can share one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from gclsim_core.ragged import ragged_ranges
from poplar_core.tensors.windows import Window

__all__ = ["UNMAPPED", "TileLayout"]

UNMAPPED = -1
_DEEPEST = 64  # Layouts that may wait on one another for their intervals; well inside the recursion limit.

Pair = tuple[np.ndarray, np.ndarray]


def _sum_by_tile(tiles: np.ndarray, counts: np.ndarray) -> Pair:
    if len(tiles) == 1:
        return tiles, counts
    totals = np.bincount(tiles + 1, counts).astype(np.int64)
    used = np.flatnonzero(totals)
    return used - 1, totals[used]


def _tidy(starts: np.ndarray, tiles: np.ndarray) -> Pair:
    """Neighbours on one tile become one interval."""
    keep = np.ones(len(tiles), bool)
    keep[1:] = tiles[1:] != tiles[:-1]
    return starts[keep], tiles[keep]


def _cut(edges: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
    """Runs cut at these edges: each piece's run, the edge at or below it, and how far into its run it is."""
    first = np.searchsorted(edges, starts, "right") - 1
    last = np.searchsorted(edges, ends)
    run, edge = ragged_ranges(first, last - first)
    return run, edge, np.maximum(edges[edge] - starts[run], 0)


class TileLayout:
    """The tile of each element of a flattened tensor.

    How many elements each tile holds is always known. The intervals are worked out only when asked for,
    because those of a transposed matrix are as many as its elements, and costs seldom need them.
    """

    def __init__(self, size: int, usage: Pair, pieces: int, find: Callable[[], Pair], depth: int = 0) -> None:
        """`find` works out the intervals. `depth` is how many other layouts it may have to ask in turn."""
        self.size = size
        self.tiles, self.elements = usage
        """The tiles in use, in rising order, and the elements on each."""
        self.pieces = pieces
        """An upper bound on the number of intervals."""
        self._find: Callable[[], Pair] | None = find
        self._depth = depth
        self._views: dict[Window, TileLayout] = {}
        self._origin: tuple[TileLayout, Window] | None = None
        self._counts = np.zeros(0, np.int64)
        if depth > _DEEPEST:
            _ = self.intervals

    @classmethod
    def of(cls, size: int, starts: np.ndarray, tiles: np.ndarray) -> TileLayout:
        """Intervals that begin at these rising starts, the first of them 0, on these tiles."""
        found = _tidy(starts, tiles)
        usage = _sum_by_tile(found[1], np.diff(found[0], append=size))
        return cls(size, usage, len(found[0]), lambda: found)

    @staticmethod
    @lru_cache(1 << 13)
    def on_tile(size: int, tile: int) -> TileLayout:
        starts, tiles, elements = np.array([[0], [tile], [size]])[:, : min(size, 1)]
        return TileLayout(size, (tiles, elements), 1, lambda: (starts, tiles))

    @cached_property
    def intervals(self) -> Pair:
        """Where each interval starts, and its tile."""
        find, self._find, self._depth = self._find, None, 0
        assert find is not None
        return find()

    @property
    def is_complete(self) -> bool:
        return not self.size or self.tiles[0] != UNMAPPED

    def counts(self, num_tiles: int) -> np.ndarray:
        """The elements on every tile, read-only."""
        if len(self._counts) == num_tiles:
            return self._counts
        spare = np.zeros(num_tiles + 1, np.int64)  # The last takes what is unmapped.
        spare[self.tiles] = self.elements
        counts = spare[:-1]
        counts.flags.writeable = False
        if len(self.tiles) * 8 >= num_tiles:  # Those on a few tiles are too many to keep, and quick to make.
            self._counts = counts
        return counts

    def view(self, window: Window) -> TileLayout:
        """The layout of a view of the tensor."""
        size = prod(window.shape)
        if size == self.size and window.is_contiguous():
            return self
        if len(self.tiles) <= 1 or not size:
            return TileLayout.on_tile(size, int(self.tiles[0]) if size else UNMAPPED)
        if window not in self._views:
            self._views[window] = self._view(window, size)
        return self._views[window]

    def _view(self, window: Window, size: int) -> TileLayout:
        if self._origin and (direct := self._origin[1].then(window)):
            return self._origin[0].view(direct)  # So a transpose of a transpose is the layout it began as.
        distinct = window.distinct()
        if distinct == self.size:
            tiles, elements = self.tiles, self.elements
        else:
            starts, tiles = self.intervals
            footprint = window.footprint()
            last = sum((n - 1) * stride for n, stride in footprint.merged()) + footprint.offset
            low, high = starts.searchsorted((footprint.offset, last), "right")
            if low == high:
                return TileLayout.on_tile(size, int(tiles[low - 1]))
            below = footprint.count_below(np.append(starts[low - 1 : high], last + 1))
            tiles, elements = _sum_by_tile(tiles[low - 1 : high], np.diff(below))

        def find() -> Pair:
            edges, owners = self.intervals
            runs, length = window.runs()
            run, edge, into = _cut(edges, runs, runs + length)
            return _tidy(run * length + into, owners[edge])

        dims = window.merged()
        runs = size // dims[-1][0] if dims[-1][1] == 1 else size
        repeats = size // distinct
        pieces = min(size, runs + self.pieces * repeats)
        layout = TileLayout(size, (tiles, elements * repeats), pieces, find, self._depth + 1)
        layout._origin = self, window
        return layout

    @classmethod
    def join(cls, parts: Sequence[TileLayout], rows: int) -> TileLayout:
        """The layout of a `Joined`: these parts side by side, each cut into so many rows."""
        if len(parts) == 1:
            return parts[0]
        size = sum(part.size for part in parts)

        def find() -> Pair:
            starts, tiles = [], []
            left = 0
            for part in parts:
                edges, owners = part.intervals
                width = part.size // rows
                row, edge, into = _cut(edges, np.arange(rows) * width, np.arange(1, rows + 1) * width)
                starts.append(row * (size // rows) + left + into)
                tiles.append(owners[edge])
                left += width
            order = np.argsort(every := np.concatenate(starts), kind="stable")
            return _tidy(every[order], np.concatenate(tiles)[order])

        tiles, elements = np.concatenate([(part.tiles, part.elements) for part in parts], axis=1)
        pieces = sum(part.pieces + rows for part in parts)
        depth = max(part._depth for part in parts)
        return cls(size, _sum_by_tile(tiles, elements), pieces, find, depth + 1)

    def placed(self, window: Window) -> tuple[np.ndarray, ...]:
        """Where a view with this layout puts the elements under it: their intervals' starts, ends, tiles."""
        if len(self.tiles) == 1:
            starts, length = window.footprint().runs()
            return starts, starts + length, self.tiles.repeat(len(starts))
        edges, owners = self.intervals
        runs, length = window.runs()
        positions = np.arange(len(runs)) * length
        run, edge, into = _cut(edges, positions, positions + length)
        starts = runs[run] + into
        return starts, starts + np.diff(positions[run] + into, append=self.size), owners[edge]

    def painted(self, strokes: Sequence[tuple[np.ndarray, ...]]) -> TileLayout:
        """With each of these (starts, ends, tiles) laid over it in turn. Unmapped strokes leave no mark."""
        starts, ends, tiles = (np.concatenate(column) for column in zip(*strokes, strict=True))
        starts, ends, tiles = (column[tiles != UNMAPPED] for column in (starts, ends, tiles))
        old_starts, old_tiles = self.intervals
        edges = np.unique(np.concatenate([old_starts, starts, ends[ends < self.size]]))
        stroke, edge, _ = _cut(edges, starts, ends)
        latest = np.full(len(edges), -1)
        np.maximum.at(latest, edge, stroke)
        result = old_tiles[np.searchsorted(old_starts, edges, "right") - 1]
        result[latest >= 0] = tiles[latest[latest >= 0]]
        return TileLayout.of(self.size, edges, result)

    def transfers(self, destination: TileLayout) -> tuple[np.ndarray, ...]:
        """The source tile, destination tile and length of each piece of a copy to a layout of this size."""
        (ours, sources), (theirs, destinations) = self.intervals, destination.intervals
        edges = np.union1d(ours, theirs)
        sources = sources[np.searchsorted(ours, edges, "right") - 1]
        destinations = destinations[np.searchsorted(theirs, edges, "right") - 1]
        return sources, destinations, np.diff(edges, append=self.size)
