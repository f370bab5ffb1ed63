"""Every feature through every interface, at odd sizes from tiny to ten times the usual, widest gaps first."""

import importlib
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import Row

PARTS = ("collectives", "messages", "jobs", "commands")
SHOWN = 10
NOTICEABLE = 1e-3
"""Seconds added to both sides when ranking, so that microseconds of fixed cost do not fill the list."""


def gap(row: Row) -> float:
    """How many times as long as its peer ours took."""
    return (row.ours + NOTICEABLE) / ((row.theirs or 0) + NOTICEABLE)


def ranked(part: str) -> list[Row]:
    return sorted(importlib.import_module(f"{__name__}.{part}").measure(), key=gap, reverse=True)


def measure() -> Iterator[Row]:
    for part in PARTS:
        rows = ranked(part)
        yield from rows[:SHOWN]
        middle = rows[len(rows) // 2]
        yield replace(middle, work=f"The median of {len(rows)} {part}: {middle.work}")
