"""A copy map drawn on the hardware."""

import colorsys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from topology import System
from topology.copy_maps import CopyMap
from viz.floor_plan import floor_plan
from viz.hardware import GW_LINK, IDLE, IPU_LINK, MACHINE, cables
from viz.link_marks import FAILED, link_marks
from viz.picture import LegendKey, Picture
from viz.scene import Box, Edge, Node, Shape, Stroke, Text

__all__ = ["Hop", "arrows", "draw_copy_map", "hops_of"]

_RELAY = "#a12fb5"
_GOLDEN_TURN = 0.381966  # Hues this far apart stay distinct for longest.


Hop = tuple[int, int, bool, bool]
"""A sender, a receiver, whether that is a relay, and whether an arrow comes back the other way."""


def hops_of(copy_map: CopyMap, most: int | None = None) -> list[Hop]:
    """One for each of the map's pairs in order, or for the first `most`."""
    pairs = copy_map.pairs()
    return [(a, b, relayed, (b, a) in pairs) for (a, b), relayed in islice(pairs.items(), most)]


def arrows(hops: Iterable[Hop], copy_map: CopyMap, system: System) -> list[Edge]:
    """An arrow for each hop, between replicas that lie as the map's do."""
    plan = floor_plan(system)
    width = copy_map.ipus_per_replica
    nodes = _scenery(system, copy_map.replicas, width).nodes
    if width > 1:  # A floor plan knows each node by the number of its device.
        nodes = tuple(replace(node, name=str(replica * width)) for replica, node in enumerate(nodes))
    rack = system.ladder.domain_size if system.ladder else system.num_ipus
    edges = []
    for a, b, relayed, comes_back in hops:
        far = a * width // rack != b * width // rack
        curve = plan.curve(nodes[a], nodes[b], keep_left=plan.pitch / 13 if far or comes_back else 0)
        if far:
            colour, weight = GW_LINK, 1.1
        else:
            colour, weight = _RELAY if relayed else IPU_LINK, 1.5
        if plan.pitch > 50:
            weight = 2.2
        edges.append(Edge(str(a), str(b), Stroke(curve, colour, weight, dashed=relayed, arrow=True)))
    return edges


def draw_copy_map(copy_map: CopyMap, system: System, edges: Sequence[Edge] | None = None) -> Picture:
    """A picture of who sends to whom, over the system's hardware.

    Parameters
    ----------
    copy_map
        One of `timing.plan.copy_maps()`.
    system
        The system that it runs on.
    edges
        Arrows to draw in place of the map's own.

    Returns
    -------
    A picture whose nodes are the replicas and whose edges are the map's pairs. The rest is backdrop.

    Raises
    ------
    InputError
        If the system is too large to draw.

    Examples
    --------
    >>> import viz
    >>> timing = gcl.predict("all_reduce", "1MiB", "pod4", method="clockwise_ring")
    >>> picture = viz.draw_copy_map(timing.plan.copy_maps()[0], timing.system)
    >>> [edge.head for edge in picture.edges]
    ['2', '0', '3', '1']
    """
    plan = floor_plan(system)
    width = copy_map.ipus_per_replica
    nodes, backdrop, mark_keys = _scenery(system, copy_map.replicas, width)
    edges = arrows(hops_of(copy_map), copy_map, system) if edges is None else edges
    meanings = {
        (IPU_LINK, False): "over IPU-Links" if system.ladder else "copy",
        (_RELAY, True): "relay (store and forward)",
        (GW_LINK, False): "over GW-Links",
        (GW_LINK, True): "relay over GW-Links",
    }
    used = {(edge.stroke.colour, edge.stroke.dashed) for edge in edges}
    legend = [
        LegendKey(meaning, [colour], 1.6, dashed, arrow=True)
        for (colour, dashed), meaning in meanings.items()
        if (colour, dashed) in used
    ]
    if copy_map.groups is not None and len(copy_map.groups) > 1:
        fills = [_pastel(index) for index in range(len(copy_map.groups))]
        fill = {
            replica: fills[row] for row, group in enumerate(copy_map.groups.tolist()) for replica in group
        }
        nodes = tuple(replace(node, fill=fill.get(replica, node.fill)) for replica, node in enumerate(nodes))
        legend.append(LegendKey(f"{len(fills)} groups of {copy_map.groups.shape[1]}", fills[:8]))
    legend += [LegendKey("link", [IDLE], 1), *mark_keys]
    if system.ladder:
        legend.append(MACHINE)
    title = f"{copy_map.collective.replace('_', '-')} on {system.name}: {copy_map.name}"
    size = f"{copy_map.replicas} replicas" + (f" of {width} {system.device.word}s" if width > 1 else "")
    subtitle = "; ".join(filter(None, [copy_map.phase, size]))
    return Picture(title, subtitle, plan.size, backdrop, legend, nodes, edges)


class _Scenery(NamedTuple):
    """What all the copy maps of one placement have in common."""

    nodes: tuple[Node, ...]
    backdrop: tuple[Shape, ...]
    legend: tuple[LegendKey, ...]


@lru_cache(maxsize=16)
def _scenery(system: System, replicas: int, width: int) -> _Scenery:
    """A node per replica, over faint links, switches and spare IPUs. Gateways would only clutter it."""
    plan = floor_plan(system)
    ladder = system.ladder
    shown = [plan.nodes[node] for node in sorted(plan.nodes)][: system.num_ipus if ladder else None]
    lines = cables(system, plan)
    marks, legend = link_marks(system, plan, lines)
    backdrop = [*plan.boxes, *marks]
    for (a, b), ids in lines.items():
        failed = bool(system.links.failed[ids[0]])
        if b < len(shown) or failed:
            colour = FAILED.colours[0] if failed else IDLE
            backdrop.append(Stroke(plan.curve(plan.nodes[a], plan.nodes[b]), colour, dashed=failed))
    whole_rungs = ladder is not None and width % 2 == 0 and ladder.domain_size % width == 0
    nodes = []
    for replica in range(replicas):
        first = shown[replica * width]
        span = shown[(replica + 1) * width - 1].centre - first.centre if whole_rungs else 0
        name = str(replica)
        nodes.append(Node(name, name, first.centre + span / 2, first.size + span, font_size=first.font_size))
    for index, part in enumerate(shown):
        if index >= replicas * width or (index % width and not whole_rungs):
            backdrop.append(Box(part.centre - part.size / 2, part.size, part.fill, IDLE))
        if index >= system.num_ipus:
            backdrop.append(Text(part.centre + 0.35j * part.font_size, part.label, part.font_size, "middle"))
    return _Scenery(tuple(nodes), tuple(backdrop), tuple(legend))


def _pastel(index: int) -> str:
    channels = colorsys.hls_to_rgb((0.13 + index * _GOLDEN_TURN) % 1, 0.82, 0.8)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()
