"""One site's part in a reduction whose inputs lie at several. A site is a node, or a single process.

Values pass from site to site as their plan says. A value that is writable belongs to whoever holds it, and
the next sum is made in it. An input is passed on as a read-only view.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gcl.execution.reduction import Reduction
from gclsim_core.ranks.protocol import Buffers
from replicas.transport.reduction_plan import RESULT, SitePlan, SiteRound

__all__ = ["Allocate", "Batches", "PartialSums"]

Batches = dict[int, list[np.ndarray]]
"""Arrays by the site that they go to or come from, in an order that both ends work out."""
Allocate = Callable[[int, np.dtype], np.ndarray]
"""Gives a new flat array of so many elements."""


class PartialSums:
    """The values that a site holds. Call `work` and then `receive` for each round of the plan."""

    def __init__(self, move: Reduction, plan: SitePlan, inputs: Sequence[Any], allocate: Allocate) -> None:
        self._move, self._chunks, self._inputs, self._allocate = move, plan.chunks, inputs, allocate
        self._arithmetic = move.arithmetic
        self._values: dict[tuple[int, int], np.ndarray] = {}
        """The partial sums and the operands that were received, by chunk and place."""
        self.results: dict[int, np.ndarray] = {}
        """The finished chunks."""

    def work(self, turn: SiteRound) -> Batches:
        """Do a round's sums, and return what is to be sent after them."""
        with np.errstate(all="ignore"):
            for chunk, a, b in turn.sums:
                self._add(chunk, a, b)
            for chunk in turn.finishes:
                self._finish(chunk)
            return {site: [self._take(*value) for value in values] for site, values in turn.sends.items()}

    def receive(self, turn: SiteRound, batches: Batches) -> None:
        for site, values in turn.receives.items():
            for (chunk, place), array in zip(values, batches[site], strict=True):
                if place == RESULT:
                    self.results[chunk] = array
                else:
                    self._values[chunk, place] = array

    def deliver(self, results: dict[int, np.ndarray], outputs: Buffers) -> None:
        """Fill the outputs that are not None from finished chunks."""
        for chunk, result in results.items():
            group, span = self._chunks[chunk].group, self._chunks[chunk].span
            self._move.deliver(result, span.start, [outputs[member] for member in group])
        self._move.pad(outputs)

    def _add(self, chunk: int, a: int, b: int) -> None:
        left, right = self._take(chunk, a), self._take(chunk, b)
        if left.flags.writeable:
            out = left
        elif right.flags.writeable:
            out = right
        else:
            out = self._allocate(len(left), left.dtype)
        tree, draws = self._chunks[chunk].tree, self._chunks[chunk].draws
        self._values[chunk, a] = self._arithmetic.add(left, right, out, b in tree.sent_sums, draws.sums[b])

    def _finish(self, chunk: int) -> None:
        result = total = self._take(chunk, 0)
        if not self._arithmetic.plain:
            result = self._allocate(len(total), self._arithmetic.dtype)
            self._arithmetic.finish(total, result, self._chunks[chunk].draws.result)
        self.results[chunk] = result

    def _take(self, chunk: int, place: int) -> np.ndarray:
        """The value that was summed or received here, or else the input at that place."""
        if place == RESULT:
            return self.results[chunk]
        if (chunk, place) in self._values:
            return self._values.pop((chunk, place))
        _, span, operands, tree, draws = self._chunks[chunk]
        piece = self._inputs[operands[place]][span]
        piece.flags.writeable = False
        return self._arithmetic.enter(piece, place in tree.sent_operands, draws.operands[place])
