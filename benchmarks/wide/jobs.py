"""Work that has no peer, at a usual size and at about ten times that, beside growth in proportion."""

import gc
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import gcl
import replicas
import topology
from benchmarks.chakra import write_traces
from benchmarks.graphs import operations
from benchmarks.harness import Row, seconds_of
from benchmarks.timeline import differing
from gcl.collectives.declarations import COLLECTIVES
from gclsim.training import plan
from gclsim.workloads import Workload, read_chakra, simulate, write_chakra, write_report
from poplar_core import Engine, LocalDevice

SYSTEMS: dict[str, Callable[[int], topology.System]] = {
    "a POD": lambda devices: topology.pod(racks=devices // 64),
    "a torus": lambda devices: topology.torus([8, 8, devices // 64]),
    "a cluster": lambda devices: topology.cluster("dgx-h100", devices // 8),
}
SEARCHED = ("all_reduce", "all_to_all", "gather")
"""`fastest` takes seconds, so it is timed on these alone."""


def predicting(collective: str, kind: str, method: str, devices: int) -> None:
    gcl.predict(collective, 70_000_001, SYSTEMS[kind](devices), method=method)


def simulating(count: int) -> None:
    simulate(differing(count, ranks=50), topology.ring(50))


def overlapping(ranks: int) -> None:
    """Collectives along the rows and the columns of a grid of ranks, on two streams."""
    workload = Workload(ranks)
    for layer in range(37):
        done = workload.compute(1e-4 * (1 + layer % 3))
        workload.collective("all_reduce", 3_000_001 + layer, group="consecutive:8", after=[done])
        workload.collective("reduce_scatter", 50_000_001, group="orthogonal:8", after=[done], stream="data")
    simulate(workload, SYSTEMS["a cluster"](ranks))


def reporting(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_report(simulate(differing(count, ranks=50), topology.ring(50)), Path(folder, "report.html"))


def writing_chakra(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_chakra(differing(count, ranks=50), Path(folder, "trace"))


def reading_chakra(ranks: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_traces(Path(folder), ranks, differ=True)
        simulate(read_chakra(Path(folder, "fsdp")), topology.ring(ranks))


def planning(nodes: int) -> None:
    system = topology.cluster("dgx-a100", nodes)
    plan("gpt-175b", system, batch=12 * nodes, sequence=2048, tensor=8, pipeline=12, recompute="full")


def synthesizing(collective: str, devices: int) -> None:
    gcl.synthesize(collective, 70_000_001, topology.mesh([3, devices // 3]))


def looping(calls: int) -> None:
    """Calls whose sizes and times keep changing, so that the record cannot fold them into a loop."""

    def loop(comm: replicas.Comm) -> None:
        for call in range(calls):
            comm.compute(1e-6 * call)
            comm.all_reduce(np.ones(1 + call % 97, np.float32), group="consecutive:2")

    with replicas.launch(replicas=4, backend="local") as cluster:
        cluster.run(loop)


def timing_a_graph(count: int) -> None:
    graph, program = operations(count, side=8)
    engine = Engine(graph, program)
    engine.load_and_run(LocalDevice(graph.target))
    engine.simulated_time()


def jobs() -> Iterator[tuple[str, Callable[[int], None], int, int]]:
    """For each job: its title with `{}` for the size, a function of the size, and the two sizes."""
    for kind in SYSTEMS:
        for collective in COLLECTIVES:
            for method in ("auto", "fastest"):
                if method == "auto" or collective in SEARCHED:
                    work = f"Predict {collective} by {method} on {kind} of {{}}"
                    yield work, partial(predicting, collective, kind, method), 192, 1984
    yield "Simulate {} operations", simulating, 5_003, 50_021
    yield "Simulate overlapping collectives on {} GPUs", overlapping, 104, 1048
    yield "Report on {} operations", reporting, 2_003, 20_011
    yield "Write {} operations as Chakra traces", writing_chakra, 2_003, 20_011
    yield "Write, read and time {} different Chakra traces", reading_chakra, 19, 191
    yield "Plan a step on {} nodes", planning, 36, 372
    for collective in ("all_gather", "all_reduce", "broadcast"):
        yield f"Synthesize {collective} on a mesh of {{}}", partial(synthesizing, collective), 15, 153
    yield "Record and time {} changing calls", looping, 301, 3_001
    yield "Build, run and time a graph of {} operations", timing_a_graph, 1_002, 10_006


def seconds_for(job: Callable[[int], None], size: int) -> float:
    gc.collect()
    return seconds_of(partial(job, size))


def measure() -> Iterator[Row]:
    gcl.synthesize("all_reduce", "1MiB", "pod4")  # This loads the modules and the compiled loops.
    for work, job, usual, large in jobs():
        in_proportion = seconds_for(job, usual) * large / usual
        peer = f"the time for {usual:,}, in proportion"
        yield Row(work.format(f"{large:,}"), seconds_for(job, large), peer, in_proportion)
