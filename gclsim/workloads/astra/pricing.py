"""What a collective takes by ASTRA-sim's algorithms, with its messages on our links and by our routes."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from gcl.collectives.declarations import Collective
from gcl.communications import CollectiveCall
from gclsim.workloads.astra.rounds import HALVES, RING, AstraAlgorithm
from gclsim.workloads.astra.settings import AstraSystem
from gclsim_core.limits import check_limit
from gclsim_core.timeline.prices import LinkPattern, Members, Price, Stage
from gclsim_core.units import ceil_div
from topology import System
from topology.builders.grid import GridWiring

__all__ = ["astra_price", "shape_of"]

_MOST_DIRECT_MESSAGES = 2**23
_MEMORY_PASSES = 3  # A reduction reads two operands and writes one.
_SUBGROUP = -1  # In place of a dimension's number.


class _Dimension(NamedTuple):
    number: int
    lines: np.ndarray
    """A row of ranks for each line."""

    @property
    def size(self) -> int:
        return self.lines.shape[1]


class _ChunkPhase(NamedTuple):
    """One chunk's turn in one dimension."""

    dimension: int
    seconds: float
    link_bytes: np.ndarray
    message_bytes: float
    algorithm: str


def shape_of(system: System) -> tuple[int, ...]:
    """The devices along each dimension. A system that is not a grid has one dimension."""
    return system.wiring.shape if isinstance(system.wiring, GridWiring) else (system.num_ipus,)


def astra_price(
    astra: AstraSystem, communication: CollectiveCall, system: System, groups: Members, width: int
) -> Price:
    """The input is split into chunks, which follow each other through the dimensions.

    Each rank has `width` devices.
    """
    if len(groups[0]) == 1 or not communication.nbytes:
        return Price(0.0)
    whole = communication.call.collective
    chunks = ceil_div(astra.splits, astra.active_chunks)  # Those in flight together are timed as one.
    nbytes = communication.nbytes / chunks
    phases = []
    for collective, dimension in _route(astra, whole, _dimensions(astra, communication, system, groups)):
        algorithm = _algorithm(astra, whole, dimension.number)
        if collective != whole and not algorithm.serves(collective):
            algorithm = RING  # A tree cannot do the halves of an all-reduce.
        phases.append(_phase(astra, algorithm, collective, nbytes, dimension, system, width))
        if collective.gathers:
            nbytes *= dimension.size
        elif collective.scatters:
            nbytes /= dimension.size
    if chunks == 1 or len(phases) == 1:
        stages = [Stage(chunks * phase.seconds, _pattern([phase]), chunks) for phase in phases]
    else:
        stages = [Stage(_pipelined(phases, chunks), _pattern(phases), chunks)]
    method = f"ASTRA-sim's {'+'.join(dict.fromkeys(phase.algorithm for phase in phases))}"
    return Price(sum(stage.seconds for stage in stages), tuple(stages), method, waits_for_late=True)


def _dimensions(
    astra: AstraSystem, communication: CollectiveCall, system: System, groups: Members
) -> list[_Dimension]:
    """Those that a collective goes through. A subgroup is one line, in the order listed."""
    shape = shape_of(system)
    rows = np.array(groups)
    involved = getattr(communication, "dimensions", range(len(shape)) if len(groups) == 1 else None)
    if astra.algorithms[communication.call.collective][0].flat or len(shape) == 1:
        return [_Dimension(0, rows)]
    if involved is None or rows.size < math.prod(shape):
        is_everyone = len(groups[0]) == communication.call.placement.replicas
        return [_Dimension(0 if is_everyone else _SUBGROUP, rows)]
    grid = np.arange(rows.size).reshape(shape, order="F")
    return [
        _Dimension(number, np.moveaxis(grid, number, -1).reshape(-1, shape[number]))
        for number in involved
        if shape[number] > 1
    ]


def _route(
    astra: AstraSystem, collective: Collective, dimensions: list[_Dimension]
) -> list[tuple[Collective, _Dimension]]:
    """What is done in each dimension, in turn. A gather starts at the last dimension."""
    if astra.scatters_first and collective in HALVES:
        scatter, gather = HALVES[collective]
        *inner, last = dimensions
        return [*_route(astra, scatter, inner), (collective, last), *_route(astra, gather, inner)]
    return [(collective, each) for each in (dimensions[::-1] if collective.gathers else dimensions)]


def _algorithm(astra: AstraSystem, collective: Collective, dimension: int) -> AstraAlgorithm:
    listed = astra.algorithms[collective]
    if dimension == _SUBGROUP and len(listed) > 1:
        return RING
    return listed[min(dimension, len(listed) - 1)]


def _phase(
    astra: AstraSystem,
    algorithm: AstraAlgorithm,
    collective: Collective,
    nbytes: float,
    dimension: _Dimension,
    system: System,
    width: int,
) -> _ChunkPhase:
    lines = dimension.lines
    if algorithm.name == "direct":
        messages = lines.size * (dimension.size - 1) * width
        check_limit(messages, _MOST_DIRECT_MESSAGES, "messages", "use ring in place of direct")
    seconds = astra.endpoint_delay
    message_bytes = 0.0
    link_bytes = np.zeros(len(system.links))
    for senders, receivers, share, reduces, repeats in algorithm.rounds(collective, dimension.size):
        sources, destinations = (
            lines[:, places, None] * width + np.arange(width) for places in (senders, receivers)
        )
        step = system.relay(sources, destinations, nbytes * share / width, ipus_per_replica=width)
        reducing = (
            _MEMORY_PASSES * nbytes * share / astra.memory_rate if reduces and astra.memory_rate else 0.0
        )
        seconds += repeats * (step.seconds + astra.endpoint_delay + reducing)
        message_bytes += repeats * nbytes * share / width
        link_bytes[step.links] += repeats * step.link_bytes
    return _ChunkPhase(dimension.number, seconds, link_bytes, message_bytes, algorithm.name)


def _pattern(phases: list[_ChunkPhase]) -> LinkPattern:
    link_bytes = np.sum([phase.link_bytes for phase in phases], axis=0)
    links = np.flatnonzero(link_bytes)
    return LinkPattern(links, link_bytes[links], sum(phase.message_bytes for phase in phases))


def _pipelined(phases: list[_ChunkPhase], chunks: int) -> float:
    """When the last chunk ends, if each dimension serves one at a time in the order in which they come."""
    arrivals = [(0.0, chunk, 0) for chunk in range(chunks)]
    free: dict[int, float] = {}
    while arrivals:
        time, chunk, stage = heapq.heappop(arrivals)
        phase = phases[stage]
        end = free[phase.dimension] = max(time, free.get(phase.dimension, 0.0)) + phase.seconds
        if stage + 1 < len(phases):
            heapq.heappush(arrivals, (end, chunk, stage + 1))
    return max(free.values())
