"""Running a compute set of vertices written in Python."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from poplar_core.debug import Context, debug_name
from poplar_core.errors import (
    ApplicationRuntimeError,
    ControlProgramError,
    GraphConnectionError,
    InvalidTileMapping,
    MissingPerfEstimate,
)
from poplar_core.graph.traffic import between_ipus
from poplar_core.programs.protocol import Cost, Program, Sequence
from poplar_core.programs.vertex_conflicts import check_conflicts
from poplar_core.tensors.layout import UNMAPPED
from poplar_core.tensors.tensor import Tensor
from poplar_core.types import HALF
from poplar_core.vertices import ComputeSet, MultiVertex, Vertex, VertexRef

if TYPE_CHECKING:
    from poplar_core.engine.replica import Replica
    from poplar_core.graph import Graph

__all__ = ["VERTEX_OVERHEAD", "Execute"]

VERTEX_OVERHEAD = 11  # Cycles for the supervisor to start a vertex, from PopLibs' own estimates.
_PAST_HALF = 2.0**16  # A finite value that overflows when it is rounded to half.


class Execute(Program):
    """Runs the vertices of a compute set."""

    def __init__(self, compute_set: ComputeSet, debug_context: Context = None) -> None:
        if not isinstance(compute_set, ComputeSet):
            raise ControlProgramError(f"Execute needs what graph.add_compute_set gave, not {compute_set!r}")
        self.name, self._set = debug_name(debug_context, compute_set.name), compute_set

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name}  # Replicas run the lowered step.

    def lower(self, graph: Graph) -> Program:
        if self._set not in graph.contents.compute_sets[self._set.number : self._set.number + 1]:
            raise ControlProgramError(f"compute set '{self._set.name}' belongs to another graph")
        vertices = _Vertices(self.name, self._set.vertices, graph)
        if not self._set.kernels:
            return vertices
        return _WithKernels(self.name, Sequence(vertices, self._set.kernels))


class _WithKernels(Program):
    """A compute set that library calls have added to. Each of their kernels is timed as a step of its own."""

    def __init__(self, name: str, steps: Sequence) -> None:
        self.name, self.bodies = name, (steps,)

    def run(self, replica: Replica) -> None:
        replica.run(self.bodies[0])


class _VertexEdge(NamedTuple):
    """A tensor that a vertex is connected to, and the vertex's tile."""

    tile: int
    tensor: Tensor


def _edges(vertices: list[VertexRef]) -> tuple[list[_VertexEdge], list[_VertexEdge]]:
    """Those that are read, and those that are written. An InOut is in both."""
    read: list[_VertexEdge] = []
    written: list[_VertexEdge] = []
    for vertex in vertices:
        for name, tensors in vertex.edges.items():
            field = vertex.fields[name]
            edges = [_VertexEdge(vertex.tile, tensor) for tensor in tensors]
            if field.is_read:
                read += edges
            if field.is_written:
                written += edges
    return read, written


def _check_complete(vertex: VertexRef) -> None:
    if vertex.tile == UNMAPPED:
        raise InvalidTileMapping(f"{vertex} is on no tile; map it with graph.set_tile_mapping")
    for name, field in vertex.fields.items():
        if name not in vertex.edges and name not in vertex.values:
            remedy = "is not connected" if field.is_edge else "has no initial value"
            raise GraphConnectionError(f"{vertex[name]} {remedy}")


def _work(vertices: list[VertexRef], graph: Graph) -> tuple[np.ndarray, int]:
    """Each tile's cycles, and the FLOPs of them all."""
    workers = graph.target.workers
    loads_by_tile: dict[int, list[float]] = defaultdict(lambda: [0.0] * workers)
    flops = 0
    for vertex in vertices:
        try:
            cycles, its_flops = graph.get_perf_estimate(vertex)
            flops += its_flops
        except MissingPerfEstimate:
            cycles = sum(tensor.size for edge in vertex.edges.values() for tensor in edge)
        loads = loads_by_tile[vertex.tile]
        idlest = loads.index(min(loads))
        for worker in range(workers) if issubclass(vertex.codelet, MultiVertex) else [idlest]:
            loads[worker] += cycles + VERTEX_OVERHEAD / workers
    # Workers take turns, so a tile takes its busiest worker's cycles as many times over as it has workers.
    busy = np.zeros(graph.target.num_tiles)
    busy[list(loads_by_tile)] = [max(loads) * workers for loads in loads_by_tile.values()]
    return busy, flops


def _remote_data(edges: list[_VertexEdge], graph: Graph) -> np.ndarray:
    """Three rows: the vertex's tile, the data's tile and the bytes, wherever those two tiles differ."""
    layouts = [graph.layout(edge.tensor) for edge in edges]
    facts = np.array([(edge.tile, edge.tensor.type.size) for edge in edges], int).reshape(-1, 2)
    here, size = facts.repeat([len(layout.tiles) for layout in layouts], axis=0).T
    usage = [(layout.tiles, layout.elements) for layout in layouts]
    there, elements = np.concatenate([np.zeros((2, 0), int), *usage], axis=1)
    return np.array([here, there, elements * size])[:, here != there]


def _cost(vertices: list[VertexRef], graph: Graph) -> Cost:
    """Data on other tiles is brought to a temporary on the vertex's tile, or sent home from one."""
    cycles, flops = _work(vertices, graph)
    read, written = _edges(vertices)
    reader, origin, fetched = _remote_data(read, graph)
    writer, home, stored = _remote_data(written, graph)
    nbytes = np.concatenate([fetched, stored])

    def bytes_by_tile(of_fetched: np.ndarray, of_stored: np.ndarray) -> np.ndarray:
        return np.bincount(np.concatenate([of_fetched, of_stored]), nbytes, len(cycles))

    return Cost(
        cycles=cycles,
        exchange_bytes=np.maximum(bytes_by_tile(origin, writer), bytes_by_tile(reader, home)),
        temporary_bytes=bytes_by_tile(reader, writer),
        flops=flops,
        fetched=between_ipus(origin, reader, fetched, graph.target),
        stored=between_ipus(writer, home, stored, graph.target),
    )


@contextmanager
def _half_overflow(replica: Replica, fields: list[Any]) -> Iterator[None]:
    """numpy's halves overflow to infinity, and a tile's do not. After an overflow, round `fields` anew."""
    overflows: list[str] = []
    mode: Literal["raise", "call"] = "raise" if replica.floating_point.oflo else "call"
    with np.errstate(over=mode, call=lambda kind, _: overflows.append(kind)):
        yield
    for field in fields if overflows else ():
        for array in field if isinstance(field, list) else [field]:
            replica.store(np.clip(array.astype(np.float32), -_PAST_HALF, _PAST_HALF), array)


class _Vertices(Program):
    """The vertices of a compute set, as they were when the graph was compiled."""

    def __init__(self, name: str, vertices: list[VertexRef], graph: Graph) -> None:
        for vertex in vertices:
            _check_complete(vertex)
        read, written = _edges(vertices)
        if len(vertices) > 1 or len(written) > 1:
            check_conflicts(vertices)
        self.name = name
        self.reads = tuple([edge.tensor for edge in read])
        self.writes = tuple([edge.tensor for edge in written])
        self._vertices = list(vertices)
        self._values = {vertex: dict(vertex.values) for vertex in vertices if vertex.values}
        self._workers = graph.target.workers
        self._halves = {
            codelet: [name for name, f in codelet._fields.items() if f.is_written and f.type is HALF]
            for codelet in {vertex.codelet for vertex in vertices}
        }

    def cost(self, graph: Graph) -> Cost:
        return _cost(self._vertices, graph)

    def _instance(self, replica: Replica, vertex: VertexRef) -> tuple[Vertex, list[str]]:
        """The replica's own object for a vertex, and the edges that are copies, to be fetched each time."""
        instance: Any = vertex.codelet()
        instance._arrays = {name: values.copy() for name, values in self._values.get(vertex, {}).items()}
        instance._store = replica.store
        instance._workers = self._workers
        self._fetch(replica, vertex, instance, list(vertex.edges))
        copied = [name for name, edge in vertex.edges.items() if any(replica.view(t) is None for t in edge)]
        replica.state[vertex] = instance, copied
        return instance, copied

    def _fetch(self, replica: Replica, vertex: VertexRef, instance: Vertex, names: list[str]) -> None:
        for name in names:
            field = vertex.fields[name]
            arrays = [replica.read(t).view() for t in vertex.edges[name]]
            if not field.is_written:
                for array in arrays:
                    array.flags.writeable = False
            instance._arrays[name] = arrays if field.rank == 2 else arrays[0]

    def _compute(self, vertex: VertexRef, instance: Vertex) -> None:
        for worker in [(w,) for w in range(self._workers)] if isinstance(instance, MultiVertex) else [()]:
            try:
                result = instance.compute(*worker)
            except Exception as error:
                raise ApplicationRuntimeError(f"{vertex} raised {type(error).__name__}: {error}") from error
            if result is not None and not result:
                raise ApplicationRuntimeError(f"{vertex} on tile {vertex.tile} returned False")

    def run(self, replica: Replica) -> None:
        for vertex in self._vertices:
            instance, copied = replica.state.get(vertex) or self._instance(replica, vertex)
            self._fetch(replica, vertex, instance, copied)
            if halves := self._halves[vertex.codelet]:
                with _half_overflow(replica, [instance._arrays[name] for name in halves]):
                    self._compute(vertex, instance)
            else:
                self._compute(vertex, instance)
            for name in copied:
                if (field := vertex.fields[name]).is_written:
                    arrays = instance._arrays[name] if field.rank == 2 else [instance._arrays[name]]
                    for tensor, array in zip(vertex.edges[name], arrays, strict=True):
                        replica.write(tensor, array)
