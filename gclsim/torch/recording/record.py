"""One rank's record, as plain data.

Groups are known by their number on the rank, and peers by how far away they are in the group. So ranks that
do the same thing in different groups have equal steps.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gclsim.workloads.roofline import Roofline
from gclsim_core.timeline.operations import OperationKind
from topology import System

__all__ = [
    "OPTIMIZER_STEP",
    "CallSpec",
    "KernelBatch",
    "RecordedGroup",
    "RecordedStep",
    "TorchRecord",
]

OPTIMIZER_STEP = "optimizer step"
"""The name of the compute that ends each training step."""


@dataclass(frozen=True, slots=True)
class KernelBatch:
    """Kernels that run one after another, each with the number of times that it runs."""

    counts: tuple[tuple[Roofline, int], ...]

    @property
    def operations(self) -> int:
        return sum(kernel.operations * count for kernel, count in self.counts)

    def seconds_on(self, system: System) -> float:
        return sum(count * kernel.seconds_on(system) for kernel, count in self.counts)


class CallSpec(NamedTuple):
    """What decides the time of a collective."""

    collective: str
    elements: tuple[int, ...] = ()
    """Of each input."""
    dtype: str = ""
    op: str | None = None
    root: int = 0
    wire: str | None = None
    counts: tuple[int, ...] | None = None
    """The elements of uneven pieces: those that this rank sends in an all-to-all, or else everyone's."""


class RecordedStep(NamedTuple):
    kind: OperationKind
    """A TRANSFER is a send, and a WAIT with a `group` is a receive."""
    cost: Any
    """A `KernelBatch`, a `CallSpec`, or the bytes that are sent."""
    after: tuple[int, ...]
    """The numbers of earlier steps."""
    stream: str = ""
    name: str = ""
    group: int | None = None
    peer: int | None = None
    """Its rank in the group, less this one's."""
    tag: int = 0


class RecordedGroup(NamedTuple):
    ranks: tuple[int, ...]
    description: str


class TorchRecord(NamedTuple):
    steps: list[RecordedStep]
    groups: list[RecordedGroup]
    """Those that the rank is in."""
    created: frozenset[tuple[int, ...]]
    """The ranks of every subgroup that the script made, with this rank or without."""
    notes: list[str]
