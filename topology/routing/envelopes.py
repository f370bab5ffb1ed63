"""The times of steps as functions of the size: for each step, the largest of a few straight lines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

__all__ = ["Envelopes"]

_PRUNING_ROUNDS = 16  # Pruning only saves time: a hidden line that is left is never the largest.


class Envelopes(NamedTuple):
    """Step k has the lines from `first[k]` up to `first[k + 1]`: one or more, with slopes that rise."""

    first: np.ndarray
    latencies: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of_lines(cls, first: np.ndarray, latencies: np.ndarray, slopes: np.ndarray) -> "Envelopes":
        """Drop the lines that are never the largest. In each step, latencies fall and slopes do not."""
        steps = len(first) - 1
        if len(slopes) == steps:
            return cls(first, latencies, slopes)
        step = np.repeat(np.arange(steps), np.diff(first))
        kept = np.concatenate([[True], (step[1:] != step[:-1]) | (slopes[1:] > slopes[:-1])])
        for _ in range(_PRUNING_ROUNDS):
            step, latencies, slopes = step[kept], latencies[kept], slopes[kept]
            if len(step) < 3:
                break
            # A line is hidden if the next overtakes it no later than it overtakes the one before.
            drop, gain = latencies[:-1] - latencies[1:], slopes[1:] - slopes[:-1]
            hidden = (step[2:] == step[:-2]) & (drop[1:] * gain[:-1] <= drop[:-1] * gain[1:] * (1 + 1e-12))
            if not hidden.any():
                break
            kept = np.concatenate([[True], ~hidden, [True]])
        return cls(step.searchsorted(np.arange(steps + 1)), latencies, slopes)

    @classmethod
    def join(cls, parts: Sequence["Envelopes"]) -> "Envelopes":
        """The steps of all the parts, in turn."""
        lines = np.concatenate([[0], *(np.diff(part.first) for part in parts)])
        latencies = np.concatenate([[], *(part.latencies for part in parts)])
        return cls(lines.cumsum(), latencies, np.concatenate([[], *(part.slopes for part in parts)]))

    def at(self, scale: float) -> np.ndarray:
        """The seconds of each step, with every weight multiplied by `scale`."""
        return np.maximum.reduceat(self.latencies + self.slopes * scale, self.first[:-1])

    def ruling(self, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """The latency and the slope of each step's largest line at this scale."""
        if len(self.slopes) == len(self.first) - 1:
            return self.latencies, self.slopes
        times = self.latencies + self.slopes * scale
        largest = np.flatnonzero(times == np.repeat(self.at(scale), np.diff(self.first)))
        line = largest[largest.searchsorted(self.first[:-1])]
        return self.latencies[line], self.slopes[line]
