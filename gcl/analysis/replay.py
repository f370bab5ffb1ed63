"""What a call must give to the bit, worked out apart from the executor so that it can check the executor.

It takes the order of the sums from the verifier's proof, and does each sum by plain numpy. A value that
crosses a link is really encoded and decoded. It shares none of the executor's loops or shortcuts.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gcl.analysis.reference import UFUNCS
from gcl.calls.call import Call
from gcl.collectives.declarations import Holding
from gcl.collectives.operators import CollectiveOperator as Op
from gcl.execution.draws import draw_number
from gcl.schedules.sums import ReductionOrder, SumTree
from poplar_core.numbers import convert, is_narrow, widen

__all__ = ["marking_overflows", "replay_copies", "replay_sums"]

BATCH = 2**15
"""Elements that are worked on at once, which bounds the memory that a replay takes."""
_MEAN_SUMS_IN = {"float16": "float32", "bfloat16": "float64", "float32": "float64", "float64": "longdouble"}


class _Partial(NamedTuple):
    """A row for each of some stretches of the tensor that are summed by the same tree."""

    values: np.ndarray
    lowest: np.ndarray
    """For each row, the lowest rank that has contributed."""
    terms: int


def marking_overflows(call: Call) -> Call:
    """The same call with NaN for an overflow. A second run by it finds the overflows that clamping hides."""
    return replace(call, settings=replace(call.settings, nanoo=True))


def replay_sums(call: Call, order: ReductionOrder, inputs: np.ndarray) -> np.ndarray:
    """The whole result of one group's reduction, from a flat row of inputs for each of its ranks."""
    result = np.empty(inputs.shape[1], inputs.dtype)
    if call.wire:
        call = replace(call, wire=call.wire.for_tensors(inputs, squared=call.op is Op.SQUARE_ADD))
    with np.errstate(all="ignore"):
        for tree, length, chunks, starts in _batches(call, order):
            operands = sliding_window_view(inputs, length, axis=1)
            sums = _evaluate(call, tree, operands, order.operands[chunks].T, starts)
            for start, row in zip(starts.tolist(), sums, strict=True):
                result[start : start + length] = row
    return result


def _batches(call: Call, order: ReductionOrder) -> Iterator[tuple[SumTree, int, np.ndarray, np.ndarray]]:
    """Stretches that have one tree and one length: each one's chunk, and where it starts."""
    (chunking,) = call.chunkings(len(order.operands))
    longest = _stretch_length(call, chunking.chunk)
    alike = defaultdict(list)
    for chunk, (first, stop) in enumerate(pairwise(chunking.edges.tolist())):
        for start in range(first, stop, longest):
            alike[int(order.tree_of[chunk]), min(longest, stop - start)].append((chunk, start))
    for (tree, length), stretches in alike.items():
        rows = max(BATCH // length, 1)
        for first in range(0, len(stretches), rows):
            chunks, starts = np.array(stretches[first : first + rows]).T
            yield order.trees[tree], length, chunks, starts


def _stretch_length(call: Call, message: int) -> int:
    """About a batch, in whole blocks of a message of so many elements."""
    block = call.wire.block_length(message) if call.wire and call.wire.block else 1
    return max(BATCH // block, 1) * block


def _evaluate(
    call: Call, tree: SumTree, operands: np.ndarray, ranks: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    assert call.op
    op, dtype, nanoo = call.op, operands.dtype, call.settings.nanoo is not False
    working = dtype if call.accumulator is None else call.accumulator
    if op is Op.MEAN and working == dtype:
        working = np.dtype(_MEAN_SUMS_IN[dtype.name])

    def arrived(partial: _Partial, sent: bool) -> _Partial:
        draws = draw_number(partial.lowest, partial.terms, starts)
        return partial._replace(values=_over_the_wire(call, partial.values, draws)) if sent else partial

    def operand(place: int) -> _Partial:
        values = convert(operands[ranks[place], starts], working)
        if op is Op.SQUARE_ADD:
            values = _rounded(np.multiply, values, values, nanoo)
        return arrived(_Partial(values, ranks[place], 1), place in tree.sent_operands)

    partials: dict[int, _Partial] = {}
    for a, b in tree.sums:
        left, right = (partials.pop(place) if place in partials else operand(place) for place in (a, b))
        values = _rounded(UFUNCS[op], left.values, right.values, nanoo)
        total = _Partial(values, np.minimum(left.lowest, right.lowest), left.terms + right.terms)
        partials[a] = arrived(total, b in tree.sent_sums)
    values = (partials.get(0) or operand(0)).values
    return convert(widen(values) / len(ranks) if op is Op.MEAN else values, dtype, nanoo=nanoo)


def _rounded(operation: np.ufunc, left: np.ndarray, right: np.ndarray, nanoo: bool) -> np.ndarray:
    if not is_narrow(left.dtype):
        return operation(left, right)
    x, y = widen(left), widen(right)
    wide = operation(x, y)
    # bfloat16 can overflow float32 itself, which must not pass for an infinite input.
    if (infinite := np.isinf(wide)).any():
        overflowed = infinite & np.isfinite(x) & np.isfinite(y)
        wide[overflowed] = np.copysign(np.finfo(np.float32).max, wide[overflowed])
    return convert(wide, left.dtype, nanoo=nanoo)


def _over_the_wire(call: Call, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    if call.wire is None:
        return values
    return call.wire.decode(call.wire.encode(values, draw=draws, nanoo=call.settings.nanoo is not False))


def replay_copies(call: Call, inputs: np.ndarray) -> np.ndarray:
    """One group's inputs, with each piece that crosses a link as it is decoded there."""
    collective, ranks = call.collective, len(inputs)
    if call.wire is None or ranks == 1 or not inputs.size:
        return inputs
    dealt = collective.transposes or collective.scatters
    pieces = inputs.reshape(ranks, ranks if dealt else 1, -1).copy()
    length = pieces.shape[-1]
    longest = _stretch_length(call, length)
    with np.errstate(all="ignore"):
        for giver in (rank for rank in range(ranks) if collective.gives(rank, call.root)):
            if collective.after is Holding.AT_ROOT and giver == call.root:
                continue
            sent = np.flatnonzero(np.arange(ranks) != giver) if dealt else np.array([0])
            for start in range(0, length, longest):
                stretch = giver, sent, slice(start, start + longest)
                draws = draw_number(giver, 1, sent * length + start)
                pieces[stretch] = _over_the_wire(call, pieces[stretch], draws)
    return pieces.reshape(inputs.shape)
