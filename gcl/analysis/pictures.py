"""A timing's pictures: its heat map and its copy maps."""

import os
from pathlib import Path

import viz
from gcl.analysis.explanation import title_of
from gcl.timing.timing import Timing

__all__ = ["heat_map", "write_graphs"]


def heat_map(timing: Timing) -> viz.Picture:
    """A picture of the system, with each link coloured by the time for which a collective keeps it busy.

    Parameters
    ----------
    timing
        From `predict`, or from a result.

    Returns
    -------
    A picture, which shows in a notebook and has `save(path)`.

    Raises
    ------
    InputError
        If the system is too large to draw.

    Examples
    --------
    >>> gcl.heat_map(gcl.predict("all_reduce", "1MiB", "pod16")).save("loads.svg").name
    'loads.svg'
    """
    return viz.draw_heat_map(
        timing.system, timing.link_bytes, f"Link loads: {title_of(timing)}, {timing.method}"
    )


def write_graphs(timing: Timing, folder: str | os.PathLike[str], render: str | None = None) -> list[Path]:
    """Write a GraphViz file for each distinct copy map: each pattern of who sends to whom.

    Parameters
    ----------
    timing
        From `predict`, or from a result.
    folder
        It is made if need be.
    render
        "svg", "png" or "pdf", to put a picture beside each file.

    Returns
    -------
    The .gv files.

    Raises
    ------
    InputError
        If the system is too large to draw, or a file cannot be written.

    Examples
    --------
    >>> len(gcl.write_graphs(gcl.predict("all_reduce", "1MiB", "pod4", method="clockwise_ring"), "maps"))
    1
    """
    return viz.write_copy_maps(timing.plan.copy_maps(), timing.system, folder, render)
