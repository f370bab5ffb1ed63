"""What each distinct step of a schedule costs on a system, for a chunk of any size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gcl.calls.call import ChunkSize, Counts
from gcl.groups.placement import Placement
from gcl.schedules.schedule import Schedule
from gcl.timing.casts import Casts, casts_of
from gcl.timing.thinning import Thinned, thinned
from gcl.timing.traffic import Traffic, TrafficBatch, even_traffic, uneven_traffic
from gclsim_core.errors import InputError
from topology import AllPairs, Envelopes, ExchangeTimes, System

__all__ = ["Costs", "PhaseLoads", "StepTimes", "costs_of"]


class PhaseLoads(NamedTuple):
    """The ids of the links that carry something in one phase, and the chunks that each carries."""

    links: np.ndarray
    amounts: np.ndarray


class StepTimes(NamedTuple):
    """The seconds that each distinct step spends on each thing."""

    latency: np.ndarray
    bandwidth: np.ndarray
    overhead: np.ndarray
    reduction: np.ndarray
    casts: np.ndarray


@dataclass(frozen=True, eq=False)
class Costs:
    """What a schedule costs under one protocol, apart from the size.

    Arrays have an entry for each distinct step, and amounts are in chunks.
    """

    protocol: str
    chunks: int
    """The number into which the schedule cuts a tensor."""
    traffic: Traffic
    fixed: np.ndarray
    """Seconds of barrier and start-up."""
    lines: Envelopes
    """When the last link drains: the largest of a few straight lines in the bytes of a chunk."""
    overhead: np.ndarray
    """Seconds that software adds."""
    reduction: np.ndarray
    """Seconds on the busiest IPU, per byte of a chunk."""
    casts: Casts
    """The same, per byte that encoding a chunk touches, and per byte that decoding one does."""
    sent: np.ndarray
    """The chunks that the busiest replica sends. It is 0 where replicas only work on what they hold."""
    phase_loads: tuple[PhaseLoads, ...]
    """For each of `traffic.phase_names`."""

    def __post_init__(self) -> None:
        for array in self._arrays():
            array.setflags(write=False)

    def seconds(self, chunk: ChunkSize) -> float:
        """The whole time. Equal steps are counted first, so it rounds alike however a schedule is written."""
        each = self.fixed + self.overhead + self.lines.at(chunk.on_wire) + self.reduction * chunk.in_memory
        if chunk.encoding or chunk.decoding:
            each += self._cast_seconds(chunk)
        repeats: dict[float, int] = {}
        for seconds, count in zip(each.tolist(), self.traffic.repeats.tolist(), strict=True):
            repeats[seconds] = repeats.get(seconds, 0) + count
        return math.fsum(seconds * count for seconds, count in repeats.items())

    def step_times(self, chunk: ChunkSize) -> StepTimes:
        latency, slope = self.lines.ruling(chunk.on_wire)
        return StepTimes(
            self.fixed + latency,
            slope * chunk.on_wire,
            self.overhead,
            self.reduction * chunk.in_memory,
            self._cast_seconds(chunk),
        )

    def _cast_seconds(self, chunk: ChunkSize) -> np.ndarray:
        return self.casts.encoded * chunk.encoding + self.casts.decoded * chunk.decoding

    def stretched(self, factor: float) -> Self:
        """The same with every time multiplied."""
        if factor == 1:
            return self
        lines = self.lines
        return replace(
            self,
            fixed=factor * self.fixed,
            lines=Envelopes(lines.first, factor * lines.latencies, factor * lines.slopes),
            overhead=factor * self.overhead,
            reduction=factor * self.reduction,
            casts=Casts(*(factor * seconds for seconds in self.casts)),
        )

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    def _arrays(self) -> Iterator[np.ndarray]:
        yield from (
            self.fixed,
            self.overhead,
            self.reduction,
            *self.casts,
            self.sent,
            self.lines.latencies,
            self.lines.slopes,
        )
        yield from (self.traffic.order, self.traffic.repeats, self.traffic.phase)
        for loads in self.phase_loads:
            yield from loads


def costs_of(
    schedule: Schedule, placement: Placement, counts: Counts | None = None, shares: Sequence[float] = ()
) -> tuple[Costs, ...]:
    """A placed schedule's costs, under each of the system's protocols.

    With `counts`, the sizes of uneven shards, a chunk is one element.
    `shares` gives the fraction of a replica's tensors that each of its IPUs sends. By default they are equal.
    """
    if schedule.pins_routes and placement.ipus_per_replica > 1:
        raise InputError("a pinned route joins two IPUs, so it needs replicas of one IPU each")
    width = placement.ipus_per_replica
    fractions = np.array(shares or [1 / width] * width)
    thin = thinned(schedule, placement) if counts is None and np.ptp(fractions) == 0 else None
    return tuple(
        _costs_on(system, protocol, thin.schedule if thin else schedule, counts, fractions, thin)
        for protocol, system in placement.system.protocol_variants()
    )


def _costs_on(
    system: System,
    protocol: str,
    schedule: Schedule,
    counts: Counts | None,
    shares: np.ndarray,
    thin: Thinned | None,
) -> Costs:
    traffic, batches = even_traffic(schedule) if counts is None else uneven_traffic(schedule, counts)
    fixed, sent, reduced = np.zeros((3, len(traffic.repeats)))
    lines = []
    phase_loads = np.zeros((len(traffic.phase_names), len(system.links)))
    for batch in batches:
        exchanges = _exchanges(system, batch, shares)
        lines.append(exchanges.lines)
        fixed[batch.steps] = exchanges.fixed
        sent[batch.steps] = _busiest(batch, batch.senders, batch.senders != batch.receivers)
        reduced[batch.steps] = _busiest(batch, batch.receivers, batch.reduces)
        if not thin:
            repeats, phases = traffic.repeats[batch.steps], traffic.phase[batch.steps]
            for phase in set(phases.tolist()):
                phase_loads[phase] += exchanges.link_bytes(np.where(phases == phase, repeats, 0))
    if thin:  # The transfers that were left out load links too.
        phase_loads = thin.phase_loads(traffic)
    launch_share = system.launch_overhead / max(traffic.repeats[sent > 0].sum(), 1)
    casts = casts_of(schedule, counts, traffic, sent, reduced)
    return Costs(
        protocol,
        schedule.chunks,
        traffic,
        fixed,
        Envelopes.join(lines),
        overhead=np.where(sent > 0, system.step_overhead + launch_share, 0.0),
        reduction=2 * reduced * shares.max() / system.reduction_rate,  # The rate counts both operands' bytes.
        casts=Casts(*(amounts * shares.max() / system.reduction_rate for amounts in casts)),
        sent=sent,
        phase_loads=tuple(PhaseLoads(np.flatnonzero(loads), loads[loads != 0]) for loads in phase_loads),
    )


def _exchanges(system: System, batch: TrafficBatch, shares: np.ndarray) -> ExchangeTimes:
    """A replica's tensor is spread over its IPUs, and each sends its share to its counterpart."""
    width, holders = len(shares), np.flatnonzero(shares)
    return system.exchanges(
        np.repeat(batch.step, len(holders)),
        np.add.outer(batch.senders * width, holders).ravel(),
        np.add.outer(batch.receivers * width, holders).ravel(),
        np.outer(np.where(batch.is_spread, 0, batch.amounts), shares[holders]).ravel(),
        via=batch.via,
        count=batch.steps.stop - batch.steps.start,
        all_pairs=[
            AllPairs(step, groups * width + holder, chunks * shares[holder])
            for step, groups, chunks in batch.all_pairs
            for holder in holders
        ],
    )


def _busiest(batch: TrafficBatch, replicas: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each step, the most that the counted transfers of any one replica add up to."""
    steps = batch.steps.stop - batch.steps.start
    if not counted.any():
        return np.zeros(steps)
    span = int(replicas.max()) + 1
    keys, amounts = batch.step * span + replicas, batch.amounts * counted
    if steps * span <= 8 * len(keys):  # Most replicas work in most steps, so a table of all is quickest.
        return np.bincount(keys, amounts, steps * span).reshape(steps, span).max(axis=1)
    distinct, which = np.unique(keys, return_inverse=True)
    most = np.zeros(steps)
    np.maximum.at(most, distinct // span, np.bincount(which, amounts))
    return most
