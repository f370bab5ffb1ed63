"""What a cluster's parameters leave unexplained in one run: a factor on its times, given at a few sizes.

A library switches protocols at thresholds of its own, and may use hardware that the model lacks. Such humps
and dips repeat from run to run, so they are kept for the very job that showed them, and for no other.
"""

import numpy as np

__all__ = ["corrections_for"]

_ROWS_PER_KNOT = 2
_ROWS_WITHOUT = 4  # So many rows earn no knot, since the cluster's own parameters rest on them.
_WORTHWHILE = 0.002  # The fall in mean error for which it is worth having one more knot.
_STRAY = 1.5  # A lone row this much slower than both its neighbours is taken for a disturbance.


def corrections_for(sizes: np.ndarray, ratios: np.ndarray) -> tuple[tuple[int, float], ...]:
    """A few (size, ratio) knots, such that lines between them on logarithmic axes miss the ratios least."""
    x, y = np.log(sizes), _without_strays(np.log(ratios))
    count = len(x)
    misses = abs(y[:, None] - y)
    before, after = np.tril(misses).sum(axis=1), np.triu(misses).sum(axis=1)
    between = np.full((count, count), np.inf)
    for first, last in zip(*np.triu_indices(count, 1), strict=True):
        span, ends = slice(first, last), [first, last]
        between[first, last] = abs(np.interp(x[span], x[ends], y[ends]) - y[span]).sum()

    # For each row: the least error before it if it has the latest knot, and the knots that give that.
    errors, chains = before, [[row] for row in range(count)]
    options: list[tuple[float, list[int]]] = [(abs(y).sum(), [])]
    for _ in range(max((count - _ROWS_WITHOUT) // _ROWS_PER_KNOT, 1)):
        totals = errors + after
        options.append((totals.min(), chains[totals.argmin()]))
        extended = errors[:, None] + between
        chains = [[*chains[previous], row] for row, previous in enumerate(extended.argmin(axis=0))]
        errors = extended.min(axis=0)
    _, knots = min(options, key=lambda option: option[0] / count + _WORTHWHILE * len(option[1]))
    return tuple((int(sizes[row]), float(f"{np.exp(y[row]):.4g}")) for row in knots)


def _without_strays(logs: np.ndarray) -> np.ndarray:
    """A row that is far slower than both its neighbours takes their mean."""
    neighbours = np.maximum(logs[:-2], logs[2:])
    kept = logs.copy()
    kept[1:-1] = np.where(logs[1:-1] > neighbours + np.log(_STRAY), (logs[:-2] + logs[2:]) / 2, logs[1:-1])
    return kept
