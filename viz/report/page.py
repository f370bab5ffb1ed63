"""A page: summary tables, and then a section for each heading."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import Protocol

from gclsim_core.files import write_text
from gclsim_core.tables import Table
from viz.picture import Picture
from viz.plot import Chart
from viz.report.markup import as_text, chart_figure, picture_figure

__all__ = ["PagePart", "Table", "write_page"]

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("dom", "units", "viewer", "network", "chooser", "links", "stepper", "timeline", "main")
_WIDE_TABLE = 100  # Characters in a line of its text. A wider one gets the whole width of the page.
_WITHIN_A_NAME = re.compile(r"(?<=[a-z0-9)][,/+])(?=[a-z]{2})")  # Where tree(radix=2,pieces=16) may wrap.


class _Interactive(Protocol):
    def html(self) -> str: ...


PagePart = Table | Picture | Chart | _Interactive
"""What a section can hold. The interactive ones are `Stepper`, `LinkLoads`, `TimelineView` and `TimeBars`."""


def write_page(
    path: str | os.PathLike[str],
    title: str,
    tables: Sequence[Table],
    sections: Mapping[str, PagePart | list[PagePart]],
    alerts: Sequence[str] = (),
) -> Path:
    """Write one HTML file that needs no other file and no network.

    Parameters
    ----------
    path
        The file to write. It is returned.
    title
        The page's heading.
    tables
        They go at the top. One that has the page's own title is headed "Summary".
    sections
        By heading, what follows: a table, a picture, a chart or an interactive part, or a list of them.
    alerts
        What a reader must not miss, such as a failed link. They stand under the title.

    Raises
    ------
    InputError
        If the file cannot be written.

    Examples
    --------
    >>> import viz
    >>> viz.write_page("pod.html", "A POD", [], {"Links": viz.draw_system(topology.system("pod4"))}).name
    'pod.html'
    """
    tables = [replace(table, title="Summary") if table.title == title else table for table in tables]
    links, bodies = [], []
    for number, (heading, parts) in enumerate(sections.items(), 1):
        body = "".join(map(_html_of, parts if isinstance(parts, list) else [parts]))
        links.append(f'<a href="#section-{number}">{as_text(heading)}</a>')
        bodies.append(f'<section id="section-{number}"><h2>{as_text(heading)}</h2>{body}</section>')
    page = Template(_asset("page.html")).substitute(
        title=as_text(title),
        style=_asset("page.css"),
        contents="".join(links),
        alerts="".join(f"<li>{as_text(alert)}</li>" for alert in alerts),
        tables="".join(map(_html_of, tables)),
        sections="\n".join(bodies),
        script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
    )
    return write_text(path, page)


def _html_of(part: PagePart) -> str:
    match part:
        case Table():
            width = max(map(len, repr(replace(part, title="", note="")).splitlines()), default=0)
            wide = ' class="wide"' if part.columns and width > _WIDE_TABLE else ""
            return f"<article{wide}>{_WITHIN_A_NAME.sub('<wbr>', part._repr_html_())}</article>"
        case Picture():
            return picture_figure(part)
        case Chart():
            return chart_figure(part)
    return part.html()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
