"""Which random draw each stochastic rounding takes.

A draw's number says which value is rounded and where in the tensors it lies, and nothing of who does the
work or when. So every back end, and every way to share the work out, gives the same bits.
"""

from typing import Any, NamedTuple

import numpy as np

from gcl.schedules.sums import SumTree

__all__ = ["NO_DRAWS", "Draws", "draw_number", "draws_of"]

_POSITION_BITS, _RANK_BITS = 36, 14
"""Past these, numbers wrap around: two roundings may then share a draw, but results still repeat."""


def draw_number(lowest: Any, terms: Any, position: Any) -> np.ndarray:
    """The draw for the element at `position` of a sum of `terms` ranks' inputs, the least being `lowest`.

    Those two name the sum, since no other with as many terms has that rank in it.
    """
    value = np.left_shift(terms, _RANK_BITS, dtype=np.int64) + lowest
    return np.add(value << _POSITION_BITS, position).astype(np.uint64)


class Draws(NamedTuple):
    """The first draw of each value of a tree. Where values have several rows, so has each entry."""

    operands: np.ndarray
    """By place."""
    sums: np.ndarray
    """By the place of a sum's right side."""
    result: np.ndarray


_ZEROS = np.broadcast_to(np.uint64(0), 2**31)
NO_DRAWS = Draws(_ZEROS, _ZEROS, _ZEROS[0])
"""For rounding to nearest."""


def draws_of(tree: SumTree, ranks: np.ndarray, position: Any) -> Draws:
    """The draws of a tree's values, from the element at `position` on.

    `ranks` says whose operand is at each place. If values have several rows, it has a column for each row,
    and `position` has an entry for each.
    """
    lowest, terms = list(ranks), [1] * len(ranks)
    lowest_of_sum, terms_of_sum = np.zeros_like(ranks), np.zeros_like(ranks)
    for a, b in tree.sums:
        lowest_of_sum[b] = lowest[a] = np.minimum(lowest[a], lowest[b])
        terms_of_sum[b] = terms[a] = terms[a] + terms[b]
    return Draws(
        operands=draw_number(ranks, 1, position),
        sums=draw_number(lowest_of_sum, terms_of_sum, position),
        result=draw_number(0, len(ranks), position),
    )
