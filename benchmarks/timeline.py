"""Whole workloads from Python: operations that differ by rank, long loops, and sends that compete."""

import random
import time
from collections.abc import Iterator
from functools import partial
from itertools import permutations

import numpy as np

import topology
from benchmarks.harness import Row, seconds_of
from gclsim.workloads import Workload, simulate


def differing(operations: int, ranks: int = 256) -> Workload:
    """Every rank computes for its own times, and sends its own sizes over links that others use too."""
    rng = random.Random(0)
    w = Workload(ranks)
    sent: list[list[int]] = [[] for _ in range(ranks)]
    while len(w) < operations:
        for _ in range(8):
            arriving, sent = sent, [[] for _ in range(ranks)]
            for rank in range(ranks):
                first = w.compute(rng.uniform(1e-4, 2e-4), rank, after=arriving[rank])
                second = w.compute(rng.uniform(1e-4, 2e-4), rank, after=[first])
                peer = (rank + 2) % ranks
                sent[peer].append(w.send(rank, peer, rng.randrange(1 << 22), after=[second], stream="sends"))
        w.collective("all_reduce", "16MiB", after=sent[0])
    return w


def competing_sends(ranks: int = 1024) -> Iterator[Row]:
    """Sends of different sizes that all hold each other up, so that each end changes the others' rates."""
    rng = random.Random(0)
    sizes = [rng.randrange(1 << 20, 1 << 24) for _ in range(ranks)]
    round_a_ring = Workload(ranks)
    round_a_ring.collective("all_reduce", "1GiB", stream="gradients")
    to_one_rank = Workload(ranks)
    for rank, size in enumerate(sizes):
        round_a_ring.send(rank, (rank + 1) % ranks, size)
        if rank:
            to_one_rank.send(rank, 0, size)
    all_pairs = Workload(64)
    for source, target in permutations(range(all_pairs.ranks), 2):
        all_pairs.send(source, target, rng.choice(sizes), stream=f"to {target}")
    for work, workload, system in [
        ("under one collective", round_a_ring, topology.ring(ranks)),
        ("to one rank", to_one_rank, topology.cluster("dgx-a100", nodes=ranks // 8)),
        ("between all pairs", all_pairs, topology.cluster("dgx-h100", nodes=all_pairs.ranks // 8)),
    ]:
        seconds = seconds_of(partial(simulate, workload, system))
        yield Row(f"Simulate sends {work}, {workload.ranks:,} ranks", seconds)


def mixture_of_experts(ranks: int, layers: int = 32) -> Row:
    """Each layer routes its tokens differently, so no two of its all-to-alls have the same sizes."""
    rng = np.random.default_rng(0)
    w = Workload(ranks)
    for _ in range(layers):
        w.collective("all_to_all_v", 4 * rng.integers(1, 2**16, (ranks, ranks)), after=[w.compute(1e-3)])
    seconds = seconds_of(partial(simulate, w, topology.cluster("dgx-h100", nodes=ranks // 8)))
    return Row(f"Simulate {layers} uneven all-to-alls, {ranks} ranks", seconds)


def measure() -> Iterator[Row]:
    for operations in (100_000, 1_000_000):
        start = time.perf_counter()
        workload = differing(operations)
        built = time.perf_counter()
        simulate(workload, topology.ring(workload.ranks))
        seconds = time.perf_counter() - start
        work = f"Build and simulate {operations:,} operations that differ by rank"
        yield Row(work, seconds, note=f"{built - start:.2f} s of it to build", limit=10)
    looped = Workload(16)
    with looped.repeat(1_000_000):
        looped.collective("all_reduce", "1MiB", after=[looped.compute(1e-3, ranks=range(8))])
    yield Row("Simulate a loop of a million passes", seconds_of(partial(simulate, looped, "pod16")))
    yield from competing_sends()
    yield from map(mixture_of_experts, (64, 256))
