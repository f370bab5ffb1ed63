"""`gclsim calibrate`."""

from dataclasses import replace
from pathlib import Path

import click

import gcl.calibration
from gclsim.cli.flags import takes
from gclsim.cli.outputs import listing
from gclsim.cli.paths import Destination, Source
from gclsim.cli.terminal import print_json, print_text, progress

__all__ = ["calibrate"]


@click.command()
@click.argument("logs", metavar="LOG [LOG ...]", nargs=-1, required=True, type=Source())
@click.option("-o", "--output", type=Destination(), metavar="FILE.toml", help="Write the fitted system.")
@click.option("--collective", metavar="NAME", help="For a log that does not show which test printed it.")
@click.option("--replicas", type=int, metavar="N", help="For a log that does not list its ranks.")
@click.option("--devices-per-node", type=int, metavar="N", help="[default: the most that a log used]")
@click.option("--nics", type=int, metavar="N", help="In each node. [default: one for each GPU]")
@takes("as_json")
def calibrate(
    logs: tuple[str, ...],
    output: Path | None,
    collective: str | None,
    replicas: int | None,
    devices_per_node: int | None,
    nics: int | None,
    as_json: bool,
) -> None:
    """Fit a cluster to nccl-tests logs.

    Each LOG is the saved text or JSON of any of its collectives, on any number of nodes, or the output of
    `gclsim sweep`, or - for standard input. Other commands resize the result with --nodes.
    """
    with progress("fitting"):
        fit = gcl.calibration.calibrate(
            ["/dev/stdin" if log == "-" else log for log in logs],
            collective=collective,
            replicas=replicas,
            devices_per_node=devices_per_node,
            nics=nics,
        )
    if output:
        fit = replace(fit, system=replace(fit.system, name=output.stem))
    files = [fit.save(output)] if output else []
    if as_json:
        print_json(fit.summary() | {"files": files})
    else:
        print_text(str(fit), listing(files))
