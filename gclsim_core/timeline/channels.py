"""The two things that matching works with: lanes, which run programs, and channels, on which they meet."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gclsim_core.errors import InputError
from gclsim_core.timeline.operations import (
    COLLECTIVE,
    TRANSFER,
    WAIT,
    OperationKind,
    RankGroups,
    label_of,
)
from gclsim_core.timeline.programs import ProgramStep, RankProgram

__all__ = ["CallChannel", "Lane", "MatchError", "Naming", "default_naming"]

Naming = Callable[[int, ProgramStep], str]


class MatchError(InputError):
    """Programs that cannot run together. The message says which ranks, and at which steps."""


def default_naming(rank: int, step: ProgramStep) -> str:
    label = "receive" if step.kind is WAIT and step.groups else label_of(step.kind, step.cost)
    return f"rank {rank}'s {label}" + (f" ({step.name})" if step.name else "")


class Lane:
    """The ranks that share a program, and those of its steps that are waiting to join the graph."""

    def __init__(self, ranks: RankGroups, program: RankProgram) -> None:
        self.ranks = ranks
        self.program = program
        self.size = len(ranks.groups[0])
        self.clear()

    def clear(self) -> None:
        self.steps: list[Any] = []
        self.dependencies: list[list[int]] = []
        """By step, the positions of the steps that it waits for."""
        self._fence = -1
        self._uses: Counter[Any] = Counter()
        self._counted = 0

    @property
    def uses(self) -> Counter[Any]:
        """How many of the steps there are of each (channel, kind)."""
        self._uses.update((step.groups, step.kind) for step in self.steps[self._counted :] if step.groups)
        self._counted = len(self.steps)
        return self._uses

    def append(self, step: ProgramStep) -> None:
        position, fence = len(self.steps), self._fence
        dependencies = [position - back for back in step.after if position - back > fence]
        self.steps.append(step)
        self.dependencies.append(dependencies or ([fence] if fence >= 0 else []))

    def fence(self) -> None:
        """Have later steps wait for all so far."""
        since = range(self._fence + 1, len(self.steps))
        loose_ends = set(since).difference(*self.dependencies[since.start :])
        if len(loose_ends) > 1:
            self.steps.append(ProgramStep(WAIT, None))
            self.dependencies.append(sorted(loose_ends))
        self._fence = len(self.steps) - 1


@dataclass(eq=False)
class CallChannel:
    """Groups or pairs, with a tag. The first calls that its lanes make on it match, then the second, etc."""

    ranks: RankGroups
    tag: Hashable
    starters: Mapping[Lane, list[int]] = field(default_factory=dict)
    """The lanes that join its collectives or send its messages, each with its ranks that do."""
    receivers: Mapping[Lane, list[int]] = field(default_factory=dict)

    @staticmethod
    def parties_of(ranks: RankGroups, lane_of: Mapping[int, Lane]) -> list[dict[Lane, list[int]]]:
        """The `starters` and the `receivers`."""
        destinations = (
            dict.fromkeys(destination for _, destination in ranks.groups) if ranks.are_pairs else ()
        )
        parties: list[dict[Lane, list[int]]] = [{}, {}]
        for lanes, members in zip(parties, (ranks.starters, destinations), strict=True):
            for rank in members:
                lanes.setdefault(lane_of[rank], []).append(rank)
        return parties

    def roles(self) -> Iterator[tuple[Lane, OperationKind]]:
        """Each party, with the kind of its steps."""
        yield from ((lane, TRANSFER if self.ranks.are_pairs else COLLECTIVE) for lane in self.starters)
        yield from ((lane, WAIT) for lane in self.receivers)
