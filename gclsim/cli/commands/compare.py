"""`gclsim compare`."""

from typing import Any

import click

import gcl.analysis
from gclsim.cli.bundles import CollectiveFlags, PlacementFlags, SizeFlags
from gclsim.cli.flags import takes
from gclsim.cli.outputs import SheetFlags
from gclsim.cli.terminal import print_json, print_text, progress

__all__ = ["compare"]


@click.command()
@takes(
    "collective",
    "systems",
    "methods",
    "as_json",
    sizes=SizeFlags,
    how=CollectiveFlags,
    placing=PlacementFlags,
    sheets=SheetFlags,
)
def compare(
    collective: str,
    system_names: list[str],
    methods: list[str],
    as_json: bool,
    sizes: SizeFlags,
    how: CollectiveFlags,
    placing: PlacementFlags,
    sheets: SheetFlags,
) -> None:
    """Set methods or systems side by side, with their crossover sizes.

    The range is -b 1K -e 256M -f 4 unless given. Several systems each use their default method.
    """
    systems = [placing.system_for_replicas(name) for name in system_names] or [
        placing.system_for_replicas(None)
    ]
    keywords: dict[str, Any] = how.keywords() | placing.keywords() | {"dtype": how.type_name()}
    with progress("comparing"):
        result = gcl.analysis.compare(
            collective, sizes.listed("1K", "256M", 4), systems, methods or None, **keywords
        )
        answer = result.as_dict() if as_json else str(result)
        sheets.write(result)
    if as_json:
        print_json(answer)
    else:
        print_text(answer)
