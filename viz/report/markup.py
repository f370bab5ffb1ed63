"""The HTML that the parts of a page share: a frame with controls, a caption and a legend."""

import json
from collections.abc import Sequence
from html import escape
from typing import Any

from gclsim_core.names import printable
from viz import svg
from viz.picture import HEADING, LegendKey, Picture
from viz.plot import FONT_SIZE, Chart
from viz.scene import Text

__all__ = ["as_text", "chart_figure", "figure", "picture_figure"]


def as_text(text: str) -> str:
    """HTML that shows `text` as it is."""
    return escape(printable(text))


def figure(kind: str, content: str, caption: str, keys: Sequence[LegendKey] = (), data: Any = None) -> str:
    """The page's script for this `kind` of figure reads `data`, and fills the controls and the panel."""
    encoded = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return (
        f'<figure data-kind="{kind}"><div class="frame"><div class="controls"></div>'
        f'<p class="caption" aria-live="polite">{as_text(caption)}</p>{content}{_legend(keys)}</div>'
        f'<aside class="panel" hidden></aside><script type="application/json">{encoded}</script></figure>'
    )


def picture_figure(picture: Picture, kind: str = "picture", data: Any = None) -> str:
    """The drawing alone scrolls. Its subtitle and its legend stand outside it, and so stay in view."""
    elements = [
        *map(svg.element, picture.backdrop),
        '<g class="edges">',
        *map(svg.element, picture.edges),
        '</g><g class="nodes">',
        *map(svg.element, picture.nodes),
        "</g>",
    ]
    drawing = svg.document(picture.extent, picture.title, elements, top=HEADING - 6)
    fonts = [shape.size for shape in picture.backdrop if isinstance(shape, Text)]
    fonts += [node.font_size for node in picture.nodes if node.label]
    caption = picture.subtitle[:1].upper() + picture.subtitle[1:]
    return figure(kind, _viewport(drawing, min(fonts, default=10)), caption, picture.legend, data)


def chart_figure(chart: Chart) -> str:
    """A chart, whose legend stands outside it if it has one to give."""
    drawing = chart.svg(framed=False)
    return figure("picture", _viewport(drawing, FONT_SIZE), chart.title, chart.legend())


def _legend(keys: Sequence[LegendKey]) -> str:
    """Keys in a list that wraps to the page's width."""
    items = []
    for key in keys:
        sample = "".join(map(svg.element, key.sample(1 + 7j)))
        sized = f'<svg width="{key.sample_length + 2:g}" height="14" fill="none" aria-hidden="true">'
        items.append(f"<li>{sized}{sample}</svg>{as_text(key.label)}</li>")
    return f'<ul class="legend">{"".join(items)}</ul>'


def _viewport(drawing: str, smallest_font: float) -> str:
    return f'<div class="viewport" tabindex="0" data-smallest-font="{smallest_font:g}">{drawing}</div>'
