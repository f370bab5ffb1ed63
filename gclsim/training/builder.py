"""A training step as a workload for the timeline."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cache

from gcl.communications import CollectiveCall, Message
from gclsim.training.blocks import ModelBlock
from gclsim.training.grid import CollectiveSeries
from gclsim.training.kernels import PlannedCollective, RankAxis
from gclsim.training.pipelines import PipelineSchedule, StagePass
from gclsim.training.work import StepWork, Timed, timed_pass
from gclsim.workloads.workload import Workload
from gclsim_core.limits import check_limit
from gclsim_core.timeline.operations import MAIN_STREAM, WorkloadOperation
from gclsim_core.timeline.prices import BARRIER, Communication
from gclsim_core.units import ceil_div

__all__ = ["HOST_WORK", "RACKS", "STREAMING", "build_step", "kind_of"]

# The names of the operations that are neither compute nor communication.
HOST_WORK = "host"
RACKS = "crossing racks"
STREAMING = "streaming memory"

_MOST_PASSES = 2_000_000  # Outside loops. A pass is a few operations.
_DATA_STREAM = "data"

_Ready = float | tuple[Communication, RankAxis, str]
"""Seconds of compute, or a communication with its members and its name."""


def build_step(work: StepWork, every_collective: bool) -> Workload:
    """Without `every_collective`, a pass is its compute and then its blocking collectives as one series."""
    return _StepBuilder(work, every_collective).build()


def kind_of(communication: WorkloadOperation) -> str:
    """The parallelism that it serves: "tensor", "expert", "pipeline" or "data"."""
    return communication.name.partition(" ")[0]


class _StepBuilder:
    """One operation stands for all the devices of a stage."""

    def __init__(self, work: StepWork, every_collective: bool) -> None:
        job, layout = work.job, work.layout
        self._work = work
        self._every_collective = every_collective
        self._schedule = PipelineSchedule.of(layout)
        self._grid = grid = work.grid
        self._workload = workload = Workload(job.system.num_ipus)
        # Neighbouring stages end each tick together. Far ones share links only between replicas.
        workload.passes_keep_apart = not work.reduces_every_pass and layout.expert == 1
        self._ranks = [workload.rank_set(ranks.ravel().tolist()) for ranks in grid.ranks]
        self._groups = cache(lambda axis, stage: workload.rank_groups(grid.groups(axis, stage)))
        self._pairs = cache(lambda source, destination: workload.rank_pairs(grid.pairs(source, destination)))
        self._replicas = cache(lambda: workload.rank_groups(grid.replicas()))
        self._message = Message(work.stages.blocks.boundary_bytes)
        self._calls: dict[PlannedCollective, CollectiveCall] = {}
        self._prepared: dict[tuple[tuple[ModelBlock, ...], bool, bool], list[_Ready]] = {}
        self._next: list[list[int]] = [[] for _ in self._ranks]
        """By stage, what its next operation waits for."""
        self._next_tick: list[list[int]] = [[] for _ in self._ranks]
        """The same for its next tick."""
        self._update: list[list[int]] = [[] for _ in self._ranks]
        """The same for its update."""

    def build(self) -> Workload:
        stretches = list(self._schedule.stretches())
        passes = 2 * self._schedule.stages * sum(len(ticks) for ticks, _ in stretches)
        check_limit(
            passes, _MOST_PASSES, "passes through stages", "use a shorter pipeline, or interleave less"
        )
        for ticks, repeats in stretches:
            with self._workload.repeat(repeats) if repeats > 1 else nullcontext():
                for tick in ticks:
                    self._add_tick(tick)
        self._add_updates()
        return self._workload

    def _add_tick(self, tick: int) -> None:
        """A stage ends a tick when what it sent in it, and what was sent to it, has arrived."""
        for one in self._schedule.tick(tick):
            self._add_pass(one)
            self._send_on(one)
        for waits, later in zip(self._next, self._next_tick, strict=True):
            waits += later
            later.clear()
        if self._schedule.name == "grouped" and self._schedule.stages > 1:
            # Poplar's exchange between stages joins all the IPUs of a replica.
            ends = [self._joined(stage) for stage in self._stages]
            barrier = self._workload.join(BARRIER, self._replicas(), after=ends, name="pipeline barrier")
            self._next = [[barrier] for _ in self._stages]

    def _add_pass(self, one: StagePass) -> None:
        """It goes block by block only if weights are gathered, or gradients reduced, along the way."""
        work, stage = self._work, one.stage
        blocks = work.stages.blocks_in(one.chunk)
        if one.backward:
            blocks.reverse()
        arrives = one.chunk != (len(work.stages.chunks) - 1 if one.backward else 0)
        reduces = (one.backward and work.reduces_every_pass) or (one.is_last and work.reduces_in_last_pass)
        name = "backward" if one.backward else "forward"
        if not (reduces or work.gathers_every_pass):
            self._run(stage, self._prepare(tuple(blocks), one.backward, arrives), name)
            return
        gathered = self._gather(stage, blocks[:1])
        for place, block in enumerate(blocks):
            self._next[stage] += gathered
            gathered = self._gather(stage, blocks[place + 1 : place + 2])  # It runs beside this block.
            self._run(stage, self._prepare((block,), one.backward, arrives and place == 0), name)
            if reduces:
                awaited = self._next_tick if work.reduces_every_pass else self._update
                awaited[stage] += self._start(stage, work.reductions([block]))

    def _send_on(self, one: StagePass) -> None:
        """Send a pass's result to the stage that holds the next chunk, if there is one."""
        neighbour = one.chunk - 1 if one.backward else one.chunk + 1
        if not 0 <= neighbour < len(self._work.stages.chunks):
            return
        receiver = neighbour % self._schedule.stages
        what = "gradients" if one.backward else "activations"
        sent = self._workload.transfer(
            self._message,
            self._pairs(one.stage, receiver),
            after=self._next[one.stage],
            stream=what,
            name=f"pipeline {what}",
        )
        self._next_tick[one.stage].append(sent)
        is_needed_now = one.backward and self._schedule.lag(receiver) == self._schedule.lag(one.stage)
        (self._next if is_needed_now else self._next_tick)[receiver].append(sent)

    def _add_updates(self) -> None:
        """Add the end of the step: the last sums of gradients, the optimiser's update and the host's work."""
        work = self._work
        for stage in self._stages:
            self._next[stage] += self._update[stage]
            self._wait(stage, work.rack_seconds, RACKS)
            self._run(stage, map(self._ready, work.before_update(stage)))
        if tied := work.stages.blocks.tied_parameters:
            ends = RankAxis("pipeline", 2)
            if work.layout.zero:  # By now each replica has only its shard of the gradient.
                tied = ceil_div(tied, work.layout.shards)
            summed = self._workload.join(
                self._grid.communication(ends, "all_reduce", tied * work.job.item_bytes),
                self._grid.pairs(0, -1),
                after=[self._joined(0), self._joined(-1)],
                name="pipeline all_reduce of the tied embedding",
            )
            self._next[0] = [summed]
            self._next[-1] = [summed]
        for stage in self._stages:
            self._wait(stage, work.streaming_seconds(stage), STREAMING)
            self._run(
                stage, [work.update_seconds(stage), *map(self._ready, work.after_update(stage))], "update"
            )
            self._wait(stage, work.job.rates.host_seconds, HOST_WORK)

    def _prepare(self, blocks: tuple[ModelBlock, ...], backward: bool, arrives: bool) -> list[_Ready]:
        """A pass through some blocks. With `arrives`, it first takes in what another stage has sent."""
        key = blocks, backward, arrives
        if key not in self._prepared:
            timed = self._work.on_arrival() if arrives else []
            timed += [each for block in blocks for each in timed_pass(self._work.job, block, backward)]
            self._prepared[key] = (
                [*map(self._ready, timed)] if self._every_collective else self._folded(timed)
            )
        return self._prepared[key]

    def _folded(self, timed: Sequence[Timed]) -> list[_Ready]:
        """All the compute as one action, and then a series for the collectives of each axis."""
        folded: list[_Ready] = [float(sum(each for each in timed if isinstance(each, float)))]
        counts = Counter(each for each in timed if isinstance(each, PlannedCollective))
        for axis in dict.fromkeys(each.axis for each in counts):
            calls = [(self._call(each), count) for each, count in counts.items() if each.axis == axis]
            folded.append((CollectiveSeries(tuple(calls)), axis, f"{axis.kind} collectives"))
        return folded

    def _ready(self, timed: Timed) -> _Ready:
        if isinstance(timed, PlannedCollective):
            return self._call(timed), timed.axis, f"{timed.axis.kind} {timed.collective}"
        return timed

    def _call(self, planned: PlannedCollective) -> CollectiveCall:
        if planned not in self._calls:
            call = self._grid.communication(planned.axis, planned.collective, planned.nbytes)
            self._calls[planned] = call if self._every_collective else self._grid.settled(planned.axis, call)
        return self._calls[planned]

    def _run(self, stage: int, actions: Iterable[_Ready], name: str = "") -> None:
        """Add actions that the stage takes one after another."""
        for action in actions:
            self._next[stage] = [self._add(stage, action, name, MAIN_STREAM)]

    def _start(self, stage: int, collectives: Iterable[PlannedCollective]) -> list[int]:
        """Add collectives that run beside whatever the stage does next."""
        return [self._add(stage, self._ready(each), "", _DATA_STREAM) for each in collectives]

    def _gather(self, stage: int, blocks: list[ModelBlock]) -> list[int]:
        return self._start(stage, self._work.gathers(blocks)) if self._work.gathers_every_pass else []

    def _add(self, stage: int, action: _Ready, name: str, stream: str) -> int:
        after = self._next[stage]
        if isinstance(action, tuple):
            communication, axis, name = action
            groups = self._groups(axis, stage)
            return self._workload.join(communication, groups, after=after, stream=stream, name=name)
        return self._workload.compute(action, self._ranks[stage], after=after, name=name)

    def _wait(self, stage: int, seconds: float, name: str) -> None:
        if seconds:
            ranks, after = self._ranks[stage], self._next[stage]
            self._next[stage] = [self._workload.compute(seconds, ranks, after=after, name=name, host=True)]

    def _joined(self, stage: int) -> int:
        """One operation of this stage alone, which ends with all that the stage waits for."""
        return self._workload.wait(self._ranks[stage], after=self._next[stage])

    @property
    def _stages(self) -> range:
        return range(self._schedule.stages)
