"""A schedule on a page, a step at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from topology import GraphWiring, System
from topology.copy_maps import CopyMap
from viz import svg
from viz.report.markup import picture_figure
from viz.scene import Edge, Point
from viz.traffic import arrows, draw_copy_map, hops_of

__all__ = ["StepView", "Stepper"]

# A browser draws this many arrows without a stutter, and this many in all keep the page to a few MB.
_ARROWS_IN_A_STEP = 4096
_ARROWS_IN_ALL = 160_000
_PAIRS_LISTED_WHOLE = 2**16  # An all-to-all of 256. The browser then draws a chosen replica's arrows alone.


@dataclass(frozen=True, eq=False)
class StepView:
    """What one step looks like, however often it comes round."""

    copy_map: CopyMap
    """It lists each pair once, in order."""
    nbytes: np.ndarray
    """For each pair."""
    caption: str
    is_outline: bool = False
    """Whether its pairs only stand for others, which are too many to list."""


@dataclass(frozen=True, eq=False)
class Stepper:
    """A part of a page: a schedule to step through. It takes its names from the page's `LinkLoads`."""

    system: System
    views: Sequence[StepView]
    steps: Sequence[int]
    """Each step's place in `views`."""

    def html(self) -> str:
        if not self.steps:
            return "<p>Nothing is sent.</p>"
        pattern_of, patterns = _distinct([view.copy_map for view in self.views])
        most = self._most_pairs(patterns)
        untitled = replace(patterns[0], phase="", name="step by step")
        shapes = _ArrowShapes([node.centre for node in draw_copy_map(untitled, self.system, []).nodes])
        hops = [hops_of(pattern, most) for pattern in patterns]
        distinct_hops = dict.fromkeys(chain.from_iterable(hops))  # Steps share most of them.
        drawn = arrows(distinct_hops, untitled, self.system)
        shape_of = dict(zip(distinct_hops, map(shapes.number, drawn), strict=True))
        listed_patterns = [
            {
                "senders": pattern.senders[:most].tolist(),
                "receivers": pattern.receivers[:most].tolist(),
                "shapes": [shape_of[hop] for hop in own_hops],
                "pairs": len(pattern.senders),
            }
            for pattern, own_hops in zip(patterns, hops, strict=True)
        ]
        listed_views = [
            {
                "phase": view.copy_map.phase,
                "caption": view.caption,
                "pattern": pattern,
                "bytes": _one_or_each(view.nbytes[:most]),
                "isOutline": view.is_outline,
            }
            for view, pattern in zip(self.views, pattern_of, strict=True)
        ]
        data = {
            "mostArrows": _ARROWS_IN_A_STEP,
            "width": untitled.ipus_per_replica,
            "centres": [[centre.real, centre.imag] for centre in shapes.centres],
            "shapes": [[int(arrow.tail), svg.element(arrow.stroke)] for arrow in shapes.samples],
            "patterns": listed_patterns,
            "views": listed_views,
            "steps": list(self.steps),
        }
        # Drawn with the samples, the picture has a legend for the arrows of every step.
        stage = replace(draw_copy_map(untitled, self.system, shapes.samples), edges=())
        return picture_figure(stage, "stepper", data)

    def _most_pairs(self, patterns: Sequence[CopyMap]) -> int:
        """How many pairs the page may list for one step."""
        shares_shapes = not isinstance(self.system.wiring, GraphWiring)  # On a graph, every arrow may differ.
        if shares_shapes and sum(len(pattern.senders) for pattern in patterns) <= _PAIRS_LISTED_WHOLE:
            return _PAIRS_LISTED_WHOLE
        return max(min(_ARROWS_IN_A_STEP, _ARROWS_IN_ALL // len(patterns)), 1)


class _ArrowShapes:
    """Most arrows are another moved sideways, so the page keeps one sample of each shape."""

    def __init__(self, centres: list[Point]) -> None:
        self.centres = centres
        self.samples: list[Edge] = []
        self._numbers: dict[tuple[Any, ...], int] = {}

    def number(self, arrow: Edge) -> int:
        stroke = arrow.stroke
        origin = self.centres[int(arrow.tail)]
        start, bend, _, end = (4 * (point - origin) for point in stroke.curve)
        quarter_points = [round(x) for point in (start, bend, end) for x in (point.real, point.imag)]
        number = self._numbers.setdefault((*quarter_points, stroke.colour, stroke.dashed), len(self.samples))
        if number == len(self.samples):
            self.samples.append(arrow)
        return number


def _distinct(maps: Sequence[CopyMap]) -> tuple[list[int], list[CopyMap]]:
    """Each map's place in a list of the maps with distinct pairs, and that list."""
    places: dict[tuple[bytes, ...], int] = {}
    place_of = []
    distinct: list[CopyMap] = []
    for each in maps:
        pairs = tuple(np.asarray(column).tobytes() for column in (each.senders, each.receivers, each.relayed))
        place_of.append(places.setdefault(pairs, len(places)))
        if len(places) > len(distinct):
            distinct.append(each)
    return place_of, distinct


def _one_or_each(nbytes: np.ndarray) -> list[float]:
    """One number stands for all, where they are the same."""
    listed: list[float] = nbytes[:1].tolist() if (nbytes == nbytes[:1]).all() else nbytes.tolist()
    return listed
