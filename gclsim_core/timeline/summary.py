"""A simulation in brief, as tables and as plain data."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gclsim_core.names import printable
from gclsim_core.tables import Table
from gclsim_core.timeline.operations import spell_ranks
from gclsim_core.units import counted, format_seconds, format_size

if TYPE_CHECKING:
    from gclsim_core.timeline.result import Simulation

__all__ = ["dict_of", "path_split", "path_table", "tables_of", "time_split"]

_ROWS_PRINTED = 5
_ROWS_IN_DATA = 100
_LONGEST_SIGNATURE = 4096
_INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)")


@dataclass
class _PathTotal:
    """The intervals of the critical path that have one name."""

    name: str
    kind: str
    count: int = 0
    seconds: float = 0.0
    sharing: float = 0.0
    """The seconds of those that were lost to sharing links."""
    ranks: set[int] = field(default_factory=set)


def _longest_on_critical_path(simulation: Simulation) -> list[_PathTotal]:
    totals: dict[tuple[str, str], _PathTotal] = {}
    seen = set()
    for interval in simulation.critical_path:
        key = interval.name, interval.kind
        total = totals.get(key) or totals.setdefault(key, _PathTotal(*key))
        total.count += 1
        total.seconds += interval.seconds
        if (lost := interval.seconds - interval.alone) > 1e-12 * interval.end:
            total.sharing += lost
        if (key, id(interval.groups)) not in seen:
            seen.add((key, id(interval.groups)))
            total.ranks.update(*interval.groups)
    return sorted((total for total in totals.values() if total.seconds), key=lambda total: -total.seconds)


def _busiest_links(simulation: Simulation, most: int) -> list[dict[str, Any]]:
    busy = simulation.link_busy
    order = np.argsort(-busy.astype(np.float32), kind="stable")[:most]  # Links that tie keep their order.
    return [
        {
            "link": link,
            "name": simulation.system.links.name(link),
            "bytes": simulation.link_bytes.item(link),
            "busy": busy.item(link),
        }
        for link in order[busy[order] > 0].tolist()
    ]


def time_split(simulation: Simulation) -> dict[str, np.ndarray]:
    """The parts of each rank's time, by their names."""
    return {
        "compute": simulation.compute,
        "exposed communication": simulation.exposed_communication,
        "idle": simulation.idle,
    }


def path_split(simulation: Simulation) -> dict[str, float]:
    """The seconds of the critical path, by kind of operation."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for interval in simulation.critical_path:
        seconds[interval.kind] += interval.seconds
    return dict(seconds)


def dict_of(simulation: Simulation) -> dict[str, Any]:
    split = {name.replace(" ", "_"): times for name, times in time_split(simulation).items()}
    return {
        "system": simulation.system.name,
        "ranks": simulation.workload.ranks,
        "operations": len(simulation.workload),
        "seconds": simulation.seconds,
        **{name: float(times.mean()) for name, times in split.items()},
        "methods": simulation.methods,
        "by_rank": {name: times.tolist() for name, times in (split | {"finish": simulation.finish}).items()},
        "critical_path": [
            {"name": total.name, "kind": total.kind, "count": total.count, "seconds": total.seconds}
            for total in _longest_on_critical_path(simulation)[:_ROWS_IN_DATA]
        ],
        "busiest_links": _busiest_links(simulation, _ROWS_IN_DATA),
        "assumptions": simulation.assumptions,
    }


def tables_of(simulation: Simulation) -> list[Table]:
    tables = [_split_table(simulation), path_table(simulation), _link_table(simulation)]
    tables.append(Table((), [[printable(note)] for note in simulation.assumptions], "Assumptions"))
    return [table for table in tables if table.rows]


def _share(seconds: float, simulation: Simulation) -> str:
    return f"{seconds / simulation.seconds:.1%}" if simulation.seconds else "-"


def _split_table(simulation: Simulation) -> Table:
    rows = []
    for name, times in time_split(simulation).items():
        mean, least, most = map(format_seconds, (times.mean(), times.min(), times.max()))
        rows.append([name, mean, _share(times.mean(), simulation), least, most])
    workload = simulation.workload
    title = (
        f"{format_seconds(simulation.seconds)} on {simulation.system.name}: "
        f"{counted(len(workload), 'operation')} on {counted(workload.ranks, 'rank')}"
    )
    note = f"  Collectives by {', '.join(simulation.methods)}." if simulation.methods else ""
    return Table(["a rank's time", "mean", "share", "least", "most"], rows, title, note)


def path_table(simulation: Simulation, most: int = _ROWS_PRINTED) -> Table:
    """The operations that take longest on the critical path, with those of one name together."""
    totals = _longest_on_critical_path(simulation)
    rows = [
        [
            _shortened(total.name),
            total.count,
            format_seconds(total.seconds),
            _share(total.seconds, simulation),
            format_seconds(total.sharing) if total.sharing else "-",
            spell_ranks(total.ranks),
        ]
        for total in totals[:most]
    ]
    columns = ["operation", "times", "total", "share", "lost to sharing", "on"]
    note = f"  The whole path: {_shares_by_kind(simulation)}." if len(totals) > most else ""
    return Table(columns, rows, "Longest on the critical path", note)


def _shares_by_kind(simulation: Simulation) -> str:
    longest_first = sorted(path_split(simulation).items(), key=lambda part: -part[1])
    return ", ".join(f"{_share(seconds, simulation)} {kind}" for kind, seconds in longest_first if seconds)


def _link_table(simulation: Simulation) -> Table:
    links = _busiest_links(simulation, _ROWS_PRINTED)
    rows = [
        [
            link["name"],
            format_size(link["bytes"]),
            format_seconds(link["busy"]),
            _share(link["busy"], simulation),
        ]
        for link in links
    ]
    ties = int((simulation.link_busy >= links[-1]["busy"] * (1 - 1e-6)).sum()) - len(links) if links else 0
    note = f"  And {counted(ties, 'more link')} as busy as the last." if ties else ""
    return Table(["link", "carries", "busy", "share"], rows, "Busiest links", note)


def _shortened(name: str, most: int = 48) -> str:
    """On one line, with no control characters. Kernels' names run to hundreds of letters."""
    if len(name) > most and "::" in name:
        name = _function_in(name) or name
    plain = printable(name[: most + 1])
    return plain if len(plain) <= most else plain[: most - 3] + "..."


def _function_in(signature: str) -> str:
    """A C++ function's name, without its result type, template arguments and parameters."""
    bare, removed = signature[:_LONGEST_SIGNATURE], 1
    while removed:
        bare, removed = _INNERMOST_BRACKETS.subn("", bare)
    return bare.strip().rpartition(" ")[2].strip(":")
