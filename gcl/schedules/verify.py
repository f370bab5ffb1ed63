"""The proof that a schedule is right: run it on symbols, and compare the end with the declaration.

Each slot holds the number of a symbolic value (see `Sums`). A copy passes the number on, and a reduction
makes a new one. All transfers of a step are taken together, as arrays.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np

from gcl.errors import ScheduleError
from gcl.limits import MAX_MOVES, MAX_SLOTS
from gcl.schedules.schedule import Schedule, Transfers, occurrence
from gcl.schedules.sums import ReductionOrder, Sums, trees_of
from gclsim_core.errors import InputError
from gclsim_core.limits import TooLargeError, check_limit

__all__ = ["check_one_group", "check_provable", "prove", "verify"]

NOTHING = -1

_PROVED: WeakKeyDictionary[Schedule, ReductionOrder | None] = WeakKeyDictionary()
"""A schedule never changes, so its proof is kept for as long as the schedule itself."""


def verify(schedule: Schedule) -> ReductionOrder | None:
    """Prove that every rank ends with exactly the right contributions, each counted once.

    Parameters
    ----------
    schedule
        From a builder's `build`, from `load_schedule`, or from a timing's `plan`.

    Returns
    -------
    For a reduction, the order in which each chunk is summed. Otherwise None. If ranks sum a chunk in
    different orders, this is rank 0's, and its `by_rank` has every rank's.

    Raises
    ------
    ScheduleError
        Naming the step, the rank and the chunk of the first fault.

    Examples
    --------
    >>> import gcl
    >>> ring = gcl.predict("all_reduce", "1MiB", "pod4", method="clockwise_ring").plan.group_schedule
    >>> gcl.verify(ring).expression(0)
    '((2 + 3) + 1) + 0'
    """
    _check_type(schedule)
    return prove(schedule)


def prove(schedule: Schedule, last_written: Callable[[int, int], str] | None = None) -> ReductionOrder | None:
    """As `verify`, for a schedule that was read from a file.

    Given a rank and a chunk, `last_written` says which part of the file wrote it, for an error's message.
    """
    if schedule not in _PROVED:
        check_provable(schedule)
        run = _SymbolicRun(schedule, last_written)
        for step, transfers in enumerate(schedule.expand()):
            run.take(step, transfers)
        _PROVED[schedule] = run.conclude()
    return _PROVED[schedule]


def check_provable(schedule: Schedule) -> None:
    """Raise if the schedule is too large to prove."""
    advice = "predict needs no proof and has no such limit"
    if any(flow.is_outline for flow in schedule.flows):
        raise TooLargeError(
            f"this schedule has too many transfers to list, so it is only an outline; {advice}"
        )
    check_limit(schedule.ends * schedule.slots, MAX_SLOTS, "slots to verify", advice)
    check_limit(schedule.moves, MAX_MOVES, "chunk moves to verify", advice)


def check_one_group(schedule: Schedule) -> None:
    """Only a schedule between the ranks of one group can be saved, or given as a method."""
    _check_type(schedule)
    if not np.array_equal(schedule.groups, [range(schedule.ranks)]):
        raise InputError("this schedule is placed on replicas; use one group's, `plan.group_schedule`")


def _check_type(schedule: object) -> None:
    if not isinstance(schedule, Schedule):
        raise InputError(
            f"a {type(schedule).__name__} is no schedule; "
            "one comes from a builder's build(), load_schedule or timing.plan.group_schedule"
        )


class _SymbolicRun:
    """The slots of every replica, as the steps of a schedule are taken one by one."""

    def __init__(self, schedule: Schedule, last_written: Callable[[int, int], str] | None) -> None:
        self.schedule = schedule
        self.last_written = last_written
        self.groups = schedule.groups.astype(np.int32)
        self.chunks = chunks = schedule.chunks
        replicas = schedule.ends
        # A replica that only relays has no group and no rank.
        self.group, self.rank = np.full((2, replicas), NOTHING, np.int32)
        self.group[self.groups], self.rank[self.groups] = np.indices(self.groups.shape)
        self.shard = (np.arange(chunks) * schedule.ranks // chunks).astype(np.int32)
        self.values = np.full((replicas, schedule.slots), NOTHING, np.int32)
        inputs = np.arange(replicas * chunks, dtype=np.int32).reshape(replicas, chunks)
        np.copyto(self.values[:, :chunks], inputs, where=self._of_members(schedule.collective.holds))
        self.written_by = np.full(self.values.shape, NOTHING, np.int32)
        """For each slot, the last transfer to write to it. Transfers are numbered through all the steps."""
        self.step_starts = [0]
        """The number of each step's first transfer."""

    @cached_property
    def sums(self) -> Sums:
        """A schedule that only copies needs these only to explain a fault."""
        return Sums(len(self.values), self.chunks)

    def _of_members(self, rule: Callable[..., Any]) -> np.ndarray:
        """A declaration's `holds` or `wants`, for each replica and chunk."""
        ranks = self.rank[:, None]
        applies = rule(ranks, self.shard, self.schedule.root) & (ranks != NOTHING)
        return np.broadcast_to(applies, (len(ranks), self.chunks))

    def take(self, step: int, transfers: Transfers) -> None:
        sender, source, receiver, target, reduce = transfers
        self._check_range(step, sender, source)
        self._check_range(step, receiver, target)
        values, slots = self.values.ravel(), self.schedule.slots
        arriving = values[sender * slots + source]
        if at := _first(arriving == NOTHING):
            self._fail(step, sender[at], f"sends {self._slot(source[at])} before it holds it")
        if self.schedule.collective.reduces:
            self.sums.sent[arriving[sender != receiver]] = True
        landing = receiver * slots + target
        for now in self._turns(landing):
            if len(adding := now[reduce[now]]):
                arriving[adding] = self._add(step, receiver[adding], target[adding], arriving[adding])
            values[landing[now]] = arriving[now]

    def _check_range(self, step: int, replica: np.ndarray, slot: np.ndarray) -> None:
        replicas, slots = self.values.shape
        if at := _first((replica < 0) | (replica >= replicas) | (slot < 0) | (slot >= slots)):
            raise ScheduleError(
                f"step {step}: rank {replica[at]}, chunk {slot[at]} is out of range; "
                f"ranks are 0 to {replicas - 1} and slots are 0 to {slots - 1}"
            )

    def _turns(self, landing: np.ndarray) -> list[np.ndarray]:
        """Note a step's writes, and batch them: every slot's first write, then every second, and so on."""
        listed, written_by = np.arange(len(landing)), self.written_by.ravel()
        numbers = self.step_starts[-1] + listed
        self.step_starts.append(self.step_starts[-1] + len(landing))
        written_by[landing] = numbers
        if (written_by[landing] == numbers).all():  # No slot is written twice, so nothing need be sorted.
            return [listed]
        turn = occurrence(landing)
        return np.split(np.argsort(turn, kind="stable"), np.cumsum(np.bincount(turn))[:-1])

    def _add(self, step: int, receiver: np.ndarray, target: np.ndarray, arriving: np.ndarray) -> np.ndarray:
        held, chunk = self.values[receiver, target], self.sums.chunk
        if at := _first(held == NOTHING):
            self._fail(step, receiver[at], f"reduces into {self._slot(target[at])} before it holds it")
        if at := _first(chunk[held] != chunk[arriving]):
            self._fail(
                step, receiver[at], f"reduces chunk {chunk[arriving[at]]} into chunk {chunk[held[at]]}"
            )
        return self.sums.add(held, arriving, step)

    def conclude(self) -> ReductionOrder | None:
        """Compare what the replicas end with against what the declaration wants."""
        schedule = self.schedule
        wanted = self._of_members(schedule.collective.wants)
        results = self.values[:, schedule.first_output : schedule.first_scratch]
        if schedule.collective.reduces:
            replica, chunk = np.nonzero(wanted)
            return self._check_sums(replica, chunk, results[wanted])
        self._check_copies(wanted, results)
        return None

    def _check_copies(self, wanted: np.ndarray, results: np.ndarray) -> None:
        """Each result must be the very input that the declaration names."""
        schedule, chunks = self.schedule, self.chunks
        rank, shard = schedule.collective.origin(self.rank[:, None], self.shard, schedule.root)
        from_chunk = np.arange(chunks, dtype=np.int32) + (shard - self.shard) * (chunks // schedule.ranks)
        due = self.groups[self.group[:, None], rank] * chunks + from_chunk
        if at := _first(wanted & (results != due)):
            due_replica, due_chunk = divmod(int(due[at]), chunks)
            self._explain(at[0], at[1], {due_replica}, due_chunk)

    def _check_sums(self, replica: np.ndarray, chunk: np.ndarray, results: np.ndarray) -> ReductionOrder:
        """Each result must be its own chunk of its own group's inputs, with each of them counted once."""
        sums, ranks = self.sums, self.schedule.ranks

        def refuse(wrong: np.ndarray) -> None:
            if at := _first(wrong):
                members = set(self.groups[self.group[replica[at]]].tolist())
                self._explain(replica[at], chunk[at], members, chunk[at])

        refuse((results == NOTHING) | (sums.count[results] != ranks) | (sums.chunk[results] != chunk))
        distinct, seen_at, which = np.unique(results, return_index=True, return_inverse=True)
        terms, shapes, sent = sums.flatten(distinct, ranks)
        is_a_group = (np.sort(terms) == np.sort(self.groups)[self.group[terms[:, 0]]]).all(axis=1)
        refuse(~is_a_group[which] | (self.group[sums.lowest[results]] != self.group[replica]))

        # A group's first sum of each chunk is its model, which the others should match, term for term.
        operands, chunk_of, holder = self.rank[terms], sums.chunk[distinct], replica[seen_at]
        group_and_chunk = self.group[holder] * self.chunks + chunk_of
        _, models, which_model = np.unique(group_and_chunk, return_index=True, return_inverse=True)
        model = models[which_model]
        if ((operands != operands[model]) | (shapes != shapes[model])).any():
            # Only in an all-reduce do several ranks end with one chunk, so each has a row for every chunk.
            rows_of_ranks = which.reshape(-1, self.chunks)[np.unique(replica).searchsorted(self.groups[0])]
            by_rank = tuple(
                ReductionOrder(operands[rows], *trees_of(shapes[rows], sent[rows])) for rows in rows_of_ranks
            )
            return replace(by_rank[0], by_rank=by_rank)
        for row in np.setdiff1d(np.arange(len(distinct)), models):
            sent[model[row]] |= sent[row]
        models = models[: self.chunks]  # The first group's.
        return ReductionOrder(operands[models], *trees_of(shapes[models], sent[models]))

    def _explain(self, replica: int, chunk: int, due: set[int], due_chunk: int) -> NoReturn:
        """Say how a result differs from `due_chunk` of the `due` replicas' inputs."""
        slot = self.schedule.first_output + chunk
        value = int(self.values[replica, slot])
        step = bisect_right(self.step_starts, int(self.written_by[replica, slot])) - 1
        subject = f"{self._who(replica)} ends with {self._slot(slot)}"
        when = f"last written in step {step}" if step != NOTHING else "written in no step"
        if self.last_written:
            when = self.last_written(int(replica), int(chunk))
        if value == NOTHING:
            raise ScheduleError(f"{subject} empty ({when}); it needs data from {self._many(due)}")
        found, twice = self.sums.contributors(value)
        if twice:
            raise ScheduleError(f"{subject} counting {self._who(twice[0])} twice, since step {twice[1]}")
        if self.sums.chunk[value] != due_chunk:
            raise ScheduleError(f"{subject} holding chunk {self.sums.chunk[value]}, not {due_chunk} ({when})")
        if due - found:
            raise ScheduleError(f"{subject} missing the contribution of {self._many(due - found)} ({when})")
        raise ScheduleError(f"{subject} holding a stray contribution of {self._many(found - due)} ({when})")

    def _fail(self, step: int, replica: int, fault: str) -> NoReturn:
        raise ScheduleError(f"step {step}: {self._who(replica)} {fault}")

    def _who(self, replica: int) -> str:
        rank = self.rank[replica]
        if rank == NOTHING:
            return f"replica {replica}"
        if rank == replica and len(self.groups) == 1:
            return f"rank {rank}"
        return f"rank {rank} (replica {replica})"

    def _many(self, replicas: set[int]) -> str:
        more = f" and {len(replicas) - 4} more" if len(replicas) > 4 else ""
        return ", ".join(map(self._who, sorted(replicas)[:4])) + more

    def _slot(self, slot: int) -> str:
        if slot >= self.schedule.first_scratch:
            return f"scratch chunk {slot - self.schedule.first_scratch}"
        return f"chunk {slot}" if slot < self.chunks else f"output chunk {slot - self.chunks}"


def _first(faults: np.ndarray) -> tuple[int, ...] | None:
    """The index of the first fault, if there is one."""
    return tuple(map(int, np.unravel_index(faults.argmax(), faults.shape))) if faults.any() else None
