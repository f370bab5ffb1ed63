"""The `gclsim` program: its commands, and how their errors reach the user."""

import atexit
import gc
import io
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from gclsim_core.errors import GclSimError, InputError
from gclsim_core.packages import check_not_shadowed

__all__ = ["main"]

_COMMANDS = {
    "run": "Run a collective on replicas with real data, and check it.",
    "predict": "Time a collective and say why, without data or Ray.",
    "sweep": "Time a range of sizes, in nccl-tests' table.",
    "compare": "Set methods or systems side by side, with their crossovers.",
    "synthesize": "Search for a near-optimal schedule, and save it as JSON or MSCCL XML.",
    "accuracy": "Measure each method's and number format's rounding error.",
    "simulate": "Time a whole job from its Chakra traces.",
    "torchrun": "Run an unchanged PyTorch script on a system, and time it.",
    "plan": "Time a step of training a model, or search for its best layout.",
    "system": "List the systems, or describe, draw or export one.",
    "calibrate": "Fit a cluster to nccl-tests logs.",
}
_INTERRUPTED = 130  # What a shell reports for SIGINT.
_MOST_DIGITS = 200  # Longer numbers overflow a float, or Python refuses to read them.


class _Commands(click.Group):
    """A group that imports only the command that is run, which keeps start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if (name := cmd_name.lower()) not in _COMMANDS:
            ctx.fail(f"unknown command {cmd_name!r}; the commands are {', '.join(_COMMANDS)}.")
        return getattr(import_module(f"gclsim.cli.commands.{name}"), name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="gcl-sim")
def gclsim() -> None:
    """Run, time, explain and draw collectives and whole jobs on simulated IPU-PODs and GPU clusters.

    The collectives are all-reduce, reduce-scatter, all-gather, all-to-all, broadcast, reduce, gather and
    scatter. For example:

    \b
      gclsim run all-reduce --system pod16 --size 4MiB --graphs maps/
      gclsim predict all-reduce --system pod256 --size 64MiB --report report.html
      gclsim plan --model bert-large --system pod64 --batch 1536 --sequence 512 --search
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command line, or else the process's own, and exit with its status."""
    if arguments is None:
        # As it exits, Python searches every object for garbage, which is slow once numba is loaded.
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter of a user's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(_run(sys.argv[1:] if arguments is None else arguments))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "gclsim"
        _fail(f"{' '.join(error.format_message().split())} See '{command} --help'.", error.exit_code)
    except MemoryError as error:
        _fail(f"out of memory ({error}); give a smaller size, or use predict, which moves no data", 1)
    except click.Abort:
        _fail("interrupted", _INTERRUPTED)
    except (GclSimError, OSError) as error:
        _fail(str(error), 1)


def _run(arguments: Sequence[str]) -> int:
    for argument in arguments:
        if re.search(rf"\d{{{_MOST_DIGITS + 1}}}", argument):
            raise InputError(f"{argument[:40]}... holds a number of more than {_MOST_DIGITS} digits")
    try:
        return gclsim.main(arguments, "gclsim", standalone_mode=False) or 0
    except (ImportError, AttributeError):
        check_not_shadowed()
        raise


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"gclsim: error: {message}", err=True)
    sys.exit(status)
