"""Write a schedule: transfer by transfer, many transfers at a time, or from other schedules."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gcl.collectives.declarations import Collective, collective_named
from gcl.errors import ScheduleError
from gcl.groups.comm_group import Groups
from gcl.limits import MAX_SLOTS
from gcl.schedules.compose import embed
from gcl.schedules.schedule import UNPINNED, Flow, Schedule, Transfers, count_steps, pinned_routes
from gcl.schedules.verify import check_one_group, verify
from gclsim_core.limits import check_limit, whole_number

__all__ = ["ScheduleBuilder"]


@dataclass
class _WrittenStep:
    """A step that the user writes, in the order written."""

    phase: str
    batches: list[Flow] = field(default_factory=list)
    singles: list[tuple[int, int, int, int, bool]] = field(default_factory=list)
    """Transfers since the last batch. Most come one at a time, for which tuples are far quicker."""

    def add_batch(self, transfers: Transfers, via: np.ndarray | None = None) -> None:
        self.close_singles()
        self.batches.append(transfers.as_flow(self.phase, "", 0, via))

    def close_singles(self) -> None:
        if self.singles:
            self.batches.append(Transfers._make(np.array(self.singles).T).as_flow(self.phase, "", 0))
            self.singles = []

    def flow(self, step: int) -> Flow:
        columns = zip(*(batch.transfers(0) for batch in self.batches), strict=True)
        joined = Transfers._make(map(np.concatenate, columns))
        return joined.as_flow(self.phase, f"step {step}", step, pinned_routes(self.batches))


@dataclass(frozen=True)
class _Included:
    """A whole schedule as one part of a larger. `ranks` and `slots` are as `embed` takes them."""

    schedule: Schedule
    ranks: np.ndarray
    slots: np.ndarray


class ScheduleBuilder:
    """Builds a schedule step by step. A step reads all that it sends before it writes.

    Parameters
    ----------
    collective
        What the schedule must do, such as "all_reduce".
    ranks
        The size of the group.
    chunks
        How many equal chunks the tensor is cut into. One for each rank, unless given.
    root
        For a collective that has one.
    name
        What timings and pictures call it.

    Raises
    ------
    ScheduleError
        From `send` and `reduce` for a rank or a slot that is out of range, and from `build` for a
        schedule that does not do its collective.

    Examples
    --------
    >>> builder = ScheduleBuilder("all_reduce", ranks=2, chunks=1)
    >>> builder.reduce([0, 1], [1, 0], chunk=0)
    >>> len(builder.build().steps)
    1
    """

    def __init__(
        self,
        collective: Collective | str,
        ranks: int,
        chunks: int | None = None,
        *,
        root: int = 0,
        name: str = "custom",
    ) -> None:
        kind = collective_named(collective)
        ranks = whole_number("ranks", ranks)
        chunks = ranks if chunks is None else whole_number("chunks", chunks)
        check_limit(ranks * chunks, MAX_SLOTS, "slots to verify", "use fewer ranks or chunks")
        if chunks % ranks and kind.sharded:
            raise ScheduleError(
                f"{kind.label} has a shard per rank, so chunks must be a multiple of {ranks}, not {chunks}"
            )
        root = Groups(ranks, ranks).checked_root(root)
        self._blank: Schedule = Schedule(kind, ranks, chunks, (), root=root, name=str(name))
        self._done: list[_WrittenStep | _Included] = []
        self._step = _WrittenStep(kind.label)
        self._steps_done = 0

    def send(
        self,
        sender: ArrayLike,
        receiver: ArrayLike,
        chunk: ArrayLike,
        into: ArrayLike | None = None,
        *,
        via: ArrayLike | None = None,
    ) -> None:
        """Copy a chunk to the same slot of the receiver, or to slot `into`.

        Arrays add many transfers at once, and are broadcast together as in numpy. `via` pins a transfer
        to a route: the ids of its links in order, or for many transfers a row each, padded with -1.
        """
        self._add(sender, receiver, chunk, chunk if into is None else into, False, via)

    def reduce(
        self,
        sender: ArrayLike,
        receiver: ArrayLike,
        chunk: ArrayLike,
        into: ArrayLike | None = None,
        *,
        via: ArrayLike | None = None,
    ) -> None:
        """Combine a chunk with what the receiver has in the same slot, or in slot `into`. See `send`."""
        self._add(sender, receiver, chunk, chunk if into is None else into, True, via)

    def next_step(self, phase: str | None = None) -> None:
        """Start a step, and with `phase` a newly named part of the schedule. Empty steps are dropped."""
        self._step.close_singles()
        if self._step.batches:
            self._done.append(self._step)
            self._steps_done += 1
        self._step = _WrittenStep(self._step.phase if phase is None else str(phase))

    def include(
        self,
        schedule: Schedule,
        ranks: ArrayLike | None = None,
        chunks: ArrayLike | None = None,
        into: ArrayLike | None = None,
    ) -> None:
        """Run a whole schedule next, such as a built-in method's, on some of the ranks and chunks.

        Parameters
        ----------
        schedule
            For example `gcl.predict(...).plan.group_schedule`.
        ranks
            The ranks that play its ranks; or a row of them for each of several groups, which run at once.
            All ranks, unless given.
        chunks
            The slots that are its whole array; or a row of them for each group. All chunks, unless given.
        into
            For an all-to-all, the slots that take its result. The outputs of `chunks`, unless given.
        """
        check_one_group(schedule)
        blank = self._blank
        rows = _whole_numbers(range(blank.ranks) if ranks is None else ranks, "ranks", blank.ranks)
        inputs = _whole_numbers(range(blank.chunks) if chunks is None else chunks, "chunks", self._most_slots)
        if rows.shape[1] != schedule.ranks or len(np.unique(rows)) < rows.size:
            raise ScheduleError(f"schedule {schedule.name!r} needs rows of {schedule.ranks} different ranks")
        if inputs.shape[1] % schedule.chunks or len(inputs) not in (1, len(rows)):
            raise ScheduleError(
                f"schedule {schedule.name!r} needs a multiple of {schedule.chunks} chunks, "
                f"in one row or in a row for each group, not shape {inputs.shape}"
            )
        slots = inputs
        if schedule.collective.transposes:
            given = inputs + blank.first_output if into is None else into
            if (outputs := _whole_numbers(given, "into", self._most_slots)).shape != inputs.shape:
                raise ScheduleError(f"into must have the shape of chunks, {inputs.shape}")
            slots = np.hstack([inputs, outputs])
        self.next_step()
        self._done.append(_Included(schedule, rows, slots.reshape(len(slots), schedule.first_scratch, -1)))
        self._steps_done += count_steps(schedule.flows)

    def output(self, chunk: Any) -> Any:
        """The slot in which a chunk of the result must end. Only an all-to-all keeps it apart."""
        return self._blank.first_output + chunk

    def scratch(self, index: Any) -> Any:
        """The spare slot with this index, or an array of them. A rank has as many as the schedule uses."""
        indices = np.asarray(index)
        if indices.size:
            whole_number("a scratch slot's index", indices.min() if indices.ndim else index, least=0)
        return self._blank.first_scratch + (indices if indices.ndim else index)

    def build(self) -> Schedule:
        """Finish the schedule, and verify it."""
        self.next_step()
        # Included schedules keep their own scratch slots, after the last that the user named.
        named = max([self._blank.first_scratch, *(_last_slot(part) + 1 for part in self._done)])
        flows: list[Flow] = []
        step, slots = 0, named
        for part in self._done:
            if isinstance(part, _WrittenStep):
                flows.append(part.flow(step))
                step += 1
                continue
            embedded = embed(part.schedule, part.ranks, part.slots, scratch=named)
            flows += [replace(flow, steps=flow.steps + step) for flow in embedded]
            step += count_steps(embedded)
            slots = max(slots, named + part.schedule.scratch * part.slots.shape[2])
        schedule = replace(self._blank, flows=tuple(flows), scratch=slots - self._blank.first_scratch)
        verify(schedule)
        return schedule

    @property
    def _most_slots(self) -> int:
        return MAX_SLOTS // self._blank.ranks

    def _add(self, sender: Any, receiver: Any, source: Any, target: Any, reduce: bool, via: Any) -> None:
        numbers = sender, source, receiver, target
        if via is None and all(isinstance(each, int | np.integer) for each in numbers):
            self._check(*numbers, reduce)
            self._step.singles.append((*numbers, reduce))
            return
        try:
            columns = [each.flatten() for each in np.broadcast_arrays(*numbers, reduce)]
        except ValueError:
            raise self._fault(*numbers[:3], "their shapes do not broadcast together") from None
        if not len(columns[0]):
            return
        if any(column.dtype.kind not in "iu" for column in columns[:4]):
            raise self._fault(*numbers[:3], "ranks and chunks are whole numbers")
        # If any transfer is out of range, so is one with the least or the greatest number in some column.
        for extreme in {int(place) for each in columns[:4] for place in (each.argmin(), each.argmax())}:
            self._check(*(column[extreme].item() for column in columns))
        routes = None if via is None else _whole_numbers(via, "via", 2**31, least=UNPINNED)
        if routes is not None and len(routes) not in (1, len(columns[0])):
            raise self._fault(*numbers[:3], "via needs one route, or a row for each transfer")
        if routes is not None:
            routes = np.broadcast_to(routes, (len(columns[0]), routes.shape[1]))
        self._step.add_batch(Transfers._make(column.astype(int) for column in columns), routes)

    def _check(self, sender: int, source: int, receiver: int, target: int, reduce: bool) -> None:
        blank = self._blank
        if not (0 <= sender < blank.ranks and 0 <= receiver < blank.ranks):
            why = f"a rank is out of range; ranks are 0 to {blank.ranks - 1}"
        elif not (0 <= source < self._most_slots and 0 <= target < self._most_slots):
            why = f"a slot is out of range; chunks are 0 to {blank.chunks - 1}, and scratch slots follow"
        elif reduce and not blank.collective.reduces:
            why = f"{blank.collective.label} only copies, so it cannot reduce"
        else:
            return
        raise self._fault(sender, source, receiver, why)

    def _fault(self, sender: object, chunk: object, receiver: object, why: str) -> ScheduleError:
        transfer = f"rank {sender!r:.60} sends chunk {chunk!r:.60} to rank {receiver!r:.60}"
        return ScheduleError(f"step {self._steps_done}: {transfer}: {why}")


def _last_slot(part: _WrittenStep | _Included) -> int:
    if isinstance(part, _Included):
        return int(part.slots.max())
    return max(int(np.max(slots)) for batch in part.batches for slots in batch.slots(0))


def _whole_numbers(given: Any, what: str, below: int, least: int = 0) -> np.ndarray:
    """Check a list of whole numbers, or rows of them, and return it as rows."""
    try:
        rows = np.array(given, ndmin=2)
    except ValueError:
        raise ScheduleError(f"the rows of {what} must all have one length") from None
    is_a_table = rows.ndim == 2 and rows.dtype.kind in "iu" and rows.size > 0
    if not (is_a_table and least <= rows.min() <= rows.max() < below):
        raise ScheduleError(f"{what} must be whole numbers from {least} to {below - 1}, in a list or in rows")
    return rows.astype(int)
