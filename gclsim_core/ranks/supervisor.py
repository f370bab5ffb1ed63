"""Telling ranks that are only slow from ranks that can never go on, and saying who waits for whom.

Each status may be out of date by a different amount. That cannot show a deadlock where there is none: a rank
that waited for a call which another had not yet made is still waiting, unless that other has moved on first.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from gclsim_core.ranks.faults import ReplicaError, disagreement, name_replicas
from gclsim_core.ranks.status import DIED, RETURNED, RUNNING, PendingCall, RankStatus
from gclsim_core.units import counted

__all__ = ["PATIENCE", "Supervisor", "unreceived_messages"]

PATIENCE = 10.0
"""Seconds that replicas wait for a slow one before a log line says so."""
_LATECOMER_SECONDS = 1.0  # so that a fault's message can say what the slower ranks called too
_MOST_LINES = 12
_SOONEST_LOOK, _LATEST_LOOK = 0.1, 1.0  # seconds
_SHARE_FOR_LOOKING = 0.04  # of one core

Statuses = Mapping[int, RankStatus]


class _Wait(NamedTuple):
    """Some ranks that are in one call, and the ranks that have yet to do their part in it."""

    ranks: list[int]
    call: PendingCall
    awaited: frozenset[int]

    def can_end(self, stuck: set[int]) -> bool:
        """A collective needs all that it awaits, and a receive any one."""
        if self.call.senders is None:
            return self.awaited.isdisjoint(stuck)
        return not self.awaited <= stuck


class Supervisor:
    """Follows one run from outside. It logs the long waits of the ranks in `speaks_for`, or of all.

    `look_seconds` is the processor time that one look at every rank's status takes from the run.
    """

    def __init__(
        self, patience: float = PATIENCE, speaks_for: Container[int] | None = None, look_seconds: float = 0.0
    ) -> None:
        self._least_interval = max(_SOONEST_LOOK, look_seconds / _SHARE_FOR_LOOKING)
        self._patience = patience
        self._speaks_for = speaks_for
        self._started = time.monotonic()
        self._verdict_due = math.inf
        self._waits: dict[object, tuple[float, float]] = {}
        """When each wait was first seen, and how long it must last to be logged next."""

    @property
    def interval(self) -> float:
        """Seconds until the next look: soon in a young run, seldom in a long one."""
        return min(_LATEST_LOOK, max(self._least_interval, (time.monotonic() - self._started) / 2))

    def check(self, statuses: Statuses) -> ReplicaError | None:
        """The fault, if some of the ranks can never go on. `statuses` has every rank of the job."""
        now = time.monotonic()
        waits = list(_waits(statuses))
        fault = _death(statuses, waits) or _mismatch(statuses) or _deadlock(statuses, waits)
        if fault is None:
            self._log_slow_ranks(waits, now)
            return None
        self._verdict_due = min(self._verdict_due, now + _LATECOMER_SECONDS)
        all_stopped = all(status.state != RUNNING or status.blocked_on for status in statuses.values())
        return fault if all_stopped or now >= self._verdict_due else None

    def _log_slow_ranks(self, waits: list[_Wait], now: float) -> None:
        blocked = {rank for wait in waits if wait.call.line is not None for rank in wait.ranks}
        before, self._waits = self._waits, {}
        for ranks, call, awaited in waits:
            slow = awaited - blocked
            if call.line is None or not slow or (self._speaks_for and ranks[0] not in self._speaks_for):
                continue
            key = call.communicator.key, call.sequence, call.senders and ranks[0]
            since, limit = before.get(key, (now, self._patience))
            if key in before and now - since >= limit:
                goal = f"reach {call.signature}" if call.senders is None else f"send to replica {ranks[0]}"
                message = "still waiting after %.0f s for %s to %s"
                logging.getLogger("replicas").warning(message, now - since, name_replicas(slow), goal)
                limit = 2 * (now - since)
            self._waits[key] = since, limit


def unreceived_messages(statuses: Statuses) -> ReplicaError | None:
    """The fault, if every rank has returned and some message was never received."""
    unreceived = [
        (sender, receiver, count)
        for sender, status in sorted(statuses.items())
        for receiver, sent in status.sent.items()
        if (count := sent - statuses[receiver].received.get(sender, 0))
    ]
    if not unreceived:
        return None
    receivers = {receiver for _, receiver, _ in unreceived}
    lines = [f"replica {a} sent {counted(count, 'message')} to replica {b}" for a, b, count in unreceived]
    headline = f"{name_replicas(receivers)} returned without receiving all that was sent"
    return ReplicaError(_listed(headline, lines), receivers)


def _waits(statuses: Statuses) -> Iterator[_Wait]:
    """The pending calls that depend on something that another rank has yet to do."""
    collectives: dict[PendingCall, list[int]] = defaultdict(list)
    for rank, status in sorted(statuses.items()):
        for call in status.pending:
            if call.senders is None:
                collectives[call].append(rank)
            elif all(
                statuses[each].sent.get(rank, 0) <= status.arrived.get(each, 0) for each in call.senders
            ):
                yield _Wait([rank], call, frozenset(call.senders))  # Nothing is on its way to it.
    for call, ranks in collectives.items():
        key = call.communicator.key
        absent = frozenset(
            member
            for member in call.communicator.ranks
            if statuses[member].started.get(key, 0) <= call.sequence or statuses[member].state == DIED
        )
        if absent:
            yield _Wait(ranks, call, absent)


def _death(statuses: Statuses, waits: list[_Wait]) -> ReplicaError | None:
    dead = {rank for rank, status in statuses.items() if status.state == DIED}
    waiting_for_dead = [wait for wait in waits if wait.awaited & dead]
    if not waiting_for_dead:
        return None
    return ReplicaError(
        _explained(f"{name_replicas(dead)} died or could not be reached", waiting_for_dead, statuses), dead
    )


def _mismatch(statuses: Statuses) -> ReplicaError | None:
    """Members that made different calls at the same place in their communicator's order."""
    places: dict[tuple[int, int], dict[int, PendingCall]] = defaultdict(dict)
    for rank, status in statuses.items():
        for call in status.pending:
            if call.senders is None:
                places[call.sequence, call.communicator.key][rank] = call
    for _, calls in sorted(places.items()):
        if len({call.signature for call in calls.values()}) > 1:
            first = next(iter(calls.values()))
            signatures = {rank: call.signature for rank, call in calls.items()}
            absent = set(first.communicator.ranks) - set(calls)
            error = disagreement(signatures, absent, _scope(first, statuses))
            for line in sorted({call.line for call in calls.values() if call.line}):
                error.add_note(f"{name_replicas(r for r in calls if calls[r].line == line)}: at {line}")
            return error
    return None


def _deadlock(statuses: Statuses, waits: list[_Wait]) -> ReplicaError | None:
    """Ranks that wait for one that has returned, or in a cycle."""
    returned = {rank for rank, status in statuses.items() if status.state == RETURNED}
    if in_vain := [wait for wait in waits if not wait.can_end(returned)]:
        culprits = returned & {rank for wait in in_vain for rank in wait.awaited}
        headline = f"{name_replicas(culprits)} returned while others still wait"
        return ReplicaError(_explained(headline, in_vain, statuses), culprits)
    blocked = [wait for wait in waits if wait.call.line is not None]
    stuck = returned | {rank for wait in blocked for rank in wait.ranks}
    while freed := [wait for wait in blocked if wait.can_end(stuck)]:
        blocked = [wait for wait in blocked if not wait.can_end(stuck)]
        stuck -= {rank for wait in freed for rank in wait.ranks}
    if not blocked:
        return None
    cycle = {rank for wait in blocked for rank in wait.ranks}
    while True:  # Leave out the ranks that nobody in the cycle waits for.
        awaited = {rank for wait in blocked if cycle.intersection(wait.ranks) for rank in wait.awaited}
        if cycle <= awaited:
            break
        cycle &= awaited
    headline = f"deadlock: {name_replicas(cycle)} wait for each other"
    return ReplicaError(_explained(headline, blocked, statuses), cycle)


def _scope(call: PendingCall, statuses: Statuses) -> str:
    communicator = call.communicator
    whole_job = communicator.ranks == tuple(range(len(statuses))) and not communicator.name
    return "" if whole_job else f" in {communicator}"


def _explained(headline: str, waits: list[_Wait], statuses: Statuses) -> str:
    lines = []
    for ranks, call, awaited in sorted(waits, key=lambda wait: wait.ranks):
        where = f" at {call.line}" if call.line else ""
        whom = name_replicas(awaited) if awaited else "a sender, and there is no other member"
        verb = "waits" if len(ranks) == 1 else "wait"
        called = f"{call.signature}{_scope(call, statuses)}{where}"
        lines.append(f"{name_replicas(ranks)} called {called}, and {verb} for {whom}")
    return _listed(headline, lines)


def _listed(headline: str, lines: list[str]) -> str:
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]
    return "\n  ".join([f"{headline}:", *lines])
