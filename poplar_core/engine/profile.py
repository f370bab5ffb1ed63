"""What a graph holds and what its runs cost. Whatever replicas have in common is stored once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gclsim_core.tables import Displayed, Table
from gclsim_core.units import format_seconds, format_size
from poplar_core.engine.blocks import BlockTimes
from poplar_core.engine.record import block_counts
from poplar_core.engine.step_times import StepTime
from poplar_core.engine.timing import TimedRun
from poplar_core.target import Target

if TYPE_CHECKING:
    from poplar_core.engine.liveness import Liveness
    from poplar_core.engine.memory import MemoryAccount
    from poplar_core.graph import Graph

__all__ = [
    "Execution",
    "GraphProfile",
    "IpuProfile",
    "Profile",
    "ProfiledRuns",
    "StepProfile",
    "describe_graph",
]

_KINDS = ("sync", "exchange", "compute", "link")


class VariableProfile(NamedTuple):
    name: str
    type: str
    nbytes: int
    tiles: int
    storage: str


@dataclass(frozen=True, eq=False)
class GraphProfile:
    """What the graph holds, and the memory of each tile. It is the same for every replica."""

    target: Target
    replicas: int
    counts: dict[str, int]
    variables: list[VariableProfile]
    peak_bytes: np.ndarray
    always_live_bytes: np.ndarray


def describe_graph(graph: Graph, liveness: Liveness, account: MemoryAccount) -> GraphProfile:
    mappings, sets = graph.contents.mappings, graph.contents.compute_sets
    variables = []
    for v in mappings.variables:
        used = "always live" if v in liveness.lasting else "temporary" if v in liveness.ranges else "unused"
        tiles = len(mappings.of_variable(v).tiles)
        variables.append(VariableProfile(v.name, str(v.type), v.nbytes, tiles, used))
    counts = {
        "vertices": sum(len(one.vertices) for one in sets),
        "edges": sum(len(edge) for one in sets for vertex in one.vertices for edge in vertex.edges.values()),
        "variables": len(variables),
        "compute sets": len(sets),
        "steps": len(set(liveness.order)),
    }
    variables.sort(key=lambda variable: -variable.nbytes)
    return GraphProfile(
        graph.target, graph.replication_factor, counts, variables, account.peak, account.lasting
    )


class StepProfile(NamedTuple):
    """Cycles are for one execution, on the busiest tile of the IPU that spends most."""

    name: str
    executions: int
    sync_cycles: int
    exchange_cycles: int
    compute_cycles: int
    link_cycles: int
    """Between IPUs, or to and from the host, with the links to itself."""
    flops: float
    tile_cycles: np.ndarray
    tile_exchange_bytes: np.ndarray
    tile_temporary_bytes: np.ndarray

    @property
    def cycles(self) -> int:
        return self.sync_cycles + self.exchange_cycles + self.compute_cycles + self.link_cycles


class IpuProfile(NamedTuple):
    """One IPU's cycles over all the runs. They add up to its replica's."""

    sync_cycles: int
    exchange_cycles: int
    compute_cycles: int
    link_cycles: int
    idle_cycles: int
    """Waiting for other IPUs or for a link that others use, or finished."""


@dataclass(frozen=True, eq=False)
class Execution:
    """The steps of the replicas that ran the same ones."""

    replicas: list[int]
    steps: list[StepProfile]
    cycles: int
    """From the start of each run to its end. Where IPUs work side by side, the steps add up to more."""
    ipus: list[IpuProfile]

    def total(self, figure: str = "cycles") -> Any:
        """Any figure of StepProfile, summed over every execution."""
        return sum(step.executions * getattr(step, figure) for step in self.steps)

    @property
    def skipped_syncs(self) -> int:
        """How many times a tile with nothing to do sat out a sync."""
        idle = (int(((s.tile_cycles == 0) & (s.tile_exchange_bytes == 0)).sum()) for s in self.steps)
        return sum(n * s.executions for n, s in zip(idle, self.steps, strict=True) if s.sync_cycles)


class ProfiledRuns:
    """How often each replica has run each block, and how long its runs took."""

    def __init__(self, replicas: int) -> None:
        self._counts: list[Counter[int]] = [Counter() for _ in range(replicas)]
        self._seconds = np.zeros(replicas)

    def add(self, run: TimedRun) -> None:
        self._seconds += run.replica_seconds
        for counts, record in zip(self._counts, run.records, strict=True):
            counts.update(block_counts(record))

    def executions(self, graph: GraphProfile, times: BlockTimes) -> list[Execution]:
        alike: dict[tuple[tuple[int, int], ...], list[int]] = {}
        for replica, counts in enumerate(self._counts):
            if counts:
                alike.setdefault(tuple(counts.items()), []).append(replica)
        return [
            _execution(
                graph.target,
                replicas,
                [(step, n) for number, n in ran for step in times[number]],
                float(self._seconds[replicas].max()),
            )
            for ran, replicas in alike.items()
        ]


def _execution(
    target: Target, replicas: list[int], ran: list[tuple[StepTime, int]], seconds: float
) -> Execution:
    """`ran` has each step with how many times it ran, and `seconds` is the runs' time in all."""
    steps = []
    busy = np.zeros((target.num_ipus, len(_KINDS)))
    for step, count in ran:
        cycles = np.zeros_like(busy)
        for ipu in step.ipus:
            on_tiles = step.tiles[ipu][:3] if ipu in step.tiles else (0, 0, 0)
            cycles[ipu] = (*on_tiles, step.link_seconds(ipu) * target.clock)
        if not cycles.any():
            continue
        busy += count * cycles
        assert step.cost is not None
        figures = (step.cost.cycles, step.cost.exchange_bytes, step.cost.temporary_bytes)
        by_tile = (np.broadcast_to(one, target.num_tiles) for one in figures)
        sync, exchange, compute, link = map(round, cycles[cycles.sum(axis=1).argmax()])
        steps.append(StepProfile(step.name, count, sync, exchange, compute, link, step.cost.flops, *by_tile))
    total = round(seconds * target.clock)
    rows = busy.round().astype(np.int64).tolist()
    return Execution(
        replicas, steps, total, [IpuProfile._make([*row, max(total - sum(row), 0)]) for row in rows]
    )


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Displayed):
    """A graph's memory and the cycles of its runs, from `Engine.get_report`."""

    graph: GraphProfile
    executions: list[Execution] = field(default_factory=list)
    """One, unless replicas took different branches; none before the first run."""

    @property
    def steps(self) -> list[StepProfile]:
        """The steps that replica 0 ran."""
        return self.executions[0].steps if self.executions else []

    @property
    def cycles(self) -> int:
        return max((execution.cycles for execution in self.executions), default=0)

    def tables(self, steps: bool = False, variables: bool = False) -> Sequence[Table]:
        graph, target = self.graph, self.graph.target
        machine = [
            ("IPUs", target.num_ipus * graph.replicas),
            ("Tiles per IPU", target.tiles_per_ipu),
            ("Total tiles", target.num_tiles * graph.replicas),
            ("Memory per tile", format_size(target.bytes_per_tile)),
            ("Total memory", format_size(target.get_memory_bytes() * graph.replicas)),
            ("Clock", f"{target.clock / 1e6:,.0f} MHz"),
            ("Replicas", graph.replicas),
            ("IPUs per replica", target.num_ipus),
            ("Memory per replica", format_size(target.get_memory_bytes())),
        ]
        fullest = int(graph.peak_bytes.max())
        memory = [
            ("Always live", format_size(int(graph.always_live_bytes.sum()))),
            ("Sum of the tiles' peaks", format_size(int(graph.peak_bytes.sum()))),
            ("Tiles in use", int(np.count_nonzero(graph.peak_bytes))),
            ("Fullest tile", int(graph.peak_bytes.argmax())),
            ("Its peak", f"{format_size(fullest)} ({fullest / target.bytes_per_tile:.1%})"),
            ("Tiles out of memory", int((graph.peak_bytes > target.bytes_per_tile).sum())),
        ]
        tables = [
            Table((), machine, "Target"),
            Table((), [(name.capitalize(), count) for name, count in graph.counts.items()], "Graph"),
            Table((), memory, "Memory Usage (each replica)"),
        ]
        if variables:
            rows = [(v.name, v.type, format_size(v.nbytes), v.tiles, v.storage) for v in graph.variables]
            tables.append(Table(("variable", "type", "size", "tiles", "storage"), rows, "Variable Storage"))
        for execution in self.executions:
            tables += self._execution_tables(execution, steps)
        return tables

    def _execution_tables(self, execution: Execution, steps: bool) -> list[Table]:
        some = len(execution.replicas) < self.graph.replicas
        who = f" (replicas {', '.join(map(str, execution.replicas))})" if some else ""
        facts = [
            ("Total cycles", execution.cycles),
            ("Time", format_seconds(execution.cycles / self.graph.target.clock)),
            *((f"{kind.capitalize()} cycles", execution.total(f"{kind}_cycles")) for kind in _KINDS),
            ("FLOPs", round(execution.total("flops"))),
            ("Syncs that idle tiles sat out", execution.skipped_syncs),
        ]
        tables = [Table((), facts, f"Execution{who}", "Cycles are estimates.")]
        if len(execution.ipus) > 1:
            by_ipu = [(number, *ipu) for number, ipu in enumerate(execution.ipus)]
            note = "IPUs work side by side, so the steps' cycles add up to more than the total."
            tables.append(Table(("IPU", *_KINDS, "idle"), by_ipu, f"Cycles per IPU{who}", note))
        if steps:
            by_step = [step[:6] for step in execution.steps]
            tables.append(Table(("step", "runs", *_KINDS), by_step, f"Cycles per step{who}"))
        return tables

    def to_dict(self) -> dict[str, Any]:
        """Plain data, for JSON."""
        graph = self.graph
        executions = [
            {
                "replicas": execution.replicas,
                "cycles": execution.cycles,
                "ipus": [ipu._asdict() for ipu in execution.ipus],
                "steps": [dict(zip(s._fields[:7], s, strict=False)) for s in execution.steps],
            }
            for execution in self.executions
        ]
        return {
            "version": 1,
            "replicas": graph.replicas,
            "counts": graph.counts,
            "peak_bytes": graph.peak_bytes.tolist(),
            "always_live_bytes": graph.always_live_bytes.tolist(),
            "variables": [variable._asdict() for variable in graph.variables],
            "executions": executions,
        }
