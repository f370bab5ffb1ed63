"""An IPU-POD: a ladder of IPU-Links in each rack, and GW-Links between the racks.

Link ids run: rungs, their through shares, rails, links up to gateways, links down from them, GW-Links.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Literal

import numpy as np

from topology.levels import Level, Shape, block_levels
from topology.links import Links, both_ways
from topology.routing.lanes import Lanes
from topology.routing.pinned import PinnedHops
from topology.routing.runs import RunRoutes, Runs
from topology.routing.tours import folded
from topology.wiring import Values, Wiring

__all__ = ["IPUS_PER_MACHINE", "Gateways", "Ladder", "Routing"]

IPUS_PER_MACHINE = 4
_PORTS = 2  # GW-Link ports on a gateway. In a switched system each leads to its own switch.

Routing = Literal["default", "sliding-window", "barley-twist"]
Gateways = Literal["looped", "switched"]


@dataclass(frozen=True)
class Ladder(Wiring):
    """How a POD's IPUs, gateways and racks are joined."""

    domain_size: int
    """IPUs in a rack. IPU i shares a rung with i ^ 1, and rails with i - 2 and i + 2."""
    racks: int = 1
    torus: bool = False
    routing: Routing = "default"
    reach: int | None = None
    """How many rungs away one transfer can go, or None for any distance."""
    gateways: Gateways | None = None
    word: ClassVar[str] = "IPU"

    @property
    def num_gateways(self) -> int:
        """A single rack's gateways carry no traffic between IPUs, so they are left out."""
        return self.domain_size * self.racks // IPUS_PER_MACHINE if self.gateways else 0

    @property
    def _rail(self) -> Lanes:
        return Lanes(self.domain_size // 2, self.torus)

    def node_counts(self) -> dict[str, int]:
        switches = _PORTS if self.gateways == "switched" else 0
        return {"IPU": self.domain_size * self.racks, "gateway": self.num_gateways, "switch": switches}

    def levels(self) -> list[Level]:
        rack: tuple[str, Shape, int] = "rack", "ring" if self.torus else "line", self.domain_size
        joined: Shape = "ring" if self.gateways == "looped" else "switch"
        return block_levels(self.num_devices, [rack, ("POD", joined, self.num_devices)])

    def is_tree_among(self, devices: np.ndarray) -> bool:
        """Only counterparts, which have the same place in their racks, reach each other with no relay."""
        return self.gateways == "switched" and bool(np.ptp(devices % self.domain_size) == 0)

    def summary(self) -> str:
        ladder = f"{'a closed' if self.torus else 'an open'} ladder of {self.domain_size} IPUs"
        return f"{self.racks} {self.gateways} racks, each {ladder}" if self.gateways else ladder

    def file_keys(self, values: Values) -> dict[str, Any]:
        table = {"racks": self.racks, "ipus_per_rack": self.domain_size, "torus": self.torus}
        gateways = {"gateways": self.gateways} if self.gateways else {}
        return {"pod": {**table, "routing": self.routing, **gateways}}

    def node_attributes(self, node: int) -> dict[str, Any]:
        """Machines are numbered through the whole system, and rungs within their rack."""
        if node < self.num_devices:
            rack, position = divmod(node, self.domain_size)
            machine = node // IPUS_PER_MACHINE
            return {"kind": "ipu", "rack": rack, "machine": machine, "rung": position // 2, "side": node % 2}
        if (machine := node - self.num_devices) < self.num_gateways:
            rack = machine * IPUS_PER_MACHINE // self.domain_size
            return {"kind": "gateway", "rack": rack, "machine": machine}
        return {"kind": "switch"}

    def links(self, values: Values) -> Links:
        ipus = np.arange(self.num_devices)
        x8 = values["link_rate"] * values["link_efficiency"]
        feet = ipus[ipus % self.domain_size < 2, None]  # The first IPU of every rail.
        low, high = (feet + 2 * rung for rung in self._rail.ends())
        blocks: list[tuple[Any, ...]] = [
            (ipus, ipus ^ 1, x8 * values["rung_links"], values["rung_latency"], "rung"),
            (ipus, ipus ^ 1, x8 * values["through_links"], values["rung_latency"], "rung-through"),
            (low, high, x8 * values["rail_links"], values["rail_latency"], "rail"),
        ]
        if self.gateways:
            own = self.num_devices + ipus // IPUS_PER_MACHINE
            blocks += both_ways(ipus, own, values["gateway_rate"], 0.0, "gateway")
            gateways = self.num_devices + np.arange(self.num_gateways)
            rate, latency = values["gw_rate"] * values["gw_efficiency"], values["gw_latency"]
            if self.gateways == "looped":
                planes = gateways.reshape(self.racks, -1).T
                here, there = (planes[:, rack] for rack in Lanes(self.racks, closed=True).ends())
                blocks.append((here, there, rate, latency, "gw-link"))
            else:
                switches = self.num_nodes - _PORTS + np.arange(_PORTS)[:, None]
                half = (latency + values["switch_latency"]) / 2
                blocks += both_ways(gateways, switches, rate, half, "gw-link")
        return Links.join(blocks, self.node_name)

    def link_costs(self, links: Links) -> np.ndarray:
        """A detour never takes a rung's own share, and passes a gateway only if it must leave its ladder."""
        return np.select([links.kind == "rung", links.kind == "gateway"], [0, self.domain_size], 1)

    def routes(self, values: Values, sources: np.ndarray, destinations: np.ndarray) -> RunRoutes:
        rack, here = np.divmod(sources, self.domain_size)
        far_rack, there = np.divmod(destinations, self.domain_size)
        crossing = np.flatnonzero(rack != far_rack)
        if not len(crossing):
            return self._in_rack(values, rack, here, there)
        # A loop of gateways joins like-placed machines alone, so other traffic first moves along its ladder.
        a, b = here[crossing], there[crossing]
        direct = (a // IPUS_PER_MACHINE == b // IPUS_PER_MACHINE) | (self.gateways == "switched")
        there[crossing] = exits = np.where(direct, a, b)
        runs, latency = self._in_rack(values, rack, here, there)
        between, delay = self._between_racks(values, sources[crossing] - a + exits, destinations[crossing])
        latency[crossing] += delay
        return RunRoutes(runs + [run._replace(transfers=crossing) for run in between], latency)

    def barred_hops(self, links: Links, hops: PinnedHops) -> Iterator[tuple[np.ndarray, str]]:
        """Only a detour round a failed link may take these ways, and the lower bounds count on that."""
        if links.failed.any():
            return
        kind = links.kind[hops.link]
        yield hops.is_last & (kind == "rung-through"), "serves passing traffic, and cannot deliver"
        leaves_a_gateway = (kind == "gateway") & (links.source[hops.link] >= self.num_devices)
        came_from_an_ipu = np.roll(kind == "gateway", 1)
        yield (
            leaves_a_gateway & came_from_an_ipu,
            "turns back at a gateway, which leads only to GW-Links",
        )

    def barriers(self, values: Values, sources: np.ndarray, destinations: np.ndarray) -> np.ndarray | float:
        if not self.gateways:
            return 0.0
        in_one_rack = sources // self.domain_size == destinations // self.domain_size
        return np.where(in_one_rack, 0, values["rack_barrier"])

    def tour(self, devices: np.ndarray) -> np.ndarray:
        return folded(np.argsort(devices))

    @property
    def limits_reach(self) -> bool:
        return self.reach is not None or self.racks > 1

    def next_hop(self, senders: np.ndarray, receivers: np.ndarray, replicas: int, width: int) -> np.ndarray:
        if width > self.domain_size:
            return receivers
        per_rack = self.domain_size // width
        rack, place = np.divmod(senders, per_rack)
        goal_rack, goal = np.divmod(receivers, per_rack)
        # Only replicas relay, so the way round the back of a torus or a loop needs them all along it.
        rack_is_full = (rack + 1) * per_rack <= replicas
        along = rack * per_rack + self._along_ladder(place, goal, width, rack_is_full)
        # GW-Links join only counterparts, and the last rack may lack the sender's.
        crosses = (rack != goal_rack) & (goal_rack * per_rack + place < replicas)
        if self.gateways == "looped":
            loop_is_whole = (self.racks - 1) * per_rack + place < replicas
            goal_rack = (rack + _direction(rack, goal_rack, self.racks, loop_is_whole)) % self.racks
        return np.where(crosses, goal_rack * per_rack + place, along)

    def _along_ladder(self, place: np.ndarray, goal: np.ndarray, width: int, full: np.ndarray) -> np.ndarray:
        """The furthest replica of the same rack, on the way from `place` to `goal`, that is within reach."""
        if self.reach is None:
            return goal
        reach, rungs = max(self.reach, width // 2), self.domain_size // 2
        rung, goal_rung = place * width // 2, goal * width // 2
        distance = abs(goal_rung - rung)
        if self.torus:
            distance = np.minimum(distance, rungs - distance)
        onward = place + _direction(rung, goal_rung, rungs, self.torus & full) * (2 * reach // width)
        return np.where(distance <= reach, goal, onward % (self.domain_size // width))

    def _in_rack(self, values: Values, rack: np.ndarray, a: np.ndarray, b: np.ndarray) -> RunRoutes:
        """The routes between places `a` and `b` of a rack: those of the first rack, on its own links."""
        table = _first_rack_routes(self).take(a * self.domain_size + b, axis=1)
        starts, stops, (rung_hops, rail_hops) = table[:3], table[3:6], table[6:]
        rail_links = 4 * self._rail.length
        offset = np.array([[self.domain_size], [rail_links], [rail_links]]) * rack
        latency = rung_hops * values["rung_latency"] + rail_hops * values["rail_latency"]
        return RunRoutes([Runs(starts + offset, stops + offset)], latency)

    def _between_racks(
        self, values: Values, sources: np.ndarray, destinations: np.ndarray
    ) -> tuple[list[Runs], np.ndarray | float]:
        """The runs from each IPU through its gateway to one in another rack, and their latency."""
        up = 2 * self.num_devices + 4 * self._rail.length * self.racks
        down, first = up + self.num_devices, up + 2 * self.num_devices
        ends = np.array([up + sources, down + destinations])
        runs = [Runs(ends, ends + 1)]
        a, b = sources // IPUS_PER_MACHINE, destinations // IPUS_PER_MACHINE
        if self.gateways == "switched":
            ports = first + np.array([a, a, b, b]) + self.num_gateways * np.arange(2 * _PORTS)[:, None]
            return [*runs, Runs(ports, ports + 1, share=0.5)], values["gw_latency"] + values["switch_latency"]
        machines = self.domain_size // IPUS_PER_MACHINE
        plane = first + a % machines * 2 * self.racks
        # Each half of the bytes settles a tie its own way, so both ports share what both can carry.
        tie = np.arange(2)[:, None]
        start, stop, hops = Lanes(self.racks, closed=True).runs(a // machines, b // machines, tie)
        runs.append(Runs(plane + start.reshape(4, -1), plane + stop.reshape(4, -1), share=0.5))
        return runs, hops[0] * values["gw_latency"]


def _direction(here: np.ndarray, goal: np.ndarray, length: int, closed: np.ndarray) -> np.ndarray:
    """1 or -1: the shorter way along a line, or round it where it is closed."""
    ahead = goal - here
    return np.where(closed & (2 * abs(ahead) > length), -np.sign(ahead), np.sign(ahead))


@lru_cache(maxsize=16)
def _first_rack_routes(ladder: Ladder) -> np.ndarray:
    """A column for each pair of IPUs: the starts of three runs, their stops, rung hops and rail hops."""
    a, b = np.divmod(np.arange(ladder.domain_size**2), ladder.domain_size)
    start, stop, hops = ladder._rail.runs(a // 2, b // 2, falls_on_tie=a // 2 & 1)
    rung, crosses = np.where(hops == 0, a, ladder.num_devices + a), (a ^ b) & 1
    rail = 2 * ladder.num_devices + b % 2 * 2 * ladder._rail.length
    return np.vstack([rung, rail + start, rung + crosses, rail + stop, crosses, hops])
