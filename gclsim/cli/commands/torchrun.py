"""`gclsim torchrun`."""

import sys
from importlib.util import find_spec
from pathlib import Path

import click

from gclsim import workloads
from gclsim.cli.bundles import SystemFlags
from gclsim.cli.flags import takes
from gclsim.cli.paths import Destination, Source
from gclsim.cli.terminal import json_text, progress
from gclsim.cli.workload_outputs import WorkloadOutputs
from gclsim_core.errors import InputError
from gclsim_core.files import write_text

__all__ = ["torchrun"]


_LAUNCHER_FLAGS = (
    "--standalone",
    "--master-",
    "--rdzv-",
    "--node-rank",
    "--local-addr",
    "--max-restarts",
)
"""How the flags start that tell PyTorch's torchrun how its machines meet, and what to do if one is lost."""


class _TorchrunCommand(click.Command):
    """It knows the flags of PyTorch's torchrun that it lacks, since command lines are copied from there."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            flag = error.option_name
            if flag == "--nnodes":
                ctx.fail(f"in place of {flag}, give a cluster's --nodes, or the whole job's --ranks.")
            if flag.replace("_", "-").startswith(_LAUNCHER_FLAGS):
                ctx.fail(f"leave out {flag}: gclsim starts all the ranks itself, and introduces them.")
            raise


@click.command(cls=_TorchrunCommand, context_settings={"allow_interspersed_args": False})
@click.argument("script", type=Source())
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--ranks",
    "--replicas",
    "ranks",
    type=click.IntRange(1),
    metavar="N",
    help="In the whole job. [default: one for each device]",
)
@click.option(
    "--nproc-per-node",
    "--nproc_per_node",
    "ranks_per_node",
    type=click.IntRange(1),
    metavar="N",
    help="The same, but with --nodes it is for each node.",
)
@click.option("-m", "--module", is_flag=True, help="SCRIPT is a module's name, as for python -m.")
@click.option("--steps", type=click.IntRange(1), metavar="N", help="Stop after so many optimiser steps.")
@click.option("--dry", is_flag=True, help="Use no data, and run only the ranks that differ.")
@click.option("--all-ranks", is_flag=True, help="Run every rank of a dry run.")
@click.option("--assume", type=bool, metavar="true|false", help="How a dry run's tests of values come out.")
@click.option("--summary", type=Destination(), metavar="FILE.json", help="Write the summary as JSON.")
@takes("system", "method", "wire", "compute_scale", "address", what_ifs=SystemFlags, outputs=WorkloadOutputs)
def torchrun(
    script: str,
    arguments: tuple[str, ...],
    ranks: int | None,
    ranks_per_node: int | None,
    module: bool,
    steps: int | None,
    dry: bool,
    all_ranks: bool,
    assume: bool | None,
    summary: Path | None,
    system_name: str | None,
    method: str | None,
    wire: str | None,
    compute_scale: float,
    address: str | None,
    what_ifs: SystemFlags,
    outputs: WorkloadOutputs,
) -> None:
    """Run an unchanged PyTorch script on a simulated system, and say what it would take there.

    Options go before SCRIPT, and what follows it is the script's own. With --ranks and no --system, the
    system is the smallest POD that fits. With --json, the script's output goes to stderr.
    """
    if find_spec("torch") is None:
        raise InputError('gclsim torchrun needs PyTorch: in a clone of gcl-sim, pip install ".[torch]"')
    if ranks_per_node:
        if ranks:
            raise InputError("give --ranks or --nproc-per-node, not both")
        ranks = ranks_per_node * (what_ifs.nodes or 1)
    system = what_ifs.system(system_name, devices=ranks)
    # Timing an empty workload refuses a bad --ranks or --compute-scale before the script runs.
    workloads.simulate(workloads.Workload(ranks or 1), system, compute_scale=compute_scale)

    from gclsim.torch import ScriptError, optimizer_steps, run_script
    from gclsim.torch.recording.steps import step_table

    try:
        run = run_script(
            script,
            arguments,
            system=system,
            ranks=ranks,
            method=method,
            wire=wire,
            steps=steps,
            dry=dry,
            all_ranks=all_ranks,
            assume=assume,
            module=module,
            address=address,
            stdout=sys.stderr if outputs.as_json else sys.stdout,
            start_method="fork",
        )
    except ScriptError as error:
        given = {argument.partition("=")[0] for argument in arguments}
        if misplaced := sorted(given & {"--system", "--dry"}):
            hint = f"The script was given {' and '.join(misplaced)}. Options for gclsim go before {script}."
            raise ScriptError(f"{error}\n{hint}") from None
        raise
    with progress(f"timing {len(run.workload):,} operations") as say:
        simulation = workloads.simulate(run.workload, system, compute_scale=compute_scale)
        timed_steps = optimizer_steps(simulation)
        tables = [step_table(timed_steps)] if timed_steps else []
        data = {
            "steps": [step._asdict() for step in timed_steps],
            "collectives": [call._asdict() for call in run.collectives()],
            "flops": run.operations(),
            "processes": run.processes,
        }
        files = outputs.write(simulation, say, tables)
        if summary:
            files.append(write_text(summary, json_text(simulation.as_dict() | data) + "\n"))
    outputs.show(simulation, files, tables, data)
