"""A dragonfly: groups of fully joined routers, with global links between every two groups.

Routes are minimal: at most a local hop, a global one and another local one. Link ids run: up from the
devices, down to them, local links, global links.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gclsim_core.limits import check_limit
from gclsim_core.units import counted
from topology.builders.dragonfly_pairs import pairs_on_links
from topology.builders.registry import file_table
from topology.levels import Level, block_levels
from topology.links import MAX_BUILT_LINKS, Links, both_ways
from topology.model import System
from topology.parameters import IDEAL, Parameter, Parameters, checked_count
from topology.routing.all_pairs import CountedRoutes, ordered_pairs
from topology.routing.runs import RunRoutes, Runs
from topology.wiring import MAX_DEVICES, Values, Wiring

__all__ = ["DragonflyWiring", "dragonfly"]

_PARAMETERS = Parameters(
    [
        Parameter.exact("bandwidth", 50e9, "B/s", "each direction of a device's link or a local one"),
        Parameter.exact("latency", 500e-9, "s", "one hop within a group"),
        Parameter.exact("global_bandwidth", 50e9, "B/s", "each direction of a link between groups"),
        Parameter.exact("global_latency", 500e-9, "s", "one hop between groups"),
        *IDEAL.values(),
    ]
)


def _among_others(here: np.ndarray, there: np.ndarray) -> np.ndarray:
    """The place of `there` in a list that leaves `here` out."""
    return there - (there > here)


@dataclass(frozen=True)
class DragonflyWiring(Wiring):
    groups: int
    routers_per_group: int
    devices_per_router: int
    global_links: int
    """Between each two groups. A group's are dealt out to its routers in turn."""

    def node_counts(self) -> dict[str, int]:
        routers = self.groups * self.routers_per_group
        return {"device": routers * self.devices_per_router, "router": routers}

    @property
    def _local_links(self) -> int:
        return self.groups * self.routers_per_group * (self.routers_per_group - 1)

    @property
    def num_links(self) -> int:
        return 2 * self.num_devices + self._local_links + self.groups * (self.groups - 1) * self.global_links

    def gate(self, group: np.ndarray, other: np.ndarray, lane: np.ndarray) -> np.ndarray:
        """The router of `group` that has its global link number `lane` to `other`."""
        port = _among_others(group, other) * self.global_links + lane
        return group * self.routers_per_group + port % self.routers_per_group

    def lane(self, devices: np.ndarray) -> np.ndarray:
        """Which of the global links to another group each device sends by."""
        return devices % (self.routers_per_group * self.devices_per_router) % self.global_links

    def local_link(self, here: np.ndarray, there: np.ndarray) -> np.ndarray:
        """The id of the link between two routers of one group."""
        size = self.routers_per_group
        return 2 * self.num_devices + here * (size - 1) + _among_others(here % size, there % size)

    def global_link(self, group: np.ndarray, other: np.ndarray, lane: np.ndarray) -> np.ndarray:
        pair = group * (self.groups - 1) + _among_others(group, other)
        return 2 * self.num_devices + self._local_links + pair * self.global_links + lane

    def links(self, values: Values) -> Links:
        devices, routers = self.nodes_of("device"), self.nodes_of("router")
        usual = values["bandwidth"], values["latency"]
        local = (routers.reshape(self.groups, -1)[:, end] for end in ordered_pairs(self.routers_per_group))
        a, b = (end[:, None] for end in ordered_pairs(self.groups))
        lanes = np.arange(self.global_links)
        gates = routers[self.gate(a, b, lanes)], routers[self.gate(b, a, lanes)]
        blocks: list[Any] = [
            *both_ways(devices, routers[devices // self.devices_per_router], *usual, "link"),
            (*local, *usual, "local"),
            (*gates, values["global_bandwidth"], values["global_latency"], "global"),
        ]
        return Links.join(blocks, self.node_name)

    def routes(self, values: Values, sources: np.ndarray, destinations: np.ndarray) -> RunRoutes:
        size = self.routers_per_group
        a, b = sources // self.devices_per_router, destinations // self.devices_per_router
        far = np.flatnonzero(a // size != b // size)
        group, other = a[far] // size, b[far] // size
        lane = self.lane(sources[far])
        leaves, enters = b.copy(), b.copy()
        leaves[far], enters[far] = self.gate(group, other, lane), self.gate(other, group, lane)

        here, there = np.array([a, enters]), np.array([leaves, b])
        local = self.local_link(here, there)
        runs = [
            Runs.of_links(sources, self.num_devices + destinations),
            Runs(local, local + (here != there)),
            Runs.of_links(self.global_link(group, other, lane), transfers=far),
        ]
        latency = (2 + (here != there).sum(axis=0)) * values["latency"]
        latency[far] += values["global_latency"]
        return RunRoutes(runs, latency)

    def counts_pairs_among(self, devices: np.ndarray) -> bool:
        return True

    def all_pairs(self, values: Values, groups: np.ndarray) -> CountedRoutes:
        within, between = pairs_on_links(self, groups)
        latency = np.array([2, 3, 2, 3, 4]) * values["latency"]
        latency[len(within) :] += values["global_latency"]
        return CountedRoutes.of_table([*within, *between], latency)

    def levels(self) -> list[Level]:
        return block_levels(
            self.num_devices,
            [
                ("router", "switch", self.devices_per_router),
                ("group", "full", self.devices_per_router * self.routers_per_group),
                ("system", "full", self.num_devices),
            ],
        )

    def summary(self) -> str:
        groups, routers = counted(self.groups, "group"), counted(self.routers_per_group, "router")
        return f"a dragonfly of {groups} of {routers}, each with {counted(self.devices_per_router, 'device')}"

    def file_keys(self, values: Values) -> dict[str, Any]:
        return {"dragonfly": asdict(self)}


@file_table("dragonfly")
def dragonfly(
    groups: int,
    routers_per_group: int,
    devices_per_router: int,
    bandwidth: float | str = 50e9,
    latency: float | str = 500e-9,
    *,
    global_links: int | None = None,
    **parameters: float | str,
) -> System:
    """Groups of routers, in which every two routers are joined, and so are every two groups.

    Parameters
    ----------
    groups, routers_per_group, devices_per_router
        Devices are numbered router by router.
    bandwidth, latency
        Of every link, each way, unless `global_bandwidth` or `global_latency` is given too.
    global_links
        Between each two groups. Unless given, as many as fit if a router has a global port for each of its
        devices, and at least one. The devices of a group take them in turn.
    **parameters
        As for `System.with_parameters`.

    Examples
    --------
    >>> dragonfly(9, 4, 2)
    <System dragonfly72: 72 devices>
    """
    groups = checked_count("groups", groups, MAX_DEVICES)
    routers = checked_count("routers_per_group", routers_per_group, MAX_DEVICES)
    width = checked_count("devices_per_router", devices_per_router, MAX_DEVICES)
    if global_links is None:
        global_links = max(routers * width // max(groups - 1, 1), 1)
    wiring = DragonflyWiring(groups, routers, width, checked_count("global_links", global_links, MAX_DEVICES))
    check_limit(wiring.num_devices, MAX_DEVICES, "devices", "use fewer groups")
    check_limit(wiring.num_links, MAX_BUILT_LINKS, "one-way links", "use fewer groups or routers")
    usual = {
        "bandwidth": bandwidth,
        "latency": latency,
        "global_bandwidth": bandwidth,
        "global_latency": latency,
    }
    return System(f"dragonfly{wiring.num_devices}", wiring, _PARAMETERS).with_parameters(**usual | parameters)
