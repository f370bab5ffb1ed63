"""Compute that is known by its work."""

from dataclasses import dataclass

from topology import System

__all__ = ["Roofline"]


@dataclass(frozen=True, slots=True)
class Roofline:
    """A kernel that takes as long as its arithmetic or its memory traffic, whichever is longer."""

    operations: int
    """A multiply-add is two."""
    nbytes: int
    """Read and written."""
    item_bytes: int = 2
    """Of the operands, which decides the peak rate."""

    def seconds_at(self, flops: float, memory_rate: float) -> float:
        return max(self.operations / flops, self.nbytes / memory_rate)

    def seconds_on(self, system: System) -> float:
        """At the device's peak for the operands' type, and at its memory's full rate."""
        device = system.device
        peak = {1: device.fp8_flops, 2: device.half_flops}.get(self.item_bytes, device.float_flops)
        return self.seconds_at(peak, device.memory_rate)
