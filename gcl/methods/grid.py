"""One method within blocks of neighbours and another between the blocks.

Picture the ranks as a grid, with a row for each block and a column for each place in a block. The ranks
of a column are counterparts. The inner method runs along every row, and the outer one down every column.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from gcl.collectives.declarations import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    BROADCAST,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
    Collective,
)
from gcl.groups.layout import Layout
from gcl.methods.method import EVERY_COLLECTIVE, Method
from gcl.schedules.compose import LazySlots, cut_alike, embed, in_sequence, numbered
from gcl.schedules.schedule import Flow, Schedule

__all__ = ["Grid", "GridMethod"]


@dataclass(frozen=True)
class GridMethod(Method):
    """Runs `inner` within each block and `outer` between blocks. A subclass says what a block is."""

    collectives: ClassVar[tuple[Collective, ...]] = EVERY_COLLECTIVE

    inner: Method
    outer: Method
    shares: bool = True
    """Whether an all-reduce sends each rank's share of a block's sum between blocks, or all of it."""

    def split(self, layout: Layout) -> tuple[Layout, Layout]:
        """The layouts of a row and of a column."""
        raise self.unwritten("split")

    def labels(self, layout: Layout) -> tuple[str, str]:
        """The names of the phases within blocks, and between them."""
        return "in-block", "cross-block"

    def serves(self, collective: Collective) -> bool:
        within = REDUCE_SCATTER if collective == ALL_REDUCE and self.shares else collective
        return super().serves(collective) and self.inner.serves(within) and self.outer.serves(collective)

    @property
    def has_halves(self) -> bool:
        return self.shares and self.outer.has_halves

    def worth_trying(self, collective: Collective, layout: Layout) -> bool:
        block, counterparts = self.split(layout)
        phases = (self.inner, block), (self.outer, counterparts)
        return all(method.worth_trying(collective, part) for method, part in phases)

    def reduce_scatter(self, layout: Layout) -> Schedule:
        block, counterparts = self.split(layout)
        inner, outer = self.inner.reduce_scatter(block), self.outer.reduce_scatter(counterparts)
        grid = Grid(inner, outer, self.labels(layout))
        flows = in_sequence(grid.within(inner), grid.across(outer))
        return Schedule(REDUCE_SCATTER, layout.ranks, grid.chunks, flows, grid.scratch)

    def all_gather(self, layout: Layout) -> Schedule:
        block, counterparts = self.split(layout)
        inner, outer = self.inner.all_gather(block), self.outer.all_gather(counterparts)
        grid = Grid(inner, outer, self.labels(layout))
        flows = in_sequence(grid.across(outer), grid.within(inner))
        return Schedule(ALL_GATHER, layout.ranks, grid.chunks, flows, grid.scratch)

    def all_reduce(self, layout: Layout) -> Schedule:
        block, counterparts = self.split(layout)
        outer = self.outer.all_reduce(counterparts)
        if not self.shares:
            inner, outer = cut_alike(self.inner.all_reduce(block), outer)
            grid = Grid(inner, outer, self.labels(layout))
            flows = in_sequence(grid.along_rows(inner), grid.down_columns(outer))
            return Schedule(ALL_REDUCE, layout.ranks, inner.chunks, flows, max(inner.scratch, outer.scratch))
        scatter, gather = self.inner.halves(block)
        grid = Grid(
            replace(scatter, scratch=max(scatter.scratch, gather.scratch)), outer, self.labels(layout)
        )
        flows = in_sequence(grid.within(scatter), grid.across(outer), grid.within(gather))
        return Schedule(ALL_REDUCE, layout.ranks, grid.chunks, flows, grid.scratch)

    def all_to_all(self, layout: Layout) -> Schedule:
        """A piece first goes to the right place in its own block, and waits there in scratch slots."""
        block, counterparts = self.split(layout)
        inner, outer = self.inner.all_to_all(block), self.outer.all_to_all(counterparts)
        grid = Grid(inner, outer, self.labels(layout))
        chunks = grid.chunks
        # Every rank then holds pieces from all places of its block, so each column moves them all.
        within = LazySlots(outer.chunks, partial(_inputs_and_waiting, grid.shape))
        across = LazySlots(inner.chunks, partial(_waiting_and_outputs, grid.shape))
        flows = in_sequence(
            grid.along_rows(inner, slots=within, scratch=3 * chunks),
            grid.down_columns(outer, slots=across, scratch=3 * chunks),
        )
        scratch = chunks + max(inner.scratch * within.spread, outer.scratch * across.spread)
        return Schedule(ALL_TO_ALL, layout.ranks, chunks, flows, scratch)

    def broadcast(self, layout: Layout, root: int) -> Schedule:
        return self._rooted(BROADCAST, layout, root)

    def reduce(self, layout: Layout, root: int) -> Schedule:
        return self._rooted(REDUCE, layout, root)

    def _rooted(self, collective: Collective, layout: Layout, root: int) -> Schedule:
        """A broadcast goes down the root's column and then along the rows. A reduce comes back that way."""
        block, counterparts = self.split(layout)
        root_block, place = divmod(root, block.ranks)
        inner, outer = cut_alike(
            self.inner.schedule(collective, block, place),
            self.outer.schedule(collective, counterparts, root_block),
        )
        grid = Grid(inner, outer, self.labels(layout))
        phases = [grid.down_columns(outer, [place]), grid.along_rows(inner)]
        flows = in_sequence(*(phases[::-1] if collective.reduces else phases))
        return Schedule(
            collective, layout.ranks, inner.chunks, flows, max(inner.scratch, outer.scratch), root
        )

    def scatter(self, layout: Layout, root: int) -> Schedule:
        """The root deals out to its own block, so that every column then shares the work between blocks."""
        block, counterparts = self.split(layout)
        root_block, place = divmod(root, block.ranks)
        inner, outer = self.inner.scatter(block, place), self.outer.scatter(counterparts, root_block)
        grid = Grid(inner, outer, self.labels(layout))
        flows = in_sequence(grid.within(inner, [root_block]), grid.across(outer))
        return Schedule(SCATTER, layout.ranks, grid.chunks, flows, grid.scratch, root)


Which = slice | list[int]
ALL = slice(None)
ChunksShape = tuple[int, int, int, int]


class Grid:
    """Lays an inner and an outer schedule on the ranks, which are `ranks[block, place]`.

    The chunks are numbered by block, place, inner part and outer part, so that shards end in rank order.
    """

    def __init__(self, inner: Schedule, outer: Schedule, labels: tuple[str, str]) -> None:
        self.labels = labels
        self.ranks = np.arange(outer.ranks * inner.ranks).reshape(outer.ranks, inner.ranks)
        self._inner, self._outer = inner, outer

    @property
    def chunks(self) -> int:
        return self._inner.chunks * self._outer.chunks

    @property
    def shape(self) -> ChunksShape:
        inner, outer = self._inner, self._outer
        blocks = 1 if outer.chunks % outer.ranks else outer.ranks  # A tree, say, has no shards.
        return blocks, inner.ranks, self._inner_parts, outer.chunks // blocks

    @property
    def _inner_parts(self) -> int:
        return self._inner.chunks // self._inner.ranks

    @property
    def scratch(self) -> int:
        return max(self._inner.scratch * self._outer.chunks, self._outer.scratch * self._inner_parts)

    def within(self, inner: Schedule, rows: Which = ALL) -> list[Flow]:
        """Along the rows, where a place's shard is that place's chunks of every block."""
        slots = LazySlots(self._outer.chunks, partial(_by_place, self.shape))
        return self.along_rows(inner, rows, slots, self.chunks)

    def across(self, outer: Schedule) -> list[Flow]:
        """Down the columns, each on the chunks of its own place alone."""
        slots = LazySlots(self._inner_parts, partial(_by_block, self.shape))
        return self.down_columns(outer, ALL, slots, self.chunks)

    def along_rows(
        self, inner: Schedule, rows: Which = ALL, slots: LazySlots | None = None, scratch: int = 0
    ) -> list[Flow]:
        """On the whole tensor, or on `slots` as `embed` takes them."""
        return _labelled(embed(inner, self.ranks[rows], slots, scratch), self.labels[0])

    def down_columns(
        self, outer: Schedule, columns: Which = ALL, slots: LazySlots | None = None, scratch: int = 0
    ) -> list[Flow]:
        return _labelled(embed(outer, self.ranks.T[columns], slots, scratch), self.labels[1])


def _by_place(shape: ChunksShape) -> np.ndarray:
    """[one table for all rows, inner chunk, the chunks for which it stands]"""
    blocks, _, _, outer_parts = shape
    return numbered(shape).transpose(1, 2, 0, 3).reshape(1, -1, blocks * outer_parts)


def _by_block(shape: ChunksShape) -> np.ndarray:
    """[column, outer chunk, the chunks for which it stands]"""
    _, places, inner_parts, _ = shape
    return numbered(shape).transpose(1, 0, 3, 2).reshape(places, -1, inner_parts)


def _inputs_and_waiting(shape: ChunksShape) -> np.ndarray:
    """An all-to-all's slots along the rows. Its inputs come first, then its outputs, then those that wait."""
    inputs = _by_place(shape)
    return np.concatenate([inputs, inputs + 2 * inputs.size], axis=1)


def _waiting_and_outputs(shape: ChunksShape) -> np.ndarray:
    """Its slots down the columns."""
    inputs = _by_block(shape)
    slots = np.concatenate([inputs + 2 * inputs.size, inputs + inputs.size], axis=1)
    return slots.transpose(1, 0, 2).reshape(1, slots.shape[1], -1)


def _labelled(flows: tuple[Flow, ...], label: str) -> list[Flow]:
    return [replace(flow, phase=f"{label} {flow.phase}".lstrip()) for flow in flows]
