"""Listing the lanes' steps as operations, each after all that it depends on.

This is a run of the programs with no times. Each lane's steps are listed in their own order as far as
that is possible. What can never be listed is a deadlock.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from gclsim_core.limits import check_limit
from gclsim_core.timeline.channels import CallChannel, Lane, MatchError, Naming
from gclsim_core.timeline.graph import MAX_OPERATIONS, OperationGraph
from gclsim_core.timeline.operations import COLLECTIVE, WAIT, Entry, WorkloadOperation, label_of, spell_ranks
from gclsim_core.units import counted

__all__ = ["list_operations"]

_UNLISTED = -1
_MOST_NAMED = 4  # steps of a cycle


class _Progress:
    """How far the listing of a lane has got."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.steps = lane.steps
        self.dependencies = lane.dependencies
        self.numbers = [_UNLISTED] * len(lane.steps)
        """By step, the operation that it has become."""
        self.matches: dict[int, _Match] = {}
        self.cursor = 0
        """The next step in the lane's own order."""
        self.waiting: dict[int, list[int]] = {}
        """For an unlisted step, the later ones to try again when it is listed."""
        self.blocked_by: dict[int, int] = {}
        """For a step that could not be listed, the earlier one that it is waiting for."""
        self.holders: dict[str, int] = {}
        """By stream, a collective that the cursor has had to leave behind."""


Place = tuple[_Progress, int]
"""A lane, and the position of a step in it."""


@dataclass(eq=False, slots=True)
class _Match:
    """The steps that make one collective or one transfer."""

    channel: CallChannel
    starters: list[Place] = field(default_factory=list)
    receivers: list[Place] = field(default_factory=list)
    arrived: int = 0
    number: int = _UNLISTED
    waiting: list[Place] = field(default_factory=list)


def list_operations(graph: OperationGraph, lanes: list[Lane], naming: Naming, holding_streams: bool) -> None:
    """Add the steps that the lanes hold to the graph."""
    lister = _Lister(graph, [_Progress(lane) for lane in lanes if lane.steps], naming, holding_streams)
    lister.match_all()
    lister.list_all()
    check_limit(len(graph), MAX_OPERATIONS, "operations", "use fewer")


class _Lister:
    def __init__(
        self, graph: OperationGraph, lanes: list[_Progress], naming: Naming, holding_streams: bool
    ) -> None:
        self._operations = graph.operations
        self._lanes = lanes
        self._naming = naming
        self._holding_streams = holding_streams
        self._to_try: deque[Place] = deque((progress, 0) for progress in lanes)

    def match_all(self) -> None:
        """Match the steps that communicate, and check that no member is missing or disagrees."""
        matches: dict[CallChannel, list[_Match]] = {}
        for progress in self._lanes:
            calls: dict[tuple[CallChannel, bool], int] = {}
            for position, step in enumerate(progress.steps):
                if not (channel := step.groups):
                    continue
                receives = step.kind is WAIT
                turn = calls[channel, receives] = calls.get((channel, receives), -1) + 1
                if not turn:
                    self._check_membership(channel, (progress, position), receives)
                in_order = matches.setdefault(channel, [])
                if turn == len(in_order):
                    in_order.append(_Match(channel))
                match = progress.matches[position] = in_order[turn]
                (match.receivers if receives else match.starters).append((progress, position))
        for in_order in matches.values():
            for turn, match in enumerate(in_order):
                self._check_whole(match, turn)

    def list_all(self) -> None:
        unfinished = self._lanes
        while unfinished:
            while self._to_try:
                self._try(*self._to_try.popleft())
            # Each lane now waits for another, but may have later steps that do not.
            unfinished = [progress for progress in unfinished if progress.cursor < len(progress.steps)]
            for progress in unfinished:
                step = progress.steps[progress.cursor]
                if self._holding_streams and step.kind is COLLECTIVE:
                    progress.holders[step.stream] = progress.cursor
                self._move_on(progress)
        for progress in self._lanes:
            if _UNLISTED in progress.numbers:
                self._report_deadlock((progress, progress.numbers.index(_UNLISTED)))

    def _try(self, progress: _Progress, position: int) -> None:
        step, numbers = progress.steps[position], progress.numbers
        needed = progress.dependencies[position]
        if progress.holders and step.kind is not WAIT:
            holder = progress.holders.get(step.stream, position)
            if holder < position and set(progress.dependencies[holder]) <= set(needed):
                needed = [*needed, holder]  # It is sure to have taken the stream first.
        for earlier in needed:
            if numbers[earlier] == _UNLISTED:
                progress.waiting.setdefault(earlier, []).append(position)
                progress.blocked_by[position] = earlier
                break
        else:
            if progress.blocked_by:
                progress.blocked_by.pop(position, None)
            self._arrive(progress, position)
        if step.kind is WAIT and position == progress.cursor:  # It needs no stream, so it may be passed.
            self._move_on(progress)

    def _arrive(self, progress: _Progress, position: int) -> None:
        step = progress.steps[position]
        after = _numbers_before(progress, position)
        if step.groups:
            match = progress.matches[position]
            if step.kind is not WAIT:
                match.arrived += 1
                if match.arrived == len(match.starters):
                    self._list_match(match)
                return
            if match.number == _UNLISTED:
                match.waiting.append((progress, position))
                return
            after += (match.number,)
        cost = 0.0 if step.kind is WAIT else step.cost
        self._operations.append(
            WorkloadOperation(step.kind, cost, progress.lane.ranks, step.stream, after, step.name)
        )
        self._listed(progress, position)

    def _list_match(self, match: _Match) -> None:
        entries = [
            Entry(progress.lane.ranks, progress.steps[position].stream, _numbers_before(progress, position))
            for progress, position in match.starters
        ]
        step = _step_at(match.starters[0])
        _, stream, after = entries[0]
        differing = tuple(entries) if len(entries) > 1 else ()
        match.number = len(self._operations)
        ranks = match.channel.ranks
        self._operations.append(
            WorkloadOperation(step.kind, step.cost, ranks, stream, after, step.name, differing)
        )
        for place in match.starters:
            self._listed(*place)
        self._to_try += match.waiting

    def _listed(self, progress: _Progress, position: int) -> None:
        progress.numbers[position] = len(self._operations) - 1
        if progress.waiting:
            self._to_try += [(progress, later) for later in progress.waiting.pop(position, ())]
        if position == progress.cursor:
            self._move_on(progress)

    def _move_on(self, progress: _Progress) -> None:
        progress.cursor += 1
        if progress.cursor < len(progress.steps):
            self._to_try.append((progress, progress.cursor))

    def _name(self, place: Place, rank: int | None = None) -> str:
        return self._naming(place[0].lane.ranks.groups[0][0] if rank is None else rank, _step_at(place))

    def _check_membership(self, channel: CallChannel, place: Place, receives: bool) -> None:
        lane = place[0].lane
        members = (channel.receivers if receives else channel.starters).get(lane, [])
        if len(members) < lane.size:
            outsider = min(set(lane.ranks.starters) - set(members))
            everyone = spell_ranks(rank for group in channel.ranks.groups for rank in group)
            raise MatchError(
                f"{self._name(place, outsider)} is between {everyone}, where it has no such part"
            )

    def _check_whole(self, match: _Match, turn: int) -> None:
        channel, first = match.channel, (match.starters or match.receivers)[0]
        if len(match.starters) < len(channel.starters):
            absent = _absent(channel.starters, match.starters)
            what = "send" if channel.ranks.are_pairs else "collective"
            raise MatchError(f"{self._name(first)} waits for ever: {_too_few(absent, turn, what, channel)}")
        if len(match.receivers) < len(channel.receivers):
            absent = _absent(channel.receivers, match.receivers)
            raise MatchError(
                f"{self._name(first)} is never received: {_too_few(absent, turn, 'receive', channel)}"
            )
        agreed = _step_at(first).cost
        for other in match.starters:
            if (cost := _step_at(other).cost) is not agreed and cost != agreed:
                self._report_mismatch(first, other, _difference(agreed, cost))
        for other in match.receivers:
            if (nbytes := _step_at(other).cost) is not None and nbytes != agreed.nbytes:
                self._report_mismatch(first, other, f"{agreed.nbytes:,} bytes against {nbytes:,}")

    def _report_mismatch(self, first: Place, other: Place, difference: str) -> NoReturn:
        raise MatchError(f"{self._name(first)} meets {self._name(other)}, but they differ: {difference}")

    def _report_deadlock(self, place: Place) -> NoReturn:
        """Follow what each step waits for until one comes round again."""
        visited: dict[Place, int] = {}
        while place not in visited:
            visited[place] = len(visited)
            progress, position = place
            if position in progress.blocked_by:
                place = progress, progress.blocked_by[position]
            else:
                starters = progress.matches[position].starters
                place = next(other for other in starters if other[1] in other[0].blocked_by)
        cycle = list(visited)[visited[place] :]
        waits = [
            f"{self._name(here)} waits for {self._name(there)}"
            for here, there in zip(cycle, [*cycle[1:], cycle[0]], strict=True)
            if here[1] not in here[0].blocked_by
        ]
        if len(waits) > _MOST_NAMED:
            waits[_MOST_NAMED - 1 : -1] = [f"{len(waits) - _MOST_NAMED:,} more such"]
        raise MatchError(f"deadlock: {'; '.join(waits)}")


def _step_at(place: Place) -> Any:
    return place[0].steps[place[1]]


def _numbers_before(progress: _Progress, position: int) -> tuple[int, ...]:
    return tuple([progress.numbers[earlier] for earlier in progress.dependencies[position]])


def _absent(parties: Mapping[Lane, list[int]], present: list[Place]) -> int:
    came = {progress.lane for progress, _ in present}
    return next(ranks[0] for lane, ranks in parties.items() if lane not in came)


def _too_few(rank: int, calls: int, what: str, channel: CallChannel) -> str:
    has = f"only {counted(calls, what)}" if calls else f"no {what}"
    if not channel.ranks.are_pairs:
        group = next(group for group in channel.ranks.groups if rank in group)
        return f"rank {rank} has {has} among {spell_ranks(group)}"
    pairs = channel.ranks.groups
    if what == "receive":
        peer = next(f"from rank {source}" for source, destination in pairs if destination == rank)
    else:
        peer = next(f"to rank {destination}" for source, destination in pairs if source == rank)
    return f"rank {rank} has {has} {peer} with tag {channel.tag!r}"


def _difference(one: Any, other: Any) -> str:
    labels = label_of(COLLECTIVE, one), label_of(COLLECTIVE, other)
    if labels[0] != labels[1]:
        return " against ".join(labels)
    if one.nbytes != other.nbytes:
        return f"{one.nbytes:,} bytes against {other.nbytes:,}"
    return f"{one!r} against {other!r}"
