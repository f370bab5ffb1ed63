"""From the files of nccl-tests to measurements: one for each collective and set of devices."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple, Self

import numpy as np

from gcl.calibration.identify import (
    Hints,
    UnusableTableError,
    element_bytes,
    gpu_model,
    identify,
    preset_with_its_gpus,
    spread,
)
from gcl.calibration.json_log import tables_in_json
from gcl.calibration.printed import PrintedRow, PrintedTable
from gcl.calibration.text_log import tables_in_text
from gclsim_core.errors import InputError, blaming
from gclsim_core.files import read_text
from gclsim_core.names import printable
from topology import MeasuredRun

__all__ = ["LogPath", "Measurement", "read_logs"]

LogPath = str | os.PathLike[str]

_MAX_BYTES = 256 << 20
_MOST_SIZES = 64  # A longer sweep is thinned to so many.
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


@dataclass(frozen=True)
class Measurement:
    """The times of one run at each of its sizes."""

    run: MeasuredRun
    sizes: tuple[int, ...]
    """In bytes, rising."""
    seconds: tuple[float, ...]
    element_bytes: int = 4
    method: str = ""
    """Only our own sweeps name one."""
    preset: str | None = None
    """The cluster preset whose GPUs are of the same generation as the log's."""

    @classmethod
    def of(cls, run: MeasuredRun, seconds: dict[int, float], element_bytes: int = 4) -> Self:
        """From the seconds at each size. A long sweep is thinned, evenly on a logarithmic scale."""
        sizes = sorted(seconds)
        if len(sizes) > _MOST_SIZES:
            wanted = np.geomspace(sizes[0], sizes[-1], _MOST_SIZES)
            sizes = [sizes[index] for index in np.unique(np.searchsorted(sizes, wanted))]
        times = tuple(seconds[size] for size in sizes)
        return cls(replace(run, sizes=(sizes[0], sizes[-1])), tuple(sizes), times, element_bytes)


class _Identified(NamedTuple):
    """A table, and what has been inferred of the run that printed it."""

    log: str
    table: PrintedTable
    test: str
    ranks: int
    per_node: int | None
    groups: int


def read_logs(paths: Sequence[LogPath], hints: Hints) -> tuple[list[Measurement], list[str]]:
    """The measurements, and what the user should know of the logs. Repeated runs give their medians."""
    notes: list[str] = []
    tables: list[_Identified] = []
    for path in paths:
        with blaming(path):
            tables += _identified(path, hints, notes)
    notes += _mixed_gpus(tables)
    widest = max((each.per_node * each.groups for each in tables if each.per_node), default=None)
    width = hints.devices_per_node or widest
    alike: dict[MeasuredRun, list[_Identified]] = {}
    for each in tables:
        per_node = min(each.per_node or each.ranks, width or 1)
        if each.per_node is None and not hints.devices_per_node:
            notes.append(
                f"{each.log} does not list its nodes, so each is taken to have {per_node} of its ranks; "
                "--devices-per-node says otherwise"
            )
        if each.per_node and per_node < each.per_node:
            notes.append(
                f"{each.log} lists {each.per_node} ranks on one host, but by --devices-per-node "
                f"they are taken to be on nodes of {per_node}"
            )
        groups = min(each.groups, (width or 1) // per_node)
        alike.setdefault(MeasuredRun(each.test, each.ranks, per_node, groups), []).append(each)
    return [_merged(run, repeats) for run, repeats in alike.items()], list(dict.fromkeys(notes))


def _mixed_gpus(tables: list[_Identified]) -> list[str]:
    """A note, if the logs seem to be of more than one machine."""
    logs_by_gpu = {model: each.log for each in tables if (model := gpu_model(each.table))}
    if len(logs_by_gpu) < 2:
        return []
    listed = ", ".join(f"{gpu} in {log}" for gpu, log in logs_by_gpu.items())
    return [f"the logs list different GPUs ({listed}), but are fitted as one cluster"]


def _identified(path: LogPath, hints: Hints, notes: list[str]) -> Iterator[_Identified]:
    name, tables = printable(Path(path).name), _tables_in(path)
    passed_over = []
    for table in tables:
        _check_units(table.rows)
        try:
            test, ranks = identify(table, name, hints)
        except UnusableTableError as reason:
            passed_over.append(str(reason))
            continue
        if table.failed or any((row.wrong or 0) >= 1 for row in table.rows):
            label = test.replace("_", "-")
            notes.append(
                f"{name}: its {label} FAILED validation, with wrong results; its times are used as they are"
            )
        yield _Identified(name, table, test, ranks, *spread(table, ranks))
    if len(passed_over) == len(tables):
        raise InputError(passed_over[0])
    notes += [f"{name}: a table was left out, because {reason}" for reason in passed_over]


def _tables_in(path: LogPath) -> list[PrintedTable]:
    text = read_text(path, _MAX_BYTES, errors="replace")  # A job's other output may be in any encoding.
    tables = tables_in_json(text) if _JSON_START.match(text) else tables_in_text(text)
    timed = [replace(table, rows=list(filter(_moved_data, table.rows))) for table in tables]
    if any(table.rows for table in timed):
        return [table for table in timed if table.rows]
    if '"out_of_place"' in text and not _JSON_START.match(text):
        raise InputError("it holds nccl-tests' JSON after other text; keep only the JSON")
    if "\0" in text:
        raise InputError(
            "not an nccl-tests log in UTF-8; if it is compressed, unpack it, "
            "and if it is in UTF-16, save it again as UTF-8"
        )
    raise InputError(
        "not an nccl-tests log: no row has a size above 0, a count, a type, a time, algbw and busbw"
    )


def _moved_data(row: PrintedRow) -> bool:
    """A size too small to share out is run as 0 bytes."""
    shard_bytes = row.elements * element_bytes(row.dtype)
    return 0 < shard_bytes <= row.size and row.size % shard_bytes == 0 and 0 < row.microseconds < math.inf


def _check_units(rows: list[PrintedRow]) -> None:
    implied = [row.size / row.microseconds / 1e3 / row.algbw for row in rows if row.algbw >= 0.1]
    if implied and not 0.4 < median(implied) < 2.5:
        raise InputError("its times, read as microseconds, do not agree with its algbw column")


def _merged(run: MeasuredRun, repeats: list[_Identified]) -> Measurement:
    """Where a size was run in several types or operators, float sums are taken, or else the first."""
    rows = [row for each in repeats for row in each.table.rows]
    usual = next((row for row in rows if row.dtype == "float" and row.op in ("sum", "none")), rows[0])
    by_size: dict[int, list[PrintedRow]] = {}
    for row in rows:
        by_size.setdefault(row.size, []).append(row)
    seconds = {}
    for size, at_size in by_size.items():
        preferred = [row for row in at_size if (row.dtype, row.op) == (usual.dtype, usual.op)]
        seconds[size] = median(row.microseconds for row in preferred or at_size) / 1e6
    logs = ", ".join(dict.fromkeys(each.log for each in repeats))
    measurement = Measurement.of(replace(run, log=logs), seconds, element_bytes(usual.dtype))
    return replace(measurement, method=repeats[0].table.method, preset=preset_with_its_gpus(repeats[0].table))
