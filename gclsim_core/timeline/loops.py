"""Loops. A short one is unrolled. A long one is run pass by pass until it is steady, and then skipped.

A pass maps the cohorts' clocks to later clocks by sums and maxima, which is a convex map. So if the clocks
gain the same amounts now and after a jump ahead, they gain those amounts in every pass between.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gclsim_core.timeline.graph import OperationGraph
from gclsim_core.timeline.history import History, SkippedPasses
from gclsim_core.timeline.segments import Segment
from gclsim_core.timeline.tasks import TaskMaker

__all__ = ["LongLoop", "Nest", "Outline", "nested", "outline_of", "run_loop"]

_SHORT_LOOP = 1_000  # tasks in all its passes
_UNROLLED_FOR_SHARING = 200_000  # tasks in all loops together, where different passes may meet on a link
_LONGEST_PERIOD = 64  # passes
_MOST_UNSTEADY_PASSES = 2_000
_ROUNDING = 1e-13  # of a clock, in one pass

PASSES_APART = "Links are shared within each pass of a long loop, but not between different passes."
NEVER_STEADY = "A long loop never became steady, so its later passes are given the mean time of earlier ones."


class LongLoop(NamedTuple):
    passes: int
    body: "Outline"


Outline = list[Segment | LongLoop]


class Nest(NamedTuple):
    """A loop as a tree. Its items are ranges of operations, and the loops inside it."""

    first: int
    stop: int
    passes: int
    items: list["range | Nest"]

    def total(self, figure: Callable[[int], int]) -> int:
        """The sum over all its passes of a figure for each operation's number."""
        in_one_pass = sum(
            sum(map(figure, item)) if isinstance(item, range) else item.total(figure) for item in self.items
        )
        return self.passes * in_one_pass


def outline_of(maker: TaskMaker, notes: list[str]) -> Outline:
    """A graph's tasks, cut into segments at its long loops."""
    return _Outliner(maker, notes).outline(nested(maker.graph))


class _Outliner:
    def __init__(self, maker: TaskMaker, notes: list[str]) -> None:
        self._maker = maker
        self._notes = notes
        self._passes_may_meet = bool(maker.graph.loops) and _strangers_share_links(maker)
        needs_unrolling = self._passes_may_meet and not maker.graph.passes_keep_apart
        self._allowance = _UNROLLED_FOR_SHARING if needs_unrolling else 0

    def outline(self, loop: Nest) -> Outline:
        """Of one pass."""
        parts = [*self._add(loop.items), self._maker.close()]
        return [part for part in parts if isinstance(part, LongLoop) or len(part)]

    def _add(self, items: list[range | Nest]) -> Outline:
        """What comes after the last long loop is left in the maker's open segment."""
        parts: Outline = []
        for item in items:
            if isinstance(item, range):
                self._maker.add(item)
            elif (size := item.total(self._tasks_of)) <= max(_SHORT_LOOP, self._allowance):
                self._allowance -= size
                self._unroll(item)
            elif item.passes == 1:  # It may have long loops inside it.
                self._maker.fence()
                parts += self._add(item.items)
                self._maker.fence()
            else:
                parts += [self._maker.close(), LongLoop(item.passes, self.outline(item))]
                if self._passes_may_meet:
                    self._notes.append(PASSES_APART)
        return parts

    def _unroll(self, loop: Nest) -> None:
        for _ in range(loop.passes):
            self._maker.fence()
            for item in loop.items:
                if isinstance(item, range):
                    self._maker.add(item)
                else:
                    self._unroll(item)
        self._maker.fence()

    def _tasks_of(self, number: int) -> int:
        return len(self._maker.spread(self._maker.graph.operations[number]).instances)


def nested(graph: OperationGraph) -> Nest:
    """The whole graph as a loop of one pass."""
    outermost: list[Nest] = []
    for first, stop, passes in [*graph.loops, (0, len(graph), 1)]:
        items: list[range | Nest] = []
        end = stop
        while outermost and outermost[-1].first >= first:
            inner = outermost.pop()
            items += [range(inner.stop, end), inner]
            end = inner.first
        items.append(range(first, end))
        outermost.append(Nest(first, stop, passes, [item for item in reversed(items) if item]))
    return outermost[0]


def _strangers_share_links(maker: TaskMaker) -> bool:
    """Whether different cohorts use one link. Otherwise their own fences keep their passes apart."""
    owners = np.full(len(maker.system.links.rate), -1)
    numbers: dict[tuple[int, ...], int] = {}
    distinct = {(one.cost, one.ranks): one for one in maker.graph.operations if one.communicates}
    for operation in distinct.values():
        spread = maker.spread(operation)
        prices = maker.quote(operation.cost, operation.ranks, spread)
        for instance, price in zip(spread.instances, prices, strict=False):
            owner = numbers.setdefault(instance.starters, len(numbers))
            for links in (stage.pattern.links for stage in price.stages if stage.pattern):
                if ((owners[links] != owner) & (owners[links] >= 0)).any():
                    return True
                owners[links] = owner
    return False


RunPass = Callable[[np.ndarray], tuple[np.ndarray, History]]


def run_loop(
    passes: int, run_pass: RunPass, clocks: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, History]:
    """The clocks after a loop, and its history. Its last pass is always one that was run."""
    history: History = []
    recent: list[History] = []  # The passes since the last jump, and the clocks around them.
    marks = [clocks]
    while passes:
        clocks, done = run_pass(marks[-1])
        history += done
        recent.append(done)
        marks.append(clocks)
        passes -= 1
        period = _period(marks)
        if period:
            repeats = _safe_repeats(run_pass, marks, period, most=(passes - 1) // period)
        elif len(recent) >= _MOST_UNSTEADY_PASSES:
            period = len(recent) // 2
            repeats = max(passes - 1, 0) // period
            if repeats:
                notes.append(NEVER_STEADY)
        if period and repeats:
            after = clocks + repeats * (clocks - marks[-1 - period])
            sample = [item for one in recent[-period:] for item in one]
            history.append(SkippedPasses(repeats * period, sample, repeats, clocks, after))
            passes -= repeats * period
            recent = []
            marks = [after]
    return marks[-1], history


def _period(marks: list[np.ndarray]) -> int:
    """The fewest passes in which the clocks gained what they did in as many before, or else 0."""
    periods = np.arange(1, min((len(marks) - 1) // 2, _LONGEST_PERIOD) + 1)
    latest_first = np.array(marks[: -2 * len(periods) - 2 : -1])
    change = latest_first[0] - 2 * latest_first[periods] + latest_first[2 * periods]
    steady = (abs(change) <= _ROUNDING * marks[-1].max()).all(axis=1)
    return int(periods[steady][0]) if steady.any() else 0


def _safe_repeats(run_pass: RunPass, marks: list[np.ndarray], period: int, most: int) -> int:
    """How many periods can be skipped. A cohort that is catching up with another may slow down on the way."""
    gain = marks[-1] - marks[-1 - period]
    repeats = most
    while repeats > 1:
        clocks = marks[-1] + (repeats - 1) * gain
        expected = clocks + gain
        for _ in range(period):
            clocks, _ = run_pass(clocks)
        if (abs(clocks - expected) <= _ROUNDING * (repeats * marks[-1].max() + expected.max())).all():
            return repeats
        repeats //= 2
    return 0
