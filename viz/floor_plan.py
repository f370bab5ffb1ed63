"""The floor plan that suits a system. Those of PODs, rings and graphs are made here."""

from collections import Counter
from functools import lru_cache

import numpy as np

from gclsim_core.errors import InputError
from topology import IPUS_PER_MACHINE, GraphWiring, Ladder, System
from viz import level_plans
from viz.picture import HEADING
from viz.plans import ARCH, FloorPlan, device_node, label_of, switch_node
from viz.scene import MARGIN, Box, Node, Point, Shape, Text, width_of

__all__ = ["MAX_DRAWN_IPUS", "check_drawable", "floor_plan", "link_plan"]

MAX_DRAWN_IPUS = 8192
_ROW = 32  # Nodes in a row, where a system is too large for a circle.


def check_drawable(system: System, every_device: bool = True) -> None:
    """Raise InputError if a system is too large to draw.

    A copy map needs `every_device`. A picture of a cluster's or a torus's links can be an excerpt.
    """
    if system.num_ipus > MAX_DRAWN_IPUS and (every_device or not _is_drawn_by_levels(system)):
        most = f"{MAX_DRAWN_IPUS:,} {system.device.word}s"
        raise InputError(f"pictures show up to {most}, and {system.name} has {system.num_ipus:,}")


@lru_cache(maxsize=16)
def floor_plan(system: System) -> FloorPlan:
    """The plan on which copy maps are drawn. It has every device, but may leave out the switches."""
    check_drawable(system)
    if system.ladder:
        return _racks(system, system.ladder)
    if not _is_drawn_by_levels(system):
        return _graph(system)
    if level_plans.is_grid(system):
        return level_plans.grid_plan(system, np.arange(system.num_ipus))
    shown = level_plans.excerpt(system)
    if len(shown) == system.num_ipus:
        return level_plans.tiers_plan(system, shown)
    return level_plans.rows_plan(system)


def link_plan(system: System, around: int = 0) -> FloorPlan:
    """The plan on which links are drawn. Of a large cluster or torus, it is the part round one device."""
    if not _is_drawn_by_levels(system):
        return floor_plan(system)
    make = level_plans.grid_plan if level_plans.is_grid(system) else level_plans.tiers_plan
    return make(system, level_plans.excerpt(system, around))


def _is_drawn_by_levels(system: System) -> bool:
    if system.ladder or isinstance(system.wiring, GraphWiring):
        return False
    return system.num_nodes > system.num_ipus or level_plans.is_grid(system)


def _racks(system: System, ladder: Ladder) -> FloorPlan:
    """A ladder on its side for each rack. A gateway sits amid its machine, and a switch is a long bar."""
    rungs = ladder.domain_size // 2
    switched = ladder.gateways == "switched"
    pitch, side, font = (72.0, 30.0, 13.0) if rungs <= 8 else (44.0, 21.0, 9.5)
    font *= 0.85 if system.num_ipus > 1000 else 1
    rung = pitch + 4
    bar = 30.0 if switched else 0.0
    rack = complex(rungs * pitch + 12, rung + side + 2 * ARCH + 20)
    rack_pitch = rack.imag + 16
    corners = [complex(MARGIN, HEADING + bar + index * rack_pitch) for index in range(ladder.racks)]
    first = complex(6 + pitch / 2, ARCH + side / 2 + 14)
    centres = [
        corner + first + complex(ipu // 2 * pitch, ipu % 2 * rung)
        for corner in corners
        for ipu in range(ladder.domain_size)
    ]
    boxes: list[Shape] = []
    for index, corner in enumerate(corners):
        boxes += [Box(corner, rack, "#f7f9fb", "#d5dce4"), Text(corner + 7 + 13j, f"rack {index}", 10)]
    pad = (side / 2 + 6) * (1 + 1j)
    middles = []
    for start in range(0, ladder.num_devices, IPUS_PER_MACHINE):
        low, high = centres[start], centres[min(start + IPUS_PER_MACHINE, ladder.num_devices) - 1]
        boxes.append(Box(low - pad, high - low + 2 * pad, "#e6ecf2"))
        middles.append((low + high) / 2)

    places = [(centre, side * (1 + 1j)) for centre in centres]
    for machine, middle in enumerate(middles[: ladder.num_gateways]):
        # Each rack's links to the switches get a lane of their own between a machine's IPUs.
        lane = (machine * IPUS_PER_MACHINE // ladder.domain_size + 0.5) / ladder.racks - 0.5
        shift = lane * (pitch - side - 2) if switched else 0
        places.append((middle + shift, 8 + 8j))
    bottom = corners[-1].imag + rack.imag + bar
    if switched:
        places += [(complex(MARGIN + rack.real / 2, y), rack.real + 16j) for y in (HEADING + 8, bottom - 8)]
    nodes = {node: _node(system, node, *place, font) for node, place in enumerate(places)}
    rows = {centre.imag: 1 if ipu % 2 else -1 for ipu, centre in enumerate(centres)}
    rows |= {middle.imag: -1 for middle in middles}
    return FloorPlan(nodes, complex(rack.real + 2 * MARGIN, bottom + 4), pitch, boxes, rows, rack_pitch)


def _node(system: System, node: int, centre: Point, size: Point, font: float) -> Node:
    return (device_node if node < system.num_ipus else switch_node)(system, node, centre, size, font)


def _graph(system: System) -> FloorPlan:
    count = system.wiring.num_nodes
    font = 11.0
    widths = [max(26.0, width_of(label_of(system, node), font) + 10) for node in range(count)]
    pitch = max(widths) + 30
    spots, in_rows = (_tiers(system), True) if _suits_tiers(system) else _without_tiers(system)
    spots = np.round(spots * pitch, 1)
    below = 6 + (ARCH if in_rows else 0)
    spots += complex(MARGIN + pitch / 2, HEADING + 20) - complex(spots.real.min(), spots.imag.min())
    nodes = {
        node: _node(system, node, complex(spots[node]), widths[node] + 26j, font) for node in range(count)
    }
    size = complex(spots.real.max() + pitch / 2 + MARGIN, spots.imag.max() + 13 + below)
    crowded = [y for y, members in Counter(spots.imag.tolist()).items() if in_rows and members > 2]
    return FloorPlan(nodes, size, pitch, rows=dict.fromkeys(crowded, 1))


def _suits_tiers(system: System) -> bool:
    """Not if it is small and most links join two devices, since in a row those would arch over each other."""
    if system.num_nodes == system.num_ipus:
        return False
    links = system.links
    joins_devices = np.maximum(links.source, links.target) < system.num_ipus
    return system.num_nodes > _ROW or joins_devices.mean() <= 0.5


def _tiers(system: System) -> np.ndarray:
    """Devices in a row, and each tier of switches above what it serves."""
    import networkx as nx

    graph = system.graph.to_undirected(as_view=True)
    tiers = list(nx.bfs_layers(graph, list(range(system.num_ipus))))
    tiers.append(sorted(set(graph).difference(*tiers)))
    spots = {ipu: complex(ipu) for ipu in range(system.num_ipus)}
    for height, tier in enumerate(filter(None, tiers[1:]), start=1):
        wanted = np.array([np.mean([spots[n].real for n in graph[node] if n in spots] or 0) for node in tier])
        order = np.argsort(wanted, kind="stable")
        x = wanted[order]
        if (np.diff(x) < 1).any():
            x = (np.arange(len(tier)) + 0.5) * max(1, system.num_ipus / len(tier))
            x += (system.num_ipus - 1) / 2 - x.mean()
        rise = height * min(1.2 + system.num_ipus / 24, 6)
        spots |= {tier[index]: complex(at, -rise) for index, at in zip(order, x, strict=True)}
    return np.array([spots[node] for node in range(len(spots))])


def _without_tiers(system: System) -> tuple[np.ndarray, bool]:
    """Where the nodes go, and whether that is in rows.

    Devices alone get a spring layout if it comes out clear. Otherwise they go in ring order, and then any
    switches, round a circle or to and fro in rows.
    """
    count, devices = system.num_nodes, system.num_ipus
    radius = max(min(count / 4, 2), count / 6, 1)
    if isinstance(system.wiring, GraphWiring) and count == devices and 8 < count <= 256:
        import networkx as nx

        sprung = nx.kamada_kawai_layout(nx.Graph(system.graph))
        spots = np.array([complex(*sprung[node]) for node in range(count)])
        closest = np.abs(spots[:, None] - spots)[np.triu_indices(count, 1)].min()
        if np.abs(spots).max() < closest * 2 * radius:
            return spots * 1.2 / closest, False
    position = np.argsort([*system.tour(np.arange(devices)), *range(devices, count)])
    if count <= 2 * _ROW:
        return -1j * radius * np.exp(2j * np.pi * (position - 0.5) / count), False
    row, column = np.divmod(position, _ROW)
    return np.where(row % 2, _ROW - 1 - column, column) + 1.3j * row, True
