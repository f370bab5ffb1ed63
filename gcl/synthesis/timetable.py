"""Which step each transfer goes in.

Steps are filled in turn with whatever is ready. Doing that again from the end, the latest transfers first,
and then from the start once more, closes the gaps that the first pass left.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from gcl.synthesis.loops.filling import fill_steps
from gcl.synthesis.network import Network
from gcl.synthesis.routing import Routing

__all__ = ["Timetable", "timetable_of", "timetabled"]

_MOST_QUOTAS = 24  # From which a tapered timetable chooses each step's.


@dataclass(frozen=True, eq=False)
class Timetable:
    routing: Routing
    step: np.ndarray
    """For each of the routing's transfers."""
    seconds: float
    """An estimate, by which a search ranks what it finds."""

    @property
    def steps(self) -> int:
        return int(self.step.max()) + 1


def timetable_of(network: Network, routing: Routing, step: np.ndarray, chunk_bytes: float) -> Timetable:
    """Estimate the time of these steps. Each lasts until its busiest link has drained."""
    weights = network.weights
    steps, hops = int(step.max()) + 1, len(network.sender)
    counts = np.bincount(step * hops + routing.hop, minlength=steps * hops).reshape(steps, hops)
    link_latency = np.zeros(weights.shape[1])
    np.maximum.at(link_latency, weights.indices, np.repeat(network.latency, np.diff(weights.indptr)))
    loads = counts @ weights
    seconds = (loads * chunk_bytes + link_latency * (loads > 0)).max(axis=1).sum()
    seconds += (network.fixed * (counts > 0)).max(axis=1).sum()
    if network.reduction and routing.reduces.any():
        places = step[routing.reduces], network.receiver[routing.hop[routing.reduces]]
        sums_by_step_and_rank = csr_array((np.ones(len(places[0])), places))
        seconds += sums_by_step_and_rank.max(axis=1).sum() * chunk_bytes * network.reduction
    return Timetable(routing, step, float(seconds))


def timetabled(
    network: Network,
    routing: Routing,
    chunk_bytes: float,
    *,
    quota: float,
    taper: float | None,
    stagger: float,
    passes: int,
) -> Timetable:
    """The best of several passes, with at most `quota` seconds per byte on a link in one step.

    With a `taper`, steps may be shorter than that, and none clears more than that share of what is left.
    With a `stagger`, chunks start one after another over that share of the steps, so that an all-reduce
    copies its first chunks while it sums its last.
    """
    hops = network.hop_table(by=np.zeros_like(network.sender))  # They keep their numbers.
    least = float(network.heaviest[routing.hop].max())
    quotas = np.array([max(quota, least)]) if taper is None else _quotas(network, routing, least, quota)
    values = int(max(routing.source.max(), routing.target.max())) + 1
    columns = [each.astype(np.int32) for each in (routing.hop, routing.source, routing.target)]

    def fill(order: np.ndarray, quotas: np.ndarray, forwards: bool) -> np.ndarray:
        """The steps, counted from the start whichever way they were filled."""
        hop, source, target = (column[order] for column in columns)
        transfers = (hop, source, target) if forwards else (hop, target, source)
        awaited = np.bincount(transfers[2], minlength=values).astype(np.int32)
        filled, step = np.empty(len(order), np.int64), np.empty(len(order), np.int64)
        cost = network.step_cost / chunk_bytes
        fill_steps(
            hops, network.unit, network.shares_links, transfers, awaited, quotas, taper or 1.0, cost, filled
        )
        step[order] = filled if forwards else filled.max() - filled
        return step

    turn = np.random.default_rng(0).permutation(routing.chunks)[routing.chunk]
    order = turn.argsort(kind="stable")
    step = routing.order
    if step is None:
        # With no quota, filling from the end puts first the transfers that have the longest way still to go.
        step = fill(order, np.array([np.inf]), forwards=False)
    if stagger:
        busy_steps = network.loads(routing.hop).max() / quotas[-1]
        step = step + (stagger * busy_steps * turn / routing.chunks).astype(int)
    found = []
    for number in range(passes):
        forwards = number % 2 == 0
        keys = step if forwards else step.max() - step
        keys = keys.astype(np.min_scalar_type(step.max()))  # numpy sorts 16-bit keys in linear time.
        order = order[np.argsort(keys[order], kind="stable")]
        step = fill(order, quotas, forwards)
        found.append(timetable_of(network, routing, step, chunk_bytes))
        order = order[::-1]
    return min(found, key=lambda timetable: timetable.seconds)


def _quotas(network: Network, routing: Routing, least: float, most: float) -> np.ndarray:
    """Whole numbers of chunks on the busiest link, from the least that every hop fits in."""
    unit = network.unit[network.loads(routing.hop).argmax()]
    multiples = np.round(np.geomspace(least, max(least, most), _MOST_QUOTAS) / unit) * unit
    return np.unique(np.clip([least, *multiples, most], least, max(least, most)))
