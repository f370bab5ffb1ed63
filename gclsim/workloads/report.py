"""A simulation as a page, and as a sheet with a row for each operation."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

from gclsim_core.errors import InputError
from gclsim_core.tables import Table
from gclsim_core.timeline.operations import spell_ranks
from gclsim_core.timeline.prices import Members
from gclsim_core.timeline.result import Simulation, span_of
from gclsim_core.timeline.summary import path_split, path_table, time_split
from gclsim_core.timeline.trace import Span, Timeline
from gclsim_core.units import counted, format_seconds
from topology import System
from topology.description import what_ifs

if TYPE_CHECKING:
    import viz

__all__ = ["operation_table", "write_report"]

_MOST_RANK_ROWS = 1024
_MOST_PATH_ROWS = 20


def write_report(
    simulation: Simulation,
    path: str | os.PathLike[str],
    tables: Sequence[Table] = (),
    *,
    title: str = "",
    sections: "Mapping[str, viz.PagePart | list[viz.PagePart]] | None" = None,
) -> Path:
    """Write one HTML page with the summary, the timeline, the critical path, each rank's time and the links.

    Parameters
    ----------
    simulation
        What `simulate` returned.
    path
        The file to write, which needs no other file and no network. It is returned.
    tables
        More to show, before the summary.
    title
        In place of the time and the system's name.
    sections
        More to show, after the summary, as `viz.write_page` takes them.

    Raises
    ------
    InputError
        If the file cannot be written.

    Examples
    --------
    >>> from gclsim import workloads
    >>> workload = workloads.Workload(ranks=4)
    >>> reduced = workload.collective("all_reduce", "1MiB", after=[workload.compute(1e-3)])
    >>> workloads.write_report(workloads.simulate(workload, "pod4"), "report.html").name
    'report.html'
    """
    import viz

    system = cast(System, simulation.system)
    longest = path_table(simulation, _MOST_PATH_ROWS)
    sections = {
        **(sections or {}),
        "Timeline": _timeline_view(simulation),
        "The critical path": [_path_bar(simulation), longest],
        "Each rank's time": _rank_bars(simulation),
    }
    try:
        viz.check_drawable(system, every_device=False)
    except InputError as error:
        sections["Link loads"] = Table((), [[f"There is no picture: {error}."]])
    else:
        sections["Link loads"] = viz.LinkLoads(system, simulation.link_bytes, simulation.seconds)
    summary = [table for table in simulation.tables() if table.title != longest.title]
    title = title or f"{format_seconds(simulation.seconds)} on {system.name}"
    return viz.write_page(path, title, [*tables, *summary], sections, what_ifs(system))


def operation_table(simulation: Simulation) -> Table:
    """A row for each interval, with its times in seconds. Ranks that do the same share a row."""
    operations = simulation.workload.operations
    critical = {(one.operation, one.groups, one.start) for one in simulation.critical_path}
    spelt = cache(_spelt_groups)
    rows = []
    for number, name, kind, groups, stream, start, end, alone, method in simulation.intervals():
        operation = None if number is None else operations[number]
        nbytes = operation.cost.nbytes if operation and operation.communicates else None
        what = [number, name, kind, spelt(groups, ">" if kind == "transfer" else " "), stream, nbytes, method]
        rows.append([*what, start, end, end - start, alone, int((number, groups, start) in critical)])
    columns = "operation name kind ranks stream bytes method start end seconds seconds_alone critical"
    return Table(columns.split(), rows)


def _spelt_groups(groups: Members, joint: str) -> str:
    return "; ".join(joint.join(map(str, group)) for group in groups)


def _timeline_view(simulation: Simulation) -> "viz.TimelineView":
    """Each set of ranks has its busiest stream first. That row also holds the skipped passes of its loops."""
    import viz

    timeline = simulation.timeline(each_rank=False)
    by_ranks: dict[str, dict[str, list[Span]]] = defaultdict(dict)
    for name, spans in zip(timeline.names, timeline.tracks, strict=True):
        ranks, _, stream = name.partition(": ")
        by_ranks[ranks][stream] = list(spans)
    tracks, names, streams = [], [], []
    for ranks, own in by_ranks.items():
        skipped = own.pop("loop", []) if len(own) > 1 else []
        for stream in sorted(own, key=lambda stream: -sum(span.seconds for span in own[stream])):
            tracks.append(own[stream] + skipped)
            names.append(f"{ranks}: {stream}")
            streams.append(stream)
            skipped = []
    critical_path = [span_of(interval) for interval in simulation.critical_path]
    return viz.TimelineView(Timeline(tracks, timeline.title, names), critical_path, streams)


def _path_bar(simulation: Simulation) -> "viz.TimeBars":
    import viz

    seconds = path_split(simulation)
    caption = (
        "The chain of operations that sets the end time: each started as soon as the one before it ended. "
        "The run gets shorter only if one of them does."
    )
    if "loop" in seconds:
        caption += " Once a loop's passes repeat exactly, the rest are counted together, and not split."
    return viz.TimeBars([(counted(len(simulation.critical_path), "operation"), seconds)], caption)


def _rank_bars(simulation: Simulation) -> "viz.TimeBars":
    """A bar for each set of ranks. If there are too many, those that compute longest and shortest."""
    import viz

    cohorts = list(simulation.cohorts.members)
    caption = (
        "Communication is exposed when no compute hides it. A rank is idle while it waits for others or for "
        "its host, and once it has finished. Ranks that do the same share a row."
    )
    if len(cohorts) > _MOST_RANK_ROWS:
        cohorts.sort(key=lambda ranks: -simulation.compute[ranks[0]])
        del cohorts[_MOST_RANK_ROWS // 2 : -_MOST_RANK_ROWS // 2]
        caption += f" These are the {_MOST_RANK_ROWS:,} rows with the most compute and the least."
    split = time_split(simulation)
    rows = [
        (spell_ranks(ranks), {part: times.item(ranks[0]) for part, times in split.items()})
        for ranks in cohorts
    ]
    return viz.TimeBars(rows, caption)
