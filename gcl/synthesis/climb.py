"""Hill climbing: try designs, and move to a better neighbour until there is none or the effort is spent.

Effort is counted in the work that each trial does and never in seconds, so the answer always repeats.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import inf, log2, sqrt
from typing import Any, TypeVar
from weakref import WeakMethod

from gcl.collectives.declarations import Collective, Holding
from gcl.synthesis.network import Network
from gcl.synthesis.routing import Routing
from gcl.synthesis.timetable import Timetable, timetabled
from gclsim_core.units import counted, format_seconds

__all__ = ["LEAST_CHUNK", "STAGGER", "TAPER", "Climb", "Design", "Goal", "Progress", "memoized"]

T = TypeVar("T")
Progress = Callable[[str], None]

LEAST_CHUNK = 256
"""Bytes. Below this, padding to whole elements would count."""
STAGGER, TAPER = 0.75, 0.25
"""The values that a design takes for these, if it has them at all."""
_WORK_PER_EFFORT = 1.2e8  # A unit of work is about one turn of an inner loop.
_TRANSFERS_PER_EFFORT = 120_000
_WORTH_MOVING = 0.998  # A design must take at most this share of the time to replace the one before it.
_WORTH_REFINING = 0.995  # The same for one with more chunks, whose schedule is larger.
_IN_THE_RUNNING = 1.15  # A seed is tuned only if it starts within this factor of the best so far.
_POLISHING_PASSES = 3
_POLISHING_ALLOWANCE = 1.3  # Polishing may take the work up to this factor of what the effort allows.


@dataclass(frozen=True)
class Goal:
    """What a search is asked for."""

    collective: Collective
    ranks: int
    root: int
    size: int
    """The bytes of the whole array."""
    effort: int

    @property
    def converges(self) -> bool:
        """Whether all ranks give to each result and only one wants it, which is spreading run backwards."""
        before, after = self.collective.before, self.collective.after
        return after is not Holding.WHOLE and before is not Holding.AT_ROOT

    @property
    def most_work(self) -> float:
        return self.effort * _WORK_PER_EFFORT

    @property
    def most_transfers(self) -> int:
        """Chunks are cut no finer than gives this many."""
        return self.effort * _TRANSFERS_PER_EFFORT


@dataclass(frozen=True)
class Design:
    """The settings of one trial, which are what a search varies."""

    flooding: bool = False
    """Whether trees are found by flooding. Otherwise they are laid under prices."""
    length: int = 0
    """Each one more makes about a third more steps."""
    fineness: int = 1
    """Each one more cuts chunks twice as fine, in as many steps."""
    shallowness: int = 0
    """Each one more makes the depth of a tree count four times as much."""
    stagger: float = 0.0
    taper: float | None = None
    """These two are as in `timetabled`."""


def memoized(method: Callable[..., T], most: int | None = None) -> Callable[..., T]:
    """A bound method that keeps its latest results, for its own object to hold.

    It refers to that object weakly. In a cycle, a finished search's arrays would wait for the collector.
    """
    reference: Any = WeakMethod(method)
    return lru_cache(most)(lambda *arguments: reference()(*arguments))


class Climb(ABC):
    """A search. A subclass says which designs to start from, which to try next, and how to build one."""

    def __init__(self, network: Network, goal: Goal, progress: Progress | None) -> None:
        self.network = network
        self.goal = goal
        self.progress = progress
        self.work = 0.0
        self._seconds_of: dict[Design, float] = {}
        self._work_of: dict[Design, float] = {}
        self._best: Timetable | None = None

    @abstractmethod
    def seeds(self) -> list[Design]:
        """The designs to climb from. At least one must be within the limits."""

    @abstractmethod
    def neighbours(self, design: Design) -> Iterator[Design]:
        """The designs one move away. All that descend from one seed have the same moves, in one order."""

    @abstractmethod
    def attempt(self, design: Design, passes: int) -> Timetable | None:
        """None if the design is past a limit. More passes make a better timetable."""

    def run(self) -> Timetable:
        """Climb from each promising seed, and then give the designs that this finds more passes."""
        tuned = []
        for seed in sorted(self.seeds(), key=self._seconds):
            if self._seconds(seed) <= min(self._seconds_of.values()) * _IN_THE_RUNNING:
                tuned.append(self._climb_from(seed))
        assert self._best is not None
        for design in sorted(tuned, key=self._seconds):
            polishing = self._work_of_passes(self._best, design, _POLISHING_PASSES)
            if self.work + polishing < self.goal.most_work * _POLISHING_ALLOWANCE:
                self._keep(self.attempt(design, _POLISHING_PASSES))
        return self._best

    def timetable(
        self, routing: Routing, chunk_bytes: float, quota: float, design: Design, passes: int
    ) -> Timetable:
        """Sort a routing into steps, and count the work of that."""
        found = timetabled(
            self.network,
            routing,
            chunk_bytes,
            quota=quota,
            taper=design.taper,
            stagger=design.stagger,
            passes=passes,
        )
        self.work += self._work_of_passes(found, design, passes)
        return found

    def _work_of_passes(self, found: Timetable, design: Design, passes: int) -> float:
        network, transfers = self.network, len(found.step)
        turns_in_a_step = network.weights.nnz * (16 if design.taper else 4)
        return (passes + 1) * (transfers * (25 + 5 * network.links_per_hop) + found.steps * turns_in_a_step)

    def steps_for(self, seconds: float, design: Design) -> float:
        """How many steps to aim for, if the busiest link has `seconds` of work in all.

        A pipeline is quickest when its steps' fixed costs equal the time that it takes to fill.
        Where chunks start all over the system, links have work from the first, and fewer steps will do.
        """
        collective = self.goal.collective
        depth = self.network.distances.max()
        if collective.rooted and not collective.sharded and self.network.shares_links.all():
            depth = max(depth, 1.3 * log2(self.goal.ranks))  # Behind a switch, copies only double in a step.
        balanced = sqrt(seconds * depth / max(self.network.step_cost, seconds * 1e-4))
        share, growth = (0.22, 1.4) if collective.sharded else (1.0, 1.25)
        return max(balanced * share * growth**design.length, 0.5)

    def _climb_from(self, design: Design) -> Design:
        """Take the first neighbour that is better, and go on from there with the same kind of move."""
        move = failures = 0
        while failures < len(near := list(self.neighbours(design))):
            is_finer = near[move].fineness > design.fineness
            affordable = not is_finer or self.work + 2 * self._work_of[design] < self.goal.most_work
            worth = _WORTH_REFINING if is_finer else _WORTH_MOVING
            if affordable and self._seconds(near[move]) < self._seconds(design) * worth:
                design, failures = near[move], 0
            else:
                move = (move + 1) % len(near)
                failures += 1
        return design

    def _seconds(self, design: Design) -> float:
        """The time that a design gives. It is infinite if there is no effort left to try it."""
        if design not in self._seconds_of:
            before = self.work
            spent = self._best is not None and before > self.goal.most_work
            self._seconds_of[design] = inf if spent else self._keep(self.attempt(design, passes=1))
            self._work_of[design] = self.work - before
        return self._seconds_of[design]

    def _keep(self, found: Timetable | None) -> float:
        """Keep a timetable if it is the best so far, report progress, and return its time."""
        if found is None:
            return inf
        best = self._best or found
        worth = _WORTH_REFINING if found.routing.chunks > 1.5 * best.routing.chunks else 1
        self._best = best = found if found.seconds < best.seconds * worth else best
        if self.progress:
            spent = min(self.work / self.goal.most_work, 1)
            so_far = f"{format_seconds(best.seconds)} in {counted(best.steps, 'step')}"
            self.progress(f"{spent:.0%} of the effort spent: {so_far} so far")
        return found.seconds
