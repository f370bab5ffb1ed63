"""`gclsim predict`."""

import click

import gcl
from gcl.analysis import explain
from gclsim.cli.bundles import CollectiveFlags, PlacementFlags
from gclsim.cli.flags import DEFAULT_SIZE, takes
from gclsim.cli.outputs import PictureFlags, listing
from gclsim.cli.terminal import print_json, print_text, progress

__all__ = ["predict"]


@click.command()
@takes(
    "collective",
    "system",
    "size",
    "method",
    "as_json",
    how=CollectiveFlags,
    placing=PlacementFlags,
    pictures=PictureFlags,
)
def predict(
    collective: str,
    system_name: str | None,
    size: str | None,
    method: str | None,
    as_json: bool,
    how: CollectiveFlags,
    placing: PlacementFlags,
    pictures: PictureFlags,
) -> None:
    """Time a collective and say why, without data or Ray.

    The size is 4MiB unless given.
    """
    system = placing.system_for_replicas(system_name)
    keywords = how.keywords() | placing.keywords()
    pictures.check(system)
    with progress("predicting") as say:
        size = DEFAULT_SIZE if size is None else size
        timing = gcl.predict(collective, size, system, method=method, dtype=how.type_name(), **keywords)
        say("explaining")
        explanation = explain(timing)
        answer = explanation.as_dict() if as_json else str(explanation)
        files = pictures.write(explanation, say)
    if isinstance(answer, dict):
        print_json(answer | {"files": files})
    else:
        print_text(answer, listing(files))
