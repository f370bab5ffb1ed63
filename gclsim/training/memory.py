"""What the fullest device holds."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gclsim.training.job import TrainingJob
from gclsim.training.layouts import ParallelLayout
from gclsim.training.pipelines import PipelineSchedule, PipelineStages

__all__ = ["IPU_RESERVE", "MemoryUse", "memory_of", "shard_parameters"]

IPU_RESERVE = 0.2  # Of its memory, for code and temporaries. Assumed.
_GATHERED_BLOCKS = 2  # Under ZeRO 3: the one that runs, and the next.


class MemoryUse(NamedTuple):
    """Bytes on each device of the fullest stage."""

    stage: int
    weights: int
    gradients: int
    optimiser_state: int
    activations: int
    code_and_temporaries: int
    capacity: int

    @property
    def parts(self) -> dict[str, int]:
        return dict(zip(self._fields[1:-1], self[1:-1], strict=True))

    @property
    def total(self) -> int:
        return sum(self[1:-1])

    @property
    def fits(self) -> bool:
        return self.total <= self.capacity


def memory_of(job: TrainingJob, layout: ParallelLayout) -> MemoryUse:
    stages = PipelineStages.of(job, layout)
    shard = shard_parameters(stages, layout)
    weights = gradients = stages.parameters
    if layout.zero >= 2:
        gradients = np.minimum(shard + stages.largest_block, stages.parameters)
    if layout.zero == 3:
        weights = np.minimum(shard + _GATHERED_BLOCKS * stages.largest_block, stages.parameters)
    state = shard * (0 if layout.streaming_optimiser else job.optimiser_bytes)
    activations = _activation_bytes(stages, PipelineSchedule.of(layout))
    parts = np.array([weights * job.item_bytes, gradients * job.gradient_bytes, state, activations])
    fullest = int(parts.sum(axis=0).argmax())
    chip = job.system.chip
    reserve = round(IPU_RESERVE * chip.tiles * chip.bytes_per_tile) if job.on_ipus else 0
    capacity = round(min(job.system.device.memory, 2**63))
    return MemoryUse._make([fullest, *map(round, parts[:, fullest].tolist()), reserve, capacity])


def shard_parameters(stages: PipelineStages, layout: ParallelLayout) -> np.ndarray:
    """By stage, the parameters that one device updates. An expert has fewer holders to share it."""
    if not layout.zero:
        return stages.parameters
    return (stages.parameters + stages.expert_parameters * (layout.expert - 1)) / layout.shards


@lru_cache(maxsize=64)  # A search asks for the same under each stage of ZeRO in turn.
def _activation_bytes(stages: PipelineStages, schedule: PipelineSchedule) -> np.ndarray:
    """By stage, at its peak."""
    return (schedule.in_flight() * stages.stored_bytes).sum(axis=0) + stages.transient_bytes
