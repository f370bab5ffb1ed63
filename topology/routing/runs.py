"""Routes in closed form, as the regular kinds of system give them."""

from typing import NamedTuple

import numpy as np

from topology.routing.traffic import LinkTraffic

__all__ = ["RunRoutes", "Runs"]


class Runs(NamedTuple):
    """Stretches of consecutive link ids, in a column for each transfer. A run may be empty."""

    start: np.ndarray
    stop: np.ndarray
    transfers: np.ndarray | slice = slice(None)
    """The transfer that each column belongs to."""
    share: np.ndarray | float = 1.0
    """The share of the transfer's bytes that each link of the run carries."""

    @classmethod
    def of_links(
        cls, *links: np.ndarray, transfers: np.ndarray | slice = slice(None), share: np.ndarray | float = 1.0
    ) -> "Runs":
        """Each of these transfers crosses its entry of each of `links`."""
        start = np.array(links)
        return cls(start, start + 1, transfers, share)


class RunRoutes(NamedTuple):
    """Where some transfers go, and the seconds that each takes to get there."""

    runs: list[Runs]
    latency: np.ndarray

    def traffic(self, weights: np.ndarray, labels: np.ndarray) -> LinkTraffic:
        parts = []
        for start, stop, transfers, share in self.runs:
            label, amount = labels[transfers], weights[transfers] * share
            for row in zip(start, stop, strict=True):
                used = row[0] != row[1]
                if count := np.count_nonzero(used):
                    part = LinkTraffic(label, *row, amount)
                    parts.append(part if count == len(used) else part.select(used.nonzero()[0]))
        return LinkTraffic.join(parts)

    def using(self, links: np.ndarray) -> np.ndarray:
        """Whether each transfer crosses any of these links, whose ids are in order."""
        found = np.zeros(len(self.latency), bool)
        for start, stop, transfers, _ in self.runs:
            found[transfers] |= (links.searchsorted(stop) > links.searchsorted(start)).any(axis=0)
        return found
