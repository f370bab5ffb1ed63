"""Routes that the caller spells out, as rows of link ids padded with -1."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gclsim_core.errors import InputError
from topology.links import Links
from topology.routing.traffic import LinkTraffic

if TYPE_CHECKING:
    from topology.wiring import Wiring

__all__ = ["PinnedHops", "PinnedRoutes", "checked_routes", "padded_routes"]

_OWN_IDS = "a schedule with pinned routes runs only on the system that it was made for"


def padded_routes(routes: Sequence[Sequence[int]]) -> np.ndarray:
    """Lists of link ids as one array, for `via`. An empty list leaves its transfer on the usual route.

    Examples
    --------
    >>> padded_routes([[3, 7], [], [5]]).tolist()
    [[3, 7], [-1, -1], [5, -1]]
    """
    lengths = np.array([len(route) for route in routes], int)
    via = np.full((len(routes), lengths.max(initial=1)), -1, np.int32)
    via[np.arange(via.shape[1]) < lengths[:, None]] = [link for route in routes for link in route]
    return via


class PinnedRoutes(NamedTuple):
    """Transfer `transfer[j]` crosses `link[j]`. `latency` has an entry for each transfer."""

    transfer: np.ndarray
    link: np.ndarray
    latency: np.ndarray

    def traffic(self, weights: np.ndarray, labels: np.ndarray) -> LinkTraffic:
        return LinkTraffic.on_links(labels[self.transfer], self.link, weights[self.transfer])


class PinnedHops(NamedTuple):
    """All the hops of some pinned routes, one route after another."""

    link: np.ndarray
    is_first: np.ndarray
    """Whether each hop is the first of its route."""
    is_last: np.ndarray


def checked_routes(
    wiring: "Wiring",
    links: Links,
    forwards: np.ndarray,
    sources: np.ndarray,
    destinations: np.ndarray,
    via: np.ndarray,
) -> PinnedRoutes:
    """Check that each row, none of which is empty, leads from its source to its destination."""
    transfer, column = np.nonzero(via != -1)
    link = via[transfer, column].astype(np.intp)

    def refuse(faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            hop = int(faulty.argmax())
            a, b = (links.node_name(int(ends[transfer[hop]])) for ends in (sources, destinations))
            route = link[transfer == transfer[hop]].tolist()
            raise InputError(f"the route {route} from {a} to {b} is no good: link {link[hop]} {problem}")

    refuse((link < 0) | (link >= len(links)), f"does not exist, as the last is {len(links) - 1}; {_OWN_IDS}")
    refuse(links.failed[link], "has failed")
    is_first = np.concatenate([[True], transfer[1:] != transfer[:-1]])
    is_last = np.roll(is_first, -1)
    tail, head = links.source[link], links.target[link]
    refuse(is_first & (tail != sources[transfer]), f"does not start at the source; {_OWN_IDS}")
    refuse(~is_first & (tail != np.roll(head, 1)), "does not start where the one before it ends")
    refuse(is_last & (head != destinations[transfer]), "does not end at the destination")
    refuse(~is_first & ~forwards[tail], "leaves a device that does not forward")
    for faulty, problem in wiring.barred_hops(links, PinnedHops(link, is_first, is_last)):
        refuse(faulty, problem)
    return PinnedRoutes(transfer, link, np.bincount(transfer, links.latency[link], len(via)))
