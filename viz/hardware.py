"""Pictures of a system: plain, and with each link coloured by its load."""

from collections import defaultdict

import numpy as np

from gclsim_core.units import counted, format_rate, format_seconds, format_size
from topology import System
from viz.floor_plan import link_plan
from viz.link_marks import FAILED, link_marks, link_states
from viz.picture import LegendKey, Picture
from viz.plans import FloorPlan
from viz.scene import Edge, Stroke

__all__ = [
    "GW_LINK",
    "IDLE",
    "IPU_LINK",
    "MACHINE",
    "cables",
    "draw_heat_map",
    "draw_system",
]

IPU_LINK = "#2166c4"
GW_LINK = "#e07b00"
IDLE = "#c9d1da"
MACHINE = LegendKey("machine", ["#dbe3ec"])
_PALETTE = (IPU_LINK, GW_LINK, "#1a9a6c", "#9046c7", "#c7365f", "#6b7785")
_POD_KINDS = {
    "rung": ("IPU-Link rung", "#1b4f9c"),
    "rail": ("IPU-Link rail", "#4a8fe7"),
    "gateway": ("to the gateway", "#9aa5b1"),
    "gw-link": ("GW-Link", GW_LINK),
}
_MOST_KEYS = 12
# ColorBrewer's YlOrRd, by Cynthia Brewer, without its palest classes.
_HEAT = ("#fed976", "#feb24c", "#fd8d3c", "#fc4e2a", "#e31a1c", "#bd0026", "#800026")


def cables(system: System, plan: FloorPlan, directed: bool = False) -> dict[tuple[int, int], list[int]]:
    """For each pair of nodes in the plan, the ids of the links that are drawn as one line between them.

    If `directed`, each direction has a line of its own, except round a gateway, where there is no room.
    """
    links = system.links
    found = defaultdict(list)
    shown = np.flatnonzero(np.isin(links.source, list(plan.nodes)) & np.isin(links.target, list(plan.nodes)))
    for link, a, b in zip(
        shown.tolist(), links.source[shown].tolist(), links.target[shown].tolist(), strict=True
    ):
        parted = directed and not (system.ladder and max(a, b) >= system.num_ipus)
        found[(a, b) if parted else (min(a, b), max(a, b))].append(link)
    return found


def _parts_legend(system: System) -> list[LegendKey]:
    if not system.ladder:
        return []
    gateway = [LegendKey("gateway", ["#fdd9a8"])] if system.ladder.gateways else []
    return [MACHINE, *gateway]


def _notes(system: System, plan: FloorPlan) -> str:
    shown = sum(node < system.num_ipus for node in plan.nodes)
    excerpt = f"{shown:,} of the {system.device.word}s are shown" if shown < system.num_ipus else ""
    return "".join(f"; {note}" for note in (excerpt, plan.note) if note)


def _device_near(system: System, link: int) -> int:
    """A device that the link serves, found by following links backwards."""
    links = system.links
    node = int(min(links.source[link], links.target[link]))
    while (
        node >= system.num_ipus
        and (lower := int(links.source[links.target == node].min(initial=node))) < node
    ):
        node = lower
    return node if node < system.num_ipus else 0


def draw_system(system: System) -> Picture:
    """A picture of a system, with each link in a colour for its kind and a width for its rate.

    Parameters
    ----------
    system
        A large cluster or grid is shown by an excerpt.

    Returns
    -------
    A picture, which shows in a notebook and has `save(path)`.

    Raises
    ------
    InputError
        If the system is too large to draw.

    Examples
    --------
    >>> import viz
    >>> viz.draw_system(topology.system("pod16")).save("pod16.svg").name
    'pod16.svg'
    """
    links = system.links
    plan = link_plan(system, _device_near(system, int(links.failed.argmax())) if system.failed_links else 0)
    lines = cables(system, plan)
    drawn = {}
    for ids in lines.values():
        ends = int(links.source[ids[0]]), int(links.target[ids[0]])
        forwards = links.source[ids] == links.source[ids[0]]
        drawn[ends] = str(links.kind[ids[0]]), float(links.rate[ids][forwards].sum()), links.failed[ids].all()
    quickest = max((rate for _, rate, _ in drawn.values() if rate < np.inf), default=1)
    keys: dict[tuple[str, float], LegendKey] = {}
    edges = []
    for (a, b), (kind, rate, failed) in drawn.items():
        name, colour = (system.ladder and _POD_KINDS.get(kind)) or (kind, _PALETTE[len(keys) % len(_PALETTE)])
        key = LegendKey(f"{name}, {format_rate(rate)}", [colour], 0.6 + 2.6 * min(rate / quickest, 1))
        key = FAILED if failed else keys.setdefault((kind, rate), key)
        stroke = Stroke(plan.curve(plan.nodes[a], plan.nodes[b]), key.colours[0], key.width, key.dashed)
        tooltip = f"{links.node_name(a)} and {links.node_name(b)}: {key.label}"
        edges.append(Edge(str(a), str(b), stroke, tooltip))
    what = counted(system.num_ipus, system.device.word)
    if not system.ladder and what not in system.wiring.summary():
        what += f": {system.wiring.summary()}"
    subtitle = f"{what}{_notes(system, plan)}; rates are for each direction"
    marks, mark_keys = link_marks(system, plan, lines, mixed_rates=False)
    legend = [*list(keys.values())[:_MOST_KEYS], *mark_keys, *_parts_legend(system)]
    nodes = list(plan.nodes.values())
    return Picture(system.name, subtitle, plan.size, [*plan.boxes, *marks], legend, nodes, edges)


def draw_heat_map(system: System, link_bytes: np.ndarray, title: str = "") -> Picture:
    """A picture of a system, with each link coloured by the time that its bytes take.

    Parameters
    ----------
    system
        A large cluster or grid is shown by an excerpt round its busiest link.
    link_bytes
        By link id, as a timing or a simulation gives them. Links that share a line show the busiest.
    title
        In place of "Link loads on" and the system's name.

    Returns
    -------
    A picture, which shows in a notebook and has `save(path)`.

    Raises
    ------
    InputError
        If the system is too large to draw.

    Examples
    --------
    >>> import viz
    >>> pod = topology.system("pod16")
    >>> viz.draw_heat_map(pod, pod.exchange([0], [2], 1024).link_bytes).subtitle
    'busiest link: IPU 0 -> IPU 2 (rail), 1 KiB'
    """
    links = system.links
    busy = link_bytes / links.rate
    peak = float(busy.max(initial=0))
    tied = np.flatnonzero(links.as_busy_as(peak, link_bytes))
    plan = link_plan(system, _device_near(system, tied[0]) if peak else 0)
    states = link_states(system)
    carried = {nbytes: format_size(nbytes) for nbytes in np.unique(link_bytes).tolist()}

    def described(link: int) -> str:
        if links.failed[link]:
            return f"{links.name(link)}: failed"
        state = f" ({states[link]})" if link in states else ""
        return f"{links.name(link)}: {carried[link_bytes.item(link)]}{state}"

    edges = []
    for (a, b), ids in cables(system, plan, directed=True).items():
        share = max(map(busy.item, ids)) / peak if peak else 0.0
        one_way = len(set(map(links.source.item, ids))) == 1
        curve = plan.curve(plan.nodes[a], plan.nodes[b], keep_left=plan.pitch / 13 if one_way else 0)
        if links.failed[ids[0]]:
            stroke = Stroke(curve, FAILED.colours[0], dashed=True)
        elif share:
            colour = _HEAT[min(int(share * len(_HEAT)), len(_HEAT) - 1)]
            width = (1 + 1.2 * share) * (1.4 if plan.pitch > 50 else 1)
            stroke = Stroke(curve, colour, width, arrow=one_way)
        else:
            stroke = Stroke(curve, IDLE)
        edges.append((share, Edge(str(a), str(b), stroke, "; ".join(map(described, ids)))))
    hottest_last = [edge for _, edge in sorted(edges, key=lambda pair: pair[0])]

    marks, mark_keys = link_marks(system, plan, cables(system, plan))
    legend = [LegendKey("idle", [IDLE], 1), *mark_keys, *_parts_legend(system)]
    subtitle = "no link carries anything"
    if peak:
        subtitle = f"busiest link: {links.name(tied[0])}, {format_size(link_bytes[tied[0]])}"
        if len(tied) > 1:
            subtitle += f", tied with {counted(len(tied) - 1, 'other')}"
        legend.insert(0, LegendKey(f"busy for 0 to {format_seconds(peak)}", _HEAT))
    return Picture(
        title or f"Link loads on {system.name}",
        subtitle + _notes(system, plan),
        plan.size,
        [*plan.boxes, *marks],
        legend,
        list(plan.nodes.values()),
        hottest_last,
    )
