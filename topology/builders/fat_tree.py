"""A fat tree: devices under tiers of switches, whose uplinks grow with what lies below them.

One switch stands for all those that serve the same devices, and one link for all its uplinks. That is how a
folded Clos network behaves when its routing spreads traffic evenly.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from gclsim_core.errors import InputError
from gclsim_core.units import ceil_div, counted
from topology.builders.registry import file_table
from topology.levels import Level, block_levels
from topology.links import Links, both_ways
from topology.model import System
from topology.parameters import IDEAL, Parameter, Parameters, checked_count
from topology.routing.all_pairs import CountedRoutes, members_alike, peers_by_tier
from topology.routing.runs import RunRoutes, Runs
from topology.wiring import MAX_DEVICES, Values, Wiring

__all__ = ["FatTreeWiring", "fat_tree"]

_PARAMETERS = Parameters(
    [
        Parameter.exact("bandwidth", 50e9, "B/s", "each direction of a device's link"),
        Parameter.exact("latency", 500e-9, "s", "one hop"),
        Parameter.exact("oversubscription", 1.0, ": 1", "a leaf's rate to its devices over that upwards"),
        *IDEAL.values(),
    ]
)


@dataclass(frozen=True)
class FatTreeWiring(Wiring):
    devices: int
    radix: int
    """The ports of a switch. Half of them face upwards, except at the top."""

    @property
    def _spans(self) -> dict[str, int]:
        """The devices under one node of each tier, from the devices themselves to the top."""
        spans = [1]
        while spans[-1] * self.radix < self.devices:
            spans.append(spans[-1] * (self.radix // 2))
        names = ["device", "leaf", *(f"tier {tier} switch" for tier in range(2, len(spans)))]
        return dict(zip(names, spans, strict=False)) | {"core": self.devices}

    def node_counts(self) -> dict[str, int]:
        return {sort: ceil_div(self.devices, span) for sort, span in self._spans.items()}

    def links(self, values: Values) -> Links:
        blocks = []
        for (lower, span), (upper, wider) in pairwise(self._spans.items()):
            first = np.arange(0, self.devices, span)
            rate = np.minimum(span, self.devices - first) * values["bandwidth"]
            if span > 1:
                rate /= values["oversubscription"]
            ends = self.nodes_of(lower), self.nodes_of(upper)[first // wider]
            blocks += both_ways(*ends, rate, values["latency"], "uplink" if span > 1 else "link")
        return Links.join(blocks, self.node_name)

    def routes(self, values: Values, sources: np.ndarray, destinations: np.ndarray) -> RunRoutes:
        heights = np.sum([sources // span != destinations // span for span in self._spans.values()], axis=0)
        return self._up_and_down(values, sources, destinations, heights)

    def all_pairs(self, values: Values, groups: np.ndarray) -> CountedRoutes:
        under_one_node = [members_alike(groups // span) for span in self._spans.values()]
        devices, tiers, count = peers_by_tier(groups, np.diff(under_one_node, axis=0))
        return CountedRoutes(self._up_and_down(values, devices, devices, heights=tiers + 1), count)

    def _up_and_down(
        self, values: Values, sources: np.ndarray, destinations: np.ndarray, heights: np.ndarray
    ) -> RunRoutes:
        """Routes that climb so many links each, and then descend."""
        runs, first_link = [], 0
        for tier, span in enumerate(list(self._spans.values())[:-1]):
            nodes, climbs = ceil_div(self.devices, span), np.flatnonzero(heights > tier)
            up, down = sources[climbs] // span, nodes + destinations[climbs] // span
            runs.append(Runs.of_links(first_link + up, first_link + down, transfers=climbs))
            first_link += 2 * nodes
        return RunRoutes(runs, 2 * heights * values["latency"])

    def is_tree_among(self, devices: np.ndarray) -> bool:
        return True

    def levels(self) -> list[Level]:
        return block_levels(self.devices, [(sort, "switch", span) for sort, span in self._spans.items()])

    def summary(self) -> str:
        tiers = counted(len(self._spans) - 1, "tier")
        return f"a fat tree of {counted(self.devices, 'device')}, in {tiers} of {self.radix}-port switches"

    def file_keys(self, values: Values) -> dict[str, Any]:
        return {"fat_tree": {"devices": self.devices, "radix": self.radix}}


@file_table("fat_tree")
def fat_tree(
    devices: int,
    bandwidth: float | str = 50e9,
    latency: float | str = 500e-9,
    *,
    radix: int = 32,
    **parameters: float | str,
) -> System:
    """Devices under as few tiers of switches as will hold them.

    Parameters
    ----------
    devices
        They are numbered leaf by leaf.
    bandwidth, latency
        Of a device's link, each way, and of every hop.
    radix
        The ports of a switch. With k**3 / 4 devices, this is the three-tier k-ary fat tree.
    **parameters
        As for `System.with_parameters`. `oversubscription=2` halves the rate of every link above the leaves.

    Examples
    --------
    >>> fat_tree(128, radix=8).wiring.summary()
    'a fat tree of 128 devices, in 3 tiers of 8-port switches'
    """
    wiring = FatTreeWiring(
        checked_count("devices", devices, MAX_DEVICES), checked_count("radix", radix, MAX_DEVICES)
    )
    if wiring.radix < 4:
        raise InputError(f"radix: a switch needs 4 ports or more, not {wiring.radix}")
    system = System(f"fat-tree{wiring.devices}", wiring, _PARAMETERS)
    return system.with_parameters(bandwidth=bandwidth, latency=latency, **parameters)
