"""Bytes on links, kept as runs of consecutive link ids, so that a long route costs no more than a short."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gclsim_core.ragged import ragged_ranges

__all__ = ["LinkTraffic", "without_crumbs"]


def without_crumbs(load: np.ndarray) -> np.ndarray:
    """Set to 0, in place, the rounding errors that a running sum along the links leaves on idle ones."""
    load[load < load.max(initial=0) * 1e-13] = 0
    return load


class LinkTraffic(NamedTuple):
    """Run i puts `amount[i]` on each link from `start[i]` up to, but not including, `stop[i]`."""

    label: np.ndarray
    """Whose the run is: the number of a transfer, or of a class of transfers."""
    start: np.ndarray
    stop: np.ndarray
    amount: np.ndarray

    @classmethod
    def on_links(cls, label: np.ndarray, link: np.ndarray, amount: np.ndarray) -> "LinkTraffic":
        return cls(label, link, link + 1, amount)

    @classmethod
    def join(cls, parts: Sequence["LinkTraffic"]) -> "LinkTraffic":
        if not parts:
            return cls.on_links(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def runs(self) -> int:
        return len(self.label)

    @property
    def hops(self) -> int:
        """The links in all the runs."""
        return int(self.stop.sum() - self.start.sum())

    def select(self, which: np.ndarray | slice) -> "LinkTraffic":
        return LinkTraffic(*(column[which] for column in self))

    def link_by_link(self) -> "LinkTraffic":
        """The same traffic in runs of one link."""
        if self.hops == self.runs:
            return self
        run, link = ragged_ranges(self.start, self.stop - self.start)
        return LinkTraffic.on_links(self.label[run], link, self.amount[run])

    def table(self, labels: int, links: int) -> np.ndarray:
        """The load on each link, in a row for each label. With one row, the labels are ignored."""
        cells, row = labels * (links + 1), self.label * (links + 1) if labels > 1 else 0
        change = np.bincount(row + self.start, self.amount, cells).astype(float, copy=False)
        if self.hops == self.runs:
            return change.reshape(labels, -1)[:, :-1]
        # Add each amount where its run starts, take it off where it stops, and sum along.
        change -= np.bincount(row + self.stop, self.amount, cells)
        return without_crumbs(change.reshape(labels, -1).cumsum(axis=1)[:, :-1])

    def link_bytes(self, links: int) -> np.ndarray:
        """The load on every link."""
        return self.table(1, links)[0]

    def link_loads(self, links: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids of the links that carry anything, and the load on each."""
        if 8 * self.hops > links:
            load = self.link_bytes(links)
            used = np.flatnonzero(load)
            return used, load[used]
        hops = self.select(self.amount > 0).link_by_link()
        used, which = np.unique(hops.start, return_inverse=True)
        return used, np.bincount(which, hops.amount).astype(float, copy=False)
