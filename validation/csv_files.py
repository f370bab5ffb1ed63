"""Reading the tables of measurements that lie beside this file."""

import csv
from contextlib import suppress
from pathlib import Path
from typing import Any

__all__ = ["rows_of"]


def rows_of(name: str) -> list[dict[str, Any]]:
    """Each row by the names in the header, with numbers as numbers. Lines that start with # give sources."""
    lines = (Path(__file__).parent / name).read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return [{key: _value(cell) for key, cell in row.items()} for row in rows]


def _value(cell: str) -> int | float | str:
    with suppress(ValueError):
        return int(cell) if cell.isdigit() else float(cell)
    return cell
