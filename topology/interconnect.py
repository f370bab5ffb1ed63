"""What a system is made of, and what it says of transfers: their routes, their time and their reach."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from gclsim_core.names import printable
from gclsim_core.units import counted
from topology.builders.ladder import Ladder
from topology.chips import CHIPS, Chip, DeviceSpec
from topology.fit import Fit
from topology.levels import Level
from topology.links import Links
from topology.parameters import IDEAL, OPTIONAL, Parameters, Protocol
from topology.routing import cycles
from topology.routing.all_pairs import AllPairs
from topology.routing.exchange import ExchangeTime, ExchangeTimes, time_exchanges
from topology.routing.reach import RelayedTransfers, next_hop, relay_steps
from topology.routing.router import Router, Routes
from topology.routing.survey import Survey
from topology.routing.tours import along_a_line, candidate_tours, folded
from topology.routing.transfers import checked_transfers, transfer_columns
from topology.wiring import Wiring

__all__ = ["Interconnect"]


_MOST_SEARCHED = 1024  # Devices for which a tour is searched for, where the wiring has one of its own.
_MOST_SEARCHED_PATHS = 2**21  # Those devices times the system's nodes, since the search finds all such paths.
_OFF_THE_LINKS = {*IDEAL, *OPTIONAL}  # The parameters that change no link, and so no route.
_ROUTERS: WeakValueDictionary[object, Router] = WeakValueDictionary()
"""Systems that differ only in what routes ignore share a router, and so its tables."""


@dataclass(frozen=True, eq=False, repr=False)
class Interconnect:
    """The fields of a `System`, and the questions that timing asks of it. `System` adds the what-ifs."""

    name: str
    wiring: Wiring
    parameters: Parameters = IDEAL
    chip: Chip = CHIPS["mk2"]
    default_method: str = "auto"
    protocols: tuple[Protocol, ...] = ()
    protocol: Protocol | None = None
    """The protocol that is in force, if this system is one of another's `protocol_variants`."""
    slowed: tuple[tuple[int, float], ...] = ()
    """(link id, the factor on its rate)."""
    failed_links: tuple[tuple[int, int], ...] = ()
    """The pairs of nodes between which every link has failed."""
    delays: tuple[tuple[int, float], ...] = ()
    """(device, the seconds by which it is late)."""
    fit: Fit | None = None
    """What it was fitted to, if it came from calibration."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", printable(self.name))

    def __reduce__(self) -> tuple[type["Interconnect"], tuple[Any, ...]]:
        return type(self), self._content

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Interconnect):
            return False
        if self._content is not other._content:
            if self._content != other._content:
                return False
            # Caches compare the same two systems very often. Sharing the tuple makes the next time instant.
            vars(other)["_content"] = self._content
        return True

    def __repr__(self) -> str:
        return f"<System {self.name}: {counted(self.num_ipus, self.wiring.word)}>"

    @cached_property
    def _content(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _hash(self) -> int:
        return hash(self._content)

    @property
    def num_ipus(self) -> int:
        """How many devices there are, whether they are IPUs or not."""
        return self.wiring.num_devices

    @property
    def num_nodes(self) -> int:
        """How many devices and switches there are. The devices have the lowest numbers."""
        return self.wiring.num_nodes

    @property
    def ladder(self) -> Ladder | None:
        """A POD's wiring, or None on any other system."""
        return self.wiring if isinstance(self.wiring, Ladder) else None

    @cached_property
    def _values(self) -> dict[str, float]:
        scales = dict(self.protocol.scales if self.protocol else ())
        return {name: float(each.value) * scales.get(name, 1) for name, each in self.parameters.items()}

    @cached_property
    def device(self) -> DeviceSpec:
        """What a device is called here, and what it can compute and hold."""
        return DeviceSpec.of(self.wiring.word, self.chip, self._values)

    @property
    def overlap(self) -> bool:
        """Whether a device computes during its own collectives. An IPU does not."""
        return bool(self._values.get("overlap", self.ladder is None))

    @property
    def levels(self) -> tuple[Level, ...]:
        """The nested parts of the system, innermost first. The last is all of it."""
        return self._router.levels

    @property
    def step_overhead(self) -> float:
        """Seconds that software adds to each step of a collective."""
        return self._values["step_overhead"]

    @property
    def launch_overhead(self) -> float:
        """Seconds that each collective pays once."""
        return self._values.get("launch_overhead", 0.0)

    @property
    def reduction_rate(self) -> float:
        """The bytes of operands that one device reduces in a second."""
        return self._values["reduction_rate"]

    @property
    def late(self) -> Mapping[int, float]:
        """Seconds by which each late device joins a collective, or starts a send."""
        return dict(self.delays)

    @cached_property
    def _router(self) -> Router:
        key = (
            self.wiring,
            tuple(each for each in self._values.items() if each[0] not in _OFF_THE_LINKS),
            self.failed_links,
        )
        return _ROUTERS.setdefault(key, Router(self.wiring, self._values, self.failed_links))

    @cached_property
    def links(self) -> Links:
        """The one-way links, as arrays by link id."""
        links = self._router.links
        if not (self.protocol or self.slowed):
            return links
        rate = links.rate.copy()
        if self.protocol:
            rate = np.minimum(rate * self.protocol.efficiency, self.protocol.rate)
        for link, factor in self.slowed:
            rate[link] *= factor
        return replace(links, rate=rate)

    @property
    def forwards(self) -> np.ndarray:
        """Whether each node passes on traffic that is not for it."""
        return self._router.forwards

    def route(self, sources: ArrayLike, destinations: ArrayLike, via: ArrayLike | None = None) -> Routes:
        """The links that each transfer crosses, its share on each, and its latency.

        Parameters
        ----------
        sources, destinations
            Device numbers. Any pair has a route, whatever the reach.
        via
            A row of link ids for each transfer, in order and padded with -1, which pins it to that route.
            A row that is all -1 leaves the usual route.

        Examples
        --------
        >>> import topology
        >>> pod = topology.system("pod16")
        >>> links, shares, latency = pod.route([0], [3])[0]
        >>> [pod.links.name(link) for link in links]
        ['IPU 0 -> IPU 1 (rung-through)', 'IPU 1 -> IPU 3 (rail)']
        """
        a, b, _, pins = checked_transfers(self.name, self.num_ipus, sources, destinations, 0, via)
        return self._router.route(a, b, pins).spelt_out(len(self.links))

    def exchange(
        self, sources: ArrayLike, destinations: ArrayLike, weights: ArrayLike, via: ArrayLike | None = None
    ) -> ExchangeTime:
        """The hardware's time for transfers that all start together.

        Parameters
        ----------
        sources, destinations, via
            As for `route`. The reach is ignored; `relay` keeps to it.
        weights
            The bytes of each transfer. The result also gives the time for any multiple of them.

        Examples
        --------
        >>> ring = topology.ring(4, bandwidth="1 GB/s", latency="1 us")
        >>> step = ring.exchange([0, 1], [1, 2], 1000)
        >>> topology.format_seconds(step.seconds), topology.format_seconds(step.at(scale=3))
        ('2 us', '4 us')
        """
        return ExchangeTime(self.exchanges(0, sources, destinations, weights, via, count=1))

    def exchanges(
        self,
        steps: ArrayLike,
        sources: ArrayLike,
        destinations: ArrayLike,
        weights: ArrayLike,
        via: ArrayLike | None = None,
        count: int | None = None,
        all_pairs: Iterable[AllPairs] = (),
    ) -> ExchangeTimes:
        """`count` exchanges in one call. Transfer i belongs to the one numbered `steps[i]`, from 0.

        `all_pairs` adds transfers that are too many to list, where `counts_pairs_among` allows. They pay no
        fixed cost of their own, so list at least one of each step's transfers too, with a weight of 0.
        """
        a, b, size, pins = checked_transfers(self.name, self.num_ipus, sources, destinations, weights, via)
        step = np.full(len(a), steps, np.intp)
        fixed = np.zeros(step.max(initial=-1) + 1 if count is None else count)
        if not (moving := a != b).all():
            step, a, b, size = step[moving], a[moving], b[moving], size[moving]
            pins = None if pins is None else pins[moving]
        if np.ndim(barriers := self.wiring.barriers(self._values, a, b)):
            np.maximum.at(fixed, step, self._values["fixed_cost"] + barriers)
        else:
            fixed[step] = self._values["fixed_cost"] + barriers
        routed = self._router.route(a, b, pins)
        for each in all_pairs:
            routes, pairs = self.wiring.all_pairs(self._values, each.groups)
            routed = routed.followed_by(routes)
            step = np.append(step, np.full(len(pairs), each.step))
            size = np.append(size, pairs * each.weight)
        if self.protocol:
            routed = routed._replace(latency=routed.latency + self.protocol.latency)
        return time_exchanges(routed, step, size, fixed, self.links)

    @property
    def limits_reach(self) -> bool:
        """Whether some transfers may need a relay."""
        return self.wiring.limits_reach or bool(self.wiring.non_forwarding)

    def next_hop(
        self, senders: ArrayLike, receivers: ArrayLike, replicas: int | None = None, ipus_per_replica: int = 1
    ) -> np.ndarray:
        """Each receiver if it is within its sender's reach, and otherwise a replica on the way to it.

        Replica r has the `ipus_per_replica` devices from r * ipus_per_replica on. Only the first `replicas`
        are there to relay.
        """
        replicas = replicas or self.num_ipus // ipus_per_replica
        a, b = np.asarray(senders), np.asarray(receivers)
        return next_hop(self.wiring, self._router, a, b, replicas, ipus_per_replica)

    def relay(
        self,
        sources: ArrayLike,
        destinations: ArrayLike,
        nbytes: ArrayLike,
        replicas: int | None = None,
        ipus_per_replica: int = 1,
    ) -> RelayedTransfers:
        """The time and the traffic of transfers between devices that start together and keep to the reach.

        What cannot arrive in one exchange is stored and forwarded by the replicas on the way, as `next_hop`
        chooses them. Each further exchange costs a `step_overhead`.
        """
        a, b, size, _ = checked_transfers(self.name, self.num_ipus, sources, destinations, nbytes, None)
        hop = partial(self.next_hop, replicas=replicas, ipus_per_replica=ipus_per_replica)
        steps, transfers, starts, ends = relay_steps(hop, a, b, ipus_per_replica)
        serving = self.protocols_at(size.max(initial=0))
        variants = [variant for name, variant in self.protocol_variants() if name in serving]
        options = (variant.exchanges(steps, starts, ends, size[transfers]) for variant in variants)
        times = min(options, key=lambda option: option.at().sum())
        hops = len(times.fixed)
        seconds = float(times.at().sum()) + max(hops - 1, 0) * self.step_overhead
        if (a != b).any():
            seconds += self.launch_overhead
        return RelayedTransfers(seconds, *times.link_loads(), hops)

    def exchange_time(self, transfers: Iterable[tuple[int, int, float]]) -> float:
        """Seconds for these (source, destination, bytes) together, relayed where the reach needs it."""
        return self.relay(*transfer_columns(transfers)).seconds

    def tour(self, devices: ArrayLike) -> np.ndarray:
        """A good order for a ring of these devices, as positions in the list. It avoids failed links."""
        return self._tours(np.asarray(devices, np.intp).tobytes())

    @cached_property
    def _tours(self) -> Callable[[bytes], np.ndarray]:
        return lru_cache(maxsize=1024)(self._find_tour)

    def _find_tour(self, packed: bytes) -> np.ndarray:
        members = np.frombuffer(packed, np.intp)

        def ring_step(order: np.ndarray) -> tuple[float, float]:
            """The cost of sending both ways round, rounded so that equal tours tie."""
            step = self.exchange(members[order], members[[np.roll(order, -1), np.roll(order, 1)]], 1)
            return float(f"{step.bandwidth:.9g}"), float(f"{step.latency:.9g}")

        order = self.wiring.tour(members) if len(members) > 2 else np.arange(len(members))
        if order is None or (self.failed_links and len(members) > 2):
            paths = self._router.paths
            tours = [] if order is None else [order]
            if order is None or len(members) <= min(_MOST_SEARCHED, _MOST_SEARCHED_PATHS // self.num_nodes):
                tours += candidate_tours(paths, members)
            if (line := along_a_line(paths, members)) is not None:
                tours.append(folded(line))
            order = min(tours, key=ring_step) if len(tours) > 1 else tours[0]
        order = np.roll(order, -order.argmin()) if len(order) else order
        order.setflags(write=False)
        return order

    def cycles(self, devices: ArrayLike) -> list[np.ndarray]:
        """Orders like `tour`'s that take only direct links, and share none. It is empty past 32 devices."""
        members = np.asarray(devices, np.intp)
        if not 2 < len(members) <= cycles.MOST_DEVICES:
            return []
        return cycles.disjoint_cycles(self._router.links, members, self.route(members[:, None], members))

    def is_tree_among(self, devices: ArrayLike) -> bool:
        """Whether the routes between these devices are those of a tree.

        Such a route climbs to the lowest level that holds both ends by links that depend on the source
        alone, and descends by links that depend on the destination alone.
        """
        return not self.failed_links and self.wiring.is_tree_among(np.asarray(devices, np.intp))

    def counts_pairs_among(self, devices: ArrayLike) -> bool:
        """Whether an all-to-all between these devices can be timed without routing each pair."""
        return not self.failed_links and self.wiring.counts_pairs_among(np.asarray(devices, np.intp))

    def survey(self) -> Survey:
        """A new, empty survey, which finds the few transfers that decide the time of a regular schedule."""
        return Survey(self._router, [variant.links for _, variant in self.protocol_variants()])

    def protocol_variants(self) -> tuple[tuple[str, Self], ...]:
        """Each protocol's name, with the system as it is under that protocol."""
        return self._variants if self.protocols else (("", self),)

    def protocols_at(self, size: float) -> set[str]:
        """The names of the variants that serve a whole array of so many bytes."""
        limit = min((one.up_to for one in self.protocols if size <= one.up_to), default=math.inf)
        return {one.name for one in self.protocols if one.up_to == limit} or {""}

    @cached_property
    def _variants(self) -> tuple[tuple[str, Self], ...]:
        return tuple((one.name, replace(self, protocols=(), protocol=one)) for one in self.protocols)
