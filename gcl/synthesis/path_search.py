"""The search for collectives in which a chunk goes from one rank to one other."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gcl.synthesis.climb import LEAST_CHUNK, STAGGER, Climb, Design, Goal, Progress, memoized
from gcl.synthesis.network import Network
from gcl.synthesis.routing import Routing, priced_paths
from gcl.synthesis.timetable import Timetable, timetable_of
from gclsim_core.units import ceil_div

__all__ = ["PathSearch"]

_MANY_PATHS = 40_000  # Past this many, paths are laid fewer times.
_USUAL_HOPS = 8  # Of a path, for judging how many transfers a design makes.


class PathSearch(Climb):
    """Each pair's shard is cut into pieces, and each piece gets a path of its own."""

    def __init__(self, network: Network, goal: Goal, progress: Progress | None, *, pinned: bool) -> None:
        """With `pinned`, hops are links, and every chunk goes all of its way in a single step."""
        super().__init__(network, goal, progress)
        self.pinned = pinned
        self.starts = np.array([goal.root]) if goal.collective.rooted else np.arange(goal.ranks)
        self.pairs = len(self.starts) * goal.ranks
        self._routing = memoized(self._route, most=4)

    def seeds(self) -> list[Design]:
        """Enough paths to share out evenly: some thousands, if that is not too many for each pair."""
        return [Design(fineness=min((4096 // self.pairs).bit_length(), 4), stagger=STAGGER)]

    def neighbours(self, design: Design) -> Iterator[Design]:
        if not self.pinned:
            for change in (-1, 1):
                yield replace(design, length=design.length + change)
            yield replace(design, stagger=0.0 if design.stagger else STAGGER)
        for change in (1, -1):
            yield replace(design, fineness=design.fineness + change)

    def attempt(self, design: Design, passes: int) -> Timetable | None:
        goal, pieces = self.goal, 2**design.fineness
        if design.fineness < 0 or (pieces > 1 and self.pairs * pieces * _USUAL_HOPS > goal.most_transfers):
            return None
        pieces = max(min(pieces, goal.size // (goal.ranks * LEAST_CHUNK)), 1)
        routing, chunk_bytes = self._routing(pieces), goal.size / (goal.ranks * pieces)
        if self.pinned:
            return timetable_of(self.network, routing, np.zeros(len(routing.hop), int), chunk_bytes)
        busiest = self.network.loads(routing.hop).max()
        quota = busiest / self.steps_for(busiest * chunk_bytes, design)
        return self.timetable(routing, chunk_bytes, quota, design, passes)

    def _route(self, pieces: int) -> Routing:
        network, goal = self.network, self.goal
        paths = self.pairs * pieces
        rounds = 8 if paths < _MANY_PATHS else 3
        # One search from a start lays a whole batch. Batches are as small as a quarter of the effort allows.
        per_search = 4 * network.weights.nnz + 10 * network.nodes
        batch = min(ceil_div(paths * rounds * per_search, int(goal.most_work / 4)), goal.ranks * pieces)
        self.work += paths * rounds * (per_search / batch + network.nodes / 2)
        goals = np.repeat(np.arange(goal.ranks), pieces)
        if not goal.converges:
            return priced_paths(network, self.starts, goals, batch, rounds)
        return priced_paths(network.reversed(), self.starts, goals, batch, rounds).backwards(reduces=False)
