"""Collectives and sends that run together, timed by our timeline and by SimGrid from every message."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

import gcl
import topology
from gclsim.workloads import Workload, simulate
from topology import System
from validation.comparison import FigurePair
from validation.replay import Messages, messages_of, run_simgrid

__all__ = ["Overlap", "overlapping_workloads"]

_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast")


class Overlap(NamedTuple):
    shape: str
    shared: FigurePair
    apart: FigurePair
    """With our time if no link were shared, to show how much the case depends on sharing."""


class _Chain(NamedTuple):
    """A stream's work: a delay, and then the steps of its operations in turn."""

    delay: float
    steps: list[Messages]
    seconds_alone: float


def overlapping_workloads(
    least: int, most: int, seeds: Iterable[int] = range(50), as_tcp: bool = False
) -> list[Overlap]:
    """A random workload for each seed, of operations of `least` to `most` bytes."""
    cases = []
    for seed in seeds:
        random = np.random.default_rng(seed)
        shape, system = _random_system(random, seed % 3)
        workload = Workload(system.num_ipus)
        chains = [_add_chain(workload, system, random, least, most) for _ in range(random.integers(2, 6))]
        cases.append((shape, system, workload, chains))
    jobs = [_job(system, chains, as_tcp) for _, system, _, chains in cases]
    answers = run_simgrid("simgrid_overlaps.py", jobs)
    return [
        Overlap(
            shape,
            FigurePair(system.name, theirs, simulate(workload, system).seconds),
            FigurePair(system.name, theirs, max(chain.seconds_alone for chain in chains)),
        )
        for (shape, system, workload, chains), theirs in zip(cases, answers, strict=True)
    ]


def _random_system(random: np.random.Generator, kind: int) -> tuple[str, System]:
    if kind == 0:
        return "Rings", topology.ring(int(random.integers(4, 17)), 50e9, 500e-9)
    if kind == 1:
        return "Tori", topology.torus(random.integers(3, 5, size=2).tolist(), 50e9, 500e-9)
    tree = nx.Graph()
    for node in range(1, random.integers(6, 17)):
        rate = random.choice([12.5e9, 25e9, 50e9])
        tree.add_edge(node, int(random.integers(node)), bandwidth=rate, latency=500e-9)
    return "Trees", topology.from_networkx(tree)


def _add_chain(
    workload: Workload, system: System, random: np.random.Generator, least: int, most: int
) -> _Chain:
    """One to three operations on a stream of their own, each of which starts when the last has ended."""
    stream, devices = f"stream {len(workload)}", system.num_ipus
    delay = seconds = random.uniform(0, least / 50e9)
    last = workload.compute(delay, stream=stream)
    steps: list[Messages] = []
    for _ in range(random.integers(1, 4)):
        nbytes = int(np.exp(random.uniform(np.log(least), np.log(most))))
        if random.random() < 0.3:
            source, destination = random.choice(devices, 2, replace=False).tolist()
            last = workload.send(source, destination, nbytes, after=[last], stream=stream)
            steps.append(((source, destination, nbytes),))
            seconds += system.exchange_time(steps[-1])
        else:
            members = devices if random.random() < 0.5 else random.integers(2, devices)
            ranks = sorted(random.choice(devices, members, replace=False).tolist())
            collective = str(random.choice(_COLLECTIVES))
            last = workload.collective(collective, nbytes, ranks=ranks, after=[last], stream=stream)
            timing = gcl.predict(collective, nbytes, system, ranks=ranks)
            steps += messages_of(timing)
            seconds += timing.seconds
        last = workload.wait(after=[last])
    return _Chain(delay, steps, seconds)


def _job(system: System, chains: list[_Chain], as_tcp: bool) -> dict[str, Any]:
    """The routes are ours, each a single path: what is under test is the sharing of their links.

    SimGrid gives a flow less of a link the longer its latency is, as TCP does. To have it share equally,
    its links get no latency, and each message waits for that of its route before it starts.
    """
    pairs = sorted({(a, b) for chain in chains for step in chain.steps for a, b, _ in step})
    routes = system.route(*np.array(pairs).T)
    assert (routes.shares == 1).all()
    waits = dict(zip(pairs, [0.0] * len(pairs) if as_tcp else routes.latency.tolist(), strict=True))
    latencies = system.links.latency if as_tcp else np.zeros(len(system.links))
    return {
        "hosts": system.num_ipus,
        "links": list(zip(system.links.rate.tolist(), latencies.tolist(), strict=True)),
        "routes": [(a, b, routes[index][0].tolist()) for index, (a, b) in enumerate(pairs)],
        "chains": [
            (chain.delay, [[(waits[a, b], a, b, n) for a, b, n in step] for step in chain.steps])
            for chain in chains
        ],
    }
