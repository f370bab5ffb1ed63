"""Collectives between actors beside ray.util.collective with Gloo, on one Ray node and on two."""

import contextlib
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from subprocess import PIPE
from typing import Any

import numpy as np
import ray

import replicas
from benchmarks.harness import GLOO_ON_LOOPBACK, Row, seconds_per_call
from gclsim_core.units import counted, format_size
from replicas.ray.environment import variables_set
from replicas.ray.head import quiet_variables
from replicas.ray.session import loopback_address, ray_session

KIB, MIB = 2**10, 2**20
ROUNDS = 5
ACTORS = (4, 16)
SIZES = (KIB, MIB, 16 * MIB)
ALL_REDUCES = ["all-reduce, shared", "all-reduce"]
OTHERS = ["reduce-scatter", "all-gather", "broadcast", "all-to-all"]
TWO_NODES = """
import sys
from ray.cluster_utils import Cluster

nodes = Cluster()
for extra in ({"include_dashboard": False}, {}):
    nodes.add_node(num_cpus=1, object_store_memory=2**28, resources={"TPU": 0}, **extra)
print(nodes.address, flush=True)
sys.stdin.read()
nodes.shutdown()
"""


def ours(comm: replicas.Comm, case: str, nbytes: int, calls: int) -> float:
    """Ordinary numpy arrays in and out, except in the shared case. The size is the whole array's."""
    whole, shard = np.zeros(nbytes // 4, np.float32), np.zeros(nbytes // 4 // comm.size, np.float32)
    shared, rows = comm.empty(len(whole)), whole.reshape(comm.size, -1)
    shared[:] = 0
    call = {
        "all-reduce, shared": lambda: comm.all_reduce(shared, out=shared),
        "all-reduce": lambda: comm.all_reduce(whole, out=whole),
        "reduce-scatter": lambda: comm.reduce_scatter(whole, out=shard),
        "all-gather": lambda: comm.all_gather(shard, out=rows),
        "broadcast": lambda: comm.broadcast(whole, out=whole),
        "all-to-all": lambda: comm.all_to_all(rows),
    }[case]
    return seconds_per_call(call, comm.barrier, calls)


class GlooWorker:
    def join(self, size: int, rank: int, name: str) -> None:
        from ray.util import collective

        collective.init_collective_group(size, rank, "gloo", name, gloo_timeout=300_000)
        self.size, self.name = size, name

    def time(self, case: str, nbytes: int, calls: int) -> float:
        import torch
        from ray.util import collective

        whole, shard, name = torch.zeros(nbytes // 4), torch.zeros(nbytes // 4 // self.size), self.name
        rows, result = list(whole.reshape(self.size, -1)), torch.zeros_like(whole)
        call = {
            "all-reduce": lambda: collective.allreduce(whole, name),
            "reduce-scatter": lambda: collective.reducescatter(shard, rows, name),
            "all-gather": lambda: collective.allgather(rows, shard, name),
            "broadcast": lambda: collective.broadcast(whole, 0, name),
            # ray.util.collective has no all-to-all, so this goes straight to its process group.
            "all-to-all": lambda: torch.distributed.all_to_all_single(result, whole),
        }[case.removesuffix(", shared")]
        return seconds_per_call(call, lambda: collective.barrier(name), calls)


def compare(size: int, cases: list[str]) -> Iterator[Row]:
    with replicas.launch(replicas=size) as cluster, gloo_workers(cluster) as workers:
        for case in cases:
            for nbytes in SIZES:
                calls = max(3, min(100, 2**28 // (nbytes * size)) // cluster.nodes)
                # Gloo's reduce-scatter can take most of a second.
                fewer = 2 if case == "reduce-scatter" else max(3, calls // 5)
                times = [
                    (
                        max(cluster.run(ours, case, nbytes, calls)),
                        max(ray.get([each.time.remote(case, nbytes, fewer) for each in workers])),
                    )
                    for _ in range(ROUNDS)
                ]
                mine, theirs = map(statistics.median, zip(*times, strict=True))
                where = f"{size} actors on {counted(cluster.nodes, 'node')}"
                work = f"comm {case}, {format_size(nbytes)}, {where}"
                yield Row(work, mine, "Gloo", theirs, target(case, nbytes, cluster.nodes))


def target(case: str, nbytes: int, nodes: int) -> float:
    if nodes > 1:
        return 2
    if case == "all-reduce, shared":
        return {KIB: 20, MIB: 15, 16 * MIB: 6}[nbytes]
    return 3 if (case, nbytes) == ("all-reduce", 16 * MIB) else 1


@contextlib.contextmanager
def gloo_workers(cluster: replicas.Cluster) -> Iterator[list[Any]]:
    """As many as the cluster has actors, on the same nodes."""
    near = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    workers = [
        ray.remote(GlooWorker).options(num_cpus=0, scheduling_strategy=near(node, soft=False)).remote()
        for node in cluster.placement.nodes
    ]
    name = f"gloo-{cluster.size}"
    ray.get([worker.join.remote(cluster.size, rank, name) for rank, worker in enumerate(workers)])
    try:
        yield workers
    finally:
        for worker in workers:
            ray.kill(worker)


@contextlib.contextmanager
def two_nodes() -> Iterator[None]:
    """They start from a process of their own, whose environment keeps Ray to this machine."""
    settings = GLOO_ON_LOOPBACK | {"RAY_AUTH_TOKEN": secrets.token_hex()}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, variables_set(settings):
        command = [sys.executable, "-c", TWO_NODES]
        with subprocess.Popen(
            command,
            env=os.environ | quiet_variables(folder) | {"RAY_TMPDIR": folder},
            stdin=PIPE,
            stdout=PIPE,
            text=True,
        ) as nodes:
            assert nodes.stdout
            with ray_session(loopback_address(nodes.stdout.readline().strip())):
                yield


def on_one_node(cases: list[str]) -> Iterator[Row]:
    with variables_set(GLOO_ON_LOOPBACK), ray_session("local"):
        for size in ACTORS:
            yield from compare(size, cases)


def measure() -> Iterator[Row]:
    yield from on_one_node(ALL_REDUCES)
    with two_nodes():
        for size in ACTORS:
            yield from compare(size, ALL_REDUCES)


def measure_more() -> Iterator[Row]:
    yield from on_one_node(OTHERS)
