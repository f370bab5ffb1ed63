"""A time that no schedule can beat in the timing model.

A collective's time is the sum, over its steps, of fixed costs, the time until the last link drains, and the
reductions. Each of those three sums has a floor whatever the schedule, so the floors add up. The middle one
has two floors, the longest way and the narrowest cut. These do not add, since near bytes can drain while
far ones are still on their way.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from gcl.bounds.bandwidth import BandwidthFloor
from gcl.bounds.latency import LatencyFloor
from gcl.calls.call import Call
from gcl.timing.measured import correction_for
from gclsim_core.tables import Displayed, Table
from gclsim_core.units import format_seconds

__all__ = ["Bound", "Floors", "bound_from"]

Floors = Mapping[str, tuple[LatencyFloor, BandwidthFloor]]
"""The floors under each of a system's protocols. They hold for any size."""


@dataclass(frozen=True, repr=False)
class Bound(Displayed):
    """The least seconds that any schedule spends on each thing."""

    wait: float = 0.0
    latency: float = 0.0
    """This includes the library's overhead."""
    bandwidth: float = 0.0
    reduction: float = 0.0
    steps: int = 0
    cut: str = "no links"
    """The links that set the floor on bandwidth."""

    @property
    def seconds(self) -> float:
        return self.wait + self.latency + self.bandwidth + self.reduction

    def tables(self) -> list[Table]:
        way = f"that the bandwidth cannot hide, in {self.steps} or more steps to the furthest rank"
        parts = [
            ("wait", self.wait, "for the latest replica"),
            ("latency and overhead", self.latency, way),
            ("bandwidth", self.bandwidth, f"for what must cross {self.cut}"),
            ("reduction", self.reduction, "shared evenly by the replicas"),
        ]
        rows = [(name, f"{format_seconds(seconds)} {why}") for name, seconds, why in parts if seconds]
        return [Table((), rows, f"No schedule takes less than {format_seconds(self.seconds)}")]


def bound_from(call: Call, floors: Floors) -> Bound:
    """The bound at the call's size."""
    ranks, width, system = call.groups.size, call.placement.ipus_per_replica, call.system
    wait, correction = max(call.delays.values(), default=0.0), correction_for(call)
    operand_bytes = 2 * (ranks - 1) / ranks * call.size / width if call.collective.reduces else 0.0
    reduction = operand_bytes / system.reduction_rate
    bounds = []
    for protocol, (furthest, narrowest) in floors.items():
        if protocol in system.protocols_at(call.wire_size):
            bandwidth = narrowest.seconds_per_byte * call.wire_size / width
            latency = furthest.fixed + max(furthest.travel - bandwidth, furthest.shortest_hop)
            seconds = correction * latency, correction * bandwidth, correction * reduction
            bounds.append(Bound(wait, *seconds, furthest.steps, narrowest.cut))
    return min(bounds, key=lambda bound: bound.seconds)
