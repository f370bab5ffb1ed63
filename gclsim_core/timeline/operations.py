"""The things that take simulated time, and the ranks that do them."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from gclsim_core.names import abridged
from gclsim_core.timeline.prices import Members
from gclsim_core.units import format_size

__all__ = [
    "COLLECTIVE",
    "COMPUTE",
    "HOST",
    "MAIN_STREAM",
    "TRANSFER",
    "WAIT",
    "Entry",
    "OperationKind",
    "OperationLoop",
    "RankGroups",
    "WorkloadOperation",
    "label_of",
    "spell_ranks",
]

MAIN_STREAM = "main"


class OperationKind(enum.IntEnum):
    COMPUTE = 0
    HOST = 1
    """Work on the CPU beside a device. It is not the device's compute."""
    COLLECTIVE = 2
    """It starts when every member of a group is ready."""
    TRANSFER = 3
    """It starts when the sender is ready, and holds only the sender's stream."""
    WAIT = 4
    """It takes no time and no stream."""


COMPUTE, HOST, COLLECTIVE, TRANSFER, WAIT = OperationKind


@dataclass(frozen=True, eq=False)
class RankGroups:
    """Groups or (source, destination) pairs of ranks, which have been checked.

    A graph makes only one object for equal groups, so they can be compared by identity.
    """

    groups: Members
    are_pairs: bool = False

    @cached_property
    def everyone(self) -> frozenset[int]:
        return frozenset(rank for group in self.groups for rank in group)

    @property
    def starters(self) -> list[int]:
        """The ranks whose streams an operation holds: the senders of pairs, or else every rank."""
        if self.are_pairs:
            return [source for source, _ in self.groups]
        return [rank for group in self.groups for rank in group]


class Entry(NamedTuple):
    """The stream and the dependencies with which some of an operation's ranks come to it."""

    ranks: RankGroups
    stream: str
    after: tuple[int, ...]


class WorkloadOperation(msgspec.Struct, frozen=True, gc=False):
    """One entry of a workload. Its number is its place in the workload's list.

    It is hidden from the garbage collector, which would otherwise take half the time of adding a million.
    """

    kind: OperationKind
    cost: Any
    """Seconds or a `Workable` for compute, and a `Communication` for a collective or a transfer."""
    ranks: RankGroups
    stream: str
    after: tuple[int, ...]
    """The numbers of earlier operations. A rank waits for its own part of each, or for all if it has none."""
    name: str
    entries: tuple[Entry, ...] = ()
    """In place of `stream` and `after`, when those differ from rank to rank."""

    @property
    def communicates(self) -> bool:
        return self.kind is COLLECTIVE or self.kind is TRANSFER

    @property
    def label(self) -> str:
        return self.name or label_of(self.kind, self.cost)


class OperationLoop(NamedTuple):
    """The operations numbered `first` up to `stop` run `passes` times."""

    first: int
    stop: int
    passes: int


def label_of(kind: OperationKind, cost: Any) -> str:
    """What an operation with no name is called, such as "all_reduce of 4 MiB"."""
    if kind not in (COLLECTIVE, TRANSFER):
        return kind.name.lower()
    return f"{cost.collective} of {format_size(cost.nbytes)}" if cost.nbytes else cost.collective


def spell_ranks(ranks: Iterable[int], noun: str = "rank") -> str:
    """For example "rank 3" or "ranks 0-7, 9"."""
    ordered = sorted(set(ranks))
    runs: list[list[int]] = []
    for rank in ordered:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    listed = abridged([str(low) if low == high else f"{low}-{high}" for low, high in runs])
    return f"{noun} {listed}" if len(ordered) == 1 else f"{noun}s {listed}"
