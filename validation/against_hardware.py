"""Published measurements of IPUs, beside the presets.

Tables and figures are those of Jia, Tillman, Maggioni and Scarpazza, arXiv 1912.03413.
"""

from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

import gcl
import topology
from validation.comparison import FigurePair

__all__ = [
    "all_reduce_cycles",
    "broadcast_latencies",
    "crossovers",
    "loaded_latencies",
    "mk2_rate",
    "one_way_rates",
    "pair_latencies",
    "random_traffic",
]

MK1 = topology.system("mk1-16")
_WORD = 4  # Bytes in a minimal transfer.
_LARGE = 4096 * MK1.chip.tiles  # 4 KiB from every tile, as in Fig 4.6.
_NEIGHBOURS = {"rung": 1, "rail": 2, "diagonal": 3}  # Of IPU 0.


def pair_latencies() -> list[FigurePair]:
    """Microseconds, Fig 4.4."""
    rows = np.loadtxt(Path(__file__).with_name("mk1-latency.csv"), delimiter=",")
    return [
        FigurePair(f"{a:.0f} to {b:.0f}", us, MK1.exchange_time([(a, b, _WORD)]) * 1e6) for a, b, us in rows
    ]


def one_way_rates() -> list[FigurePair]:
    """GB/s, Table 4.6."""
    return [
        FigurePair(name, rate, _LARGE / MK1.exchange_time([(0, ipu, _LARGE)]) / 1e9)
        for (name, ipu), rate in zip(_NEIGHBOURS.items(), (55.00, 27.72, 27.71), strict=True)
    ]


def loaded_latencies() -> list[FigurePair]:
    """Microseconds for a minimal transfer from every tile at once, Table 4.2."""
    return [
        FigurePair(name, us, MK1.exchange_time([(0, ipu, _WORD * MK1.chip.tiles)]) * 1e6)
        for (name, ipu), us in zip(_NEIGHBOURS.items(), (2.521, 2.524, 5.989), strict=True)
    ]


def broadcast_latencies() -> list[FigurePair]:
    """Microseconds for one word to reach every IPU, Table 4.8."""
    return [
        FigurePair(f"{ipus} IPUs", us, MK1.exchange_time([(0, ipu, _WORD) for ipu in range(ipus)]) * 1e6)
        for ipus, us in {2: 0.747, 4: 0.900, 8: 1.231, 16: 1.921}.items()
    ]


def random_traffic() -> list[FigurePair]:
    """Total GB/s, Table 4.6. Here every IPU sends alike to each of the others."""
    found = []
    for ipus, rate in {2: 109.57, 4: 109.72, 8: 111.13, 16: 111.28}.items():
        transfers = [(a, b, _LARGE / (ipus - 1)) for a, b in permutations(range(ipus), 2)]
        found.append(FigurePair(f"{ipus} IPUs", rate, ipus * _LARGE / MK1.exchange_time(transfers) / 1e9))
    return found


def mk2_rate() -> list[FigurePair]:
    """GB/s each way, from the sample output in the manual of Graphcore's gc-iputraffictest."""
    each_way, pod = 4_096_000 * 1024 / 2, topology.system("pod4")
    return [
        FigurePair(
            f"if the two IPUs share a {name}",
            each_way / 79.266e-3 / 1e9,
            each_way / pod.exchange_time([(0, ipu, each_way), (ipu, 0, each_way)]) / 1e9,
        )
        for name, ipu in _NEIGHBOURS.items()
        if name != "diagonal"
    ]


def all_reduce_cycles() -> list[FigurePair]:
    """From the message of PopLibs commit d3f278d8, with its sizes read as counts of halves."""
    return [
        FigurePair(f"{k}K", cycles, gcl.predict("all_reduce", 2 * k * 1024, MK1, dtype="float16").cycles)
        for k, cycles in {1: 74_752, 4: 105_487, 16: 92_560, 128: 101_218}.items()
    ]


def crossovers() -> list[FigurePair]:
    """MB from which a bidirectional ring's reduce-scatter beats meet-in-the-middle, as PopLibs has them."""

    def lead(size: float, ranks: int) -> float:
        middle, both_ways = (
            gcl.predict("reduce_scatter", round(size), MK1, replicas=ranks, method=method).seconds
            for method in ("meet_in_middle_ring", "bidirectional_ring_pair")
        )
        return middle - both_ways

    return [
        FigurePair(f"{ranks} IPUs", size / 1e6, brentq(lead, 1 << 16, 1 << 30, (ranks,), xtol=1000) / 1e6)
        for ranks, size in {4: 1_245_184, 8: 4_980_736, 16: 39_845_888}.items()
    ]
