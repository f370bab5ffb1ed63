"""`auto` off a POD, against a measured cluster and against bounds."""

import networkx as nx

import gcl
import topology
from validation.comparison import table
from validation.csv_files import rows_of
from validation.more_links import RESULTS

ORDER = 30

_COLLECTIVES = ("all_reduce", "all_gather", "all_to_all", "broadcast")
_MEASURED_BUS_RATE = 96  # GB/s, on the three nodes of eight.


def three_nodes_of_eight() -> topology.System:
    """After thread 119 of NVIDIA/nccl-tests: two GPUs share each of a node's four NICs."""
    graph = nx.Graph()
    graph.add_nodes_from(range(24))
    for gpu in range(24):
        graph.add_edge(gpu, f"node {gpu // 8}", bandwidth="240 GB/s")
        graph.add_edge(gpu, f"NIC {gpu // 2}", bandwidth="25 GB/s")
        graph.add_edge(f"NIC {gpu // 2}", "network", bandwidth="24 GB/s", latency="2 us")
    nx.set_node_attributes(graph, {node: "switch" for node in graph if isinstance(node, str)}, "kind")
    return topology.from_networkx(graph, latency="500 ns")


def _over_the_bound(system: topology.System) -> list[str]:
    seconds = [gcl.predict(collective, "1GiB", system).seconds for collective in _COLLECTIVES]
    bounds = [gcl.lower_bound(collective, "1GiB", system).seconds for collective in _COLLECTIVES]
    return [system.name, *(f"{ours / least:.2f}" for ours, least in zip(seconds, bounds, strict=True))]


def figures() -> dict[str, str]:
    auto, rings = (
        gcl.predict("all_reduce", "128MiB", three_nodes_of_eight(), method=method).busbw
        for method in ("auto", "multi_ring")
    )
    systems = [
        topology.torus([8, 8, 8]),
        topology.torus([16, 8]),
        topology.mesh([5, 5]),
        topology.system("dgx1"),
        topology.cluster("dgx-a100", nodes=8),
        topology.fat_tree(128, radix=8),
        topology.dragonfly(9, 4, 2),
    ]
    changes = [
        (
            f"`{row['method']}`, {row['change']}",
            f"{row['slowed'] / row['graphs']:.1%}",
            f"{row['worst']:.2f}x",
        )
        for row in rows_of(RESULTS.name)
    ]
    return {
        "auto": f"{auto:.0f} GB/s ({auto / _MEASURED_BUS_RATE - 1:+.0%})",
        "rings": f"{rings:.0f} GB/s ({rings / _MEASURED_BUS_RATE - 1:+.0%})",
        "bounds": table(
            ("System", *(name.replace("_", "-") for name in _COLLECTIVES)), map(_over_the_bound, systems)
        ),
        "more_links": table(("Method and change", "Slowed by over 1%", "Worst"), changes),
    }
