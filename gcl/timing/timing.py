"""Simulated time: a plan's costs at one size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gcl.calls.call import Call, ChunkSize
from gcl.methods import Method
from gcl.schedules.plan import Plan
from gcl.schedules.schedule import Flow
from gcl.timing.costs import Costs, costs_of
from gcl.timing.measured import correction_for
from gcl.timing.traffic import NO_STEP
from gclsim_core.tables import Table
from gclsim_core.units import counted, format_seconds, format_size
from topology import System

__all__ = ["LinkDemand", "Phase", "Step", "Timing", "quickest_protocol"]


@dataclass(frozen=True)
class Phase:
    """Some steps, and the seconds that they spend on each thing."""

    name: str
    steps: int
    latency: float
    bandwidth: float
    overhead: float
    reduction: float
    casts: float
    """Encoding and decoding, where there is a wire format."""
    bytes_sent: float
    """The sum, over the steps, of what the busiest replica sends."""
    clock: float
    """The IPU's cycles in a second."""

    @property
    def seconds(self) -> float:
        return self.latency + self.bandwidth + self.overhead + self.reduction + self.casts

    @property
    def cycles(self) -> int:
        return round(self.seconds * self.clock)


@dataclass(frozen=True)
class Step:
    """One step of a collective: when it starts, in seconds, what it takes, and what it sends."""

    start: float
    time: Phase
    """The same object for every repeat of a step."""
    flows: tuple[Flow, ...]
    """With equal shards, each transfer of a flow carries `flow.width * timing.chunk_bytes`."""


class LinkDemand(NamedTuple):
    """What one phase asks of the links, if it has them to itself."""

    seconds: float
    links: np.ndarray
    nbytes: np.ndarray


def quickest_protocol(call: Call, choices: Sequence[Costs], chunk: ChunkSize) -> Costs:
    """The costs under the quickest protocol that serves the call's size, corrected by any measurement."""
    best = choices[0]
    if len(choices) > 1:
        serving = call.system.protocols_at(call.wire_size)
        best = min(
            (each for each in choices if each.protocol in serving), key=lambda each: each.seconds(chunk)
        )
    return best.stretched(correction_for(call))


@dataclass(frozen=True, repr=False, eq=False)
class Timing:
    """How long a collective takes, and on what. `gcl.explain` tells it in full.

    Seconds are simulated, sizes are bytes, and bandwidths are GB/s as nccl-tests defines them.
    """

    call: Call
    plan: Plan
    algorithm: Method
    """The method that was chosen, as an object."""
    reason: str
    """Why that method was chosen, in words."""
    costs: Costs
    chunk: ChunkSize

    def on(self, system: System) -> Self:
        """The very same schedule, timed on a variant of its system."""
        call = self.call.on(system)
        choices = costs_of(self.plan.schedule, call.placement, call.counts)
        return replace(self, call=call, costs=quickest_protocol(call, choices, self.chunk))

    @property
    def method(self) -> str:
        """The method's spelling, which can be given as `method=`. For a schedule, its name."""
        return self.plan.schedule.name

    @property
    def system(self) -> System:
        return self.call.system

    @property
    def replicas(self) -> int:
        """How many replicas take part."""
        return self.call.groups.replicas

    @property
    def size(self) -> int:
        """The bytes of the whole array."""
        return self.call.size

    @property
    def wire_size(self) -> int:
        """The size in the wire format, where there is one."""
        return self.call.wire_size

    @property
    def chunk_bytes(self) -> float:
        """The bytes of one chunk as it crosses a link, in the wire format if there is one."""
        return self.chunk.on_wire

    @property
    def protocol(self) -> str:
        """The protocol that it used, or "" on a system that has none."""
        return self.costs.protocol

    @property
    def wait(self) -> float:
        """The seconds spent waiting for the latest member, before the first step."""
        delays = self.call.delays
        return max(delays.values()) if delays and self.steps else 0.0

    @cached_property
    def busy_seconds(self) -> float:
        """The seconds from the start of the first step to the end of the last."""
        return self.costs.seconds(self.chunk)

    @property
    def seconds(self) -> float:
        """The simulated time, with any wait for a late device."""
        return self.wait + self.busy_seconds

    @property
    def cycles(self) -> int:
        """The time in cycles of the system's IPU."""
        return round(self.seconds * self.system.chip.clock)

    @property
    def steps(self) -> int:
        """The number of steps in which something crosses a link."""
        return int(self.costs.traffic.repeats[self.costs.sent > 0].sum())

    @property
    def algbw(self) -> float:
        """The size over the time, in GB/s."""
        return self.size / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def busbw(self) -> float:
        """`algbw` scaled to what the busiest rank sends, as in nccl-tests."""
        return self.algbw * self.call.collective.bus_factor(self.call.groups.size)

    @property
    def link_bytes(self) -> np.ndarray:
        """The bytes that each link carries in all, by link id, as in `system.links`."""
        chunks = np.zeros(len(self.system.links))
        for loads in self.costs.phase_loads:
            chunks[loads.links] += loads.amounts
        return chunks * self.chunk_bytes

    def link_demands(self) -> list[LinkDemand]:
        """What each phase in turn asks of the links."""
        return [
            LinkDemand(phase.seconds, loads.links, loads.amounts * self.chunk_bytes)
            for phase, loads in zip(self.phases, self.costs.phase_loads, strict=True)
        ]

    @cached_property
    def phases(self) -> tuple[Phase, ...]:
        """The steps and the time of each phase, in order."""
        traffic = self.costs.traffic
        totals = [np.bincount(traffic.phase, traffic.repeats * column) for column in self._step_columns()]
        return self._as_phases(traffic.phase_names, totals)

    def timeline(self) -> Iterator[Step]:
        """Every step in turn."""
        traffic, schedule, start = self.costs.traffic, self.plan.schedule, self.wait
        times = self._as_phases([traffic.phase_names[each] for each in traffic.phase], self._step_columns())
        for distinct, running in zip(traffic.order.tolist(), schedule.steps, strict=True):
            if distinct != NO_STEP:
                yield Step(start, times[distinct], tuple(schedule.flows[index] for index in running))
                start += times[distinct].seconds

    def _step_columns(self) -> list[np.ndarray]:
        """A Phase's figures, for each distinct step."""
        sent = self.costs.sent
        return [sent > 0, *self.costs.step_times(self.chunk), sent * self.chunk_bytes]

    def _as_phases(self, names: Sequence[str], columns: list[np.ndarray]) -> tuple[Phase, ...]:
        rows = zip(names, *(column.tolist() for column in columns), strict=True)
        clock = self.system.chip.clock
        return tuple(
            Phase(name, int(steps), latency, bandwidth, overhead, reduction, casts, sent, clock)
            for name, steps, latency, bandwidth, overhead, reduction, casts, sent in rows
        )

    def __repr__(self) -> str:
        return (
            f"<{self.call.collective.label} of {format_size(self.size)} on {self.system.name} "
            f"({self.call.groups}): {format_seconds(self.seconds)} in {counted(self.steps, 'step')} "
            f"by {self.method}>"
        )

    def _repr_html_(self) -> str:
        rows = [(phase.name, phase.steps, format_seconds(phase.seconds)) for phase in self.phases]
        note = f"Chosen because {self.reason}. gcl.explain(timing) tells more."
        return Table(("phase", "steps", "time"), rows, repr(self)[1:-1], note)._repr_html_()
