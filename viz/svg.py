"""Pictures as SVG, with no program's help."""

from collections.abc import Iterable
from html import escape

from gclsim_core.names import printable
from viz.scene import FONT, INK, Box, Edge, Node, Point, Shape, Stroke, Text

__all__ = ["document", "element"]


def document(size: Point, title: str, elements: Iterable[str], top: float = 0) -> str:
    """An `<svg>` of the elements, less whatever lies above `top`."""
    width, height = round(size.real), round(size.imag - top)
    body = "\n".join(elements)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 {top:g} {width} {height}" width="{width}pt" '
        f'height="{height}pt" role="img" aria-label="{_escaped(title)}" '
        f'font-family="{FONT},Helvetica,sans-serif" fill="none">\n'
        f'<rect y="{top:g}" width="100%" height="100%" fill="#fff"/>\n{body}\n</svg>\n'
    )


def element(item: Shape | Node | Edge) -> str:
    """Nodes and edges say which they are in `data-` attributes, for a page's script to read."""
    match item:
        case Box():
            return _rectangle(item.corner, item.size, item.fill, item.outline, 0)
        case Text():
            weight = ' font-weight="bold"' if item.bold else ""
            return (
                f'<text x="{item.at.real:.1f}" y="{item.at.imag:.1f}" font-size="{item.size:g}" '
                f'text-anchor="{item.anchor}" fill="{item.colour}"{weight}>{_escaped(item.text)}</text>'
            )
        case Stroke():
            (start, *rest), head = item.shaft_and_head()
            dashes = ' stroke-dasharray="5,2"' if item.dashed else ""
            style = f'stroke="{item.colour}" stroke-width="{item.width:.2g}"{dashes}'
            tip = f'<path d="M{_points(head)}z" fill="{item.colour}" stroke="{item.colour}"/>' if head else ""
            return f'<path d="M{_points([start])}C{_points(rest)}" {style}/>{tip}'
        case Edge():
            ends = f'data-tail="{escape(item.tail)}" data-head="{escape(item.head)}"'
            return _group(ends, element(item.stroke), item.tooltip)
        case Node():
            radius = item.size.imag / 2 if item.round else 0
            body = _rectangle(item.centre - item.size / 2, item.size, item.fill, item.outline, radius)
            label = Text(item.centre + 0.35j * item.font_size, item.label, item.font_size, "middle", INK)
            if item.label:
                body += element(label)
            return _group(f'data-node="{escape(item.name)}"', body, item.tooltip)


def _rectangle(corner: Point, size: Point, fill: str, outline: str, radius: float) -> str:
    extras = (f' stroke="{outline}"' if outline else "") + (f' rx="{radius:g}"' if radius else "")
    return (
        f'<rect x="{corner.real:.1f}" y="{corner.imag:.1f}" width="{size.real:.5g}" '
        f'height="{size.imag:.5g}" fill="{fill}"{extras}/>'
    )


def _points(points: Iterable[Point]) -> str:
    return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)


def _group(attributes: str, body: str, tooltip: str) -> str:
    title = f"<title>{_escaped(tooltip)}</title>" if tooltip else ""
    return f"<g {attributes}>{title}{body}</g>"


def _escaped(text: str) -> str:
    return escape(printable(text))
