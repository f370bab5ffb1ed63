"""Schedules made of schedules: in sequence, backwards, cut finer, and on other ranks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import lcm, prod

import numpy as np

from gcl.collectives.declarations import Collective
from gcl.errors import ScheduleError
from gcl.schedules.schedule import Flow, FlowSlots, Schedule, check_transfers, count_steps
from gcl.schedules.slots import SlotRule

__all__ = [
    "LazySlots",
    "backwards",
    "cut_alike",
    "embed",
    "in_sequence",
    "mirrored",
    "numbered",
    "place",
    "refine",
    "renumbered",
]


def in_sequence(*stages: Sequence[Flow]) -> tuple[Flow, ...]:
    """Each stage starts when the one before has ended. Flows that are merely listed together overlap."""
    flows: list[Flow] = []
    for stage in stages:
        start = count_steps(flows)
        flows += [replace(flow, steps=flow.steps + start) for flow in stage] if start else stage
    return tuple(flows)


def backwards(flows: Sequence[Flow], phase: str, *, reduce: bool) -> tuple[Flow, ...]:
    """The same transfers in the other direction and order, which turns a broadcast into a reduce."""
    last_step = count_steps(flows) - 1

    def turned(flow: Flow) -> Flow:
        if flow.via is not None:
            raise ScheduleError("a pinned route has one direction, so its schedule cannot run backwards")
        repeats = range(len(flow.steps))[::-1]
        return Flow(
            phase,
            flow.name,
            senders=flow.receivers,
            receivers=flow.senders,
            steps=last_step - flow.steps[::-1],
            source=FlowSlots(flow, of_target=True, repeats=repeats),
            target=None if flow.target is None else FlowSlots(flow, of_target=False, repeats=repeats),
            reduce=reduce,
            width=flow.width,
        )

    return tuple(map(turned, flows))


def mirrored(schedule: Schedule, collective: Collective) -> Schedule:
    """A schedule run backwards, as the collective that swaps what it starts and ends with."""
    flows = backwards(schedule.flows, collective.label, reduce=collective.reduces)
    return replace(schedule, collective=collective, flows=flows)


@dataclass(frozen=True, eq=False)
class LazySlots:
    """A table of slots for `embed` that is made on first use. It can be huge, and timing never reads it."""

    spread: int
    """The length of its last axis."""
    make: Callable[[], np.ndarray]

    @cached_property
    def table(self) -> np.ndarray:
        return self.make()


@dataclass(frozen=True, eq=False)
class _SlotMap:
    """Which slots of a larger schedule those of an embedded one stand for. See `embed`."""

    rows: int
    slots: LazySlots | None
    inner_scratch: int
    outer_scratch: int

    def outer(self, inner: np.ndarray) -> np.ndarray:
        if self.slots is None:
            return np.tile(inner, (self.rows, 1))
        spread = self.slots.spread
        scratch_index = (inner - self.inner_scratch)[..., None]
        named = self.slots.table[:, np.minimum(inner, self.inner_scratch - 1)]
        scratch = self.outer_scratch + scratch_index * spread + np.arange(spread)
        return np.broadcast_to(np.where(scratch_index < 0, named, scratch), (self.rows, *inner.shape, spread))


@dataclass(frozen=True, eq=False)
class _EmbeddedSlots(SlotRule):
    flow: Flow
    of_target: bool
    slot_map: _SlotMap

    def at(self, repeat: int) -> np.ndarray:
        source, target = self.flow.slots(repeat)
        return self.slot_map.outer(target if self.of_target else source)


def embed(
    schedule: Schedule, members: np.ndarray, slots: np.ndarray | LazySlots | None = None, scratch: int = 0
) -> tuple[Flow, ...]:
    """Run a schedule on each row of `members` at once, as part of a larger one.

    `slots[row, s]` lists the larger schedule's slots for which slot s stands; one row serves for all.
    The schedule's scratch slots go from `scratch` on. Without `slots`, every slot stands for itself.
    """
    rows = len(members)
    check_transfers(rows * sum(len(flow.senders) for flow in schedule.flows))
    if rows > 1 and schedule.pins_routes:
        raise ScheduleError(
            f"schedule {schedule.name!r} pins transfers to links, so it can serve one group and not {rows}"
        )
    if isinstance(slots, np.ndarray):
        slots = LazySlots(slots.shape[2], partial(np.asarray, slots))
    slot_map = _SlotMap(rows, slots, schedule.first_scratch, scratch)
    spread = 1 if slots is None else slots.spread

    # Many flows share an array of ranks, such as a ring's order, and so they share its image too.
    shared = {id(ranks): ranks for flow in schedule.flows for ranks in (flow.senders, flow.receivers)}
    members = np.ascontiguousarray(members)
    images = {key: members.take(ranks, axis=1).ravel() for key, ranks in shared.items()}

    def embedded(flow: Flow) -> Flow:
        return Flow(
            flow.phase,
            flow.name,
            senders=images[id(flow.senders)],
            receivers=images[id(flow.receivers)],
            steps=flow.steps,
            source=_EmbeddedSlots(flow, False, slot_map),
            target=None if flow.target is None else _EmbeddedSlots(flow, True, slot_map),
            reduce=flow.reduce if isinstance(flow.reduce, bool) else np.tile(flow.reduce, rows),
            width=flow.width * spread,
            via=flow.via,
            is_outline=flow.is_outline,
            all_pairs_of=flow.all_pairs_of,
        )

    return tuple(map(embedded, schedule.flows))


def refine(schedule: Schedule, chunks: int) -> Schedule:
    """The same schedule with each chunk cut into several, so that it can be joined to a finer one."""
    factor = chunks // schedule.chunks
    if factor == 1:
        return schedule
    slots = LazySlots(factor, partial(numbered, (1, schedule.first_scratch, factor)))
    flows = embed(schedule, schedule.groups, slots, scratch=schedule.first_scratch * factor)
    return replace(schedule, chunks=chunks, flows=flows, scratch=schedule.scratch * factor)


def numbered(shape: tuple[int, ...]) -> np.ndarray:
    """The numbers from 0, in an array of this shape."""
    return np.arange(prod(shape)).reshape(shape)


def cut_alike(*schedules: Schedule) -> tuple[Schedule, ...]:
    """The same schedules, refined so that they all have one number of chunks."""
    chunks = lcm(*(schedule.chunks for schedule in schedules))
    return tuple(refine(schedule, chunks) for schedule in schedules)


def renumbered(schedule: Schedule, new_rank: np.ndarray) -> Schedule:
    """The same traffic, with rank r now called `new_rank[r]`. Shards follow their owners."""
    slots = None
    if schedule.collective.sharded:
        shape = schedule.first_scratch // schedule.chunks, schedule.ranks, schedule.chunks // schedule.ranks
        slots = LazySlots(1, partial(_with_shards_moved, shape, new_rank))
    flows = embed(schedule, new_rank[None], slots, scratch=schedule.first_scratch)
    return replace(schedule, flows=flows, root=int(new_rank[schedule.root]))


def _with_shards_moved(shape: tuple[int, int, int], new_rank: np.ndarray) -> np.ndarray:
    """`shape` counts the tensors in a rank's slots, the shards of each, and the chunks of a shard."""
    return numbered(shape)[:, new_rank].reshape(1, -1, 1)


def place(schedules: Sequence[Schedule], schedule_of_group: np.ndarray, replicas: np.ndarray) -> Schedule:
    """Turn ranks into replicas, for all groups at once. `replicas` has a row for each group."""
    first = schedules[0]
    if np.array_equal(replicas, first.groups):
        return replace(first, placed_on=replicas)
    flows = tuple(
        flow
        for index, schedule in enumerate(schedules)
        for flow in embed(schedule, replicas[schedule_of_group == index])
    )
    return replace(first, flows=flows, scratch=max(each.scratch for each in schedules), placed_on=replicas)
