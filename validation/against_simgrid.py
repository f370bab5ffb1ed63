"""The same messages on the same links, timed by us and by SimGrid."""

from collections.abc import Iterator, Sequence

import networkx as nx
import numpy as np

import gcl
import topology
from topology import System
from validation.comparison import FigurePair
from validation.replay import Messages, job, messages_of, replay

__all__ = ["RING_SIZES", "all_to_all_at_once", "collective_on_rings", "traffic_on_trees"]

RING_SIZES = (2, 3, 4, 5, 8, 13, 16, 32, 64)


def _compared(cases: list[tuple[str, System, list[Messages], float]]) -> list[FigurePair]:
    results = replay([job(system, steps) for _, system, steps, _ in cases])
    return [
        FigurePair(case, result.seconds, ours)
        for (case, _, _, ours), result in zip(cases, results, strict=True)
    ]


def collective_on_rings(
    collective: str, size: str, method: str, rings: Sequence[int] = RING_SIZES
) -> list[FigurePair]:
    timings = [gcl.predict(collective, size, topology.ring(n, 50e9, 500e-9), method=method) for n in rings]
    return _compared([(f"ring of {t.replicas}", t.system, messages_of(t), t.seconds) for t in timings])


def all_to_all_at_once(size: str, rings: Sequence[int] = RING_SIZES) -> list[FigurePair]:
    """Every message of an all-to-all in one step, so that routes of all lengths share each link."""
    cases = []
    for ring in map(topology.ring, rings):
        timing = gcl.predict("all_to_all", size, ring, method="single_step")
        step = tuple(message for shift in messages_of(timing) for message in shift)
        cases.append((ring.name, ring, [step], ring.exchange_time(step)))
    return _compared(cases)


def traffic_on_trees(largest: int, trees: int = 20) -> list[FigurePair]:
    """One step of 48 messages of up to `largest` bytes, on random trees of 16 devices with mixed links."""

    def cases() -> Iterator[tuple[str, System, list[Messages], float]]:
        for seed in range(trees):
            random = np.random.default_rng(seed)
            tree = nx.Graph()
            for node in range(1, 16):
                figures = {
                    "bandwidth": random.choice([12.5e9, 25e9, 50e9]),
                    "latency": random.uniform(2e-7, 2e-6),
                }
                tree.add_edge(node, int(random.integers(node)), **figures)
            system = topology.from_networkx(tree)
            pairs = (random.choice(16, 2, replace=False).tolist() for _ in range(48))
            step = tuple((a, b, int(random.integers(1, largest))) for a, b in pairs)
            yield f"tree {seed}", system, [step], system.exchange_time(step)

    return _compared(list(cases()))
