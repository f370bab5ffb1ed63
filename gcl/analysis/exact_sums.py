"""The exact sums of some data, and how far rounded sums lie from them. The work goes window by window."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from poplar_core.numbers import widen

__all__ = ["ExactSums", "RoundingErrors"]

WINDOW = 2**16
"""Results that are worked on at once."""


class RoundingErrors(NamedTuple):
    """The fields of an `AccuracyRow` that come from the results alone."""

    median_ulps: float
    max_ulps: float
    relative_error: float
    bias: float
    overflows: int
    flushes: int


class ExactSums:
    """The exact sums or means of some data, as `values`, with a row for each group of `members`.

    With `beyond_float64` it also keeps what float64 rounds away, so that float64 results can be judged.
    """

    def __init__(self, data: np.ndarray, members: np.ndarray, mean: bool, beyond_float64: bool) -> None:
        self._members = members
        self._mean = mean
        self._beyond_float64 = beyond_float64
        self.values = np.empty((len(members), data.shape[1]))
        self._lost = np.empty_like(self.values) if beyond_float64 else np.broadcast_to(0.0, self.values.shape)
        self.ignored = 0
        """The results that are NaN or infinite."""
        for window in self._windows():
            self.values[window], lost = self._sum(data[window])
            if beyond_float64:
                self._lost[window] = lost
            self.ignored += int(np.count_nonzero(~np.isfinite(self.values[window])))

    def error_of_summing(self, data: np.ndarray) -> float:
        """The relative error of the exact sums of other data."""
        norms = _Norms()
        for window in self._windows():
            values, lost = self._sum(data[window])
            _, errors, exact = self._errors(window, values, lost if self._beyond_float64 else 0)
            norms.add(errors, exact)
        return norms.relative_error

    def errors_of(
        self, results: np.ndarray, marked: np.ndarray, ulp: Callable[[np.ndarray], np.ndarray]
    ) -> RoundingErrors:
        """`marked` is `results` with NaN for each overflow. `ulp` gives the gap between floats at a value."""
        norms = _Norms()
        ulps = np.empty(results.size, np.float32)
        overflows = flushes = 0
        for window in self._windows():
            exact, values = self.values[window], widen(results[window])
            usable, errors, due = self._errors(window, values)
            ulps[norms.count : norms.count + len(errors)] = abs(errors) / ulp(exact)[usable]
            norms.add(errors, due)
            overflows += int(np.count_nonzero(np.isfinite(exact) & ~np.isfinite(widen(marked[window]))))
            flushes += int(np.count_nonzero(usable & (values == 0) & (exact != 0)))
        ulps = ulps[: norms.count] if norms.count else np.array([math.nan])
        median, most = float(np.median(ulps, overwrite_input=True)), float(ulps.max())
        return RoundingErrors(median, most, norms.relative_error, norms.bias, overflows, flushes)

    def _windows(self) -> Iterator[tuple[slice, slice]]:
        return (np.s_[:, start : start + WINDOW] for start in range(0, self.values.shape[1], WINDOW))

    def _sum(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's sum, with what float64 loses carried beside it (Knuth's two-sum)."""
        total, lost = np.zeros((2, len(self._members), data.shape[1]))
        for ranks in self._members.T:
            term = widen(data[ranks]).astype(np.float64)
            rounded = total + term
            taken = rounded - total
            lost += (total - (rounded - taken)) + (term - taken)
            total = rounded
        exact = total + lost
        lost -= exact - total
        if not self._mean:
            return exact, lost
        mean = (exact.astype(np.longdouble) + lost) / self._members.shape[1]
        return mean.astype(np.float64), (mean - mean.astype(np.float64)).astype(np.float64)

    def _errors(self, window: Any, values: np.ndarray, lost: Any = 0) -> tuple[np.ndarray, ...]:
        """Which results have an error to measure, and the errors and the exact values of those."""
        exact = self.values[window]
        usable = np.isfinite(exact) & np.isfinite(values)
        errors = (values - exact) + (lost - self._lost[window])
        return usable, errors[usable], exact[usable]


class _Norms:
    """Running totals of errors and of the exact values that they belong to."""

    def __init__(self) -> None:
        self.count = 0
        self._error = self._exact = self._excess = self._magnitudes = 0.0

    def add(self, errors: np.ndarray, exact: np.ndarray) -> None:
        self.count += len(errors)
        self._error = math.hypot(self._error, _norm(errors))
        self._exact = math.hypot(self._exact, _norm(exact))
        self._excess += float((errors * np.sign(exact)).sum())
        self._magnitudes += float(abs(exact).sum())

    @property
    def relative_error(self) -> float:
        return self._share(self._error, self._exact)

    @property
    def bias(self) -> float:
        return self._share(self._excess, self._magnitudes)

    def _share(self, part: float, whole: float) -> float:
        if not self.count:
            return math.nan
        return float(np.divide(part, whole)) if part else 0.0


def _norm(values: np.ndarray) -> float:
    unit = abs(values).max(initial=0)  # Keeps the squares in range.
    return float(unit * np.sqrt(np.square(values / unit).sum())) if unit else 0.0
