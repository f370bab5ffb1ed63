"""`gclsim plan`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import topology
from gclsim import training, workloads
from gclsim.cli.bundles import WhatIfFlags
from gclsim.cli.flags import DEFAULT_SYSTEM, takes
from gclsim.cli.outputs import listing
from gclsim.cli.paths import Source, declare_inputs
from gclsim.cli.terminal import Say, print_json, print_text, progress
from gclsim.cli.workload_outputs import WorkloadOutputs
from gclsim.training.configs import config_file
from gclsim.training.layouts import RECOMPUTE, SCHEDULES
from gclsim.training.models import MODELS, Model
from gclsim_core.errors import InputError
from gclsim_core.files import write_text

__all__ = ["plan"]


def _counts(context: click.Context, flag: click.Parameter, text: str | None) -> list[int]:
    if text is None:
        return []
    return [click.IntRange(1)(each, flag, context) for each in text.split(",")]


def _count(flag: str, meaning: str) -> Any:
    return click.option(flag, type=click.IntRange(1), metavar="N", help=meaning)


def _switch(name: str, meaning: str) -> Any:
    return click.option(f"--{name}/--no-{name}", default=None, help=meaning)


@click.command()
@click.option("--model", type=Source(), metavar="NAME", help=f"A config.json, or one of {', '.join(MODELS)}.")
@click.option(
    "--parameter-bytes", metavar="SIZE", help="In place of --model: the size of a network's weights."
)
@click.option(
    "--micro-batch-time", metavar="TIME", help="With that, its forward and backward time on one device."
)
@click.option(
    "--batch",
    required=True,
    callback=_counts,
    metavar="N,...",
    help="Samples in a step: one number, or one for each system.",
)
@_count("--sequence", "Tokens in a sample.")
@click.option("--search", is_flag=True, help="Rank the layouts that fit, varying what is not given.")
@_count("--tensor", "Devices that split each layer. [default: 1]")
@_count("--pipeline", "Stages. [default: 1, or on a POD the fewest that fit]")
@_count("--expert", "Replicas that divide the experts among them. [default: 1]")
@_count("--micro-batch", "Samples that a replica takes at a time. [default: 1, or enough to keep a GPU busy]")
@_count("--interleave", "Chunks of layers on each stage. [default: 1]")
@click.option(
    "--schedule",
    type=click.Choice(SCHEDULES, case_sensitive=False),
    help="[default: 1f1b, or on a POD grouped]",
)
@click.option(
    "--zero",
    type=click.IntRange(0, 3),
    metavar="0|1|2|3",
    help="Shard the optimiser's state (1), gradients (2) and weights (3). [default: 0, or on a POD 1]",
)
@click.option(
    "--recompute",
    type=click.Choice(RECOMPUTE, case_sensitive=False),
    help="[default: none, or on a POD full]",
)
@_switch("sequence-parallel", "Split the norms by token, within each tensor group.")
@_switch("streaming-optimiser", "Keep an IPU's optimiser state off the chip. [default: if it must]")
@_switch("flash-attention", "Run a GPU's attention as one kernel. [default: for Llama and Mixtral]")
@click.option(
    "--dtype", default="float16", metavar="TYPE", help="float16 (the default), bfloat16 or float32."
)
@click.option(
    "--nodes", callback=_counts, metavar="N,...", help="Resize a cluster, to each of these in turn."
)
@takes("systems", "method", "compute_scale", "plot", what_ifs=WhatIfFlags, outputs=WorkloadOutputs)
def plan(
    model: str | None,
    parameter_bytes: str | None,
    micro_batch_time: str | None,
    batch: list[int],
    system_names: list[str],
    nodes: list[int],
    what_ifs: WhatIfFlags,
    plot: Path | None,
    outputs: WorkloadOutputs,
    **choices: Any,
) -> None:
    """Time one step of training a model, or search for its quickest layout.

    The devices that --tensor and --pipeline leave over hold more replicas. Several systems, or several
    --nodes, give a scaling table. For example:

    \b
      gclsim plan --model bert-large --system pod64 --batch 1536 --sequence 512 --search
    """
    network = _model(model, parameter_bytes, micro_batch_time)
    systems = [topology.system(name) for name in system_names or [DEFAULT_SYSTEM]]
    if nodes:
        systems = [system.with_nodes(count) for system in systems for count in nodes]
    systems = [what_ifs.applied_to(system) for system in systems]
    if len(batch) not in (1, len(systems)):
        raise InputError(
            f"--batch has {len(batch)} numbers, but takes one, or one for each system ({len(systems)}); "
            "write a number without commas"
        )
    if len(systems) > 1 and (outputs.trace or outputs.chakra):
        raise InputError("--trace and --chakra are of one step, so give one system")
    batches = batch * len(systems) if len(batch) == 1 else batch
    with progress("planning") as say:
        steps = []
        for system, samples in zip(systems, batches, strict=True):
            say(f"planning on {system.name}")
            steps.append(training.plan(network, system, batch=samples, **choices))
        scaling = training.Scaling(steps)
        files = _write_step(steps[0], outputs, say) if len(steps) == 1 else _write_scaling(scaling, outputs)
        if plot:
            files.append(scaling.plot().save(plot))
    if len(steps) == 1:
        outputs.show(steps[0].simulation, files, steps[0].summary(), steps[0].as_dict())
    elif outputs.as_json:
        print_json({**scaling.as_dict(), "files": files})
    else:
        print_text(scaling, listing(files))


def _model(name: str | None, parameter_bytes: str | None, micro_batch_time: str | None) -> Model | str:
    if parameter_bytes is not None and micro_batch_time is not None:
        return training.MeasuredModel(parameter_bytes, micro_batch_time, name or "model")
    if name is None or parameter_bytes is not None or micro_batch_time is not None:
        raise InputError("give --model, or else both --parameter-bytes and --micro-batch-time")
    if file := config_file(name):
        declare_inputs(file, given_as="--model")
    return name


def _write_step(step: training.TrainingStep, outputs: WorkloadOutputs, say: Say) -> list[Path]:
    traces = []
    if outputs.chakra:  # These need every collective, where the simulation has them in series.
        say("writing Chakra traces")
        outputs.check(workload := step.workload())
        traces = workloads.write_chakra(workload, outputs.chakra, step.job.system)
    files = replace(outputs, chakra=None, report=None).write(step.simulation, say)
    if outputs.report:
        say("drawing the report")
        files.append(training.write_report(step, outputs.report))
    return files + traces


def _write_scaling(scaling: training.Scaling, outputs: WorkloadOutputs) -> list[Path]:
    files = [write_text(outputs.csv, scaling.sheet().csv())] if outputs.csv else []
    return [*files, scaling.write_report(outputs.report)] if outputs.report else files
