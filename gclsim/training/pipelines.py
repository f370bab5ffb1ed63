"""Pipelines: which blocks each stage holds, and in what order the stages take their passes.

The model is cut into `pipeline * interleave` chunks, which are dealt out to the stages in turn. Every
schedule is a series of ticks. In tick t, stage s takes its forward pass number t - s and then its backward
pass number t - lag, if it has such passes. The schedules differ only in the lag.
"""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import cycle, islice, pairwise
from typing import NamedTuple

import numpy as np

from gclsim.training.blocks import ModelBlock, ModelBlocks, blocks_of, model_size
from gclsim.training.job import TrainingJob
from gclsim.training.layouts import ParallelLayout

__all__ = ["PipelineSchedule", "PipelineStages", "StagePass"]

_EMBEDDING_LOAD = 0.01  # In blocks. It has no arithmetic, but its stage should be the last to get another.


@dataclass(frozen=True, eq=False)
class PipelineStages:
    """A model's blocks, dealt out to the stages. A stage's *turn* is which of its chunks is meant."""

    blocks: ModelBlocks
    chunks: tuple[tuple[int, ...], ...]
    """In the model's order, each chunk's blocks as places in `blocks.distinct`."""
    counts: np.ndarray
    """By [turn, stage, place]: how many of each block a stage's chunks hold."""

    @staticmethod
    def of(job: TrainingJob, layout: ParallelLayout) -> "PipelineStages":
        """Layouts that hold the same blocks in the same places share one, and so what it has worked out."""
        return _stages(job, blocks_of(job, layout), layout.pipeline, layout.interleave)

    @cached_property
    def parameters(self) -> np.ndarray:
        """By stage, those that each of its devices holds."""
        return self.total(lambda block: block.parameters).sum(axis=0)

    @cached_property
    def expert_parameters(self) -> np.ndarray:
        """By stage, how many of those are in experts."""
        return self.total(lambda block: block.in_experts).sum(axis=0)

    @cached_property
    def largest_block(self) -> np.ndarray:
        """By stage, the parameters of its largest block."""
        return self._largest(lambda block: block.parameters)

    @cached_property
    def stored_bytes(self) -> np.ndarray:
        """By [turn, stage], the activations that a chunk keeps for each micro-batch."""
        return self.total(lambda block: block.stored)

    @cached_property
    def transient_bytes(self) -> np.ndarray:
        """By stage, the most activations that a block needs only while it runs."""
        return self._largest(lambda block: block.transient)

    def blocks_in(self, chunk: int) -> list[ModelBlock]:
        distinct = self.blocks.distinct
        return [distinct[place] for place in self.chunks[chunk]]

    def total(self, figure: Callable[[ModelBlock], float]) -> np.ndarray:
        """By [turn, stage]: a figure's sum over each chunk's blocks."""
        return self.counts @ [float(figure(block)) for block in self.blocks.distinct]

    def at_end(self, end: int, figure: Callable[[ModelBlock], float]) -> np.ndarray:
        """By [turn, stage]: a figure of each chunk's first block (0) or its last (-1)."""
        figures = np.array([float(figure(block)) for block in self.blocks.distinct])
        return figures[[chunk[end] for chunk in self.chunks]].reshape(self.counts.shape[:2])

    def layers(self) -> list[float]:
        """By stage, how many it holds."""
        return (self.counts[:, :, 1:-1].sum(axis=(0, 2)) / len(self.blocks.body)).tolist()

    def _largest(self, figure: Callable[[ModelBlock], float]) -> np.ndarray:
        figures = [float(figure(block)) for block in self.blocks.distinct]
        return np.where(self.counts.any(axis=0), figures, 0.0).max(axis=1)


@lru_cache(maxsize=4096)
def _stages(job: TrainingJob, blocks: ModelBlocks, stages: int, interleave: int) -> PipelineStages:
    size = model_size(job)
    head_load = len(blocks.body) * size.head_flops / size.layer_flops if size.layer_flops else 0.0
    chunks, counts = _balanced(stages, interleave, len(blocks.body), blocks.repeats, head_load)
    return PipelineStages(blocks, chunks, counts)


@lru_cache(maxsize=1024)
def _balanced(
    stages: int, interleave: int, in_body: int, repeats: int, head_load: float
) -> tuple[tuple[tuple[int, ...], ...], np.ndarray]:
    """The `chunks` and `counts` that spread the work most evenly. A load is counted in blocks.

    Each block goes to the chunk that has least so far. A tie goes to the later chunk, because that keeps
    its activations for less long.
    """
    count = stages * interleave
    loads = [0.0] * count
    loads[0] += _EMBEDDING_LOAD
    loads[-1] += head_load
    lightest = sorted((load, -chunk) for chunk, load in enumerate(loads))
    lengths = [0] * count
    for _ in range(in_body * repeats):
        load, negated = lightest[0]
        lengths[-negated] += 1
        heapq.heapreplace(lightest, (load + 1, negated))
    places = cycle(range(1, in_body + 1))
    chunks = [list(islice(places, length)) for length in lengths]
    chunks[0].insert(0, 0)
    chunks[-1].append(in_body + 1)
    counts = np.array([np.bincount(chunk, minlength=in_body + 2) for chunk in chunks], float)
    return tuple(map(tuple, chunks)), counts.reshape(interleave, stages, -1)


class StagePass(NamedTuple):
    """One micro-batch through one chunk, one way."""

    stage: int
    chunk: int
    backward: bool
    is_last: bool
    """Whether it is the chunk's last backward pass, after which its gradients are whole."""


class PipelineSchedule(NamedTuple):
    name: str
    stages: int
    interleave: int
    micro_batches: int

    @classmethod
    def of(cls, layout: ParallelLayout) -> "PipelineSchedule":
        return cls(layout.schedule, layout.pipeline, layout.interleave, layout.accumulation)

    @property
    def passes(self) -> int:
        """Of one stage, each way."""
        return self.micro_batches * self.interleave

    def lag(self, stage: int) -> int:
        """The tick of a stage's first backward pass."""
        if self.name == "1f1b":  # A gradient goes through every stage within one tick.
            return self.stages - 1
        ahead = self.micro_batches if self.name == "gpipe" else (self.interleave - 1) * self.stages
        return ahead + 2 * (self.stages - 1) - stage

    def stretches(self) -> Iterator[tuple[range, int]]:
        """The ticks in order, as ranges and how many times each is repeated."""
        period = self.stages * self.interleave if self.interleave > 1 else 1
        changes = set()
        for stage in range(self.stages):
            lag = self.lag(stage)
            changes |= {stage, stage + self.passes, lag, lag + self.passes - period, lag + self.passes}
        for start, stop in pairwise(sorted(changes)):
            repeats = (stop - start) // period
            if repeats > 1:
                yield range(start, start + period), repeats
                start += repeats * period
            yield range(start, stop), 1

    def tick(self, tick: int) -> Iterator[StagePass]:
        """Its passes, in an order in which each comes after those that it needs."""
        for stage in range(self.stages):
            if 0 <= (number := tick - stage) < self.passes:
                yield self._pass(stage, number, backward=False)
        for stage in reversed(range(self.stages)):
            if 0 <= (number := tick - self.lag(stage)) < self.passes:
                yield self._pass(stage, number, backward=True)

    def _pass(self, stage: int, number: int, backward: bool) -> StagePass:
        """A stage takes as many micro-batches through each of its chunks in turn as there are stages."""
        lap, place = divmod(number, self.stages * self.interleave)
        turn, member = divmod(place, self.stages)
        if backward:
            turn = self.interleave - 1 - turn
        is_last = backward and lap * self.stages + member == self.micro_batches - 1
        return StagePass(stage, turn * self.stages + stage, backward, is_last)

    @lru_cache(maxsize=4096)  # noqa: B019 (a schedule is four plain values)
    def in_flight(self) -> np.ndarray:
        """By [turn, stage]: the micro-batches whose activations a chunk holds at its stage's peak."""
        ahead = [min(self.lag(stage) - stage + 1, self.passes) for stage in range(self.stages)]
        laps, rest = np.divmod(ahead, self.stages * self.interleave)
        before = np.arange(self.interleave)[:, None] * self.stages
        return laps * self.stages + np.clip(rest - before, 0, self.stages)
