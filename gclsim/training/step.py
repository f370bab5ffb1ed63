"""One layout's step, simulated: the answer, and how it is shown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from gclsim.training.assumptions import assumptions_of, device_assumptions
from gclsim.training.blocks import model_size
from gclsim.training.builder import HOST_WORK, RACKS, STREAMING, build_step, kind_of
from gclsim.training.job import TrainingJob
from gclsim.training.layouts import ParallelLayout
from gclsim.training.memory import MemoryUse, memory_of
from gclsim.training.models import Transformer
from gclsim.training.pipelines import PipelineStages
from gclsim.training.work import StepWork
from gclsim.workloads.simulation import Simulation, simulate
from gclsim.workloads.workload import Workload
from gclsim_core.garbage import without_garbage_collection
from gclsim_core.tables import Displayed, Table
from gclsim_core.timeline.operations import HOST
from gclsim_core.units import counted, format_seconds, format_size

__all__ = ["LayoutRanking", "RankedLayout", "TrainingStep", "simulate_step"]

_LONG_RUN = 8  # So many stages in a row with equal layers are written as a product.


class RankedLayout(NamedTuple):
    """A layout that a search simulated, with its step's time and the bytes on its fullest device."""

    layout: ParallelLayout
    seconds: float
    memory: int


class LayoutRanking(NamedTuple):
    """What a search found."""

    quickest: tuple[RankedLayout, ...]
    considered: int
    fitting: int
    untimed_bound: float
    """Each layout that fits but was not simulated takes at least so many seconds."""


@dataclass(frozen=True, eq=False, repr=False)
class TrainingStep(Displayed):
    """One step of training, timed. It prints as a summary."""

    job: TrainingJob
    layout: ParallelLayout
    memory: MemoryUse
    simulation: Simulation
    """The timeline, with each rank's time, the critical path and the links' loads."""
    ranking: LayoutRanking | None = None

    @property
    def seconds(self) -> float:
        """The simulated time of one step."""
        return self.simulation.seconds

    @property
    def fits(self) -> bool:
        """Whether the fullest device has the memory that it needs."""
        return self.memory.fits

    @property
    def layouts(self) -> tuple[RankedLayout, ...]:
        """After a search, the layouts that fit, quickest first."""
        return self.ranking.quickest if self.ranking else ()

    @property
    def parameters(self) -> int:
        """How many the model has."""
        return model_size(self.job).parameters

    @property
    def samples_per_second(self) -> float:
        return self.job.batch / self.seconds

    @property
    def tokens_per_second(self) -> float | None:
        return self.samples_per_second * self.job.sequence or None

    @property
    def utilisation(self) -> float | None:
        """The model's matrix products, without recomputation, as a share of what the devices could do."""
        job = self.job
        if not isinstance(job.model, Transformer):
            return None
        size = model_size(job)
        forward = job.model.layers * size.layer_flops + size.head_flops
        flops = 3 * forward  # The backward pass has two products for each one.
        return flops * self.samples_per_second / (job.peak_flops * job.system.num_ipus)

    @cached_property
    def split(self) -> dict[str, float]:
        """Where the mean device's time goes. The parts add up to `seconds`."""
        simulation = self.simulation
        waits = dict.fromkeys((STREAMING, RACKS, HOST_WORK), 0.0)
        for operation in simulation.workload.operations:
            if operation.kind is HOST:
                waits[operation.name] += operation.cost / self.layout.pipeline
        exposed = simulation.exposed_by(kind_of)
        bubble = float(simulation.idle.mean()) - sum(waits.values())
        parts = {
            "compute": float(simulation.compute.mean()),
            "bubble": bubble if bubble > 1e-9 * self.seconds else 0.0,  # Less is rounding.
            **{f"{kind} communication": float(exposed[kind].mean()) for kind in sorted(exposed)},
            **waits,
        }
        return {name: seconds for name, seconds in parts.items() if seconds or name in ("compute", "bubble")}

    def workload(self) -> Workload:
        """The step with an operation for every collective, to write as Chakra traces or to build on."""
        return build_step(StepWork(self.job, self.layout), every_collective=True)

    def summary(self) -> list[Table]:
        """The tables that the simulation does not have."""
        tables = [*self._shortfall(), self._facts(), self._time_table(), self._memory_table()]
        return [*tables, self._ranking_table(self.ranking)] if self.ranking and self.layouts else tables

    def tables(self) -> Sequence[Table]:
        return [*self.summary(), Table((), [[note] for note in self.simulation.assumptions], "Assumptions")]

    def as_dict(self) -> dict[str, Any]:
        """Plain data for JSON. Times are means over the devices, and memory is that of the fullest."""
        job, simulation = self.job, self.simulation
        data = {
            "fits": self.fits,
            "model": job.model.name,
            "parameters": self.parameters,
            "system": job.system.name,
            "devices": job.system.num_ipus,
            "batch": job.batch,
            "sequence": job.sequence or None,
            "layout": self.layout._asdict(),
            "seconds": self.seconds,
            "samples_per_second": self.samples_per_second,
            "tokens_per_second": self.tokens_per_second,
            "utilisation": self.utilisation,
            "compute": self.split["compute"],
            "bubble": self.split["bubble"],
            "exposed_communication": float(simulation.exposed_communication.mean()),
            "split": {name.replace(" ", "_"): seconds for name, seconds in self.split.items()},
            "memory": self.memory.total,
            "memory_parts": self.memory.parts,
            "memory_capacity": self.memory.capacity,
            "assumptions": simulation.assumptions,
        }
        if self.ranking:
            data["layouts"] = [
                {**layout._asdict(), "seconds": seconds, "memory": memory, "fits": True}
                for layout, seconds, memory in self.layouts
            ]
            data["layouts_considered"] = self.ranking.considered
            data["layouts_that_fit"] = self.ranking.fitting
            data["best_is_certain"] = self.ranking.untimed_bound >= self.seconds
        return data

    def _shortfall(self) -> list[Table]:
        if self.fits:
            return []
        memory, word = self.memory, self.job.system.device.word
        part, nbytes = max(memory.parts.items(), key=lambda item: item[1])
        subject = "This layout does not fit: it"
        if self.ranking:
            subject = f"No layout fits, of {self.ranking.considered:,}. The one that needs least"
        title = (
            f"{subject} is {format_size(memory.total - memory.capacity)} short of memory on the fullest "
            f"{word}, which has {format_size(memory.capacity)}."
        )
        note = f"Its largest part is {format_size(nbytes)} of {part.replace('_', ' ')}. It is timed anyway."
        return [Table((), [], title, "\n".join([note, *device_assumptions(self.job)]))]

    def _facts(self) -> Table:
        job = self.job
        throughput = f"{_figure(self.samples_per_second)} samples"
        if self.tokens_per_second:
            throughput += f" and {_figure(self.tokens_per_second)} tokens"
        rows = [
            ["model", f"{counted(self.parameters, 'parameter')} in {job.dtype}"],
            [
                "batch",
                counted(job.batch, "sample") + (f" of {job.sequence:,} tokens" if job.sequence else ""),
            ],
            ["layout", str(self.layout)],
        ]
        if self.layout.pipeline > 1:
            rows.append(["layers by stage", _with_runs(PipelineStages.of(job, self.layout).layers())])
        rows.append(["throughput", f"{throughput} a second"])
        if self.utilisation is not None:
            rows.append(["utilisation", f"{self.utilisation:.1%} of peak"])
        return Table(
            (), rows, f"{job.model.name} on {job.system.name}: {format_seconds(self.seconds)} a step"
        )

    def _time_table(self) -> Table:
        rows = [
            [name, format_seconds(seconds), f"{seconds / self.seconds:.1%}"]
            for name, seconds in self.split.items()
        ]
        return Table(["part", "time", "share"], rows, f"The mean {self.job.system.device.word}'s step")

    def _memory_table(self) -> Table:
        memory = self.memory
        rows = [
            [name.replace("_", " "), format_size(nbytes), f"{nbytes / memory.capacity:.1%}"]
            for name, nbytes in (memory.parts | {"total": memory.total}).items()
            if nbytes
        ]
        stage = f", in stage {memory.stage}" if self.layout.pipeline > 1 else ""
        title = f"Memory on the fullest {self.job.system.device.word}{stage}"
        return Table(["part", "size", f"of {format_size(memory.capacity)}"], rows, title)

    def _ranking_table(self, ranking: LayoutRanking) -> Table:
        fields = ["data", "tensor", "pipeline", "expert", "micro_batch", "interleave", "zero", "recompute"]
        fields += ["sequence_parallel", "streaming_optimiser"]
        unused = {"expert": 1, "interleave": 1, "sequence_parallel": False, "streaming_optimiser": False}
        layouts = [each.layout for each in ranking.quickest]
        fields = [name for name in fields if any(getattr(one, name) != unused.get(name) for one in layouts)]
        rows = [
            [format_seconds(seconds), format_size(memory), *(_cell(getattr(layout, name)) for name in fields)]
            for layout, seconds, memory in ranking.quickest
        ]
        note = f"  {ranking.fitting:,} of {counted(ranking.considered, 'layout')} fit."
        if math.isfinite(ranking.untimed_bound):
            least = min(ranking.untimed_bound, ranking.quickest[-1].seconds)
            note += f" Each of the others takes at least {format_seconds(least)}."
        if ranking.untimed_bound < self.seconds:
            note += " The search reached its limit, so one of them may be the quickest."
        columns = ["step", "memory", *(name.replace("_", "-") for name in fields)]
        return Table(columns, rows, "Quickest layouts", note)


def simulate_step(job: TrainingJob, layout: ParallelLayout) -> TrainingStep:
    with without_garbage_collection():
        # A late device is late for each collective, so then they cannot be merged into a series.
        workload = build_step(StepWork(job, layout), every_collective=bool(job.system.late))
    workload.notes += assumptions_of(job, layout)
    return TrainingStep(job, layout, memory_of(job, layout), simulate(workload, job.system))


def _with_runs(counts: list[float]) -> str:
    """For example "2.5, 8 x 3, 2, 2"."""
    parts = []
    for count, run in groupby(counts):
        spelt = [f"{count:g}" for _ in run]
        parts += [f"{len(spelt)} x {count:g}"] if len(spelt) >= _LONG_RUN else spelt
    return ", ".join(parts)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _cell(value: object) -> object:
    return ("yes" if value else "no") if isinstance(value, bool) else value
