"""Judging a float reduction whose order is not known, by its distance from the exact result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gcl.analysis.reference import exact_reduction
from gcl.calls.call import Call
from gcl.collectives.operators import CollectiveOperator as Op
from gcl.wires.floats import spacing_of
from poplar_core.numbers import widen

__all__ = ["Margins", "columns_of"]

WINDOW = 2**18
"""Elements of all of a group's inputs together that are worked on at once."""
TYPICAL_ERROR, LARGEST_ERROR = 0.5, 4.0
"""The errors that pass, in units of one rank's average contribution. A lost rank makes about 1 or more."""
SURE = 5.0
"""By how many standard errors leaving a rank out must fit the results better, to rule out chance."""
MOST_LOST = 1 / 8
"""The share of the ranks that may be taken for lost. If more seem so, the cause is rounding: a coarse sum
that has grown large is no longer changed by its last terms."""


def columns_of(inputs: np.ndarray) -> Iterator[slice]:
    """Slices that cut the columns of `inputs`, which has a row for each rank, into windows."""
    width = max(WINDOW // len(inputs), 2**10)
    return (slice(start, start + width) for start in range(0, inputs.shape[1], width))


@dataclass
class Margins:
    """How far some results lie from the exact ones. `add` takes in one group's."""

    call: Call
    outside: int = 0
    """Results that no order of rounding could have given."""
    lacks_a_rank: bool = False
    """Whether some group's errors clearly follow the values of a few of its ranks, as if those were lost."""
    _inside: int = 0
    _squares: float = 0.0
    _largest: float = 0.0

    @property
    def tight(self) -> bool:
        """Whether the other results are so near to exact that they cannot have lost a rank."""
        return self._squares <= self._inside * TYPICAL_ERROR**2 and self._largest <= LARGEST_ERROR

    def add(self, inputs: np.ndarray, versions: Sequence[np.ndarray]) -> None:
        """Take in one group: a flat row of inputs for each rank, and each rank's copy of the result."""
        assert self.call.op
        op = self.call.op
        gains = np.zeros((2, len(inputs)))
        with np.errstate(all="ignore"):
            peak = max((self._peak(inputs[:, each]) for each in columns_of(inputs)), default=0.0)
            for columns in columns_of(inputs):
                terms = widen(inputs[:, columns]).astype(np.float64)
                exact = exact_reduction(terms, op)
                allowed = self._allowed(terms, exact, peak)
                contributions = _contributions(op, terms, exact)
                unit = np.abs(contributions).mean(axis=0)
                for version in versions:
                    found = version[columns].astype(np.float64)
                    close = (np.abs(found - exact) <= allowed) & np.isfinite(exact)
                    self._tally(found, exact, close, unit)
                # How much of the last version's error each rank's loss would explain. What all the ranks
                # have in common is taken out first, since rounding's own bias would pass for that.
                error = (found - exact) / unit
                own = (contributions - contributions.mean(axis=0)) / unit
                gain = np.nan_to_num(error**2 - (error + own) ** 2, posinf=0, neginf=0)
                gains += gain.sum(axis=1), (gain**2).sum(axis=1)
        total, squares = gains
        spread = np.sqrt(np.maximum(squares - total**2 / max(inputs.shape[1], 1), 0))
        suspects = np.count_nonzero(total > SURE * spread)
        self.lacks_a_rank |= bool(0 < suspects <= max(MOST_LOST * len(inputs), 1))

    def _tally(self, found: np.ndarray, exact: np.ndarray, close: np.ndarray, unit: np.ndarray) -> None:
        right = close | (found == exact) | (np.isnan(found) & np.isnan(exact))
        self.outside += right.size - int(np.count_nonzero(right))
        errors = (np.abs(found - exact) / unit)[close & (unit > 0) & np.isfinite(unit)]
        self._inside += errors.size
        self._squares += float(errors @ errors)
        self._largest = max(self._largest, errors.max(initial=0))

    def _peak(self, inputs: np.ndarray) -> float:
        """A bound on the partial results, which sets a scaled wire's precision. Without one it is 0."""
        if not (self.call.wire and self.call.wire.block):
            return 0.0
        sizes = self._largest_partials(widen(inputs))
        return float(2 * sizes[np.isfinite(sizes)].max(initial=0))

    def _largest_partials(self, terms: np.ndarray) -> np.ndarray:
        op = self.call.op
        if op is Op.MUL:
            return exact_reduction(np.maximum(abs(terms), 1), op)
        if op in (Op.MIN, Op.MAX):
            return abs(terms).max(axis=0)
        return exact_reduction(abs(terms), Op.SQUARE_ADD if op is Op.SQUARE_ADD else Op.ADD)

    def _allowed(self, terms: np.ndarray, exact: np.ndarray, peak: float) -> np.ndarray:
        """The most that rounding in any order can move each result."""
        call, ranks, dtype = self.call, len(terms), self.call.tensors[0].dtype
        roundings = []  # How often, and how finely.
        if call.op not in (Op.MIN, Op.MAX):
            working = np.promote_types(np.float32, f"f{dtype.itemsize}") if call.op is Op.MEAN else dtype
            reference = np.dtype(np.float64)
            roundings += [(ranks, spacing_of(working)), (ranks, spacing_of(reference))]
        if call.op is Op.MEAN or call.wire:
            roundings.append((1, spacing_of(dtype)))
        if call.wire:
            # A product's errors all multiply, so its rounded operands count as well as its partial results.
            hops = {Op.MIN: 1, Op.MAX: 1, Op.MUL: 2 * ranks}.get(call.op or Op.ADD, ranks)
            whole_spacings = 1 if call.wire.seed is None else 2
            roundings.append((hops * whole_spacings, call.wire.spacing(peak)))
        # Rounding to nearest is off by half a spacing at most.
        relative = np.expm1(sum(count * spacing.relative / 2 for count, spacing in roundings))
        absolute = sum(2 * ranks * spacing.absolute for _, spacing in roundings)
        if call.op in (Op.MIN, Op.MAX):
            return relative * abs(exact) + absolute
        sizes = self._largest_partials(terms)
        if call.op is Op.MUL:  # What an underflow loses, the other factors may then magnify.
            return relative * abs(exact) + absolute * sizes
        if call.op is Op.MEAN:
            return relative * sizes / ranks + absolute
        allowed = relative * sizes + absolute
        if not (call.wire and call.wire.block):  # Small whole numbers add up with no rounding at all.
            whole = (terms == np.rint(terms)).all(axis=0)
            allowed[whole & (sizes <= min(2 / spacing.relative for _, spacing in roundings))] = 0
        return allowed


def _contributions(op: Op, terms: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """How much each result would change if each rank were left out. A minimum or maximum has no such unit."""
    if op is Op.MUL:
        return exact - exact / terms
    if op in (Op.MIN, Op.MAX):
        return np.zeros_like(terms)
    if op is Op.MEAN:
        return terms / len(terms)
    return terms * terms if op is Op.SQUARE_ADD else terms
