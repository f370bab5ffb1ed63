"""Another method's transfers, each pinned to its route of least latency.

A graph's usual routes take the fastest links. For a small message, the shortest way matters more.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gcl.collectives.declarations import Collective
from gcl.groups.connectivity import useful_links
from gcl.groups.layout import Layout
from gcl.methods.method import GeneralMethod, Method
from gcl.schedules.schedule import Flow, Schedule
from topology import System, padded_routes

__all__ = ["LeastLatency"]

_PROBE_BYTES = 256  # A link costs its latency and the time for this much, which settles ties.


@dataclass(frozen=True)
class LeastLatency(GeneralMethod):
    name = "least_latency"
    per_level = False
    pins_routes = True

    inner: Method

    def serves(self, collective: Collective) -> bool:
        return self.inner.serves(collective)

    def schedule(self, collective: Collective, layout: Layout, root: int = 0) -> Schedule:
        schedule = self.inner.schedule(collective, layout, root)
        routes = _quickest_routes(layout.placement.system, layout.devices)

        def pinned(flow: Flow) -> Flow:
            pairs = zip(flow.senders.tolist(), flow.receivers.tolist(), strict=True)
            return replace(flow, via=padded_routes([routes[sender][receiver] for sender, receiver in pairs]))

        return replace(schedule, flows=tuple(map(pinned, schedule.flows)))


def _quickest_routes(system: System, devices: np.ndarray) -> list[list[list[int]]]:
    """The link ids from each of these devices to each other."""
    import networkx as nx

    links, ids = system.links, useful_links(system, devices)
    seconds = links.latency + _PROBE_BYTES / links.rate
    graph = nx.DiGraph()
    for link in ids[np.argsort(-seconds[ids], kind="stable")].tolist():  # The best of parallel links stays.
        graph.add_edge(int(links.source[link]), int(links.target[link]), weight=seconds[link], link=link)
    graph.add_nodes_from(devices.tolist())
    paths_from = (nx.single_source_dijkstra_path(graph, device) for device in devices.tolist())
    return [
        [[graph.edges[hop]["link"] for hop in pairwise(paths[device])] for device in devices.tolist()]
        for paths in paths_from
    ]
