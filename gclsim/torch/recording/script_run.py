"""What is left when a script has run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gclsim.torch.recording.record import KernelBatch, TorchRecord
from gclsim.workloads.workload import Workload
from gclsim_core.timeline.operations import COMPUTE, RankGroups

__all__ = ["CallTotal", "ScriptRun"]


class CallTotal(NamedTuple):
    """How many times a rank made one kind of call."""

    collective: str
    """Such as "all_reduce", "barrier" or "send"."""
    group_size: int
    nbytes: int
    """Of one rank's input."""
    calls: int


@dataclass(frozen=True, repr=False)
class ScriptRun:
    """The recording of a PyTorch script."""

    workload: Workload
    """For `gclsim.workloads.simulate`, on any system."""
    records: Sequence[TorchRecord]
    """By rank."""
    processes: tuple[int, ...]
    """The ranks that ran. In a dry run they stand for the rest."""

    def __repr__(self) -> str:
        return f"<run of a script: {self.workload!r}>"

    def operations(self, rank: int = 0) -> int:
        """The arithmetic of a rank's matrix products, convolutions and attention. A multiply-add is two."""
        batches: list[KernelBatch] = [step.cost for step in self.records[rank].steps if step.kind is COMPUTE]
        return sum(batch.operations for batch in batches)

    def collectives(self, rank: int = 0) -> list[CallTotal]:
        """A rank's collectives and sends, with equal ones counted together."""
        sizes: dict[RankGroups, int | None] = {}
        counts: Counter[tuple[str, int, int]] = Counter()
        for operation in self.workload.operations:
            if operation.communicates:
                if (ranks := operation.ranks) not in sizes:
                    sizes[ranks] = len(ranks.groups[0]) if rank in ranks.starters else None
                if size := sizes[ranks]:
                    counts[operation.cost.collective, size, operation.cost.nbytes] += 1
        return [CallTotal(*call, count) for call, count in sorted(counts.items())]
