"""A fixed sparse pattern on the left of a dense matrix: its arithmetic, and its cost on each tile."""

from dataclasses import dataclass

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core import Cost, Graph, Tensor
from poplar_core.engine.replica import Replica
from poplibs_core.poplin.tile_rates import START_CYCLES, rates_of
from poplibs_core.popsparse.storage import Pattern

__all__ = ["SparseProduct", "estimate"]

HALF_RUN = 16  # Products that are summed in float before a half total is rounded, as in a dense matmul.
GATHERED_ELEMENTS = 1 << 17  # Of the dense operand at a time, so that they stay in the cache.
INDEX_BYTES = 2  # That say where a block lies. Assumed.
INDEX_CYCLES = 2  # To read them. Assumed.


@dataclass(frozen=True, eq=False)
class SparseProduct:
    """The arithmetic of a sparse matrix times a dense one.

    In half, each row's total is rounded after every HALF_RUN products, so the blocks are dealt into runs that
    are multiplied one after another. In float there is a single run.
    """

    pattern: Pattern
    """Of the left operand: the stored pattern, or its transpose."""
    runs: list[tuple[Pattern, np.ndarray | slice]]
    """The blocks that are summed between two roundings, and their places among the stored blocks."""
    transposed: bool
    half: bool

    @classmethod
    def of(cls, stored: Pattern, transposed: bool, half: bool) -> "SparseProduct":
        pattern, order = stored.transposed() if transposed else (stored, np.arange(stored.columns.size))
        if not half:
            return cls(pattern, [(pattern, order if transposed else slice(None))], transposed, half)
        rows = pattern.rows
        run = (np.arange(rows.size) - pattern.offsets[rows]) // (HALF_RUN // pattern.block)
        blocks_by_run = np.split(np.argsort(run, kind="stable"), np.cumsum(np.bincount(run))[:-1])
        runs: list[tuple[Pattern, np.ndarray | slice]] = [
            (Pattern.of(pattern.shape, pattern.block, rows[picks], pattern.columns[picks]), order[picks])
            for picks in blocks_by_run
        ]
        return cls(pattern, runs, transposed, half)

    def __call__(self, replica: Replica, values: np.ndarray, dense: np.ndarray, out: np.ndarray) -> None:
        dense = np.ascontiguousarray(dense)
        total = None
        for part, picks in self.runs:
            blocks = values.reshape(-1, part.block, part.block)[picks]
            term = _multiply(part, blocks.mT if self.transposed else blocks, dense)
            total = term if total is None else np.add(term, total, out=term)
            if self.half:
                replica.round_in_place(total)
        out[...] = total


def _multiply(pattern: Pattern, blocks: np.ndarray, dense: np.ndarray) -> np.ndarray:
    """scipy's loop for single elements. For blocks, BLAS is quicker: rows of equal length go as a batch."""
    block = pattern.block
    n = dense.shape[1]
    if block == 1:
        from scipy.sparse import csr_array

        return csr_array((blocks.ravel(), pattern.columns, pattern.offsets), pattern.shape) @ dense
    counts = np.diff(pattern.offsets)
    dense = dense.reshape(pattern.shape[1] // block, block, n)
    result = np.zeros((counts.size, block, n), np.float32)
    for count in np.unique(counts[counts > 0]).tolist() if n else []:
        alike = np.flatnonzero(counts == count)
        step = ceil_div(GATHERED_ELEMENTS, count * block * n)
        for start in range(0, alike.size, step):
            rows = alike[start : start + step]
            picks = pattern.offsets[rows, None] + np.arange(count)
            left = blocks[picks].swapaxes(1, 2).reshape(rows.size, block, -1)
            result[rows] = left @ dense[pattern.columns[picks]].reshape(rows.size, -1, n)
    return result.reshape(pattern.shape[0], n)


def estimate(
    graph: Graph, pattern: Pattern, values: Tensor, dense: Tensor, out: Tensor, proportion: float
) -> Cost:
    """The cost of the quickest grid of tiles whose temporaries fit in this proportion of their memory.

    The grid's rows take bands of the sparse matrix, with about as many blocks in each. Its columns take
    slices of the dense matrix's columns.
    """
    rates = rates_of(graph.target, values.type)
    block = pattern.block
    size = values.type.size
    height, width = (n // block for n in pattern.shape)
    if not out.size:
        return Cost()
    columns = out.size // pattern.shape[0]
    rows = pattern.rows
    filled = min(1, block / rates.amp_depth) * min(1, block / rates.amp_width)
    rate = max(rates.amp_rate * filled, rates.vector_width)
    load = (pattern.offsets[:-1] + np.arange(height)) / (rows.size + height)  # An empty row is still written.
    held = (graph.tile_elements(values) + graph.tile_elements(dense)) * size
    # That a row of blocks has none in a given column.
    log_chance_of_missing = np.log1p(-np.diff(pattern.offsets) / (width + 1e-9))

    def grid(bands: int) -> Cost:
        band = (load * bands).astype(np.int64)
        blocks = np.bincount(band[rows], minlength=bands)[:, None]
        # A band needs only the dense rows that its blocks meet. Counted as if they fell independently.
        needed = width * (1 - np.exp(np.bincount(band, log_chance_of_missing, bands)))
        shares = np.diff(np.linspace(0, columns, min(rates.tiles // bands, columns) + 1).round())
        fixed = blocks * (block * block * size + INDEX_BYTES)
        read = np.ceil(needed)[:, None] * block * size * shares
        written = np.bincount(band, minlength=bands)[:, None] * block * size * shares
        room = np.maximum(proportion * rates.bytes_per_tile - fixed, 1)
        passes = np.clip(np.ceil((read + written) / room), 1, shares)
        cycles = blocks * (block * block * shares / rate + INDEX_CYCLES * passes) + passes * START_CYCLES
        received, sent = (graph.spread(each.ravel()) for each in (fixed + read, written))
        return Cost(
            cycles=graph.spread(np.ceil(cycles).ravel()),
            exchange_bytes=np.maximum(received, held) + np.maximum(sent, graph.tile_elements(out) * size),
            temporary_bytes=graph.spread(np.ceil(fixed + (read + written) / passes).ravel()),
            flops=2 * pattern.num_values * columns,
            syncs=int(passes.max()) + 1,
        )

    def rank(cost: Cost) -> tuple[float, float]:
        excess = max(np.max(cost.temporary_bytes) - proportion * rates.bytes_per_tile, 0)
        exchange = ceil_div(np.max(cost.exchange_bytes), rates.exchange_rate)
        return excess, np.max(cost.cycles) + exchange + (cost.syncs or 0) * rates.sync

    tried = np.unique(np.geomspace(1, min(height, rates.tiles), 16).round().astype(int))
    return min(map(grid, tried.tolist()), key=rank)
