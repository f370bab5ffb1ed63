"""What a floor plan is: where each node goes on the page, and the way that a line takes between two."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from topology import GraphWiring, System
from viz.scene import MUTED, Curve, Node, Point, Shape, line

__all__ = ["ARCH", "FloorPlan", "device_node", "label_of", "switch_node"]

ARCH = 26.0
"""The room beside a row for lines that pass over some of its nodes."""
_LEAST_GAP = 12.0  # Neighbours that are closer leave no room for an arrow, so it arches over.
_SWITCH_FILL = "#fdebd3"


@dataclass(frozen=True)
class FloorPlan:
    """A system laid out on the page."""

    nodes: Mapping[int, Node]
    """By node number: all of them, or those of an excerpt."""
    size: Point
    pitch: float
    """From one node in a row to the next."""
    boxes: Sequence[Shape] = ()
    rows: Mapping[float, int] = field(default_factory=dict)
    """The side on which each row has room for arches, by its y: -1 is above and 1 below."""
    rack_pitch: float = math.inf
    note: str = ""
    """What a reader must be told about its lines."""

    def curve(self, a: Node, b: Node, keep_left: float = 0.0) -> Curve:
        """The line from one node's rim to another's, clear of the nodes between them.

        `keep_left` moves it sideways by so much, to part it from the line that comes back.
        """
        way = b.centre - a.centre
        left = way / abs(way) * -1j
        if max(a.size.real, b.size.real) > self.size.real / 2 and way.imag:
            # A switch that is drawn as a long bar is met straight above or below the other node.
            bar, other = (a, b) if a.size.real > b.size.real else (b, a)
            foot = complex(other.centre.real, bar.centre.imag)
            return line(foot, other.rim(foot)) if bar is a else line(other.rim(foot), foot)
        skipped = round((abs(way.real) - a.size.real) / self.pitch - 0.7)
        if abs(way.real) - a.size.real < _LEAST_GAP:
            skipped = 1
        if not way.imag and skipped > 0 and a.centre.imag in self.rows:
            # Within a row, it arches over the nodes that it skips.
            rise = min(ARCH, 8 + 5 * math.sqrt(skipped)) * (0.62 if keep_left and way.real < 0 else 1)
            up = self.rows[a.centre.imag] * 1j
            inwards = math.copysign(4, way.real)
            start, end = (node.centre + up * (node.size.imag / 2 + 1) for node in (a, b))
            lift = up * rise * 4 / 3
            lean = math.copysign(min(abs(way.real) / 5, 40), way.real)
            return start + inwards, start + lift + lean, end + lift - lean, end - inwards
        if abs(way.imag) > 0.9 * self.rack_pitch and not way.real and (keep_left or a.size.real < 12):
            # From rack to rack in one column, it bows out round the nodes in that column.
            racks = round(abs(way.imag) / self.rack_pitch)
            is_bowed = keep_left or racks > 1
            bow = left * self.pitch * (0.42 + 0.1 * math.log2(racks)) if is_bowed else 0
            first, second = a.centre + bow + way / 8 / racks, b.centre + bow - way / 8 / racks
            return a.rim(first), first, second, b.rim(second)
        return line(a.rim(b.centre) + left * keep_left, b.rim(a.centre) + left * keep_left)


def label_of(system: System, node: int) -> str:
    if node < system.num_ipus and not isinstance(system.wiring, GraphWiring):
        return str(node)
    name = system.wiring.node_name(node)
    return name if len(name) <= 16 else name[:15] + "\N{HORIZONTAL ELLIPSIS}"


def device_node(system: System, node: int, centre: Point, size: Point | float, font: float) -> Node:
    """A box for a device. A `size` that is a plain number is the side of a square."""
    box = size if size.imag else size * (1 + 1j)
    name = system.wiring.node_name(node)
    return Node(str(node), label_of(system, node), centre, box, font_size=font, tooltip=name)


def switch_node(system: System, node: int, centre: Point, size: Point, font: float) -> Node:
    name = system.wiring.node_name(node)
    if system.wiring.node_attributes(node)["kind"] == "gateway":
        return Node(str(node), "", centre, size, _SWITCH_FILL, MUTED, round=True, tooltip=name)
    return Node(
        str(node), label_of(system, node), centre, size, _SWITCH_FILL, MUTED, font_size=font, tooltip=name
    )
