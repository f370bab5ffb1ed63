"""Synthesis: how long a search takes, and how near it comes to the lower bound.

The times are CPU seconds for `gcl.synthesize`, proof included, with numba's loops already in its cache.
"""

import time
from collections.abc import Iterator

import networkx as nx
import numpy as np

import gcl
import topology
from benchmarks.harness import Row
from topology import System

SIZE = "256MiB"
TARGETS = {
    "all_gather": 1.07,
    "reduce_scatter": 1.07,
    "all_reduce": 1.10,
    "broadcast": 1.20,
    "all_to_all": 1.05,
}
"""The most time wanted on a graph, over the lower bound."""


def _system(name: str, graph: nx.Graph) -> System:
    return topology.from_networkx(graph, bandwidth=50e9, latency=500e-9, name=name)


def _uneven(graph: nx.Graph, rates: np.ndarray) -> nx.Graph:
    nx.set_edge_attributes(graph, dict(zip(graph.edges, rates.tolist(), strict=False)), "bandwidth")
    return graph


def _damaged(graph: nx.Graph, links: int, random: np.random.Generator) -> nx.Graph:
    edges = list(graph.edges)
    graph.remove_edges_from(edges[each] for each in random.choice(len(edges), links, replace=False))
    return graph


def _two_of(cluster: nx.Graph, links: int, random: np.random.Generator) -> nx.Graph:
    graph, size = nx.disjoint_union(cluster, cluster), len(cluster)
    here, there = (random.choice(size, links, replace=False) for _ in range(2))
    graph.add_edges_from(zip(here.tolist(), (there + size).tolist(), strict=True))
    return graph


def graphs() -> Iterator[System]:
    random = np.random.default_rng(19)
    yield _system("mesh 6 x 9", nx.grid_graph([6, 9]))
    yield _system("torus 7 x 9", nx.grid_graph([7, 9], periodic=True))
    yield _system("hypercube of 32", nx.hypercube_graph(5))
    yield _system("random 5-regular, 64", nx.random_regular_graph(5, 64, seed=19))
    yield topology.dragonfly(8, 4, 2)
    yield _system(
        "mesh 7 x 7, three rates", _uneven(nx.grid_graph([7, 7]), random.choice([25e9, 50e9, 100e9], 84))
    )
    yield _system("mesh 6 x 6, any rates", _uneven(nx.grid_graph([6, 6]), random.uniform(20e9, 100e9, 60)))
    yield _system("torus 7 x 8 less 10 links", _damaged(nx.grid_graph([7, 8], periodic=True), 10, random))
    yield _system("two tori 5 x 6, 4 links between", _two_of(nx.grid_graph([5, 6], periodic=True), 4, random))
    yield _system("two cliques of 12, 2 links between", _two_of(nx.complete_graph(12), 2, random))


def searched(collective: str, system: System, label: str = "", target: float | None = None) -> Row:
    start = time.process_time()
    schedule = gcl.synthesize(collective, SIZE, system)
    seconds = time.process_time() - start
    found, auto = (gcl.predict(collective, SIZE, system, method=each).seconds for each in (schedule, "auto"))
    ratio = found / gcl.lower_bound(collective, SIZE, system).seconds
    verdict = f" ({target:.2f} {'met' if ratio <= target else 'missed'})" if target else ""
    note = f"{ratio:.3f} of the bound{verdict}, {auto / found:.2f}x auto, by {schedule.name.split('(')[0]}"
    return Row(f"Synthesize {collective} on {label or system.name}", seconds, note=note)


def measure() -> Iterator[Row]:
    gcl.synthesize("all_reduce", SIZE, "pod4")  # This loads the loops.
    torus = nx.grid_graph([32, 32], periodic=True)
    large = {
        "torus 32 x 32": torus,
        "the same less 20 links": _damaged(torus.copy(), 20, np.random.default_rng(19)),
        "random 4-regular, 1,024": nx.random_regular_graph(4, 1024, seed=19),
    }
    for name, graph in large.items():
        yield searched("all_gather", _system(name, graph), target=1.05)


def measure_more() -> Iterator[Row]:
    for system in graphs():
        for collective, target in TARGETS.items():
            yield searched(collective, system, target=target)
    for name in ("pod16", "pod64", "pod256"):
        for collective in ("all_gather", "all_reduce", "broadcast", "all_to_all"):
            yield searched(collective, topology.system(name))
    failed_rail = topology.system("pod64").with_failed_link(4, 6)
    failed_gw_link = topology.system("pod128").with_failed_link("gateway 0", "gateway 16")
    for collective in ("all_reduce", "all_to_all"):
        yield searched(collective, failed_rail, "pod64 with a failed rail")
        yield searched(collective, failed_gw_link, "pod128 with a failed GW-Link")
