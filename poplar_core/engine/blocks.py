"""Programs cut into blocks: steps that always run together, so that a run keeps time once for them all."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from poplar_core.engine.clocks import advance_over
from poplar_core.engine.step_times import StepTime
from poplar_core.programs.protocol import Program, Sequence
from poplar_core.target import Target

__all__ = ["Block", "BlockTimes", "cut_into_blocks", "runs_others"]

BlockTimes = list[tuple[StepTime, ...]]
"""The times of each block's steps, by the block's number."""


class Block(NamedTuple):
    number: int
    steps: tuple[Program, ...]
    advance: Any
    """What it does to the clocks, as `advance_over` gives it. None if it takes no time."""
    ipus: tuple[int, ...]
    """The IPUs of its last step."""


def runs_others(step: Program) -> bool:
    return bool(step.bodies or step.branches)


def cut_into_blocks(
    bodies: Mapping[Sequence, list[Program]], times: Mapping[Program, StepTime], target: Target
) -> tuple[dict[Sequence, tuple[Block, ...]], BlockTimes]:
    """A block ends at a step that runs other programs, and at a collective between replicas."""
    blocks = {}
    block_times: BlockTimes = []
    for body, steps in bodies.items():
        runs: list[list[Program]] = [[]]
        for step in steps:
            runs[-1].append(step)
            if step.is_collective or runs_others(step):
                runs.append([])
        made = []
        for run in filter(None, runs):
            timed = tuple([times[step] for step in run])
            made.append(Block(len(block_times), tuple(run), advance_over(timed, target), timed[-1].ipus))
            block_times.append(timed)
        blocks[body] = tuple(made)
    return blocks, block_times
