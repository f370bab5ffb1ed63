"""What a calibrated system was fitted to, so that each answer can say how far it goes beyond that."""

from dataclasses import dataclass

import numpy as np

from gclsim_core.names import listed
from gclsim_core.units import ceil_div, counted

__all__ = ["Fit", "MeasuredRun"]


@dataclass(frozen=True)
class MeasuredRun:
    """One collective on one set of devices, timed over a range of sizes."""

    collective: str
    ranks: int
    per_node: int = 1
    """Its ranks on each node."""
    groups: int = 1
    """How many such groups ran side by side on the same nodes."""
    sizes: tuple[int, ...] = ()
    """The smallest and the largest, in bytes, where they are known."""
    log: str = ""
    corrections: tuple[tuple[int, float], ...] = ()
    """(size, the measured time over the model's), at a few rising sizes."""

    @property
    def nodes(self) -> int:
        return ceil_div(self.ranks, self.per_node)

    @property
    def label(self) -> str:
        return self.collective.replace("_", "-")

    def covers(self, size: int) -> bool:
        """Whether a size lies within those that were measured."""
        return not self.sizes or self.sizes[0] <= size <= self.sizes[-1]

    def correction(self, size: float) -> float:
        """The factor on the model's time: interpolated on logarithmic axes, and constant past the ends."""
        if not self.corrections:
            return 1.0
        return float(np.exp(np.interp(np.log(max(size, 1)), *np.log(self.corrections).T)))

    def __str__(self) -> str:
        where = counted(self.ranks, "rank")
        if self.per_node > 1:
            where += f" in {counted(self.nodes, 'node')}"
        return f"{self.label} on {where}" + (f", {self.groups} at once" if self.groups > 1 else "")


@dataclass(frozen=True)
class Fit:
    """The measurements that a calibrated system was fitted to."""

    runs: tuple[MeasuredRun, ...]
    methods: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """(collective, the methods that its library was taken to have). `auto` and `fastest` keep to these."""

    def __str__(self) -> str:
        collectives = listed(dict.fromkeys(run.label for run in self.runs))
        counts = listed(f"{ranks:,}" for ranks in sorted({run.ranks for run in self.runs}))
        return f"{collectives} on {counts} ranks"
