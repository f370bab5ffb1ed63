"""Ranks that nothing in a workload tells apart form a cohort, which is simulated once.

Cohorts are found by colour refinement, in which a colour is a cohort so far. Every operation splits the ranks
into those in it and the rest. Then groups with different colours in them split their members, until nothing
changes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gclsim_core.timeline.graph import OperationGraph
from gclsim_core.timeline.operations import RankGroups
from gclsim_core.timeline.prices import Members

__all__ = ["Cohorts", "Instance", "Spread"]

_MOST_ROUNDS = 32  # A difference that is still spreading after so many is going to reach every rank.


class Instance(NamedTuple):
    """The groups of an operation that are bound to start and end together."""

    groups: Members
    starters: tuple[int, ...]
    """The cohorts whose streams it holds."""
    cohorts: tuple[int, ...]
    """Those, and the receivers of a transfer."""


@dataclass(frozen=True, eq=False, slots=True)
class Spread:
    """How an operation falls into instances."""

    instances: tuple[Instance, ...]
    parts: Mapping[int, list[int]]
    """For each cohort, the positions of the instances that it has a part in."""

    @classmethod
    def of(cls, instances: Iterable[Instance]) -> "Spread":
        listed = tuple(instances)
        parts: dict[int, list[int]] = {}
        for position, instance in enumerate(listed):
            for cohort in instance.cohorts:
                parts.setdefault(cohort, []).append(position)
        return cls(listed, parts)


class Cohorts:
    """A graph's cohorts, in the order of their lowest ranks. Each set in `apart` is told from the rest."""

    def __init__(self, graph: OperationGraph, apart: Iterable[list[int]] = ()) -> None:
        self.of_rank = [0] * graph.ranks
        self._colours = 1
        used = dict.fromkeys([operation.ranks for operation in graph.operations])
        used |= dict.fromkeys(entry.ranks for operation in graph.operations for entry in operation.entries)
        for set_apart in apart:
            self._split(set_apart)
        for ranks in used:
            self._split_by_role(ranks.groups, ranks.are_pairs)
        self._refine([ranks for ranks in used if len(ranks.groups) > 1])
        numbers: dict[int, int] = {}
        self.of_rank = [numbers.setdefault(colour, len(numbers)) for colour in self.of_rank]
        self.members: list[list[int]] = [[] for _ in numbers]
        for rank, cohort in enumerate(self.of_rank):
            self.members[cohort].append(rank)
        self._alone = [Instance((tuple(ranks),), (i,), (i,)) for i, ranks in enumerate(self.members)]
        self._spreads: dict[tuple[RankGroups, bool], Spread] = {}

    def __len__(self) -> int:
        return len(self.members)

    def alone(self, cohort: int) -> Instance:
        return self._alone[cohort]

    def spread(self, ranks: RankGroups, joint: bool) -> Spread:
        """The instances of a communication (`joint`), or of something that each rank does on its own."""
        if (known := self._spreads.get((ranks, joint))) is not None:
            return known
        if not joint:
            instances = [self._alone[cohort] for cohort in sorted({self.of_rank[r] for r in ranks.starters})]
        else:
            instances = [
                Instance(tuple(groups), colours[:1] if ranks.are_pairs else colours, tuple(set(colours)))
                for colours, groups in self._alike(ranks).items()
            ]
        spread = self._spreads[ranks, joint] = Spread.of(instances)
        return spread

    def _alike(self, ranks: RankGroups) -> dict[tuple[int, ...], list[tuple[int, ...]]]:
        """The groups, by the colours that are in them."""
        alike: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
        for group in ranks.groups:
            colours = [self.of_rank[rank] for rank in group]
            alike.setdefault(tuple(colours if ranks.are_pairs else sorted(set(colours))), []).append(group)
        return alike

    def _refine(self, families: list[RankGroups]) -> None:
        for _ in range(_MOST_ROUNDS):
            before = len(set(self.of_rank))
            for ranks in families:
                for groups in self._alike(ranks).values():
                    self._split_by_role(groups, ranks.are_pairs)
            if len(set(self.of_rank)) == before:
                return
        self.of_rank = list(range(len(self.of_rank)))

    def _split_by_role(self, groups: Iterable[tuple[int, ...]], are_pairs: bool) -> None:
        if are_pairs:
            for role in zip(*groups, strict=True):
                self._split(set(role))
        else:
            self._split(rank for group in groups for rank in group)

    def _split(self, ranks: Iterable[int]) -> None:
        """Give these distinct ranks colours that no others have, keeping their own differences."""
        fresh: dict[int, int] = {}
        colour_of = self.of_rank
        for rank in ranks:
            colour_of[rank] = fresh.setdefault(colour_of[rank], self._colours + len(fresh))
        self._colours += len(fresh)
