"""The keys of a system file that describe a graph link by link."""

from itertools import product

from gclsim_core.errors import InputError
from gclsim_core.names import printable, suggestion
from topology.builders.graph import MAX_GRAPH_DEVICES, GraphWiring, OneWayLink, check_graph_size
from topology.files.structure import Node, SystemFile
from topology.model import System
from topology.parameters import checked_count, checked_quantity

__all__ = ["GRAPH_KEYS", "graph_system"]

GRAPH_KEYS = ("devices", "switches", "links", "no_forwarding")


def graph_system(file: SystemFile, name: str) -> System:
    if file.devices is None:
        raise InputError("devices: missing")
    if isinstance(file.devices, int) or (isinstance(file.devices, str) and file.devices.strip().isdecimal()):
        devices = list(map(str, range(checked_count("devices", file.devices, MAX_GRAPH_DEVICES))))
    else:
        devices = _names(file.devices)
    switches = _names([] if file.switches is None else file.switches)
    check_graph_size(len(devices), len(switches), 0)
    exact = {node: index for index, node in enumerate(devices + switches)}
    number = {node.casefold(): index for node, index in exact.items()} | exact

    def nodes(key: str, given: Node | list[Node]) -> list[int]:
        for node in (names := _names(given)):
            if node not in number and node.casefold() not in number:
                raise InputError(f"{key}: unknown node {node!r}; {suggestion(node, exact, 'nodes')}")
        return [number[node if node in number else node.casefold()] for node in names]

    links: list[OneWayLink] = []
    for index, table in enumerate(file.links or [], 1):
        where = f"links[{index}]"
        rate = checked_quantity(f"{where}.bandwidth", str(table.bandwidth), "B/s")
        latency = checked_quantity(f"{where}.latency", str(table.latency), "s")
        joined: dict[tuple[int, int], None] = {}  # A pair that both lists hold is still joined once.
        for a, b in product(nodes(f"{where}.from", table.sources), nodes(f"{where}.to", table.to)):
            if a != b:
                joined |= dict.fromkeys([(a, b)] if table.one_way else [(a, b), (b, a)])
                check_graph_size(len(devices), len(switches), len(links) + len(joined))
        if not joined:
            raise InputError(f"{where}: a link must join two different nodes")
        links += [OneWayLink(a, b, rate, latency, printable(table.kind)) for a, b in joined]

    if file.no_forwarding is None or isinstance(file.no_forwarding, bool):
        stops = list(range(len(devices) if file.no_forwarding else 0))
    else:
        stops = sorted(set(nodes("no_forwarding", file.no_forwarding)))
    if stops and stops[-1] >= len(devices):
        raise InputError(
            f"no_forwarding: {switches[stops[-1] - len(devices)]} is a switch, which must forward"
        )
    wiring = GraphWiring(tuple(devices), tuple(switches), tuple(links), tuple(stops))
    return System(name, wiring).checked_whole()


def _names(given: Node | list[Node]) -> list[str]:
    return [printable(str(name)) for name in (given if isinstance(given, list) else [given])]
