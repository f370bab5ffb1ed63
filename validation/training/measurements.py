"""The measured steps, each with the way to plan it."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import topology
from gclsim import training
from validation.comparison import FigurePair
from validation.csv_files import rows_of

__all__ = ["Measured", "bert", "compared", "megatron", "megatron_memory", "resnet", "vtrain"]

_GPUS_IN_A_NODE = 8
_RESNET_BYTES = 2 * 25_557_032  # ResNet-50's parameters, in float16.


class Measured(NamedTuple):
    """A step that was timed on hardware."""

    case: str
    seconds: float
    plan: partial[training.TrainingStep]
    """It plans the same step, and takes `rates=`."""
    group: str = ""
    """The model or the POD, for fitting to some and leaving out others."""


def compared(steps: Iterable[Measured], rates: training.FittedRates | None = None) -> list[FigurePair]:
    return [FigurePair(step.case, step.seconds, step.plan(rates=rates).seconds) for step in steps]


def vtrain() -> list[Measured]:
    steps = []
    for row in rows_of("training/vtrain.csv"):
        name = f"{row['billions']:g} billion"
        model = training.Transformer(name, row["layers"], row["hidden"], row["heads"], 51200, positions=2048)
        case = f"{name}, tensor {row['tensor']}, pipeline {row['pipeline']}, micro-batch {row['micro_batch']}"
        planned = _on_a100s(model, row, nics=4, recompute="full")
        steps.append(Measured(case, row["milliseconds"] / 1e3, planned, name))
    return steps


def megatron() -> list[Measured]:
    return [
        Measured(f"{row['model']}, {recompute}", row[f"{recompute}_seconds"], _megatron(row, recompute))
        for row in rows_of("training/megatron.csv")
        for recompute in ("full", "selective")
    ]


def megatron_memory() -> dict[str, list[FigurePair]]:
    """GiB on the fullest GPU: in all, and in the two parts that the paper gives."""
    parts: dict[str, list[FigurePair]] = {"total": [], "state": [], "activations": []}
    for row in rows_of("training/megatron.csv"):
        for recompute in ("none", "selective"):
            memory = _megatron(row, recompute)().memory
            state, activations = row["state_gib"], row[f"{recompute}_gib"]
            pairs = {
                "total": (state + activations, memory.total),
                "state": (state, memory.total - memory.activations),
                "activations": (activations, memory.activations),
            }
            for part, (theirs, ours) in pairs.items():
                parts[part].append(FigurePair(f"{row['model']}, {recompute}", theirs, ours / 2**30))
    return parts


def bert() -> list[Measured]:
    """Only the pipeline and the micro-batch are given. The rest of the layout is left to the defaults."""
    return [
        _on_pod(row, "bert-large", sequence=512, pipeline=row["ipus_per_replica"])
        for row in rows_of("training/mlperf.csv")
        if row["model"] == "bert-large"
    ]


def resnet(micro_batch_seconds: float) -> list[Measured]:
    model = training.MeasuredModel(_RESNET_BYTES, micro_batch_seconds, "resnet50")
    return [
        _on_pod(row, model, zero=0) for row in rows_of("training/mlperf.csv") if row["model"] == "resnet50"
    ]


def _megatron(row: dict[str, Any], recompute: str) -> partial[training.TrainingStep]:
    choices = {"interleave": row["interleave"], "sequence_parallel": recompute == "selective"}
    return _on_a100s(row["model"], row, nics=8, recompute=recompute, **choices)


def _on_a100s(model: Any, row: dict[str, Any], nics: int, **choices: Any) -> partial[training.TrainingStep]:
    system = topology.cluster("dgx-a100", row["gpus"] // _GPUS_IN_A_NODE, nics=nics)
    sizes = {name: row[name] for name in ("batch", "micro_batch", "tensor", "pipeline")}
    return partial(training.plan, model, system, sequence=2048, **sizes, **choices)


def _on_pod(row: dict[str, Any], model: Any, **choices: Any) -> Measured:
    pod = f"pod{row['ipus']}"
    planned = partial(
        training.plan, model, pod, batch=row["batch"], micro_batch=row["micro_batch"], **choices
    )
    return Measured(f"{pod.upper()}, {row['division']} division", row["milliseconds"] / 1e3, planned, pod)
