"""The search for the quickest way to deal a convolution out to the tiles within a memory budget."""

import functools
import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from gclsim_core.units import ceil_div, counted
from poplar_core.logs import logger
from poplibs_core.poplin.ipu_split import split_between_ipus
from poplibs_core.poplin.tile_work import BATCH, FIELD, INS, OUTS, Expansion, Problem

__all__ = ["Plan", "plan"]

CATEGORIES = ("sync", "exchange", "transform", "compute", "reduce")
MAX_PARTITIONS = 6000  # Past this, the splits that are tried on each axis are spaced more widely.
SHORTLIST = 150  # The quickest partitions, and the smallest, are also tried in several passes.
PASSES = (1, 2, 3, 4, 8, 16, 32, 64)  # Those that are tried on one axis.
MAX_PASSES = 256  # Over all the axes together.

_SERIAL_AXES = [BATCH, OUTS, INS]
_PASS_COUNTS = np.array(
    [(batch, outs, ins) for outs, batch, ins in product(PASSES, repeat=3) if batch * outs * ins <= MAX_PASSES]
).T
"""Each way to take those axes in passes: [axis, way]."""


@dataclass(frozen=True)
class Plan:
    """How one product or convolution is shared among the tiles, and what that costs. Print it to see.

    Axis i of the work is cut into splits[i] pieces, for different tiles. A tile works through its piece in
    passes[i] turns, which needs less memory than taking it all at once.
    """

    problem: Problem
    splits: tuple[int, ...]
    passes: tuple[int, ...]
    expansion: Expansion
    method: str
    """It is "AMP" if the tiles multiply on their matrix units, or "MAC" if on their vector units."""
    breakdown: tuple[int, ...]
    """Estimated cycles in each of CATEGORIES."""
    memory: int
    """Temporary bytes on the fullest tile."""
    ipu_splits: tuple[int, ...]
    """The factor of each of `splits` that is between IPUs."""
    link_cycles: int = 0
    """Estimated, for what crosses between IPUs."""

    @property
    def cycles(self) -> int:
        return sum(self.breakdown) + self.link_cycles

    @property
    def cycles_by_category(self) -> dict[str, int]:
        on_tiles = dict(zip(CATEGORIES, self.breakdown, strict=True))
        return on_tiles | {"links": self.link_cycles} if self.link_cycles else on_tiles

    @property
    def tiles(self) -> int:
        return math.prod(self.splits)

    @property
    def ipus(self) -> int:
        return math.prod(self.ipu_splits)

    def on_tiles(self, figures: np.ndarray) -> np.ndarray:
        """A figure for each of the plan's tiles, IPU by IPU, placed on each IPU's first tiles."""
        placed = np.zeros((self.ipus, self.problem.rates.tiles_per_ipu), figures.dtype)
        placed[:, : self.tiles // self.ipus] = figures.reshape(self.ipus, -1)
        return placed.ravel()

    @property
    def sharers(self) -> int:
        """The number of tiles whose partial sums make up each output."""
        return math.prod(self.splits[axis] for axis in self.problem.summed_axes)

    @property
    def reductions(self) -> int:
        """Passes over the input channels accumulate in place; other passes each end in a reduction."""
        return math.prod(self.passes) // self.passes[INS]

    def __str__(self) -> str:
        problem = self.problem
        dims = range(self.problem.params.num_field_dims)
        names = ["groups", *(("batch", "output channels", "input channels") if dims else "mnk")]
        names += [f"{part} {d}" for part in ("field", "kernel") for d in dims]
        types = f"{problem.params.input_type} inputs, {problem.partials_type} partials"
        lines = [f"Plan: {self.method} on {self.tiles:,} of {problem.rates.tiles:,} tiles, {types}"]
        axes = zip(names, problem.sizes, self.splits, self.ipu_splits, self.passes, strict=True)
        for name, size, split, ipus, passes in axes:
            between = f" ({ipus} between IPUs)" if ipus > 1 else ""
            serial = f", in {passes} passes" if passes > 1 else ""
            lines.append(f"  {name:<18}{size:,} split {counted(split, 'way')}{between}{serial}")
        if dims:
            lines.append(f"  {'expand dims':<18}{self.expansion}")
        parts = ", ".join(f"{name} {n:,}" for name, n in self.cycles_by_category.items() if n)
        lines.append(f"  {'cycles':<18}{self.cycles:,}" + (f" ({parts})" if parts else ""))
        return "\n".join([*lines, f"  {'temporary memory':<18}{self.memory / 1024:,.1f} KiB per tile"])


def _partitions(problem: Problem, ipu_splits: tuple[int, ...]) -> np.ndarray:
    """Ways to split every axis that need no more tiles than each IPU has: [axis, candidate]."""
    tiles = problem.rates.tiles_per_ipu
    grains = ceil_div(np.array(problem.sizes), np.multiply(problem.grains, ipu_splits)).tolist()
    widest = max(problem.kernel_axes, key=grains.__getitem__, default=None)
    limits = [1 if axis in problem.kernel_axes and axis != widest else n for axis, n in enumerate(grains)]
    ratio = 1.05
    while True:
        tried = np.unique(np.round(ratio ** np.arange(math.log(tiles, ratio) + 1)).astype(np.int64))
        splits = np.ones((0, 1), np.int64)
        for count in limits:
            # A split is worth its tiles only if no smaller one gives pieces as short.
            choices = np.unique(ceil_div(np.array(count), ceil_div(np.array(count), tried)))
            old, new = np.nonzero(splits.prod(axis=0)[:, None] * choices <= tiles)
            splits = np.vstack([splits[:, old], choices[new]])
            if splits.shape[1] > MAX_PARTITIONS and ratio < tiles:
                break
        else:
            break
        ratio **= 1.3
    # The spacing leaves tiles idle, so the longest axis also tries taking all that the others leave.
    longest = int(np.argmax(limits))
    filled = splits[:, splits[longest] == 1]
    filled[longest] = ceil_div(limits[longest], ceil_div(limits[longest], tiles // filled.prod(axis=0)))
    return np.hstack([splits, filled]) * np.array(ipu_splits)[:, None]


def _in_passes(problem: Problem, partitions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each partition with each way of taking its batch and channels in turns: the splits, and the passes."""
    ways = np.ones((len(partitions), _PASS_COUNTS.shape[1]), np.int64)
    ways[_SERIAL_AXES] = _PASS_COUNTS
    has_work = np.ones((ways.shape[1], partitions.shape[1]), bool)
    for axis in _SERIAL_AXES:
        grains = ceil_div(problem.sizes[axis], problem.grains[axis])
        # A split between IPUs can exceed a short axis, which then has one pass.
        most_passes = np.maximum(grains // partitions[axis], 1)
        has_work &= ways[axis, :, None] <= most_passes
    way, partition = np.nonzero(has_work)
    return partitions.take(partition, axis=1), ways.take(way, axis=1)


def _estimate(
    problem: Problem, splits: np.ndarray, serial: np.ndarray, expansion: Expansion
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each candidate: its cycles by category, its temporary bytes, and whether it uses the matrix unit.

    They are those of a tile that has the largest piece, and all of the border that its kernel reaches over.
    """
    rates = problem.rates
    params = problem.params
    rank = problem.params.num_field_dims
    piece = [
        np.minimum(np.ceil(size / (cut * grain)) * grain, size)
        for size, grain, cut in zip(problem.sizes, problem.grains, splits * serial, strict=True)
    ]
    stored = params.input_transform.kept(params.input_field_shape)
    dilation = params.input_transform.dilation
    spans = [problem.span(d, piece[FIELD + d], piece[FIELD + rank + d]) for d in range(rank)]
    reach = [np.minimum(np.ceil(spans[d] / dilation[d]), stored[d]) for d in range(rank)]
    work = problem.work(piece, reach, expansion)
    sharers = splits[problem.summed_axes].prod(axis=0)
    passes = serial.prod(axis=0)
    reductions = passes // serial[INS]
    operands = work.inputs + work.weights
    gathered = (sharers > 1) * work.partials
    results = problem.result_bytes(work.partials, sharers)
    elements = math.prod(params.input_shape) + math.prod(params.weights_shape)
    cast = problem.casts_first * elements * rates.operand_size / rates.tiles
    cycles = [  # In the order of CATEGORIES.
        (problem.casts_first + passes + (sharers > 1) * reductions + 1) * rates.sync,
        (passes * operands + reductions * (gathered + results)) / rates.exchange_rate,
        passes * work.transform + rates.pass_cycles(cast),
        passes * work.compute,
        reductions * rates.pass_cycles(gathered),
    ]
    return np.ceil(cycles), np.maximum(operands + work.expanded, gathered) + work.partials, work.uses_amp


def _undominated(cycles: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """The candidates that no other beats in both cycles and memory, quickest first."""
    quickest, smallest = np.argmin(cycles), np.argmin(memory)
    order = np.flatnonzero((memory <= memory[quickest]) & (cycles <= cycles[smallest]))
    order = order[np.lexsort((memory[order], cycles[order]))]
    least = np.minimum.accumulate(memory[order])
    return order[np.diff(least, prepend=np.inf) < 0]


@functools.lru_cache(maxsize=1024)
def _frontier(problem: Problem, expand_on_tile: bool) -> list[Plan]:
    """The plans that no other beats in both cycles and memory, quickest first. Every budget uses these."""
    sizes = problem.sizes
    if 0 in sizes:
        whole = (1,) * len(sizes)
        return [Plan(problem, whole, whole, "none", "nothing", (0,) * len(CATEGORIES), 0, whole)]
    expansions: list[Expansion] = ["none"]
    if any(sizes[axis] > 1 for axis in problem.kernel_axes):
        expansions += ["before exchange", "on tile"] if expand_on_tile else ["before exchange"]
    between_ipus = split_between_ipus(problem)
    partitions = _partitions(problem, between_ipus.ways)
    found = []
    for expansion in expansions:
        cycles, memory, _ = _estimate(problem, partitions, np.ones_like(partitions), expansion)
        shortlist = np.union1d(*np.argsort([cycles.sum(axis=0), memory], kind="stable")[:, :SHORTLIST])
        splits, passes = _in_passes(problem, partitions[:, shortlist])
        cycles, memory, uses_amp = _estimate(problem, splits, passes, expansion)
        for i in _undominated(cycles.sum(axis=0), memory):
            found.append(
                Plan(
                    problem,
                    splits=tuple(splits[:, i].tolist()),
                    passes=tuple(passes[:, i].tolist()),
                    expansion=expansion,
                    method="AMP" if uses_amp[i] else "MAC",
                    breakdown=tuple(map(int, cycles[:, i])),
                    memory=int(memory[i]),
                    ipu_splits=between_ipus.ways,
                    link_cycles=between_ipus.link_cycles,
                )
            )
    return [found[i] for i in _undominated(*np.array([(each.cycles, each.memory) for each in found]).T)]


def plan(problem: Problem, proportion: float, expand_on_tile: bool = False) -> Plan:
    """The quickest plan whose temporaries fit in this proportion of a tile. 0 asks for the smallest."""
    frontier = _frontier(problem, expand_on_tile)
    capacity = problem.rates.bytes_per_tile
    least = frontier[-1].memory
    allowed = proportion
    if proportion == 0:
        return frontier[-1]
    while allowed * capacity < least:
        allowed *= 2
    if allowed != proportion:
        logger("poplin", "POPLIBS").warning(
            "no plan fits availableMemoryProportion=%g; the smallest needs %.3g", proportion, least / capacity
        )
    # A relaxed budget never exceeds the tile while a plan exists that could run.
    return next(each for each in frontier if each.memory <= max(min(allowed, 1) * capacity, least))
