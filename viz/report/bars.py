"""Times split into parts, as a table with a stacked bar in each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gclsim_core.units import format_seconds
from viz.picture import LegendKey
from viz.report.colours import colours_of
from viz.report.markup import as_text, figure

__all__ = ["TimeBars"]


@dataclass(frozen=True, eq=False)
class TimeBars:
    """A part of a page: a bar for each row, on one scale, with its figures beside it."""

    rows: Sequence[tuple[str, Mapping[str, float]]]
    """Each row's name, and the seconds of each of its parts."""
    caption: str = ""
    has_totals: bool = False

    def html(self) -> str:
        parts = list(dict.fromkeys(part for _, seconds in self.rows for part in seconds))
        colours = colours_of(parts)
        longest = max((sum(seconds.values()) for _, seconds in self.rows), default=0)
        lines = []
        for name, seconds in self.rows:
            whole = sum(seconds.values())
            bar = "".join(
                f'<i style="width:{time / longest:.2%};background:{colours[part]}"></i>'
                for part, time in seconds.items()
                if time
            )
            cells = "".join(f"<td>{_time_and_share(seconds.get(part, 0), whole)}</td>" for part in parts)
            cells += f"<td>{format_seconds(whole)}</td>" if self.has_totals else ""
            lines.append(f'<tr><td>{as_text(name)}</td><td class="bar"><div>{bar}</div></td>{cells}</tr>')
        columns = ["", "", *parts, "in all"] if self.has_totals else ["", "", *parts]
        head = "".join(f"<th>{as_text(column)}</th>" for column in columns)
        table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
        legend = [LegendKey(part, [colour]) for part, colour in colours.items()]
        return figure("bars", f'<div class="bars" tabindex="0">{table}</div>', self.caption, legend)


def _time_and_share(seconds: float, whole: float) -> str:
    return f"{format_seconds(seconds)} <small>{seconds / whole:.0%}</small>" if seconds else "-"
