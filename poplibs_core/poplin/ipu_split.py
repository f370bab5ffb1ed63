"""The first cut of a convolution, between the IPUs of a replica. The planner then cuts each piece by tile."""

import math
from typing import NamedTuple

import numpy as np

from gclsim_core.units import ceil_div
from poplibs_core.poplin.link_traffic import linear_holdings, link_traffic
from poplibs_core.poplin.tile_rates import TileRates
from poplibs_core.poplin.tile_work import FIELD, Problem

__all__ = ["IpuSplit", "split_between_ipus"]

_SHORTLIST = 8  # The cuts that look quickest by their sizes alone are timed on the links.


class IpuSplit(NamedTuple):
    ways: tuple[int, ...]
    """Into how many pieces each axis is cut."""
    link_cycles: int
    """An estimate, for operands and a result that are mapped linearly."""


def split_between_ipus(problem: Problem) -> IpuSplit:
    """The cut with the least sum of link time and multiplying time. Of equals, that of the earliest axes."""
    rates = problem.rates
    if rates.ipus == 1:
        return IpuSplit((1,) * len(problem.sizes), 0)
    cuts = _cuts(problem)
    holdings = linear_holdings(problem)
    products = ceil_div(np.array(problem.sizes, float)[:, None], cuts).prod(axis=0)
    multiplying = products / (rates.tiles_per_ipu * max(rates.amp_rate, rates.vector_width))
    elements = sum(
        held.elements.sum() / cuts[list(axes)].prod(axis=0)
        for held, axes in zip(holdings, problem.tensor_axes, strict=True)
    )
    cycles_an_element = rates.operand_size / rates.system.links.rate.max() * rates.clock
    shortlist = np.argsort(multiplying + elements * cycles_an_element, kind="stable")[:_SHORTLIST]
    splits = {}
    for candidate in np.union1d(shortlist, [cuts.shape[1] - 1]):  # The last leaves the problem whole.
        ways = tuple(cuts[:, candidate].tolist())
        traffic = link_traffic(problem, ways, holdings, np.arange(rates.ipus))
        split = IpuSplit(ways, sum(_link_cycles(table, rates) for table in traffic))
        splits[split] = split.link_cycles + multiplying[candidate]
    return min(splits, key=splits.__getitem__)


def _link_cycles(table: np.ndarray, rates: TileRates) -> int:
    """On the system's first IPUs."""
    senders, receivers = np.nonzero(table)
    if not len(senders):
        return 0
    exchange = rates.system.exchange(senders, receivers, table[senders, receivers])
    return math.ceil(exchange.seconds * rates.clock)


def _cuts(problem: Problem) -> np.ndarray:
    """Every cut that needs no more IPUs than there are: [axis, candidate]. Of the field, one axis is cut."""
    ipus = problem.rates.ipus
    ways = np.ones((0, 1), np.int64)
    for axis, (size, grain) in enumerate(zip(problem.sizes, problem.grains, strict=True)):
        most = min(ceil_div(size, grain), ipus) if axis <= FIELD else 1
        choices = np.arange(most, 0, -1)
        old, new = np.nonzero(ways.prod(axis=0)[:, None] * choices <= ipus)
        ways = np.vstack([ways[:, old], choices[new]])
    return ways
