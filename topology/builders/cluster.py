"""A GPU cluster: nodes of GPUs on a switch, whose NICs lead to leaf switches, and those to a spine.

One non-blocking switch stands for the whole spine layer, and one link for all of a leaf's uplinks. A NIC is
a node of the graph only where GPUs share it. Each tier of links has its upward ids, then its downward ones.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gclsim_core.errors import InputError
from gclsim_core.limits import check_limit
from gclsim_core.units import ceil_div, counted
from topology.builders.registry import file_table
from topology.levels import Level, block_levels
from topology.links import Links, both_ways
from topology.model import System
from topology.parameters import (
    IDEAL,
    OPTIONAL,
    Parameter,
    Parameters,
    checked_choice,
    checked_count,
    checked_flag,
)
from topology.routing.all_pairs import CountedRoutes, members_alike, peers_by_tier
from topology.routing.runs import RunRoutes, Runs
from topology.wiring import MAX_DEVICES, Values, Wiring

__all__ = ["CLUSTER_PRESETS", "ClusterWiring", "cluster"]

_LEAF_PORTS = 32  # That face the nodes: half of a 64-port switch.
_AT_NODE, _AT_LEAF, _AT_SPINE = range(3)  # The switch at which a route turns back down.


class _Preset(NamedTuple):
    """Rates are for each direction, and peaks are without sparsity."""

    node_rate: float
    nic_rate: float
    network_latency: float
    device: dict[str, float]


CLUSTER_PRESETS = {
    "dgx-a100": _Preset(
        300e9,
        25e9,
        4e-6,  # NCCL's own estimate of a ring's hop.
        {"half_flops": 312e12, "float_flops": 19.5e12, "memory": 80 * 2**30, "memory_rate": 2039e9},
    ),
    "dgx-h100": _Preset(
        450e9,
        50e9,
        10e-6,  # A ring's hop in logs of 10 nodes.
        {
            "half_flops": 989.4e12,
            "float_flops": 66.9e12,
            "fp8_flops": 1978.9e12,
            "memory": 80 * 2**30,
            "memory_rate": 3350e9,
        },
    ),
}
_USUAL = "dgx-a100"


def _parameters(preset: str | None) -> Parameters:
    """docs/systems.md gives the sources. With no preset, links deliver the whole of their rates."""
    sheet = CLUSTER_PRESETS[preset or _USUAL]
    share = "share of that rate left for data"

    def rate(name: str, value: float, meaning: str) -> Parameter:
        if preset:
            return Parameter.exact(name, value, "B/s", meaning, "datasheet")
        return Parameter(name, value, "B/s", "assumed", value / 2, value * 2, meaning)

    def efficiency(name: str, value: float, low: float, high: float) -> Parameter:
        if preset:
            return Parameter(name, value, "", "assumed", low, high, share)
        return Parameter.exact(name, 1.0, "", share)

    table = [
        rate("node_rate", sheet.node_rate, "between a GPU and its node's switch, each way"),
        efficiency("node_efficiency", 0.8, 0.7, 0.85),
        Parameter("node_latency", 1.9e-6, "s", "assumed", 0.6e-6, 3.4e-6, "from GPU to GPU in a node"),
        rate("nic_rate", sheet.nic_rate, "one NIC, each way"),
        efficiency("nic_efficiency", 0.85, 0.75, 0.98),
        Parameter(
            "network_latency",
            sheet.network_latency,
            "s",
            "assumed",
            2.7e-6,
            14e-6,
            "from GPU to GPU through a leaf",
        ),
        Parameter("spine_latency", 0.6e-6, "s", "assumed", 0.2e-6, 2e-6, "added by a way through the spine"),
        Parameter.exact("oversubscription", 1.0, ": 1", "a leaf's rate to its NICs over that to the spine"),
        *IDEAL.values(),
    ]
    for name, value in sheet.device.items():
        known = OPTIONAL[name].set_to(value)
        table.append(replace(known, status="datasheet" if preset else "assumed"))
    return Parameters(table)


@dataclass(frozen=True)
class ClusterWiring(Wiring):
    """How a GPU cluster's nodes, NICs and switches are joined."""

    nodes: int
    devices_per_node: int
    nics: int
    """In each node. Neighbouring GPUs share one."""
    rails: bool
    """Whether each of a node's NICs leads to a leaf of its own, with the like NICs of other nodes."""
    nodes_per_leaf: int
    preset: str | None = None
    word: ClassVar[str] = "GPU"

    def node_counts(self) -> dict[str, int]:
        leaves = ceil_div(self.nodes, self.nodes_per_leaf) * self._rail_count if self.nodes > 1 else 0
        return {
            "GPU": self.nodes * self.devices_per_node,
            "switch": self.nodes if self.devices_per_node > 1 else 0,
            "NIC": self.nodes * self.nics if leaves and self.nics < self.devices_per_node else 0,
            "leaf": leaves,
            "spine": int(leaves > 1),
        }

    @property
    def _rail_count(self) -> int:
        return self.nics if self.rails else 1

    def _nic_of(self, devices: np.ndarray) -> np.ndarray:
        return devices * self.nics // self.devices_per_node

    def _leaf_of(self, nics: np.ndarray) -> np.ndarray:
        return nics // (self.nics * self.nodes_per_leaf) * self._rail_count + nics % self._rail_count

    def links(self, values: Values) -> Links:
        gpus, switches, nics, leaves, spine = map(self.nodes_of, self.node_counts())
        inside = values["node_rate"] * values["node_efficiency"]
        port = values["nic_rate"] * values["nic_efficiency"]
        blocks = []
        if len(switches):
            own = switches[gpus // self.devices_per_node]
            blocks += both_ways(gpus, own, inside, values["node_latency"] / 2, "in-node")
        if len(nics):
            blocks += both_ways(gpus, nics[self._nic_of(gpus)], values["nic_rate"], 0.0, "to-nic")
        leaf = self._leaf_of(np.arange(self.nodes * self.nics))
        if len(leaves):
            ports = nics if len(nics) else gpus
            blocks += both_ways(ports, leaves[leaf], port, values["network_latency"] / 2, "nic")
        if len(spine):
            uplinks = np.bincount(leaf) * port / values["oversubscription"]
            blocks += both_ways(leaves, spine, uplinks, values["spine_latency"] / 2, "uplink")
        return Links.join(blocks, self.node_name)

    def routes(self, values: Values, sources: np.ndarray, destinations: np.ndarray) -> RunRoutes:
        in_one_node = sources // self.devices_per_node == destinations // self.devices_per_node
        on_one_leaf = self._leaf_of(self._nic_of(sources)) == self._leaf_of(self._nic_of(destinations))
        turns = np.select([in_one_node, on_one_leaf], [_AT_NODE, _AT_LEAF], _AT_SPINE)
        return self._up_and_down(values, sources, destinations, turns)

    def counts_pairs_among(self, devices: np.ndarray) -> bool:
        return True

    def all_pairs(self, values: Values, groups: np.ndarray) -> CountedRoutes:
        nodes, leaves = groups // self.devices_per_node, self._leaf_of(self._nic_of(groups))
        in_node = members_alike(nodes)
        by_leaf = members_alike(leaves) - members_alike(leaves, nodes)
        by_spine = groups.shape[1] - in_node - by_leaf
        devices, turns, count = peers_by_tier(groups, np.array([in_node - 1, by_leaf, by_spine]))
        return CountedRoutes(self._up_and_down(values, devices, devices, turns), count)

    def _up_and_down(
        self, values: Values, sources: np.ndarray, destinations: np.ndarray, turns: np.ndarray
    ) -> RunRoutes:
        gpus, switches, shared_nics, leaves, _ = self.node_counts().values()
        near, far = np.flatnonzero(turns == _AT_NODE), np.flatnonzero(turns != _AT_NODE)
        runs = [Runs.of_links(sources[near], gpus + destinations[near], transfers=near)]
        first = 2 * gpus if switches else 0
        a, b = sources[far], destinations[far]
        if shared_nics:
            runs.append(Runs.of_links(first + a, first + gpus + b, transfers=far))
            first += 2 * gpus
            a, b = self._nic_of(a), self._nic_of(b)
        nics = self.nodes * self.nics
        runs.append(Runs.of_links(first + a, first + nics + b, transfers=far))
        first += 2 * nics
        climbs = np.flatnonzero(turns[far] == _AT_SPINE)
        a, b = self._leaf_of(a[climbs]), self._leaf_of(b[climbs])
        runs.append(Runs.of_links(first + a, first + leaves + b, transfers=far[climbs]))
        network = values["network_latency"]
        latencies = np.array([values["node_latency"], network, network + values["spine_latency"]])
        return RunRoutes(runs, latencies[turns])

    def is_tree_among(self, devices: np.ndarray) -> bool:
        in_one_node = np.ptp(devices // self.devices_per_node) == 0
        return bool(in_one_node or np.ptp(self._nic_of(devices) % self._rail_count) == 0)

    def levels(self) -> list[Level]:
        node = self.devices_per_node
        return block_levels(
            self.num_devices,
            [
                ("node", "switch", node),
                ("leaf group", "switch", node * self.nodes_per_leaf),
                ("cluster", "switch", self.num_devices),
            ],
        )

    def resized(self, nodes: int) -> "ClusterWiring":
        check_limit(nodes * self.devices_per_node, MAX_DEVICES, "GPUs", "use fewer nodes")
        return replace(self, nodes=nodes)

    def summary(self) -> str:
        text = f"{counted(self.nodes, 'node')} of {counted(self.devices_per_node, 'GPU')}"
        if self.nodes == 1:
            return text
        return f"{text}, each with {counted(self.nics, 'NIC')}" + (
            " on rails" if self._rail_count > 1 else ""
        )

    def file_keys(self, values: Values) -> dict[str, Any]:
        keys = ("preset", "nodes", "devices_per_node", "nics", "rails", "nodes_per_leaf")
        return {"cluster": {key: getattr(self, key) for key in keys if getattr(self, key) is not None}}


@file_table("cluster")
def cluster(
    preset: str | None = None,
    nodes: int = 1,
    *,
    devices_per_node: int = 8,
    nics: int | None = None,
    rails: bool = True,
    nodes_per_leaf: int | None = None,
    **parameters: float | str,
) -> System:
    """Nodes of GPUs on a switch, joined by a leaf and spine network.

    Parameters
    ----------
    preset
        "dgx-a100" or "dgx-h100". With none, links deliver the whole of `node_rate` and `nic_rate`, and what
        is not given is assumed to be like a DGX A100's.
    nodes, devices_per_node
        GPUs are numbered node by node.
    nics
        In each node: one for each GPU unless given. Fewer are shared by neighbouring GPUs.
    rails
        Whether the like NICs of the nodes meet at a leaf of their own. If not, a node has one leaf.
    nodes_per_leaf
        As many as fill 32 ports, unless given.
    **parameters
        As for `System.with_parameters`: `node_rate`, `nic_rate`, `oversubscription` and the others.

    Examples
    --------
    >>> cluster("dgx-a100", nodes=64, nics=4)
    <System dgx-a100 x 64: 512 GPUs>
    >>> cluster(nodes=3, devices_per_node=4, nic_rate="100 Gb/s").levels
    (<Level node (switch): 3 of up to 4 devices>, <Level leaf group (switch): 1 of up to 12 devices>)
    """
    preset = None if preset is None else checked_choice("preset", preset, CLUSTER_PRESETS)
    width = checked_count("devices_per_node", devices_per_node, MAX_DEVICES)
    ports = width if nics is None else checked_count("nics", nics, MAX_DEVICES)
    if ports > width:
        raise InputError(f"nics: a node of {width} has up to {width}, not {ports}; raise nic_rate instead")
    rails = checked_flag("rails", rails)
    if nodes_per_leaf is None:
        nodes_per_leaf = _LEAF_PORTS if rails else max(_LEAF_PORTS // ports, 1)
    per_leaf = checked_count("nodes_per_leaf", nodes_per_leaf, MAX_DEVICES)
    node = System(
        preset or "cluster", ClusterWiring(1, width, ports, rails, per_leaf, preset), _parameters(preset)
    )
    return node.with_nodes(nodes).with_parameters(**parameters)
