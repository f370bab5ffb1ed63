"""The heat map on a page, with the figures of every link for a reader to look up by device."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from topology import GraphWiring, System
from viz.hardware import draw_heat_map
from viz.link_marks import link_states
from viz.picture import Picture
from viz.report.markup import picture_figure

__all__ = ["LinkLoads"]

_MOST_LINKS = 100_000  # Under 2 MB of page. Past that, only drawn and unusual links are listed.


@dataclass(frozen=True, eq=False)
class LinkLoads:
    """A part of a page: each link's load, as a picture and as text. A page has at most one."""

    system: System
    link_bytes: np.ndarray
    """By link id."""
    seconds: float
    """The time in which the links carry that."""

    def html(self) -> str:
        picture = draw_heat_map(self.system, self.link_bytes)
        return picture_figure(picture, "links", self._network(picture))

    def _network(self, picture: Picture) -> dict[str, Any]:
        """What network.js reads. Most links are alike, so each has a place in `sorts` and in `loads`."""
        system, links = self.system, self.system.links
        states = link_states(system)
        listed = np.arange(len(links))
        if len(links) > _MOST_LINKS:
            drawn = [int(node.name) for node in picture.nodes]
            touches = np.isin(links.source, drawn) | np.isin(links.target, drawn)
            listed = np.flatnonzero(touches | np.isin(listed, list(states)))
        sorts: dict[tuple[str, float, str, bool], int] = {}
        changed = {*dict(system.slowed), *np.flatnonzero(links.failed).tolist()}
        columns = listed.tolist(), links.kind[listed].tolist(), links.rate[listed].tolist()
        sort_of = [
            sorts.setdefault((kind, rate, states.get(link, ""), link in changed), len(sorts))
            for link, kind, rate in zip(*columns, strict=True)
        ]
        loads, load_of = np.unique(self.link_bytes[listed], return_inverse=True)
        is_named = isinstance(system.wiring, GraphWiring)
        return {
            "word": system.device.word,
            "devices": system.num_ipus,
            "names": [*map(links.node_name, range(system.num_nodes))] if is_named else None,
            "nodeCounts": None if is_named else list(system.wiring.node_counts().items()),
            "seconds": self.seconds,
            "isWhole": len(listed) == len(links),
            "sources": links.source[listed].tolist(),
            "targets": links.target[listed].tolist(),
            "sorts": [
                {
                    "kind": kind,
                    "rate": rate if math.isfinite(rate) else None,
                    "state": state,
                    "isChanged": is_changed,
                }
                for kind, rate, state, is_changed in sorts
            ],
            "sortOf": sort_of,
            "loads": loads.tolist(),
            "loadOf": load_of.tolist(),
        }
