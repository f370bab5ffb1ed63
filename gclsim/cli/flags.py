"""Every flag that commands share, declared once. A command names the ones that it takes."""

import os
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from gcl.methods.registry import split_outside_brackets
from gclsim.cli.paths import Destination, Source, declare_inputs

__all__ = ["DEFAULT_SIZE", "DEFAULT_SYSTEM", "takes"]

DEFAULT_SYSTEM = "pod16"
DEFAULT_SIZE = "4MiB"

Command = Callable[..., Any]


def _pairs(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"write {flag.metavar}, not {text!r}.")
    pairs = {key.strip(): value.strip() for key, _, value in (text.partition("=") for text in texts)}
    declare_inputs(*pairs.values(), given_as=flag.opts[0])  # A method may be a schedule's file.
    return pairs


def _listed(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    """The names that a flag was given, by repeating it or with commas. A file's name may hold commas."""
    names = (
        name
        for text in texts
        for name in ([text] if os.path.isfile(text) else split_outside_brackets(text, ","))
    )
    return [Source().convert(name.strip(), flag, context) for name in names if name.strip()]


def _picture_format(context: click.Context, flag: click.Parameter, kind: str | None) -> str | None:
    if not kind:
        return None
    import viz

    return viz.check_picture_format(kind)


_SYSTEM = f"A name that `gclsim system` lists, a TOML file, or ASTRA-sim's YAML. [default: {DEFAULT_SYSTEM}]"
_METHOD = "auto, fastest, a method such as tree or 'tree(radix=4)', or a schedule's .json or .xml file."
_SEVERAL: dict[str, Any] = {"multiple": True, "callback": _listed, "metavar": "NAME,..."}
_SETTINGS: dict[str, Any] = {"multiple": True, "callback": _pairs}

FLAGS = {
    "collective": click.argument("collective"),
    "system": click.option("--system", "system_name", type=Source(), metavar="NAME", help=_SYSTEM),
    "systems": click.option("--system", "--systems", "system_names", help=_SYSTEM, **_SEVERAL),
    "replicas": click.option(
        "--replicas", type=int, metavar="N", help="How many replicas take part. [default: as many as fit]"
    ),
    "ipus_per_replica": click.option(
        "--ipus-per-replica", default=1, metavar="N", show_default=True, help="The devices in each replica."
    ),
    "nodes": click.option("--nodes", type=int, metavar="N", help="Resize a cluster to so many nodes."),
    "parameters": click.option(
        "--set",
        "parameters",
        metavar="NAME=VALUE",
        help="What if a parameter of the system differed?",
        **_SETTINGS,
    ),
    "slow_links": click.option(
        "--slow-link",
        "slow_links",
        type=(str, str, float),
        multiple=True,
        metavar="A B FACTOR",
        help="What if the link between two nodes ran at FACTOR times its rate?",
    ),
    "failed_links": click.option(
        "--fail-link", "failed_links", nargs=2, multiple=True, metavar="A B", help="What if that link failed?"
    ),
    "late": click.option(
        "--late", nargs=2, multiple=True, metavar="DEVICE TIME", help="What if that device came late?"
    ),
    "size": click.option(
        "--size", metavar="SIZE", help="The whole array, as in nccl-tests: 4096, 64MiB, 64M or 6MB."
    ),
    "least": click.option("-b", "--minbytes", "least", metavar="SIZE", help="The first size."),
    "most": click.option("-e", "--maxbytes", "most", metavar="SIZE", help="The last size."),
    "factor": click.option("-f", "--stepfactor", "factor", type=float, help="Multiply each size by this."),
    "increment": click.option(
        "-i", "--stepbytes", "increment", metavar="SIZE", help="Or add this to each size."
    ),
    "dtype": click.option("--dtype", metavar="TYPE", help="half, bfloat16, int32, ... [default: float32]"),
    "op": click.option(
        "--op",
        default="add",
        metavar="NAME",
        help="add (the default), mean, mul, min, max, logical-and, logical-or, square-add or local.",
    ),
    "group": click.option("--group", metavar="GROUP", help="all, consecutive:K[:STRIDE] or orthogonal:K."),
    "method": click.option("--method", type=Source(), metavar="NAME", help=_METHOD),
    "methods": click.option("--method", "--methods", "methods", help=f"{_METHOD} [default: all]", **_SEVERAL),
    "root": click.option(
        "--root",
        default=0,
        metavar="RANK",
        help="The root of a broadcast, reduce, gather or scatter, within each group.",
    ),
    "wire": click.option(
        "--wire",
        metavar="FORMAT",
        help="The format in which floats cross links: half, f143, 'f143(block=32,seed=1)', ...",
    ),
    "options": click.option("--option", "options", metavar="KEY=VALUE", help="A GCL option.", **_SETTINGS),
    "source": click.option(
        "--input",
        "source",
        type=Source(),
        metavar="FILE.npy",
        help="Your data. Its first axis is the replica.",
    ),
    "backend": click.option(
        "--backend",
        type=click.Choice(["ray", "local"], case_sensitive=False),
        default="ray",
        show_default=True,
        help="Run the replicas in Ray actors, or in threads of this process.",
    ),
    "address": click.option("--address", metavar="HOST:PORT", help="A Ray cluster to join."),
    "actors": click.option(
        "--actors",
        type=click.IntRange(1),
        metavar="N",
        help="Processes that host the replicas. [default: one per replica, up to 16 or the CPUs]",
    ),
    "graphs": click.option(
        "--graphs", type=Destination("dir"), help="Write GraphViz files of who sends to whom."
    ),
    "render": click.option(
        "--render",
        metavar="svg|png|pdf",
        callback=_picture_format,
        help="Put a picture beside each of the --graphs.",
    ),
    "heat_map": click.option(
        "--heat-map",
        type=Destination("picture"),
        help="Draw the links' loads: .svg, .gv, .png or .pdf.",
    ),
    "trace": click.option("--trace", type=Destination(), help="Write a Chrome trace, for Perfetto."),
    "report": click.option("--report", type=Destination(), help="Write one self-contained HTML page."),
    "csv": click.option("--csv", type=Destination(), help="Write the rows as CSV."),
    "plot": click.option("--plot", type=Destination("plot"), help="Plot the rows: .svg, .png or .pdf."),
    "chakra": click.option("--chakra", metavar="PREFIX", help="Write Chakra traces, PREFIX.RANK.et."),
    "compute_scale": click.option(
        "--compute-scale", default=1.0, metavar="FACTOR", help="What if compute took FACTOR times as long?"
    ),
    "as_json": click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
}


def takes(*names: str, **bundles: type) -> Callable[[Command], Command]:
    """Give a command these flags from `FLAGS`.

    A bundle is a dataclass whose fields name more flags. The command gets those as one argument.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def bundled(**given: Any) -> Any:
            packed = {
                name: bundle(**{field.name: given.pop(field.name) for field in fields(bundle)})
                for name, bundle in bundles.items()
            }
            return command(**given, **packed)

        in_bundles = [field.name for bundle in bundles.values() for field in fields(bundle)]
        for name in reversed([*names, *in_bundles]):
            FLAGS[name](bundled)
        return bundled

    return decorate
