"""Chakra traces of a sharded training step, as whole processes, beside ASTRA-sim on the same files.

To time ASTRA-sim too, set ASTRA_SIM to its program AstraSim_Analytical_Congestion_Unaware.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks.harness import ProcessRun, Row, gclsim_command, peer_path, whole_process
from gclsim.workloads.chakra.messages import (
    COLLECTIVE_TYPES,
    NodeType,
    TraceNode,
    encode,
    encode_metadata,
    encode_node,
)
from replicas.transport.resources import allow_open_files

LAYERS = 32
LAYER_BYTES = 384 * 2**20
PASSES = [("forward", 6000)] * LAYERS + [("backward", 12000)] * LAYERS
"""Each layer's passes in order, with their microseconds."""
QUIET_LOGGING = """
[[sink]]
name = "nowhere"
type = "null_sink_mt"

[[logger]]
name = "workload"
sinks = ["nowhere"]
level = "info"

[[logger]]
name = "statistics"
sinks = ["nowhere"]
level = "off"
"""
"""It leaves ASTRA-sim one line for each rank, which has the answer."""


class Network(NamedTuple):
    """In ASTRA-sim's terms. Every link has 50 GiB/s and 500 ns."""

    name: str
    kind: str
    shape: list[int]
    algorithm: str = "ring"


def ring(ranks: int) -> Network:
    return Network(f"a ring of {ranks:,}", "Ring", [ranks])


SWITCHES = Network("8 x 128 switches", "Switch", [8, 128])


def fsdp_trace(ranks: int, slowdown: float = 1.0) -> bytes:
    """Each layer is gathered one layer ahead of each pass, and scattered after its backward pass."""
    nodes: list[TraceNode] = []

    def add(name: str, kind: NodeType, after: list[int], microseconds: int = 0, **attributes: Any) -> int:
        duration = round(microseconds * slowdown)
        attributes["is_cpu_op"] = False
        nodes.append(TraceNode(len(nodes), name, kind, (), tuple(after), duration, attributes))
        return len(nodes) - 1

    def collective(name: str, after: list[int], nbytes: int) -> int:
        return add(name, NodeType.COLLECTIVE, after, comm_type=COLLECTIVE_TYPES.index(name), comm_size=nbytes)

    passes: list[int] = []
    scattered = []
    for name, microseconds in PASSES:
        gathered = collective("all_gather", passes[-2:-1], LAYER_BYTES // ranks)
        passes.append(add(name, NodeType.COMPUTE, [gathered, *passes[-1:]], microseconds))
        if name == "backward":
            scattered.append(collective("reduce_scatter", passes[-1:], LAYER_BYTES))
    add("optimiser", NodeType.COMPUTE, scattered, 1000)
    return encode([encode_metadata({}), *map(encode_node, nodes)])


def write_traces(folder: Path, ranks: int, differ: bool) -> None:
    """As fsdp.RANK.et. If they differ, each rank computes a little slower than the one before."""
    same = fsdp_trace(ranks)
    for rank in range(ranks):
        (folder / f"fsdp.{rank}.et").write_bytes(fsdp_trace(ranks, 1 + rank / 6000) if differ else same)


def write_settings(folder: Path, network: Network) -> None:
    """Each collective is one chunk, which gives ASTRA-sim the fewest messages to simulate."""
    dimensions = len(network.shape)
    links = {
        "topology": [network.kind] * dimensions,
        "npus_count": network.shape,
        "bandwidth": [50] * dimensions,
        "latency": [500] * dimensions,
    }
    system = {
        "all-reduce-implementation": [network.algorithm] * dimensions,
        "all-gather-implementation": [network.algorithm] * dimensions,
        "reduce-scatter-implementation": [network.algorithm] * dimensions,
        "all-to-all-implementation": ["direct"] * dimensions,
        "collective-optimization": "localBWAware",
        "scheduling-policy": "FIFO",
        "preferred-dataset-splits": 1,
        "active-chunks-per-dimension": 1,
        "endpoint-delay": 1,
        "local-mem-bw": 10**9,
    }
    (folder / "network.yml").write_text(yaml.safe_dump(links))
    (folder / "system.json").write_text(json.dumps(system))
    (folder / "memory.json").write_text(json.dumps({"memory-type": "NO_MEMORY_EXPANSION"}))
    (folder / "logging.toml").write_text(QUIET_LOGGING)


def run_astra_sim(program: Path, folder: Path, ranks: int) -> tuple[ProcessRun, float]:
    """Its run, and the simulated seconds at which its last rank ends."""
    allow_open_files(0, extra=ranks)  # It keeps every rank's trace open.
    command = [
        str(program),
        "--workload-configuration=fsdp",
        "--system-configuration=system.json",
        "--network-configuration=network.yml",
        "--remote-memory-configuration=memory.json",
        "--logging-configuration=logging.toml",
    ]
    run = whole_process(command, folder)
    nanoseconds = [int(end) for end in re.findall(r"finished, (\d+) cycles", run.printed)]
    if len(nanoseconds) != ranks:  # It exits with status 0 even if some ranks never end.
        raise SystemExit(f"{program} finished {len(nanoseconds)} of {ranks} ranks")
    return run, max(nanoseconds) / 1e9


def compare(
    network: Network, astra_sim: Path | None, *, differ: bool = False, target: float | None = None
) -> Row:
    ranks = prod(network.shape)
    work = f"{LAYERS}-layer FSDP trace on {network.name}"
    work += ", every rank different, whole process" if differ else ", whole process"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_traces(folder, ranks, differ)
        write_settings(folder, network)
        command = gclsim_command("simulate fsdp --system network.yml --astra-system system.json --json")
        ours = whole_process(command, folder, rounds=3)
        our_end = json.loads(ours.printed)["seconds"]
        note = f"ours: {ours.usage}, ends at {our_end * 1e3:.3f} ms"
        if not astra_sim:
            return Row(work, ours.seconds, note=note)
        theirs, their_end = run_astra_sim(astra_sim, folder, ranks)
    note += f"; theirs: {theirs.usage}, ends at {their_end * 1e3:.3f} ms ({their_end / our_end - 1:+.3%})"
    return Row(work, ours.seconds, "ASTRA-sim", theirs.seconds, target, note)


def measure() -> Iterator[Row]:
    astra_sim = peer_path("ASTRA_SIM")
    yield compare(ring(64), astra_sim)
    yield compare(ring(256), astra_sim)
    yield compare(ring(1024), astra_sim, target=50)
    yield compare(SWITCHES, astra_sim, target=10)
    # ASTRA-sim simulates each message, so the algorithm with the fewest is its best case.
    halving = SWITCHES._replace(name=f"{SWITCHES.name} by halving and doubling", algorithm="halvingDoubling")
    yield compare(halving, astra_sim)
    yield compare(ring(1024), astra_sim, differ=True)
    yield compare(ring(8192), None)  # ASTRA-sim's time grows as the square of the ranks.
