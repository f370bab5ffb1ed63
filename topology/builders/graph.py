"""Any graph of devices, switches and links."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gclsim_core.errors import InputError
from gclsim_core.names import letters, printable
from gclsim_core.units import counted, spell_quantity
from topology.chips import Chip, find_chip
from topology.links import Links
from topology.model import System
from topology.parameters import checked_quantity
from topology.wiring import Values, Wiring

if TYPE_CHECKING:
    import networkx as nx

__all__ = ["MAX_GRAPH_DEVICES", "GraphWiring", "OneWayLink", "check_graph_size", "from_networkx"]

# Routing tables grow with devices x nodes, and the time to fill them with devices x links.
MAX_GRAPH_DEVICES = 4096
_MAX_SWITCHES = 2048
_MAX_LINKS = 131_072


def check_graph_size(devices: int, switches: int, links: int) -> None:
    limits = {
        "devices": (devices, MAX_GRAPH_DEVICES),
        "switches": (switches, _MAX_SWITCHES),
        "one-way links": (links, _MAX_LINKS),
    }
    for what, (count, most) in limits.items():
        if count > most:
            raise InputError(f"a graph may have up to {most:,} {what}, but this one has {count:,}")
    if not devices:
        raise InputError("a system needs at least one device")


class OneWayLink(NamedTuple):
    source: int
    target: int
    rate: float
    latency: float
    kind: str = "link"


@dataclass(frozen=True)
class GraphWiring(Wiring):
    """Devices and switches that are joined link by link."""

    devices: tuple[str, ...]
    switches: tuple[str, ...]
    one_way_links: tuple[OneWayLink, ...]
    non_forwarding: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name, count in Counter(self.devices + self.switches).items():
            if count > 1:
                raise InputError(f"{count} nodes are named {name!r}; each needs a name of its own")

    def node_counts(self) -> dict[str, int]:
        return {"device": len(self.devices), "switch": len(self.switches)}

    def node_name(self, node: int) -> str:
        return self.devices[node] if node < self.num_devices else self.switches[node - self.num_devices]

    def node_named(self, name: str) -> int | None:
        names = self.devices + self.switches
        if name in names:
            return names.index(name)
        wanted = letters(name)
        return next((node for node, each in enumerate(names) if letters(each) == wanted), None)

    def node_attributes(self, node: int) -> dict[str, Any]:
        return super().node_attributes(node) | ({"forwards": False} if node in self.non_forwarding else {})

    def links(self, values: Values) -> Links:
        table = np.array(self.one_way_links, object).reshape(-1, 5)
        types = (int, int, float, float, str)
        return Links.join([list(map(np.astype, table.T, types))], self.node_name)

    def tour(self, devices: np.ndarray) -> None:
        return None

    def summary(self) -> str:
        switches = f" and {counted(len(self.switches), 'switch', 'switches')}" if self.switches else ""
        return f"a graph of {counted(len(self.devices), 'device')}{switches}"

    def file_keys(self, values: Values) -> dict[str, Any]:
        """A link that its mirror image follows is written once, as full duplex. So the link ids survive."""
        tables, waiting = [], list(reversed(self.one_way_links))
        while waiting:
            link = waiting.pop()
            table: dict[str, Any] = {
                "from": self.node_name(link.source),
                "to": self.node_name(link.target),
                "bandwidth": spell_quantity(link.rate, "B/s"),
                "latency": spell_quantity(link.latency, "s"),
            }
            if link.kind != "link":
                table["kind"] = link.kind
            if waiting[-1:] == [link._replace(source=link.target, target=link.source)]:
                waiting.pop()
            else:
                table["one_way"] = True
            tables.append(table)
        stops = [self.devices[device] for device in self.non_forwarding]
        return {
            "devices": [*self.devices],
            "switches": [*self.switches],
            "no_forwarding": stops,
            "links": tables,
        }


def from_networkx(
    graph: "nx.Graph",
    *,
    bandwidth: float | str | None = None,
    latency: float | str = 0.0,
    name: str | None = None,
    chip: Chip | str = "mk2",
    **parameters: float | str,
) -> System:
    """A system from a networkx graph of any class, ideal unless `parameters` say otherwise.

    Parameters
    ----------
    graph
        Nodes with kind="switch" only forward. The rest are the devices, numbered in sorted order if all are
        integers and otherwise in the graph's order. A device with forwards=False passes nothing on. Edges
        carry `bandwidth` and `latency`, and an undirected edge is full duplex.
    bandwidth, latency
        For the edges that have none of their own.
    name
        The graph's own name, unless given.
    chip
        "mk1", "mk2", "bow", "c600" or a `Chip`.
    **parameters
        As for `System.with_parameters`.

    Raises
    ------
    InputError
        If some device cannot reach another.

    Examples
    --------
    >>> import networkx as nx
    >>> from_networkx(nx.petersen_graph(), bandwidth="25 GB/s")
    <System Petersen Graph: 10 devices>
    """
    is_switch = {node: str(kind).lower() in ("switch", "gateway") for node, kind in graph.nodes(data="kind")}
    devices: list[Any] = [node for node in graph if not is_switch[node]]
    switches = [node for node in graph if is_switch[node]]
    directions = 1 if graph.is_directed() else 2
    check_graph_size(len(devices), len(switches), graph.number_of_edges() * directions)
    if all(isinstance(node, Integral) for node in devices):
        devices.sort()
    number = {node: index for index, node in enumerate(devices + switches)}
    links = []
    for a, b, edge in graph.edges(data=True):
        where = f"the edge from {a!r} to {b!r}"
        if a == b or edge.get("failed"):
            continue
        if (given := edge.get("bandwidth", bandwidth)) is None:
            raise InputError(f"{where} has no bandwidth; give each edge one, or pass bandwidth= for them all")
        rate = checked_quantity(f"the bandwidth of {where}", given, "B/s")
        delay = checked_quantity(f"the latency of {where}", edge.get("latency", latency), "s")
        kind = printable(str(edge.get("kind", "link")))
        for source, target in [(a, b), (b, a)][:directions]:
            links.append(OneWayLink(number[source], number[target], rate, delay, kind))

    def names(nodes: list[Hashable]) -> tuple[str, ...]:
        return tuple(printable(str(graph.nodes[node].get("name", node))) for node in nodes)

    stops = tuple(number[node] for node in devices if not graph.nodes[node].get("forwards", True))
    wiring = GraphWiring(names(devices), names(switches), tuple(links), stops)
    system = System(name or str(graph.name) or f"graph{len(devices)}", wiring, chip=find_chip(chip))
    return system.with_parameters(**parameters).checked_whole()
