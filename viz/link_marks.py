"""Links that differ from the rest of their kind: the failed, the slowed and those with another rate."""

from collections.abc import Mapping, Sequence

import numpy as np

from gclsim_core.units import format_rate
from topology import System
from viz.picture import LegendKey
from viz.plans import FloorPlan
from viz.scene import Curve, Shape, Stroke, Text

__all__ = ["FAILED", "link_marks", "link_states"]

FAILED = LegendKey("failed", ["#111111"], 1.2, dashed=True)

_HALO_WIDTH = 11.0
_FAILED_HALO = "#ffb3bd"
_SLOWER_HALO = "#d9c2f5"
_QUICKER_HALO = "#b5e8cf"
_MOST_LABELS = 48  # More would cover the picture, so then the halos stand alone.
_MOST_RATES_NAMED = 3


def link_states(system: System) -> dict[int, str]:
    """By link id, what is unusual about each link that has failed, was slowed or has an odd rate."""
    links = system.links
    usual = _usual_rates(system)
    odd = np.flatnonzero(links.rate != usual).tolist()
    states = {link: f"its kind's commonest rate is {format_rate(usual[link])}" for link in odd}
    states |= {link: f"at {factor:g} times its rate" for link, factor in system.slowed}
    return states | dict.fromkeys(np.flatnonzero(links.failed).tolist(), "failed")


def link_marks(
    system: System, plan: FloorPlan, lines: Mapping[tuple[int, int], Sequence[int]], mixed_rates: bool = True
) -> tuple[list[Shape], list[LegendKey]]:
    """A halo under each unusual line, words beside those that a what-if changed, and their legend.

    `lines` has the link ids that each line stands for. Without `mixed_rates`, only what-ifs are marked.
    """
    links = system.links
    usual = _usual_rates(system)
    factors = dict(system.slowed)
    unusual = set(link_states(system) if mixed_rates else [*factors, *np.flatnonzero(links.failed).tolist()])
    halos: list[Shape] = []
    labels: list[Shape] = []
    rates: dict[str, set[tuple[float, str]]] = {_SLOWER_HALO: set(), _QUICKER_HALO: set()}
    for (a, b), ids in lines.items():
        if unusual.isdisjoint(ids):
            continue
        link = min(unusual.intersection(ids))
        curve = plan.curve(plan.nodes[a], plan.nodes[b])
        if links.failed[link]:
            colour = _FAILED_HALO
            labels.append(_label(curve, "failed", "#b3122b"))
        else:
            factor = factors.get(link, links.rate[link] / usual[link])
            colour = _SLOWER_HALO if factor < 1 else _QUICKER_HALO
            rates[colour].add((links.rate.item(link), str(links.kind[link])))
            if link in factors:
                labels.append(_label(curve, f"\N{MULTIPLICATION SIGN}{factor:g}", "#6a2bb0"))
        halos.append(Stroke(curve, colour, _HALO_WIDTH))

    legend = [FAILED] if system.failed_links else []
    for colour, word in ((_SLOWER_HALO, "slower"), (_QUICKER_HALO, "quicker")):
        if rates[colour]:
            legend.append(LegendKey(f"{word} than usual: {_spell_rates(rates[colour])}", [colour], 8))
    return (halos + labels if len(labels) <= _MOST_LABELS else halos), legend


def _usual_rates(system: System) -> np.ndarray:
    """By link id, the commonest rate among the links of its kind. Of two as common, the quicker."""
    links = system.links
    usual = np.array(links.rate)
    for kind in set(links.kind.tolist()):
        of_kind = links.kind == kind
        rates, counts = np.unique(links.rate[of_kind], return_counts=True)
        usual[of_kind] = rates[counts == counts.max()][-1]
    return usual


def _label(curve: Curve, text: str, colour: str) -> Text:
    """Above the middle of a level line, below one that sags, and to the right of a steep one."""
    start, first, second, end = curve
    middle = (start + 3 * first + 3 * second + end) / 8
    if abs((end - start).real) > abs((end - start).imag):
        sags = middle.imag > max(start.imag, end.imag) + 1
        return Text(middle + (15j if sags else -14j), text, 10, "middle", colour, bold=True)
    return Text(middle + 8 + 3j, text, 10, "start", colour, bold=True)


def _spell_rates(rates: set[tuple[float, str]]) -> str:
    """From the rate and the kind of each."""
    if len(rates) > _MOST_RATES_NAMED:
        return f"{format_rate(min(rates)[0])} to {format_rate(max(rates)[0])}"
    return ", ".join(f"{kind} at {format_rate(rate)}" for rate, kind in sorted(rates))
