"""The search for collectives in which a chunk goes to every rank, comes from every rank, or both."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gcl.synthesis.climb import LEAST_CHUNK, STAGGER, TAPER, Climb, Design, Goal, Progress, memoized
from gcl.synthesis.network import Network
from gcl.synthesis.routing import Routing, flooded_trees, priced_trees, trees_there_and_back
from gcl.synthesis.timetable import Timetable, timetable_of
from gclsim_core.units import ceil_div

__all__ = ["TreeSearch"]

_DEPTH_COST = 0.004  # The share of a link's load that one more level of a tree is worth, to begin with.
_PILOT_TRANSFERS = 30_000
_QUOTAS_PILOTED = 6
_TOLERATED_WASTE = 1.04  # Of a link's time, for lack of room for a whole chunk, in a first design.
_LARGE = 500_000  # Transfers past which trees are laid only once.


class TreeSearch(Climb):
    """Each chunk gets a spanning tree.

    A *pilot* comes first: a quick packing of a few trees, which shows how busy each link will be.
    """

    def __init__(self, network: Network, goal: Goal, progress: Progress | None) -> None:
        super().__init__(network, goal, progress)
        self.both_ways = goal.collective.reduces and not goal.converges
        """Whether chunks are summed up trees and then copied down, as in an all-reduce."""
        self.multiple = goal.ranks if goal.collective.sharded else 1
        """The number of chunks must be a multiple of this."""
        self.pilot_chunks = ceil_div(min(_PILOT_TRANSFERS // goal.ranks, 384), self.multiple) * self.multiple
        transfers_per_chunk = (goal.ranks - 1) * (2 if self.both_ways else 1)
        self._most_chunks = min(goal.most_transfers // transfers_per_chunk, goal.size // LEAST_CHUNK)
        # Designs that differ can come to the same quota, the same trees or the same timetable.
        self._congestion = memoized(self._piloted_congestion)
        self._quota_near = memoized(self._best_quota)
        self._routing = memoized(self._route, most=3)
        self._timetable = memoized(self._routed_and_timed, most=4)

    def seeds(self) -> list[Design]:
        """Uneven links start with chunks that are fine enough to fill them, if so many are allowed."""
        busiest = self._pilot.max()
        chunks = 2 * self._least_quota * self.steps_for(busiest * self.goal.size, Design()) / busiest
        fineness = 1
        while 2**fineness * chunks < 1.2 * self._most_chunks:
            quota = self._quota_near(2**fineness * self._least_quota)
            if self._congestion(quota) < _TOLERATED_WASTE * busiest:
                break
            if self._chunks_and_quota(Design(fineness=fineness + 1)) is None:
                break
            fineness += 1
        priced = Design(fineness=fineness, stagger=STAGGER if self.both_ways else 0.0)
        return [Design(flooding=True, fineness=1 if self.both_ways else fineness), priced]

    def neighbours(self, design: Design) -> Iterator[Design]:
        yield replace(design, fineness=design.fineness + 1)
        for change in (1, -1):
            yield replace(design, length=design.length + change)
        if not design.flooding:
            for change in (1, -1):
                yield replace(design, shallowness=design.shallowness + change)
        yield replace(design, taper=None if design.taper else TAPER)
        yield replace(design, fineness=design.fineness - 1)
        if self.both_ways and not design.flooding:
            yield replace(design, stagger=0.0 if design.stagger else STAGGER)

    def attempt(self, design: Design, passes: int) -> Timetable | None:
        if (sizing := self._chunks_and_quota(design)) is None:
            return None
        return self._timetable(replace(design, length=0, fineness=0), *sizing, passes)

    def _chunks_and_quota(self, design: Design) -> tuple[int, float] | None:
        """What a design's length and fineness come to. None if it wants far more chunks than are allowed."""
        if design.fineness < 0:
            return None
        busiest = self._pilot.max()
        steps = self.steps_for(busiest * self.goal.size, design)
        quota = self._quota_near(2**design.fineness * self._least_quota)
        wanted = steps * quota / busiest
        multiples = min(round(wanted / self.multiple), self._most_chunks // self.multiple)
        chunks = max(multiples, 1) * self.multiple
        if design.fineness > 1 and wanted > 2 * chunks:
            return None
        if not 0.87 < chunks / wanted < 1.15:  # The steps matter more than the fineness.
            quota = self._quota_near(max(0.85 * busiest * chunks / steps, self._least_quota))
        return chunks, quota

    def _routed_and_timed(self, design: Design, chunks: int, quota: float, passes: int) -> Timetable:
        routing = self._routing(replace(design, stagger=0.0, taper=None), chunks, quota)
        if routing.order is not None and passes == 1 and not design.taper:  # Flooding has its own steps.
            return timetable_of(self.network, routing, routing.order, self.goal.size / chunks)
        return self.timetable(routing, self.goal.size / chunks, quota, design, passes)

    @cached_property
    def _pilot(self) -> np.ndarray:
        """Each link's seconds per byte of the array, from a quick packing of trees."""
        return self.network.loads(self._pilot_trees(np.inf).hop) / self.pilot_chunks

    def _pilot_trees(self, quota: float) -> Routing:
        return self._route(Design(shallowness=-1), self.pilot_chunks, quota, rounds=2)

    def _piloted_congestion(self, quota: float) -> float:
        """The seconds per byte on the busiest link, with the room that whole chunks leave in each step."""
        loads = self.network.as_steps_allow(quota).loads(self._pilot_trees(quota).hop)
        return loads.max() / self.pilot_chunks

    @cached_property
    def _least_quota(self) -> float:
        """Room in each step for one chunk on the busiest link, and on every link that is needed."""
        return max(float(self.network.unit[self._pilot.argmax()]), self.network.least_quota)

    def _best_quota(self, least: float) -> float:
        """Links take whole chunks. Of the quotas up to half as much again, the one that wastes least."""
        # Links of one speed are taken together, and those that the pilot keeps busiest count most.
        units, which = np.unique(self.network.unit, return_inverse=True)
        busy = np.bincount(which, (self._pilot / self._pilot.max()) ** 8)
        busiest = np.argsort(-busy, kind="stable")[:32]
        units, busy = units[busiest], busy[busiest] / busy[busiest].sum()
        options = np.unique(np.ceil(np.linspace(least, 1.5 * least, 8)[:, None] / units - 1e-6) * units)
        options = options[options <= max(1.5 * least, options[0])]
        used_shares = np.floor(options[:, None] / units + 1e-6) * units / options[:, None]
        filled = (used_shares @ busy).round(4)
        likeliest = options[np.argsort(-filled, kind="stable")[:_QUOTAS_PILOTED]].tolist()
        if filled.max() > 0.99 or self.pilot_chunks * self.goal.ranks > 2 * _PILOT_TRANSFERS:
            return likeliest[0]
        return min(likeliest, key=self._congestion)

    def _route(self, design: Design, chunks: int, quota: float, rounds: int = 4) -> Routing:
        network, goal = self.network, self.goal
        evenly = np.arange(chunks) * goal.ranks // chunks
        roots = np.full(chunks, goal.root) if goal.collective.rooted else evenly
        rounds = rounds if chunks * goal.ranks < _LARGE else 1
        turns = 6 * network.weights.nnz / network.nodes + 20
        sweeps = (4 if self.both_ways else 2) if design.flooding else rounds / 2 + 1
        self.work += chunks * goal.ranks * turns * sweeps
        depth_cost = _DEPTH_COST * 4.0**design.shallowness

        def spread(over: Network) -> Routing:
            if not design.flooding:
                return priced_trees(over.as_steps_allow(quota), roots, depth_cost, rounds)
            cluster = np.zeros(goal.ranks, int)
            if goal.collective.rooted:
                cluster = over.beyond_bottleneck(goal.root, self._pilot.max())
            return flooded_trees(over, roots, quota, cluster)

        if not goal.collective.reduces:
            return spread(network)
        if self.both_ways and not design.flooding and (network.opposites >= 0).all():
            return trees_there_and_back(network.as_steps_allow(quota), roots, depth_cost, rounds)
        summing = spread(network.reversed()).backwards(reduces=True)
        return summing.then(spread(network), roots, network.nodes) if self.both_ways else summing
