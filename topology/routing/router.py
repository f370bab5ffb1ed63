"""Each transfer's route, whether it is pinned, has a closed form, or must be searched for."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from topology.levels import Level, inferred_levels
from topology.links import Links
from topology.routing.paths import PathRoutes, Paths
from topology.routing.pinned import PinnedRoutes, checked_routes
from topology.routing.runs import RunRoutes
from topology.routing.traffic import LinkTraffic
from topology.wiring import Values, Wiring

__all__ = ["Routed", "Router", "Routes"]

_MOST_TABLED = 1024  # Past so many devices, detours are found only for the destinations that need them.

_Part = tuple[np.ndarray | slice, PathRoutes | PinnedRoutes | RunRoutes]


@dataclass(frozen=True, eq=False)
class Routes:
    """Transfer `transfers[j]` puts the share `shares[j]` of its bytes on the link `links[j]`.

    The entries are in order of transfer and then of link id. `routes[i]` is (links, shares, latency) for
    transfer i.
    """

    transfers: np.ndarray
    links: np.ndarray
    shares: np.ndarray
    latency: np.ndarray
    """Each transfer's seconds along its route. Where the route forks, along the slowest branch."""

    def __len__(self) -> int:
        return len(self.latency)

    def __getitem__(self, transfer: int) -> tuple[np.ndarray, np.ndarray, float]:
        transfer = range(len(self))[transfer]
        own = slice(*self.transfers.searchsorted([transfer, transfer + 1]))
        return self.links[own], self.shares[own], float(self.latency[transfer])


class Routed(NamedTuple):
    """Transfers whose routes are settled: which of them go by each part, and every one's latency."""

    parts: list[_Part]
    latency: np.ndarray

    def traffic(self, weights: np.ndarray, labels: np.ndarray) -> LinkTraffic:
        return LinkTraffic.join(
            [routes.traffic(weights[which], labels[which]) for which, routes in self.parts]
        )

    def followed_by(self, routes: RunRoutes) -> "Routed":
        """The same with further transfers, numbered on from these."""
        # A mask or an open slice would mean something else among more transfers, so parts get numbers.
        numbers = np.arange(len(self.latency) + len(routes.latency))
        ours, theirs = np.split(numbers, [len(self.latency)])
        parts: list[_Part] = [(ours[which], each) for which, each in self.parts]
        return Routed([*parts, (theirs, routes)], np.concatenate([self.latency, routes.latency]))

    def spelt_out(self, links: int) -> Routes:
        """Each route link by link, on a system that has so many links."""
        count = len(self.latency)
        hops = self.traffic(np.ones(count), np.arange(count)).link_by_link()
        keys, merged = np.unique(hops.label * links + hops.start, return_inverse=True)
        transfers, used = np.divmod(keys, max(links, 1))
        return Routes(transfers, used, np.bincount(merged, hops.amount).astype(float), self.latency)


class Router:
    """The routes of a wiring with some links failed. They are static, so a slowed link changes none."""

    def __init__(self, wiring: Wiring, values: Values, failed: tuple[tuple[int, int], ...]) -> None:
        self._wiring = wiring
        self._values = values
        self._failed = failed
        self.paths_among = lru_cache(maxsize=2)(self._paths_among)

    @cached_property
    def links(self) -> Links:
        links = self._wiring.links(self._values)
        failed = links.failed.copy()
        for a, b in self._failed:
            failed[links.between(a, b)] = True
        return replace(links, failed=failed)

    @cached_property
    def forwards(self) -> np.ndarray:
        forwards = np.ones(self._wiring.num_nodes, bool)
        forwards[list(self._wiring.non_forwarding)] = False
        forwards.setflags(write=False)
        return forwards

    @cached_property
    def paths(self) -> Paths:
        return self._paths_without(self.links.failed)

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        if declared := self._wiring.levels():
            return tuple(declared)
        devices, paths = self._wiring.num_devices, self.paths
        if self._failed or self._wiring.non_forwarding:  # Neither changes what the system is made of.
            links = self._wiring.links(self._values)
            paths = Paths(links, self._wiring.link_costs(links), np.ones_like(self.forwards), devices)
        costs = paths.costs_to(np.arange(devices))[:, :devices]
        return tuple(inferred_levels(self.links, paths.used_links(), costs))

    def _paths_among(self, relays: range) -> Paths:
        """The paths that meet no device that does not forward, other than these."""
        barred = ~self.forwards
        barred[relays] = False
        return (
            self._paths_without(self.links.failed | barred[self.links.source]) if barred.any() else self.paths
        )

    def _paths_without(self, unusable: np.ndarray) -> Paths:
        costs = np.where(unusable, 0, self._wiring.link_costs(self.links))
        return Paths(self.links, costs, self.forwards, self._wiring.num_devices)

    @cached_property
    def _failed_ids(self) -> np.ndarray:
        return np.flatnonzero(self.links.failed)

    def route(self, sources: np.ndarray, destinations: np.ndarray, via: np.ndarray | None = None) -> Routed:
        usual = sources != destinations
        parts: list[_Part] = []
        if via is not None and (pinned := (via != -1).any(axis=1)).any():
            ends = sources[pinned], destinations[pinned]
            routes = checked_routes(self._wiring, self.links, self.forwards, *ends, via[pinned])
            parts.append((pinned, routes))
            usual &= ~pinned
        if usual.any():
            parts += self._usual(slice(None) if usual.all() else np.flatnonzero(usual), sources, destinations)
        latency = np.zeros(len(sources))
        for which, part in parts:
            latency[which] = part.latency
        return Routed(parts, latency)

    def _usual(self, which: np.ndarray | slice, sources: np.ndarray, destinations: np.ndarray) -> list[_Part]:
        """The routes of the transfers that are not pinned. Those that meet a failed link get a detour."""
        a, b = sources[which], destinations[which]
        routes = self._wiring.routes(self._values, a, b)
        if routes is None:
            return [(which, self.paths.routes(a, b))]
        if not self._failed or not (cut := routes.using(self._failed_ids)).any():
            return [(which, routes)]
        numbers = np.arange(len(sources))[which]
        detours = self.paths.routes(a[cut], b[cut], few=self._wiring.num_devices > _MOST_TABLED)
        intact = [] if cut.all() else self._usual(numbers[~cut], sources, destinations)
        return [*intact, (numbers[cut], detours)]
