"""Cycles through some devices that share no link, for rings that run side by side."""

import numpy as np

from topology.links import Links
from topology.routing.router import Routes
from topology.routing.tours import hamiltonian_cycle

__all__ = ["MOST_DEVICES", "disjoint_cycles"]

MOST_DEVICES = 32
_MOST_CYCLES = 16
_MOST_LANES = 4  # The fastest link serves at most so many cycles.
_SEARCH_STEPS = 2000


def disjoint_cycles(links: Links, devices: np.ndarray, all_pairs: Routes) -> list[np.ndarray]:
    """Positions in `devices`, for each of as many cycles of direct links as a greedy search finds.

    `all_pairs` has the route from each of the devices to each, row by row. A link that is twice as fast as
    the slowest counts as two lanes, and so can serve two cycles.
    """
    count = len(devices)
    a, b = np.divmod(all_pairs.transfers, count)
    direct = (links.source[all_pairs.links] == devices[a]) & (links.target[all_pairs.links] == devices[b])
    rates = np.zeros((count, count))
    np.add.at(rates, (a[direct], b[direct]), links.rate[all_pairs.links[direct]])
    if not 0 < rates.max() < np.inf:
        return []
    lanes = (rates / max(rates[rates > 0].min(), rates.max() / _MOST_LANES) + 1e-9).astype(int)
    cycles: list[np.ndarray] = []
    for least in range(lanes.max(), 0, -1):  # The widest first, which leaves the most for the rest.
        while len(cycles) < _MOST_CYCLES and (cycle := hamiltonian_cycle(lanes >= least, _SEARCH_STEPS)):
            for order in (np.array(cycle), np.array(cycle[::-1])):
                if lanes[order, np.roll(order, -1)].all():
                    lanes[order, np.roll(order, -1)] -= 1
                    cycles.append(order)
    return cycles
