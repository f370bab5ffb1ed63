"""Tables that show themselves as text in a terminal, as HTML in a notebook, and as CSV."""

import csv
import html
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

__all__ = ["Displayed", "Table"]

_FIGURE = re.compile(r"[-+*]?\d[\d.,e+-]*( ?[\w/%]+)?|N/A|nan|inf|-?")


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of cells under headings, with figures aligned right. With no `columns`, rows are (name, value)."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    title: str = ""
    note: str = ""

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, Any]]) -> "Table":
        return cls(list(records[0]), [list(record.values()) for record in records])

    def __repr__(self) -> str:
        lines = ([list(self.columns)] if self.columns else []) + self._cells()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        pads = [str.rjust if right else str.ljust for right in self._right()]
        body = [
            "  " + "  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=False))
            for line in lines
        ]
        return "\n".join(line.rstrip() for line in [self.title, *body, self.note] if line)

    def _repr_html_(self) -> str:
        sides = ["right" if right else "left" for right in self._right()]

        def row(tag: str, cells: Sequence[str]) -> str:
            pairs = zip(sides, map(html.escape, cells), strict=False)
            inside = "".join(f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in pairs)
            return f"<tr>{inside}</tr>"

        title = f"<h4>{html.escape(self.title)}</h4>" if self.title else ""
        note = f"<p>{html.escape(self.note)}</p>" if self.note else ""
        head = f"<thead>{row('th', self.columns)}</thead>" if self.columns else ""
        body = "".join(row("td", cells) for cells in self._cells())
        return f"{title}<table>{head}<tbody>{body}</tbody></table>{note}"

    def csv(self) -> str:
        """Numbers in full. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [re.sub(r"^(?=[-=+@\t\r])", "'", cell) if isinstance(cell, str) else cell for cell in row]
            for row in [self.columns, *self.rows]
        )
        return text.getvalue()

    def _cells(self) -> list[list[str]]:
        return [[_text(cell) for cell in row] for row in self.rows]

    def _right(self) -> list[bool]:
        """For each column, whether it holds only figures."""
        if not self.rows:
            return [False] * len(self.columns)
        columns = zip(*self._cells(), strict=True)
        return [bool(self.columns) and all(map(_FIGURE.fullmatch, column)) for column in columns]


class Displayed:
    """A result that shows its `tables`. A dataclass that derives from it passes `repr=False`."""

    def tables(self) -> Sequence[Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.tables()))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.tables())


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if 1e3 <= abs(cell) < 1e15 else f"{cell:.4g}"
    if isinstance(cell, int) and not isinstance(cell, bool):
        return f"{cell:,}"
    return "" if cell is None else str(cell)
