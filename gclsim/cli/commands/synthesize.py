"""`gclsim synthesize`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import gcl
from gcl.analysis.explanation import headline, title_of
from gcl.analysis.synthesizing import DEFAULT_EFFORT
from gcl.calls.options import is_schedule_path
from gcl.schedules.files import SUFFIXES
from gclsim.cli.bundles import PlacementFlags
from gclsim.cli.flags import takes
from gclsim.cli.outputs import PictureFlags, listing
from gclsim.cli.paths import Destination
from gclsim.cli.terminal import print_json, print_text, progress
from gclsim_core.errors import InputError
from gclsim_core.tables import Table
from gclsim_core.units import counted, format_seconds

__all__ = ["synthesize"]

_DEFAULT_SIZE = "256MiB"


@click.command()
@click.option(
    "-o", "--output", type=Destination(), help="Save the schedule, as FILE.json or, for MSCCL, FILE.xml."
)
@click.option(
    "--effort",
    default=DEFAULT_EFFORT,
    metavar="N",
    show_default=True,
    help="How much work the search may do. Each unit takes about a second or less.",
)
@takes(
    "collective",
    "system",
    "size",
    "dtype",
    "group",
    "root",
    "as_json",
    placing=PlacementFlags,
    pictures=PictureFlags,
)
def synthesize(
    collective: str,
    system_name: str | None,
    size: str | None,
    dtype: str | None,
    group: str | None,
    root: int,
    output: Path | None,
    effort: int,
    as_json: bool,
    placing: PlacementFlags,
    pictures: PictureFlags,
) -> None:
    """Search for a near-optimal schedule, prove it, and set it beside auto and the lower bound.

    The size is 256MiB unless given. Other commands take the saved file as their --method.
    """
    if output and not is_schedule_path(output):
        raise InputError(f"the name {output} must end {' or '.join(SUFFIXES)}, so that --method can take it")
    system = placing.system_for_replicas(system_name)
    pictures.check(system)
    size = _DEFAULT_SIZE if size is None else size
    keywords: dict[str, Any] = {
        "dtype": dtype or "float32",
        "group": group,
        "root": root,
        **placing.keywords(),
    }
    with progress("searching") as say:
        schedule = gcl.synthesize(collective, size, system, effort=effort, progress=say, **keywords)
        say("timing the schedule")
        timing = gcl.predict(collective, size, system, method=schedule, **keywords)
        auto = gcl.predict(collective, size, system, method="auto", **keywords)
        bound = gcl.lower_bound(collective, size, system, **keywords)
        files = pictures.write(gcl.explain(timing), say)
        with warnings.catch_warnings(record=True, action="always") as caught:
            if output:
                say(f"writing {output}")
                gcl.save_schedule(schedule, output)
                files.append(output)
        saved = timing
        if output and output.suffix.lower() == ".xml" and schedule.pins_routes:
            unpinned = replace(schedule, flows=tuple(replace(flow, via=None) for flow in schedule.flows))
            saved = gcl.predict(collective, size, system, method=unpinned, **keywords)
    for warning in caught:
        click.echo(f"gclsim: warning: {warning.message}", err=True)
    if as_json:
        beside = {"lower_bound": bound.seconds, "auto_seconds": auto.seconds, "auto_method": auto.method}
        if output:
            beside["saved_seconds"] = saved.seconds
        print_json(headline(timing) | {"chunks": schedule.chunks} | beside | {"files": files})
    else:
        print_text(_summary(timing, saved, auto, bound), listing(files))


def _summary(timing: gcl.Timing, saved: gcl.Timing, auto: gcl.Timing, bound: gcl.Bound) -> Table:
    def row(name: str, seconds: float, how: str) -> tuple[str, str, str, str]:
        return name, format_seconds(seconds), f"{seconds / bound.seconds:.3f}" if bound.seconds else "-", how

    shape = f"{counted(timing.plan.chunks, 'chunk')} in {counted(timing.steps, 'step')}"
    rows = [row("found", timing.seconds, f"{timing.method}: {shape}")]
    if saved is not timing:
        rows.append(row("as saved", saved.seconds, "the system's own routes, since XML cannot pin any"))
    limit = "the latency to the furthest rank" if bound.latency > bound.bandwidth else bound.cut
    rows += [row("auto", auto.seconds, auto.method), row("lower bound", bound.seconds, limit)]
    title = f"{title_of(timing)} ({timing.call.groups})"
    return Table(("schedule", "time", "over the bound", "by"), rows, title)
