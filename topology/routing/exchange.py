"""The hardware's time for exchanges. An exchange is a set of transfers that all start together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from topology.links import Links
from topology.routing.drain import drain_slopes
from topology.routing.envelopes import Envelopes
from topology.routing.router import Routed
from topology.routing.traffic import LinkTraffic

__all__ = ["ExchangeTime", "ExchangeTimes", "time_exchanges"]


@dataclass(frozen=True, eq=False)
class ExchangeTimes:
    """Many exchanges, or steps. Each takes its `fixed` seconds plus the largest of its `lines`."""

    fixed: np.ndarray
    lines: Envelopes
    _traffic: LinkTraffic
    _first_class: np.ndarray
    _links: int

    def at(self, scale: float = 1.0) -> np.ndarray:
        """The seconds of each step, with every weight multiplied by `scale`."""
        return self.fixed + self.lines.at(scale)

    def link_bytes(self, repeats: ArrayLike = 1) -> np.ndarray:
        """What every link carries in all, if each step runs so many times."""
        return self._repeated(repeats).link_bytes(self._links)

    def link_loads(self, repeats: ArrayLike = 1) -> tuple[np.ndarray, np.ndarray]:
        """As `link_bytes`, for only the links that carry anything: their ids, and their bytes."""
        return self._repeated(repeats).link_loads(self._links)

    def _repeated(self, repeats: ArrayLike) -> LinkTraffic:
        traffic, times = self._traffic, np.asarray(repeats)
        if times.size > 1:
            times = np.repeat(times, np.diff(self._first_class))[traffic.label]
        return traffic._replace(amount=traffic.amount * times)


class ExchangeTime:
    """One exchange. With its weights multiplied by s, it takes `fixed + max(latencies + slopes * s)`."""

    def __init__(self, times: ExchangeTimes) -> None:
        self._times = times
        self.fixed = float(times.fixed[0])
        self.latencies = times.lines.latencies
        self.slopes = times.lines.slopes

    def at(self, scale: float) -> float:
        """The seconds that it takes, with every weight multiplied by `scale`."""
        return self.fixed + float((self.latencies + self.slopes * scale).max())

    @property
    def seconds(self) -> float:
        """The time that it takes, if the weights are bytes."""
        return self.at(1.0)

    @property
    def latency(self) -> float:
        """The seconds along its longest route."""
        return float(self.latencies[0])

    @property
    def bandwidth(self) -> float:
        """The seconds for which the busiest link is busy."""
        return float(self.slopes[-1])

    @cached_property
    def link_bytes(self) -> np.ndarray:
        """The bytes that each link carries, by link id."""
        return self._times.link_bytes()

    def link_loads(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids of the links that carry anything, and their bytes."""
        return self._times.link_loads()


def time_exchanges(
    routed: Routed, steps: np.ndarray, weights: np.ndarray, fixed: np.ndarray, links: Links
) -> ExchangeTimes:
    """Transfer i belongs to step `steps[i]`. `fixed` has an entry for each step, the empty ones too."""
    first, latencies, labels = _latency_classes(steps, len(fixed), routed.latency)
    traffic = routed.traffic(weights, labels)
    lines = Envelopes.of_lines(first, latencies, drain_slopes(traffic, first, links))
    return ExchangeTimes(fixed, lines, traffic, first, len(links))


def _latency_classes(
    steps: np.ndarray, count: int, latency: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each step's first class, each class's latency, and each transfer's class. An empty step has one."""
    if not len(latency) or (latency == latency[0]).all():
        latencies = np.zeros(count)
        latencies[steps] = latency
        return np.arange(count + 1), latencies, steps
    rising = np.sort(latency)  # A plain np.unique first imports numpy.ma, which takes longer than most jobs.
    rising = rising[np.concatenate([[True], rising[1:] > rising[:-1]])]
    kinds = len(rising)
    rank = kinds - 1 - rising.searchsorted(latency)
    if count == 1:
        return np.array([0, kinds]), rising[::-1], rank
    busy = np.bincount(steps, minlength=count) > 0
    keys = np.concatenate([steps * kinds + rank, np.flatnonzero(~busy) * kinds])
    classes, labels = np.unique(keys, return_inverse=True)
    step, rank = np.divmod(classes, kinds)
    latencies = np.where(busy[step], rising[::-1][rank], 0.0)
    return step.searchsorted(np.arange(count + 1)), latencies, labels[: len(steps)]
