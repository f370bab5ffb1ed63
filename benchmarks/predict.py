"""Predicting times, each in a new process, so that nothing is cached."""

import sys
from collections.abc import Iterator
from functools import partial

import gcl
from benchmarks.harness import ProcessRun, Row, seconds_of, whole_process
from gcl.collectives.declarations import COLLECTIVES

_PROGRAM = """
import time, topology
from gcl import predict
start = time.perf_counter()
predict({collective!r}, "64MiB", topology.{system}, method={method!r}).seconds
print(time.perf_counter() - start)
"""
LARGEST = (
    "pod(racks=1024)",
    "pod(racks=1023)",
    "torus([64, 32, 32])",
    "torus([16, 16, 16, 16])",
    "mesh([256, 256])",
    "ring(65536)",
    "torus([65536], kinds='switch')",
    "cluster('dgx-h100', 8192)",
    "cluster('dgx-h100', 8191, nics=4)",
    "fat_tree(65536)",
    "fat_tree(65521, radix=20)",
    "dragonfly(64, 32, 32)",
    "dragonfly(129, 32, 16)",
)
"""Each has 65,536 devices, or an odd shape near that."""


def predicting(collective: str, system: str, method: str = "auto", rounds: int = 3) -> ProcessRun:
    """A process that makes one prediction, and prints the seconds that the call alone took."""
    program = _PROGRAM.format(collective=collective, system=system, method=method)
    return whole_process([sys.executable, "-c", program], rounds=rounds)


def slowest_collective(system: str) -> Row:
    runs = {collective: predicting(collective, system, rounds=1) for collective in COLLECTIVES}
    slowest = max(runs, key=lambda collective: runs[collective].seconds)
    work = f"Predict the slowest collective by `auto` on {system}, whole process"
    return Row(work, runs[slowest].seconds, note=f"{slowest}, {runs[slowest].usage}", limit=2)


def measure() -> Iterator[Row]:
    for work, system, method in (
        ("a ring all-reduce, 1,024 ranks", "ring(1024)", "clockwise_ring"),
        ("a ring all-reduce, 4,096 ranks", "ring(4096)", "clockwise_ring"),
        ("a multi-phase all-reduce, 65,536 IPUs", "pod(racks=1024)", "auto"),
    ):
        run = predicting("all_reduce", system, method)
        yield Row(f"Predict {work}, whole process", run.seconds, note=run.usage)
    yield from map(slowest_collective, LARGEST)
    for name in ("pod256", "bow-pod1024"):
        for work, collective, method in (
            ("Predict a multi-phase all-reduce", "all_reduce", "auto"),
            ("Predict an all-to-all", "all_to_all", "auto"),
            ("Choose the fastest all-reduce", "all_reduce", "fastest"),
        ):
            run = predicting(collective, f"system({name!r})", method)
            yield Row(f"{work}, {name}, first call", float(run.printed))
        schedule = gcl.predict("all_reduce", "64MiB", name).plan.schedule
        yield Row(f"Verify an all-reduce, {name}", seconds_of(partial(gcl.verify, schedule)))
