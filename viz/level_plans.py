"""Floor plans that follow a system's levels: tiers of switches over a row of devices, or planes of a grid.

A large system is shown by an excerpt: the first few parts at each level.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from topology import System
from viz.picture import HEADING
from viz.plans import ARCH, FloorPlan, device_node, switch_node
from viz.scene import MARGIN, Box, Curve, Node, Point, Shape, Text, line

__all__ = ["excerpt", "grid_plan", "is_grid", "rows_plan", "tiers_plan"]

# The most devices in a system that is shown whole, and the most in an excerpt of a larger one.
_MOST_IN_TIERS = 80, 48
_MOST_IN_GRID = 1024, 256
_WHOLE_UP_TO = 8  # An innermost part of so many devices is never cut short.
_ROW = 32
_SIDE, _BAR = 24.0, 13.0
_STUBS = (0.55, 0.55j, 0.42 - 0.42j, -0.42 - 0.42j)  # For each dimension, in pitches.
_PART_FILL = "#e6ecf2"


def is_grid(system: System) -> bool:
    has_dimensions = all(level.name.startswith("dimension") for level in system.levels)
    return has_dimensions and len(system.levels) > 1 and system.num_nodes == system.num_ipus


def _places(system: System) -> np.ndarray:
    """A row for each level, of every device's place among the pieces of its part."""
    inner = np.arange(system.num_ipus)
    places = []
    for level in system.levels:
        first = np.unique(level.parts, return_index=True)[1]
        places.append(inner - inner[first][level.parts])
        inner = level.parts
    return np.array(places)


def excerpt(system: System, around: int = 0) -> np.ndarray:
    """As many devices as a picture shows clearly, device `around` among them."""
    places = _places(system)
    grid = is_grid(system)
    kept = (places.max(axis=1) + 1).tolist()
    whole, excerpted = _MOST_IN_GRID if grid else _MOST_IN_TIERS
    while system.num_ipus > whole and math.prod(kept) > excerpted:
        spared = 2 if grid else 1
        claims = [
            0 if level < spared and count <= _WHOLE_UP_TO else count for level, count in enumerate(kept)
        ]
        widest = len(kept) - 1 - int(np.argmax(claims[::-1]))
        kept[widest] = min(kept[widest] - 1, excerpted)
    counts = np.array(kept)[:, None]
    last = np.minimum(places[:, around] + (counts[:, 0] > 2), places.max(axis=1))  # With its neighbour.
    first = np.maximum(last[:, None] - counts + 1, 0)
    return np.flatnonzero(((places >= first) & (places < first + counts)).all(axis=0))


def _pitch(system: System) -> tuple[float, float]:
    """The distance between devices in a row, and the size of font that fits their numbers."""
    return _SIDE + 8, 10.0 if system.num_ipus <= 1000 else 7.5


@dataclass(frozen=True)
class _TiersPlan(FloorPlan):
    feet: dict[str, float] = field(default_factory=dict)
    """By node name, the x from which its links rise."""

    def curve(self, a: Node, b: Node, keep_left: float = 0.0) -> Curve:
        if a.centre.imag == b.centre.imag:
            return super().curve(a, b, keep_left)
        rises = b.centre.imag < a.centre.imag
        x = self.feet[min(a, b, key=lambda node: int(node.name)).name] + (-keep_left if rises else keep_left)
        start, end = (node.size.imag / 2 * (-1 if rises else 1) for node in (a, b))
        return line(complex(x, a.centre.imag + start), complex(x, b.centre.imag - end))


def tiers_plan(system: System, devices: np.ndarray) -> FloorPlan:
    """Each switch is a bar over what it joins. Where devices have two, their own node's goes beneath them."""
    pitch, font = _pitch(system)
    parts = np.array([level.parts[devices] for level in system.levels])
    gaps = (np.diff(parts) != 0).sum(axis=0) * 14.0 + (np.diff(devices) > 1) * 14.0
    x = MARGIN + pitch / 2 + np.concatenate([[0], (pitch + gaps).cumsum()])
    feet = dict(zip(devices.tolist(), x.tolist(), strict=True))
    spans, heights = _stack_switches(system, feet, pitch)
    base = HEADING + ARCH + 8 + max(heights.values(), default=0)
    nodes = {
        each: device_node(system, each, complex(feet[each], base), _SIDE, font) for each in devices.tolist()
    }
    for switch, (left, right) in spans.items():
        centre = complex((left + right) / 2, base - heights[switch])
        nodes[switch] = switch_node(system, switch, centre, complex(right - left + _SIDE + 4, _BAR), 8.5)
    bottom = base - min([0.0, *heights.values()]) + _SIDE / 2 + 4
    boxes: list[Shape] = []
    for part in np.unique(parts[0]):
        left, right = x[parts[0] == part][[0, -1]]
        corner = complex(left - pitch / 2 - 2, base - _SIDE / 2 - 6)
        boxes.append(Box(corner, complex(right + pitch / 2 + 2, bottom) - corner, _PART_FILL))
    skips = np.flatnonzero(np.diff(np.append(devices, system.num_ipus)) > 1)
    after = np.append(x, x[-1] + pitch + 24)
    boxes += [Text(complex((after[at] + after[at + 1]) / 2, base + 3), "...", 12, "middle") for at in skips]
    rows = {node.centre.imag: -1 for node in nodes.values()}
    size = complex(after[-1] + MARGIN - pitch / 2, bottom + 4)
    return _TiersPlan(nodes, size, pitch, boxes, rows, feet={str(node): foot for node, foot in feet.items()})


def _stack_switches(
    system: System, feet: dict[int, float], pitch: float
) -> tuple[dict[int, tuple[float, float]], dict[int, float]]:
    """Each switch's left and right ends, and its height over the devices. It adds the switches' feet."""
    links = system.links
    seen, tier = np.zeros((2, system.num_nodes), bool)
    tier[: system.num_ipus] = True
    spans: dict[int, tuple[float, float]] = {}
    heights: dict[int, float] = {}
    height = 0.0
    while tier.any():
        seen |= tier
        rising = tier[links.source] & ~seen[links.target]
        shown = rising & np.isin(links.source, list(feet))
        below = defaultdict(list)
        for lower, upper in zip(links.source[shown].tolist(), links.target[shown].tolist(), strict=True):
            below[upper].append(lower)
        tier = np.bincount(links.target[rising], minlength=system.num_nodes) > 0
        leads_on = set(links.source[tier[links.source] & ~seen[links.target]].tolist())
        has_two = not height and shown.sum() > len(feet)
        row_ends: list[float] = []
        for switch, lowers in below.items():
            spans[switch] = left, right = (
                min(feet[each] for each in lowers),
                max(feet[each] for each in lowers),
            )
            feet[switch] = left + pitch / 2 if right > left else left
            if has_two and switch not in leads_on and np.ptp(system.levels[0].parts[lowers]) == 0:
                heights[switch] = -_SIDE - 14
                continue
            row = next((row for row, end in enumerate(row_ends) if end < left), len(row_ends))
            row_ends[row : row + 1] = [right]
            heights[switch] = height + 44 + row * (_BAR + 6)
        if len(row_ends) == 1:
            feet |= {switch: sum(spans[switch]) / 2 for switch in below}
        height = max([height, *heights.values()])
    return spans, heights


def rows_plan(system: System) -> FloorPlan:
    """All the devices and no switches, in rows of whole innermost parts."""
    pitch, font = _pitch(system)
    parts = system.levels[0].parts
    place = _places(system)[0]
    width = min(int(place.max()) + 1, _ROW)
    block = parts * (place.max() // width + 1) + place // width
    row, column = np.divmod(block, _ROW // width)
    x = MARGIN + pitch / 2 + column * (width * pitch + 14) + place % width * pitch
    centres = x + 1j * (HEADING + ARCH + _SIDE / 2 + row * (_SIDE + ARCH + 16))
    nodes = {
        each: device_node(system, each, centre, _SIDE, font) for each, centre in enumerate(centres.tolist())
    }
    pad = (pitch / 2 + 2) * (1 + 1j)
    boxes = [
        Box(first - pad, (width - 1) * pitch + 2 * pad, _PART_FILL)
        for first in centres[place % width == 0].tolist()
    ]
    size = complex(x.max() + pitch / 2 + MARGIN, centres.imag.max() + _SIDE)
    return FloorPlan(nodes, size, pitch, boxes, dict.fromkeys(centres.imag.tolist(), -1))


@dataclass(frozen=True)
class _GridPlan(FloorPlan):
    sizes: tuple[int, ...] = ()
    closed: tuple[bool, ...] = ()

    def curve(self, a: Node, b: Node, keep_left: float = 0.0) -> Curve:
        """A link round the edge or to another plane is a stub. A line that passes over nodes is bowed."""
        here, there = (np.array(np.unravel_index(int(node.name), self.sizes, "F")) for node in (a, b))
        way = b.centre - a.centre
        if len(differing := np.flatnonzero(here != there)) != 1:
            return super().curve(a, b, keep_left)
        axis = int(differing[0])
        step = int(there[axis] - here[axis])
        wraps = self.closed[axis] and abs(step) == self.sizes[axis] - 1 > 1
        if wraps or (axis > 1 and abs(step) == 1):
            outwards = _STUBS[axis if axis < 2 else 2 + axis % 2] * (-np.sign(step) if wraps else step)
            tip = a.centre + outwards * self.pitch
            return line(a.rim(tip), tip)
        if abs(step) == 1 or axis > 1:
            return super().curve(a, b, keep_left)
        lean = way / abs(way) * self.pitch * 0.3
        first, second = a.centre + lean * (1 - 1.7j), b.centre - lean * (1 + 1.7j)
        return a.rim(first), first, second, b.rim(second)


def grid_plan(system: System, devices: np.ndarray) -> FloorPlan:
    """Dimension 0 runs across and dimension 1 down. The planes of the other dimensions lie side by side."""
    pitch = 60.0
    _, font = _pitch(system)
    planes = system.levels[1].parts[devices]
    across, down, plane = (
        np.unique(each, return_inverse=True)[1] for each in (*_places(system)[:2, devices], planes)
    )
    extent = complex(across.max() + 1, down.max() + 1) * pitch
    count = int(plane.max()) + 1
    per_row = min(count, math.ceil(math.sqrt(2 * count * extent.imag / extent.real)))
    corners: list[Point] = [
        complex(
            MARGIN + index % per_row * (extent.real + 16),
            HEADING + 14 + index // per_row * (extent.imag + 30),
        )
        for index in range(count)
    ]
    centres = np.array(corners)[plane] + (across + 1j * down + 0.5 + 0.5j) * pitch
    nodes = {
        each: device_node(system, each, centre, _SIDE, font)
        for each, centre in zip(devices.tolist(), centres.tolist(), strict=True)
    }
    boxes: list[Shape] = []
    if count > 1:
        for corner, number in zip(corners, np.unique(planes).tolist(), strict=True):
            boxes += [Box(corner, extent, "#f7f9fb", "#d5dce4"), Text(corner - 4j, f"plane {number}", 10)]
    size = complex(corners[per_row - 1].real + extent.real + MARGIN, corners[-1].imag + extent.imag + 4)
    sizes = tuple((_places(system).max(axis=1) + 1).tolist())
    closed = tuple(level.shape == "ring" for level in system.levels)
    note = "a stub leads round the edge, or to the next plane" if count > 1 or any(closed) else ""
    return _GridPlan(nodes, size, pitch, boxes, note=note, sizes=sizes, closed=closed)
