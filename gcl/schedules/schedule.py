"""A schedule: who sends which chunk to whom in each step.

Every rank has a row of slots. The first `chunks` of them are the tensor, cut into equal chunks, with
the chunks of one shard side by side. An all-to-all has as many again for its output. Scratch slots
follow. A step reads all that it sends before it writes, and it writes in the order listed.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gcl.collectives.declarations import Collective
from gcl.limits import MAX_TRANSFERS
from gcl.schedules.slots import SlotRule, Slots, slots_at
from gclsim_core.limits import check_limit

__all__ = [
    "UNPINNED",
    "Flow",
    "FlowSlots",
    "Schedule",
    "Transfers",
    "check_transfers",
    "count_steps",
    "occurrence",
    "pinned_routes",
]

UNPINNED = -1
"""What pads a row of `Flow.via`. A row of nothing else leaves the route to the system."""

_BYTES_OF_A_FLOW = 1000  # Its Python objects, besides the arrays' elements.
_FEW_KEYS = 1024


@dataclass(frozen=True, eq=False)
class Flow:
    """Transfers between the same pairs of ranks, repeated in several steps.

    A step's time depends only on the pairs, so a repeated flow is timed once and its slots are never listed.
    The arrays that a flow is given become read-only.
    """

    phase: str
    name: str
    senders: np.ndarray
    receivers: np.ndarray
    steps: np.ndarray
    """The steps in which it runs, in rising order."""
    source: Slots
    """The slots that the senders read."""
    target: Slots | None = None
    """Where the chunks land, if not in the slots that they left."""
    reduce: np.ndarray | bool = False
    """Which transfers are combined with what the receiver holds. The others overwrite it."""
    width: int = 1
    """The chunks in each transfer."""
    relayed: np.ndarray | bool = False
    """Which transfers are hops of a longer path."""
    via: np.ndarray | None = None
    """To pin transfers to routes of their own: a row of link ids for each, in order."""
    is_outline: bool = False
    """Whether it only stands for transfers that are too many to list, so that it can be timed but not run."""
    all_pairs_of: int = 0
    """In an outline, a group size n: each n senders in turn spread their `width` over all n - 1 peers."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if type(value) is np.ndarray:
                value.setflags(write=False)

    def slots(self, repeat: int) -> tuple[np.ndarray, np.ndarray]:
        """The source and the target slots in one repeat, each with a row per transfer."""

        def table(slots: Slots) -> np.ndarray:
            rows = np.reshape(slots_at(slots, repeat), (-1, self.width))
            return np.broadcast_to(rows, (len(self.senders), self.width))

        source = table(self.source)
        return source, source if self.target is None else table(self.target)

    def transfers(self, repeat: int) -> Transfers:
        """One repeat written out, a chunk to each entry."""
        source, target = self.slots(repeat)
        sender, receiver, reduce = (
            np.repeat(column, self.width) for column in (self.senders, self.receivers, self.each(self.reduce))
        )
        return Transfers(sender, source.ravel(), receiver, target.ravel(), reduce)

    def each(self, flag: np.ndarray | bool) -> np.ndarray:
        """Spread `reduce` or `relayed`, which may be a single bool, to an entry for each transfer."""
        return np.broadcast_to(flag, self.senders.shape)


@dataclass(frozen=True, eq=False)
class FlowSlots(SlotRule):
    """The source or the target slots of another flow, in some of its repeats."""

    flow: Flow
    of_target: bool
    repeats: Sequence[int] | np.ndarray

    def at(self, repeat: int) -> np.ndarray:
        source, target = self.flow.slots(int(self.repeats[repeat]))
        return target if self.of_target else source


class Transfers(NamedTuple):
    """Transfers written out, with an entry for each chunk that moves."""

    sender: np.ndarray
    source: np.ndarray
    receiver: np.ndarray
    target: np.ndarray
    reduce: np.ndarray

    def as_flow(self, phase: str, name: str, step: int, via: np.ndarray | None = None) -> Flow:
        """A flow that makes these transfers once."""
        sender, source, receiver, target, reduce = self
        return Flow(phase, name, sender, receiver, np.array([step]), source, target, reduce > 0, via=via)


_NO_TRANSFERS = Transfers._make([*np.empty((4, 0), int), np.empty(0, bool)])


@dataclass(frozen=True, eq=False)
class Schedule:
    """An algorithm for one collective on so many ranks. Make one with a `ScheduleBuilder` or a method."""

    collective: Collective
    ranks: int
    chunks: int
    flows: tuple[Flow, ...] = field(repr=False)
    scratch: int = 0
    root: int = 0
    name: str = "schedule"
    placed_on: np.ndarray | None = field(default=None, repr=False)
    """Once placed, flows join replicas and not ranks, and this has a row of replicas per group."""

    @property
    def groups(self) -> np.ndarray:
        """A row for each group that runs it, with the numbers by which its flows call the members."""
        return np.arange(self.ranks)[None] if self.placed_on is None else self.placed_on

    @property
    def first_output(self) -> int:
        """The slot of the result's first chunk. Only an all-to-all keeps its result apart from its input."""
        return self.chunks if self.collective.transposes else 0

    @property
    def first_scratch(self) -> int:
        return self.first_output + self.chunks

    @property
    def slots(self) -> int:
        """How many slots each rank has, scratch included."""
        return self.first_scratch + self.scratch

    @property
    def moves(self) -> int:
        """The chunks that it moves in all, with every repeat counted."""
        return sum(len(flow.senders) * flow.width * len(flow.steps) for flow in self.flows)

    @cached_property
    def ends(self) -> int:
        """One more than the highest rank, or replica, that takes part. Relays count."""
        if self.placed_on is None:
            return self.ranks
        relays = [flow.receivers.max(initial=0) for flow in self.flows if flow.relayed is not False]
        return int(max([self.placed_on.max(), *relays])) + 1

    @cached_property
    def nbytes(self) -> int:
        """About how much memory it takes: a few arrays of numbers for each flow."""
        return sum(_BYTES_OF_A_FLOW + 32 * (len(flow.senders) + len(flow.steps)) for flow in self.flows)

    @property
    def pins_routes(self) -> bool:
        return any(flow.via is not None for flow in self.flows)

    @cached_property
    def steps(self) -> tuple[tuple[int, ...], ...]:
        """The flows that run in each step, by their places in `flows`."""
        running: list[list[int]] = [[] for _ in range(count_steps(self.flows))]
        for index, flow in enumerate(self.flows):
            for step in flow.steps.tolist():
                running[step].append(index)
        return tuple(map(tuple, running))

    def expand(self) -> Iterator[Transfers]:
        """Every step in turn, with its repeats written out."""
        repeats = [0] * len(self.flows)
        for running in self.steps:
            parts = [_NO_TRANSFERS]
            for index in running:
                parts.append(self.flows[index].transfers(repeats[index]))
                repeats[index] += 1
            yield Transfers(*map(np.concatenate, zip(*parts, strict=True)))

    def routes_in(self, step: int) -> np.ndarray | None:
        """The pinned routes of a step, a row for each entry that `expand` gives. None if it pins none."""
        flows = [self.flows[index] for index in self.steps[step]]
        if (routes := pinned_routes(flows)) is None:
            return None
        widths = np.concatenate([np.full(len(flow.senders), flow.width) for flow in flows])
        return np.repeat(routes, widths, axis=0)

    @cached_property
    def digest(self) -> str:
        """A short hash of the transfers, which is the same in any process."""
        digest = hashlib.sha256(f"{self.collective.name} {self.ranks} {self.chunks} {self.root}".encode())
        for step, transfers in enumerate(self.expand()):
            for column in transfers:
                digest.update(column.astype(np.int64, copy=False).data)
            digest.update(b"|")
            if (routes := self.routes_in(step)) is not None:
                transfer, _ = np.nonzero(routes != UNPINNED)
                digest.update(np.array([transfer, routes[routes != UNPINNED]]).tobytes())
        return digest.hexdigest()[:16]


def pinned_routes(flows: Sequence[Flow]) -> np.ndarray | None:
    """The `via` of some flows, one after another. None if they pin no route."""
    lengths = [flow.via.shape[1] for flow in flows if flow.via is not None]
    if not lengths:
        return None
    routes = np.full((sum(len(flow.senders) for flow in flows), max(lengths)), UNPINNED)
    first = 0
    for flow in flows:
        if flow.via is not None:
            routes[first : first + len(flow.via), : flow.via.shape[1]] = flow.via
        first += len(flow.senders)
    return routes


def count_steps(flows: Iterable[Flow]) -> int:
    return max((int(flow.steps[-1]) + 1 for flow in flows if len(flow.steps)), default=0)


def check_transfers(count: int) -> None:
    """Raise if a schedule would have to store too many transfers."""
    check_limit(
        count, MAX_TRANSFERS, "distinct transfers", "use smaller groups or, for a reduction, a ring method"
    )


def occurrence(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal keys come before it."""
    if len(keys) > _FEW_KEYS and keys.min() >= 0:  # numpy sorts keys of 16 bits by radix, in linear time.
        keys = keys.astype(np.min_scalar_type(keys.max()))
    order = np.argsort(keys, kind="stable")
    ordered, position = keys[order], np.arange(len(keys))
    counts = np.empty_like(position)
    run_starts = position.copy()
    run_starts[1:] *= ordered[1:] != ordered[:-1]
    counts[order] = position - np.maximum.accumulate(run_starts)
    return counts
