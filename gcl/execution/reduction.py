"""The fused reduction: each chunk is reduced once, in its proven order, straight from the inputs.

Results are made a *window* at a time, and copied from there to the outputs. There are four ways to fill a
window, and all give the same bits: chunk by chunk, which is the plain way; many short chunks at once; all of
a tiny tensor at once; and a compiled loop, for hundreds of ranks.
"""

import sys
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from gcl.execution.arithmetic import Arithmetic
from gcl.execution.copies import GroupedMove
from gcl.execution.draws import NO_DRAWS, Draws, draws_of
from gcl.schedules.chunking import Chunking
from gcl.schedules.sums import ReductionOrder, SumTree
from gclsim_core.ranks.protocol import Buffers
from gclsim_core.units import ceil_div
from poplar_core.numbers import is_narrow

__all__ = ["Reduction"]

WINDOW_BYTES = 2**18
"""Results are made and handed out this much at a time, so that they stay in a core's own cache."""
LEAST_WINDOW_BYTES = 2**14
"""Every window costs a few calls for each input, so it is never narrower than this."""
SHORT_CHUNK_BYTES = 2**11
"""Up to this size a numpy call costs more than its work, so the chunks of a window share each call."""
CONVERSION_FACTOR = 4
"""Each call costs more where operands are converted or sums rounded, so those two sizes grow by this."""
MANY_CHUNKS = 3
"""With more chunks than this in a window, a minimum or maximum first tries one order for them all."""
TINY_ELEMENTS = 2**13
"""Up to so many in all of a group's inputs, one gather puts every element's operands in order."""
LINED_UP_BYTES = 2**22
"""What is lined up at once from all inputs together, to stay in the shared cache."""
COMPILED_RANKS, COMPILED_CHUNK_BYTES = 32, 2**14
"""The compiled loop is the quicker from so many ranks up, on chunks of up to this size."""
WORTH_LOADING_RANKS, WORTH_LOADING_BYTES = 128, 2**26
"""Loading that loop takes about half a second, so only a job of so many ranks and bytes in all does it."""

Reducer = Callable[[int, np.ndarray], None]
"""Fills an array with one group's results from an element on."""


@dataclass(frozen=True, eq=False)
class Reduction(GroupedMove):
    """The move of an all-reduce, a reduce-scatter or a reduce, for one tensor."""

    orders: tuple[ReductionOrder, ...]
    """For each group. Groups that lie alike share one."""
    chunking: Chunking
    arithmetic: Arithmetic
    scatter: bool
    """Whether each rank gets only its own shard."""
    first: int = 0
    """The elements of the call's earlier tensors, after which this one's stochastic roundings draw."""

    def stochastic(self, seed: int) -> Self:
        return replace(self, arithmetic=self.arithmetic.stochastic(seed))

    def draws(self, tree: SumTree, ranks: np.ndarray, start: Any) -> Draws:
        """The random draws for summing these ranks' operands, from element `start` on."""
        return draws_of(tree, ranks, self.first + start) if self.arithmetic.needs_draws else NO_DRAWS

    def perform(self, inputs: Buffers, outputs: Buffers, share: int = 0, shares: int = 1) -> None:
        """A share is a stretch of all the groups' results, laid end to end."""
        elements = self.chunking.elements
        total = elements * len(self.rows)
        begin, end = total * share // shares, total * (share + 1) // shares
        with np.errstate(all="ignore"):
            if begin < end and self.reads_whole_tensors:
                self._fill_groups(inputs, outputs, range(ceil_div(begin, elements), ceil_div(end, elements)))
            elif begin < end:
                self._fill(inputs, outputs, begin, end)
        if share == 0 and self.scatter:
            self.pad(outputs)

    @cached_property
    def reads_whole_tensors(self) -> bool:
        """Whether each result depends on all of its group's inputs, through a scale that they share."""
        return self.arithmetic.wire is not None and self.arithmetic.wire.block == "tensor"

    def _fill_groups(self, inputs: Sequence[Any], outputs: Buffers, groups: range) -> None:
        """Do each group whole, since working in place changes the inputs from which its scale is taken."""
        elements = self.chunking.elements
        for group in groups:
            row = self.rows[group]
            if _any_wanted([outputs[replica] for replica in row]):
                scaled = self.arithmetic.for_tensors(inputs[replica] for replica in row)
                begin = group * elements
                replace(self, arithmetic=scaled)._fill(inputs, outputs, begin, begin + elements)

    def _fill(self, inputs: Sequence[Any], outputs: Buffers, begin: int, end: int) -> None:
        """Make and deliver the results from `begin` to `end`, counted through all the groups."""
        elements = self.chunking.elements
        make_reducer, window = self._tactic(end - begin)
        for group in range(begin // elements, ceil_div(end, elements)):
            row = self.rows[group]
            targets = [outputs[replica] for replica in row]
            if not _any_wanted(targets):
                continue
            reduce = make_reducer(self.orders[group], [inputs[replica] for replica in row])
            start = self._block_start(max(begin - group * elements, 0))
            stop = self._block_start(min(end - group * elements, elements))
            while start < stop:
                result = window[: self._block_start(min(start + len(window), stop)) - start]
                reduce(start, result)
                self.deliver(result, start, targets)
                start += len(result)

    def _tactic(self, count: int) -> tuple[Callable[[ReductionOrder, list[np.ndarray]], Reducer], np.ndarray]:
        """The quickest way to make `count` results, and a window to make them in."""
        dtype, elements, ranks = self.arithmetic.dtype, self.chunking.elements, self.groups.size
        if self._tiny_places:
            return self._tiny, np.empty(elements, dtype)
        length = max(WINDOW_BYTES // dtype.itemsize, self._block)
        if self._compiles(count):
            return self._compiled, np.empty(min(length, elements), dtype)
        scratch = None
        if self._lines_up:
            least = LEAST_WINDOW_BYTES * self._call_cost
            lined_up = max(LINED_UP_BYTES // ranks, least) // dtype.itemsize
            length = min(length, max(lined_up, self._block), elements)
            # Fresh memory costs more than filling it, so every window lines its operands up in the same.
            scratch = np.empty(ranks * (length + 2 * self.chunking.chunk), dtype)
        window = np.empty(min(length, elements), dtype)
        return lambda order, inputs: partial(self._reduce, order, inputs, scratch), window

    def deliver(self, result: np.ndarray, start: int, targets: Buffers) -> None:
        """Hand the finished elements from `start` on to a group's outputs, which come in rank order."""
        stop, shard = start + len(result), self.chunking.shard
        if not self.scatter:
            for target in targets:
                if target is not None and len(target):  # A rank that gets no result has an empty output.
                    target[start:stop] = result
            return
        for rank in range(start // shard, ceil_div(stop, shard)):
            low, high = max(start, rank * shard), min(stop, (rank + 1) * shard)
            if (target := targets[rank]) is not None:
                target[low - rank * shard : high - rank * shard] = result[low - start : high - start]

    def pad(self, outputs: Buffers) -> None:
        """Shards past the end of the tensor hold zeros, whatever the operator."""
        if self.scatter and self.chunking.shard:
            full, rest = divmod(self.chunking.elements, self.chunking.shard)
            for row in self.rows:
                for rank, replica in enumerate(row[full:], full):
                    if (target := outputs[replica]) is not None:
                        target[rest if rank == full else 0 :] = 0

    def _reduce(
        self,
        order: ReductionOrder,
        inputs: Sequence[np.ndarray],
        scratch: np.ndarray | None,
        start: int,
        result: np.ndarray,
    ) -> None:
        """Fill `result` from element `start` on. `scratch` is given if the chunks are short."""
        edges, stop = self.edges, start + len(result)
        chunks = range(bisect_right(edges, start) - 1, bisect_right(edges, stop - 1))
        if self.arithmetic.exact or (self.arithmetic.picks_wide_floats and len(chunks) > MANY_CHUNKS):
            # Where any order will do, there is no need to go chunk by chunk.
            self.arithmetic.reduce(order.trees[0], [array[start:stop] for array in inputs], result)
            # Among floats, the order decides which zero or NaN is picked. If there is one, start again.
            if self.arithmetic.exact or np.abs(result).min() > 0:
                return
        if scratch is not None and len(chunks) > 2:
            self._reduce_short_chunks(order, inputs, scratch, start, result)
            return
        for chunk in chunks:
            low, high = max(edges[chunk], start), min(edges[chunk + 1], stop)
            if low < high:
                tree, ranks = order.trees[order.tree_of[chunk]], order.operands[chunk]
                operands = [inputs[rank][low:high] for rank in ranks.tolist()]
                part = result[low - start : high - start]
                self.arithmetic.reduce(tree, operands, part, self.draws(tree, ranks, low))

    def _reduce_short_chunks(
        self,
        order: ReductionOrder,
        inputs: Sequence[np.ndarray],
        scratch: np.ndarray,
        start: int,
        result: np.ndarray,
    ) -> None:
        """Line up each chunk's operands in its own order. Chunks with one tree are then reduced as one."""
        stop, width = start + len(result), self.chunking.chunk
        edges = self.chunking.edges
        chunks = np.arange(edges.searchsorted(start, "right") - 1, edges.searchsorted(stop))
        chunks = chunks[edges[chunks] < edges[chunks + 1]]
        starts, lengths = edges[chunks] - edges[chunks[0]], edges[chunks + 1] - edges[chunks]
        skipped = start - edges[chunks[0]]
        wanted = slice(skipped, skipped + len(result))
        stack = scratch[: len(inputs) * (starts[-1] + width)].reshape(len(inputs), -1)
        for row, array in zip(stack[:, wanted], inputs, strict=True):
            row[:] = array[start:stop]
        # Every chunk is read at the full width. What a shorter one takes from the next is dropped at the end.
        stretches = _stretches(stack, width)
        in_chunk = np.arange(width) < lengths[:, None]
        tree_of = order.tree_of[chunks]
        if self.arithmetic.wire is None:
            tree_of = order.first_with_same_sums[tree_of]
        reduced = np.empty((len(chunks), width), result.dtype)
        for tree in set(tree_of.tolist()):
            alike = np.flatnonzero(tree_of == tree)
            ranks = order.operands[chunks[alike]].T
            places = ranks * stack.shape[1] + starts[alike]
            operands = stretches[places.ravel()].view(stack.dtype).reshape(*places.shape, width)
            if self._block > 1:  # It must not count towards the scale of the chunk's last block either.
                operands[:, ~in_chunk[alike]] = 0
            part = np.empty_like(operands[0])
            draws = self.draws(order.trees[tree], ranks, edges[chunks[alike]])
            self.arithmetic.reduce(order.trees[tree], operands, part, draws)
            reduced[alike] = part
        result[:] = reduced[in_chunk][wanted]

    def _tiny(self, order: ReductionOrder, inputs: Sequence[np.ndarray]) -> Reducer:
        """One gather puts every element's operands in its own chunk's order, and one tree sums them all."""
        operands = np.concatenate(inputs).take(self._tiny_places[order])

        def reduce(start: int, result: np.ndarray) -> None:
            self.arithmetic.reduce(order.trees[0], operands[:, start : start + len(result)], result)

        return reduce

    @cached_property
    def _tiny_places(self) -> dict[ReductionOrder, np.ndarray]:
        """Where each element's operands lie in a group's joined inputs, if one tree can sum them all."""
        elements, arithmetic = self.chunking.elements, self.arithmetic
        if elements * self.groups.size > TINY_ELEMENTS or arithmetic.wire or arithmetic.needs_draws:
            return {}
        orders = set(self.orders)
        if self.chunking.chunk >= elements or any(order.first_with_same_sums.any() for order in orders):
            return {}
        lengths = np.diff(self.chunking.edges)
        ranks = {order: np.repeat(order.operands.T, lengths, axis=1) for order in orders}
        return {order: (ranks[order] * elements + np.arange(elements)).astype(np.uint16) for order in orders}

    def _compiles(self, elements: int) -> bool:
        """Whether to use the compiled loop. Once it is loaded, smaller jobs use it too."""
        ranks, itemsize = self.groups.size, self.arithmetic.dtype.itemsize
        quicker = ranks >= COMPILED_RANKS and self.chunking.chunk * itemsize <= COMPILED_CHUNK_BYTES
        if not (quicker and self.arithmetic.adds_wide_floats):
            return False
        large = ranks >= WORTH_LOADING_RANKS and ranks * elements * itemsize >= WORTH_LOADING_BYTES
        return large or "gcl.execution.compiled_sums" in sys.modules

    def _compiled(self, order: ReductionOrder, inputs: Sequence[np.ndarray]) -> Reducer:
        from gcl.execution.compiled_sums import CompiledSums

        sums = CompiledSums(order, self.chunking.edges, inputs, self.arithmetic.working)
        return lambda start, result: self.arithmetic.finish(sums.totals(start, len(result)), result)

    def _block_start(self, element: int) -> int:
        """Work is cut only where a wire's block starts, since a scale depends on the whole of its block."""
        if self._block == 1 or element == self.chunking.elements:
            return element
        chunk_start = self.edges[bisect_right(self.edges, element) - 1]
        return element - (element - chunk_start) % self._block

    @cached_property
    def _block(self) -> int:
        """The elements that share a scale, counted from the start of each chunk."""
        wire = self.arithmetic.wire
        return wire.block_length(self.chunking.chunk) if wire and wire.block else 1

    @cached_property
    def edges(self) -> list[int]:
        """Chunk c is the elements from edges[c] to edges[c + 1]."""
        return self.chunking.edges.tolist()

    @cached_property
    def _lines_up(self) -> bool:
        """Whether chunks are so short that they are better reduced together than singly."""
        nbytes = self.chunking.chunk * self.arithmetic.dtype.itemsize
        is_short = nbytes <= SHORT_CHUNK_BYTES * self._call_cost
        return is_short and self.groups.size > 4 and not self.arithmetic.exact

    @property
    def _call_cost(self) -> int:
        """The cost of starting one sum, where a plain numpy call is 1."""
        converts = not self.arithmetic.plain or is_narrow(self.arithmetic.dtype)
        return CONVERSION_FACTOR if converts else 1


def _any_wanted(outputs: Buffers) -> bool:
    return any(output is not None and len(output) for output in outputs)


def _stretches(array: np.ndarray, length: int) -> np.ndarray:
    """A view whose item i is the `length` elements from the i-th on. They overlap, and copy as one value."""
    item = np.dtype((np.void, length * array.itemsize))
    return np.ndarray(array.size - length + 1, item, array.view(np.uint8), strides=(array.itemsize,))
