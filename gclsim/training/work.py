"""What a stage does in a pass and at the end of a step, as seconds of compute and as collectives."""

import math
from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np

from gclsim.training.blocks import ModelBlock
from gclsim.training.compute import kernel_seconds
from gclsim.training.grid import DeviceGrid
from gclsim.training.job import TrainingJob
from gclsim.training.kernels import ElementPass, PlannedCollective, RankAxis
from gclsim.training.layouts import ParallelLayout
from gclsim.training.memory import shard_parameters
from gclsim.training.models import Transformer
from gclsim.training.pipelines import PipelineStages

__all__ = ["StepWork", "Timed", "timed_pass"]

Timed = float | PlannedCollective
"""Seconds of compute, or a collective that the next compute waits for."""

_UPDATE_CYCLES = 40  # For a vector of weights on an IPU: about twenty float32 operations. Assumed.


@lru_cache(maxsize=2**14)
def timed_pass(job: TrainingJob, block: ModelBlock, backward: bool) -> tuple[Timed, ...]:
    """Kernels in a row become one time, and collectives that move nothing are left out."""
    actions = list(block.backward if backward else block.forward)
    if backward and block.parameters and isinstance(job.model, Transformer):  # Add to its gradients.
        actions.append(ElementPass(block.parameters, tensors=3, cycles=2))
    timed: list[Timed] = []
    for action in actions:
        if isinstance(action, PlannedCollective):
            if action.moves:
                timed.append(action._replace(opposite=""))
        elif timed and isinstance(timed[-1], float):
            timed[-1] += kernel_seconds(job, action)
        else:
            timed.append(kernel_seconds(job, action))
    return tuple(timed)


class StepWork:
    """All that a layout's step is made of, which the workload orders and the search's bound adds up."""

    def __init__(self, job: TrainingJob, layout: ParallelLayout) -> None:
        self.job = job
        self.layout = layout
        self.stages = PipelineStages.of(job, layout)
        self.grid = DeviceGrid(job, layout.tensor, layout.pipeline)
        self.reduces_every_pass = layout.zero >= 2 and layout.shards > 1
        self.gathers_every_pass = layout.zero == 3 and layout.shards > 1
        self.reduces_in_last_pass = self.reduces_every_pass or (job.system.overlap and layout.data > 1)
        """Whether each block's gradients leave as soon as they are whole, and not all together at the end."""

    @cached_property
    def compute_seconds(self) -> np.ndarray:
        """By [turn, stage]: of one micro-batch through each chunk, both ways."""

        def both_ways(block: ModelBlock) -> float:
            timed = timed_pass(self.job, block, False) + timed_pass(self.job, block, True)
            return sum(each for each in timed if isinstance(each, float))

        return self.stages.total(both_ways)

    def on_arrival(self) -> list[Timed]:
        """What a stage does first with the activations or gradients that another has sent it."""
        job, tensor, nbytes = self.job, self.layout.tensor, self.stages.blocks.boundary_bytes
        timed: list[Timed] = []
        if job.on_ipus:
            timed.append(nbytes * job.rates.boundary_cycles / job.system.chip.clock * job.compute_scale)
        if tensor > 1 and not self.layout.sequence_parallel:  # Each device was sent a part, but needs all.
            timed.append(PlannedCollective(RankAxis("tensor", tensor), "all_gather", nbytes * tensor))
        return timed

    def reductions(self, blocks: Iterable[ModelBlock]) -> list[PlannedCollective]:
        """Of these blocks' gradients."""
        if self.layout.zero:
            return self._among(self.layout.shards, "reduce_scatter", blocks)
        return self._among(self.layout.data, "all_reduce", blocks)

    def gathers(self, blocks: Iterable[ModelBlock]) -> list[PlannedCollective]:
        """Of these blocks' weights, from their shards."""
        return self._among(self.layout.shards, "all_gather", blocks)

    def before_update(self, stage: int) -> list[PlannedCollective]:
        """What remains to be summed after a stage's last backward pass."""
        job, layout, blocks = self.job, self.layout, self._blocks_of(stage)
        collectives = [] if self.reduces_in_last_pass else self.reductions(blocks)
        if layout.zero:
            racks = RankAxis("data", job.racks, layout.shards)
            collectives.append(PlannedCollective(racks, "all_reduce", self._shards[stage] * job.item_bytes))
        if layout.sequence_parallel:  # Each device has seen only its own tokens.
            nbytes = sum(block.unsplit for block in blocks) * job.item_bytes
            collectives.append(PlannedCollective(RankAxis("tensor", layout.tensor), "all_reduce", nbytes))
        return [each for each in collectives if each.moves]

    def update_seconds(self, stage: int) -> float:
        """The optimiser reads a gradient, reads and writes its state, and writes a weight."""
        job = self.job
        nbytes = job.gradient_bytes + 2 * job.optimiser_bytes + job.item_bytes
        return kernel_seconds(job, ElementPass(self._shards[stage], nbytes / job.item_bytes, _UPDATE_CYCLES))

    def streaming_seconds(self, stage: int) -> float:
        """To fetch the optimiser's state from streaming memory, and to put it back."""
        if not self.layout.streaming_optimiser:
            return 0.0
        from poplar_core.programs.host_copies import HOST_RATE

        return 2 * self._shards[stage] * self.job.optimiser_bytes / HOST_RATE

    def after_update(self, stage: int) -> list[PlannedCollective]:
        return self.gathers(self._blocks_of(stage)) if self.layout.zero in (1, 2) else []

    @cached_property
    def rack_seconds(self) -> float:
        """What is lost to stragglers and to more hosts, in proportion to the busiest stage's compute."""
        busiest = self.layout.accumulation * float(self.compute_seconds.sum(axis=0).max())
        return self.job.rates.rack_share * math.log2(self.job.racks) * busiest

    @cached_property
    def _shards(self) -> list[int]:
        return [math.ceil(count) for count in shard_parameters(self.stages, self.layout).tolist()]

    def _blocks_of(self, stage: int) -> list[ModelBlock]:
        chunks = range(stage, len(self.stages.chunks), self.layout.pipeline)
        return [block for chunk in chunks for block in self.stages.blocks_in(chunk)]

    def _among(self, replicas: int, collective: str, blocks: Iterable[ModelBlock]) -> list[PlannedCollective]:
        """A collective on the parameters that all these replicas hold, and one on those of the experts."""
        expert, item = self.layout.expert, self.job.item_bytes
        common = in_experts = 0
        for block in blocks:
            apart = block.in_experts if expert > 1 else 0
            common += block.parameters - apart
            in_experts += apart
        holders = RankAxis("data", replicas // expert, expert)
        both = (
            PlannedCollective(RankAxis("data", replicas), collective, common * item),
            PlannedCollective(holders, collective, in_experts * item),
        )
        return [each for each in both if each.moves]
