"""`gclsim system`."""

from math import isinf
from pathlib import Path
from typing import Any

import click

import topology
from gclsim.cli.bundles import SystemFlags
from gclsim.cli.flags import takes
from gclsim.cli.outputs import listing
from gclsim.cli.paths import Destination, Source
from gclsim.cli.terminal import print_json, print_text
from gclsim_core.errors import InputError
from gclsim_core.names import slug
from gclsim_core.tables import Table
from gclsim_core.units import counted, format_quantity, format_rate, format_seconds, format_size

__all__ = ["system"]

_MOST_ROWS = 24


@click.command()
@click.argument("name", type=Source(), required=False)
@click.option("--system", "named", type=Source(), hidden=True)
@click.option("--racks", type=int, metavar="N", help="In place of NAME: a POD of so many 64-IPU racks.")
@click.option("--gateways", metavar="looped|switched", help="How those racks are joined.")
@click.option("--draw", type=Destination("picture"), help="Draw it, as .svg, .gv, .png or .pdf.")
@click.option("--export", "--output", "export", type=Destination(), help="Write it as a TOML system file.")
@click.option("--graphs", type=Destination("dir"), help="Write its GraphViz file in this folder.")
@takes("as_json", what_ifs=SystemFlags)
def system(
    name: str | None,
    named: str | None,
    racks: int | None,
    gateways: str | None,
    draw: Path | None,
    export: Path | None,
    graphs: Path | None,
    as_json: bool,
    what_ifs: SystemFlags,
) -> None:
    """List the systems, or describe, draw or export one."""
    name = named if name is None else name
    if (name is not None and racks is not None) or (gateways and racks is None):
        raise InputError("give a system's NAME, or --racks N with or without --gateways, but not both")
    if name is None and racks is None:
        if draw or export or graphs or any(vars(what_ifs).values()):
            raise InputError(f"say which system: a TOML file or one of {', '.join(topology.system_names())}")
        _list_systems(as_json)
        return

    chosen = what_ifs.applied_to(
        topology.pod(racks, gateways=gateways) if racks is not None else topology.system(str(name))
    )
    files = []
    if draw or graphs:
        import viz

        picture = viz.draw_system(chosen)
        if draw:
            files.append(picture.save(draw))
        if graphs:
            files.append(picture.save(graphs / f"system-{slug(chosen.name)}.gv"))
    if export:
        files.append(topology.save(chosen, export))
    facts = topology.describe(chosen)
    if as_json:
        print_json(facts | {"files": files})
    else:
        print_text(*_tables(facts), listing(files))


def _list_systems(as_json: bool) -> None:
    known = [topology.describe(topology.system(name)) for name in topology.system_names()]
    if as_json:
        print_json({"systems": known})
    else:
        rows = [(each["name"], each["ipus"], each["shape"]) for each in known]
        print_text(Table(("name", "devices", "shape"), rows))


def _tables(facts: dict[str, Any]) -> list[Table]:
    chip, ladder = facts["chip"], facts["ladder"]
    about = [("shape", facts["shape"]), ("default method", facts["default_method"])]
    if ladder:
        memory = f"{chip['tiles']} tiles of {format_size(chip['bytes_per_tile'])}"
        about += [
            ("chip", f"{chip['name']}: {memory} at {chip['clock'] / 1e9:g} GHz"),
            ("routing", ladder["routing"]),
        ]
    if len(facts["levels"]) > 1:
        about.append(("levels", ", ".join(f"{each['name']} ({each['count']:,})" for each in facts["levels"])))
    about += [("what if", text) for text in facts["what_ifs"]]
    links = [
        (each["kind"], each["count"], format_rate(each["rate"]), format_seconds(each["latency"]))
        for each in facts["links"]
    ]
    parameters = [
        (each["name"], format_quantity(each["value"], each["unit"]), each["status"], each["meaning"])
        for each in facts["parameters"]
    ]
    more = f"  ... and {len(links) - _MOST_ROWS} more" if len(links) > _MOST_ROWS else ""
    tables = [
        Table((), about, f"{facts['name']}: {counted(facts['ipus'], facts['device']['word'])}"),
        Table(("kind", "count", "rate", "latency"), links[:_MOST_ROWS], "Links, each direction apart", more),
        Table(("name", "value", "status", "meaning"), parameters, "Parameters"),
        _protocol_table(facts["protocols"]),
    ]
    return [table for table in tables if table.rows]


def _protocol_table(protocols: list[dict[str, Any]]) -> Table:
    rows = [
        (
            each["name"],
            format_seconds(each["latency"]),
            format_rate(each["rate"]),
            "any size" if isinf(each["up_to"]) else format_size(each["up_to"]),
            f"{each['efficiency']:.1%}",
            ", ".join(f"{name} x {factor:g}" for name, factor in each["scales"]),
        )
        for each in protocols
    ]
    return Table(("name", "latency", "rate", "up to", "efficiency", "scales"), rows, "Protocols")
