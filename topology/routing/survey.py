"""Finding the few transfers that decide the time of steps that are made of the same flows.

A pipeline has many steps that differ only in which flows take part. Links that carry the same of every flow
drain together in every such step, so one of them can stand for the rest, and only the transfers that cross
it need be timed. On a regular system, that leaves a few hundred transfers out of millions.
"""

from collections.abc import Sequence

import numpy as np

from topology.links import Links
from topology.routing.router import Router
from topology.routing.traffic import LinkTraffic, without_crumbs

__all__ = ["Survey", "fingerprints"]


def fingerprints(*columns: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of 8-byte numbers. Sums of these tell sets of rows apart."""
    mixed = np.array([0x9E3779B97F4A7C15], np.uint64)
    for column in columns:
        mixed = column.view(np.uint64) ^ mixed
        mixed *= np.uint64(0xBF58476D1CE4E5B9)
        mixed ^= mixed >> np.uint64(31)
    return mixed


class Survey:
    """A record of what crosses each link. Flows, each of some transfers of one size, are added in turn."""

    def __init__(self, router: Router, variants: Sequence[Links]) -> None:
        """Links are alike only if they are so in each of `variants`, such as under each protocol."""
        self._router = router
        self._links = router.links
        self._variants = variants
        self._flows: list[tuple[int, LinkTraffic]] = []
        self._change = np.zeros(len(router.links) + 1, np.uint64)

    def add(self, sources: np.ndarray, destinations: np.ndarray) -> None:
        """Route a flow, and add a hash of each of its transfers to every link that the transfer crosses."""
        count = len(sources)
        routed = self._router.route(sources, destinations)
        traffic = routed.traffic(np.ones(count), np.arange(count))
        marks = fingerprints(np.array([len(self._flows)]), routed.latency)[traffic.label]
        shares = traffic.amount
        if (shares == 1).all():
            shares = np.broadcast_to(1.0, shares.shape)
        else:
            marks = fingerprints(marks, shares)
        np.add.at(self._change, traffic.start, marks)
        np.subtract.at(self._change, traffic.stop, marks)
        label, start, stop = (column.astype(np.int32) for column in traffic[:3])  # Millions are kept.
        self._flows.append((count, LinkTraffic(label, start, stop, shares)))

    def decisive(self) -> list[np.ndarray]:
        """For each flow, whether each of its transfers crosses a link that stands for others."""
        columns = (column for links in self._variants for column in (links.rate, links.latency))
        marks = fingerprints(self._change[:-1].cumsum(), *columns)
        differs = np.flatnonzero(np.concatenate([[True], marks[1:] != marks[:-1]]))
        chosen = differs[np.unique(marks[differs], return_index=True)[1]]
        chosen_before = np.bincount(chosen + 1, minlength=len(self._links) + 1).cumsum()
        masks = []
        for count, traffic in self._flows:
            masks.append(np.zeros(count, bool))
            masks[-1][traffic.label[chosen_before[traffic.stop] > chosen_before[traffic.start]]] = True
        return masks

    def link_bytes(self, sizes: np.ndarray) -> np.ndarray:
        """What every link carries in all, if each transfer of flow f has `sizes[f]` bytes."""
        change = np.zeros(len(self._links) + 1)
        for flow in np.flatnonzero(sizes).tolist():
            _, start, stop, share = self._flows[flow][1]
            np.add.at(change, start, amount := share * sizes[flow])
            np.subtract.at(change, stop, amount)
        return without_crumbs(change[:-1].cumsum())
