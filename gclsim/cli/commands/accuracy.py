"""`gclsim accuracy`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np

import replicas
from gcl.analysis.accuracy import DEFAULT_FORMATS, DEFAULT_SIZE
from gcl.analysis.accuracy import accuracy as measure
from gcl.analysis.samples import DISTRIBUTIONS
from gcl.groups.comm_group import CommGroup
from gcl.groups.placement import Placement
from gclsim.cli.bundles import PlacementFlags
from gclsim.cli.flags import takes
from gclsim.cli.npy import check_rows, read_rows
from gclsim.cli.terminal import print_json, print_text, progress
from gclsim_core.errors import InputError
from gclsim_core.files import write_text
from gclsim_core.tables import Table
from gclsim_core.units import parse_size

__all__ = ["accuracy"]

# The memory that it needs, in rows of float32.
_ROWS_PER_REPLICA = 3  # The data as given, the same in the format under study, and the methods' results.
_ROWS_PER_GROUP = 4  # The exact sums in float64, their errors, and one more result.


@click.command()
@click.option(
    "--dtype",
    "--formats",
    "formats",
    multiple=True,
    metavar="FORMAT,...",
    help=f"Each is TYPE[:WIRE[:ACCUMULATOR]]. [default: {', '.join(DEFAULT_FORMATS)}]",
)
@click.option("--accumulator", metavar="TYPE", help="The float type in which sums are kept between hops.")
@click.option(
    "--distribution", metavar="|".join(DISTRIBUTIONS), help="How random data is drawn. [default: normal]"
)
@click.option("--scale", type=float, help="Multiplies the data, as loss scaling does. [default: 1]")
@click.option("--seed", type=int, help="The seed of random data. [default: 0]")
@takes(
    "system",
    "size",
    "source",
    "methods",
    "op",
    "group",
    "wire",
    "options",
    "csv",
    "as_json",
    placing=PlacementFlags,
)
def accuracy(
    system_name: str | None,
    source: str | None,
    formats: tuple[str, ...],
    methods: list[str],
    csv: Path | None,
    as_json: bool,
    placing: PlacementFlags,
    **given: Any,
) -> None:
    """Measure each method's and number format's rounding error.

    It all-reduces --input, or else 64KiB (or --size) of generated data, and compares with the exact sum.
    A long table is cut to each format's most and least accurate method, unless you name the methods.
    """
    keywords = {name: value for name, value in given.items() if value is not None} | placing.keywords()
    rows = None if source is None else read_rows(source, None)
    system = placing.system_for_replicas(system_name, None if rows is None else len(rows))
    if source is None or rows is None:
        count = Placement.of(system, **placing.keywords()).replicas
        row_bytes = parse_size(keywords.get("size", DEFAULT_SIZE))
    else:
        if unused := sorted(keywords.keys() & {"size", "distribution", "seed"}):
            raise InputError(f"--{unused[0]} is for generated data, so it cannot go with --input")
        if system_name is not None or placing.replicas is not None:
            check_rows(source, rows, Placement.of(system, **placing.keywords()).replicas, system)
        count = len(rows)
        row_bytes = np.dtype(np.float32).itemsize * rows[0].size
    groups = CommGroup.of(keywords.get("group")).over(count)
    held = _ROWS_PER_REPLICA * groups.replicas + _ROWS_PER_GROUP * len(groups.members)
    replicas.check_memory(held * row_bytes)
    with progress("reducing in every format"):
        result = measure(
            rows,
            formats=",".join(formats or DEFAULT_FORMATS),
            methods=methods or None,
            system=system,
            **keywords,
        )
    if csv:
        write_text(csv, Table.of_records([asdict(row) for row in result.rows]).csv())
    if as_json:
        print_json(asdict(result))
    else:
        print_text(result.ranking() if methods else result)
