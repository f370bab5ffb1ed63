"""Joining the ranks' programs into one graph. Loops that line up from rank to rank stay loops."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from gclsim_core.garbage import without_garbage_collection
from gclsim_core.limits import check_limit
from gclsim_core.timeline.channels import CallChannel, Lane, MatchError, Naming, default_naming
from gclsim_core.timeline.graph import MAX_OPERATIONS, OperationGraph
from gclsim_core.timeline.listing import list_operations
from gclsim_core.timeline.operations import COLLECTIVE, RankGroups
from gclsim_core.timeline.programs import ProgramLoop, ProgramStep, RankProgram

__all__ = ["MatchError", "match"]

_MOST_PEELS = 16  # Loops that are still out of step after losing so many passes are unrolled whole.
_FENCE = None  # In a queue, where a pass of an unrolled loop starts or ends.

Graph = TypeVar("Graph", bound=OperationGraph)
Item = ProgramStep | ProgramLoop | None


def match(
    programs: Sequence[RankProgram],
    devices_per_rank: int = 1,
    *,
    naming: Naming = default_naming,
    holding_streams: bool = False,
    into: Callable[[int, int], Graph] = OperationGraph,  # type: ignore[assignment]
) -> Graph:
    """The graph of one program for each rank. Ranks with equal programs share their operations.

    Parameters
    ----------
    naming
        Says which step of which rank, in an error.
    holding_streams
        Whether a collective that is waiting for its members keeps later work off its stream, so that
        ranks that list two collectives on one stream in different orders are in deadlock.
    into
        The class of graph to make.

    Raises
    ------
    MatchError
        For a deadlock, a call that some member never makes, or members that disagree.
    """
    graph = into(len(programs), devices_per_rank)
    with without_garbage_collection():
        matcher = _Matcher(graph, programs, naming, holding_streams)
        matcher.add([lane.program for lane in matcher.lanes])
    return graph


class _Matcher:
    def __init__(
        self, graph: OperationGraph, programs: Sequence[RankProgram], naming: Naming, holding_streams: bool
    ) -> None:
        self._graph = graph
        self._naming = naming
        self._holding_streams = holding_streams
        self._checked: dict[tuple[int, bool], RankGroups] = {}
        self._channels: dict[tuple[RankGroups, Hashable], CallChannel] = {}
        by_identity: dict[int, list[int]] = {}
        for rank, program in enumerate(programs):
            by_identity.setdefault(id(program), []).append(rank)
        by_value: dict[RankProgram, list[int]] = {}
        for ranks in by_identity.values():
            by_value.setdefault(self._with_channels(programs[ranks[0]]), []).extend(ranks)
        self.lanes = [Lane(graph.rank_set(sorted(ranks)), program) for program, ranks in by_value.items()]
        lane_of = {rank: lane for lane in self.lanes for rank in lane.ranks.starters}
        parties: dict[RankGroups, Any] = {}
        for channel in self._channels.values():
            if channel.ranks not in parties:
                parties[channel.ranks] = CallChannel.parties_of(channel.ranks, lane_of)
            channel.starters, channel.receivers = parties[channel.ranks]

    def add(self, programs: Sequence[RankProgram]) -> None:
        """Add a program for each lane, which together leave no call unanswered.

        Loops stay loops if the lanes reach them with all their calls answered, and answer each other's in
        every pass. Otherwise a pass is *peeled* off the front of some, to see whether that lines them up.
        """
        queues: dict[Lane, deque[Item]] = dict(zip(self.lanes, map(deque, programs), strict=True))
        peels = 0
        while loops := self._advance_to_loops(queues):
            behind = _behind({lane: lane.uses for lane in self.lanes if lane.uses})
            if behind or _behind({lane: _uses_in(loop.body) for lane, loop in loops.items()}):
                peels += 1
                for lane in [lane for lane in loops if lane in behind] or loops:
                    self._unroll(queues[lane], 1 if peels <= _MOST_PEELS else loops[lane].passes)
                continue
            peels = 0
            self._list_pending()
            passes = min(loop.passes for loop in loops.values())
            with self._graph.repeat(passes):
                self.add([loops[lane].body if lane in loops else () for lane in self.lanes])
            for lane in loops:
                _take_passes(queues[lane], passes)
        self._list_pending()

    def _advance_to_loops(self, queues: dict[Lane, deque[Item]]) -> dict[Lane, ProgramLoop]:
        """Give each lane its steps up to its next loop, and return those loops."""
        loops = {}
        for lane, queue in queues.items():
            while queue:
                item = queue[0]
                if isinstance(item, ProgramLoop):
                    loops[lane] = item
                    break
                queue.popleft()
                if item is _FENCE:
                    lane.fence()
                else:
                    lane.append(item)
        return loops

    def _unroll(self, queue: deque[Item], passes: int) -> None:
        body = _take_passes(queue, passes)
        pending = sum(len(lane.steps) for lane in self.lanes) if passes > 1 else 0
        advice = "the ranks' loops do not line up, so they are unrolled"
        check_limit(len(self._graph) + pending + passes * len(body), MAX_OPERATIONS, "operations", advice)
        queue.appendleft(_FENCE)
        queue.extendleft([*reversed(body), _FENCE] * passes)

    def _list_pending(self) -> None:
        list_operations(self._graph, self.lanes, self._naming, self._holding_streams)
        for lane in self.lanes:
            lane.clear()

    def _with_channels(self, program: RankProgram) -> RankProgram:
        """The program with a `CallChannel` in place of each step's groups, which are slow to hash."""
        items: list[ProgramStep | ProgramLoop] = []
        for item in program:
            if isinstance(item, ProgramLoop):
                items.append(ProgramLoop(item.passes, self._with_channels(item.body)))
            elif item.groups:
                items.append(ProgramStep(item.kind, item.cost, self._channel_of(item), *item[3:]))
            else:
                items.append(item)
        return tuple(items)

    def _channel_of(self, step: ProgramStep) -> Any:
        are_pairs = step.kind is not COLLECTIVE
        if (ranks := self._checked.get((id(step.groups), are_pairs))) is None:
            check = self._graph.rank_pairs if are_pairs else self._graph.rank_groups
            ranks = self._checked[id(step.groups), are_pairs] = check(step.groups)
        if (channel := self._channels.get((ranks, step.tag))) is None:
            channel = self._channels[ranks, step.tag] = CallChannel(ranks, step.tag)
        return channel


def _take_passes(queue: deque[Item], passes: int) -> RankProgram:
    """Take passes off the loop at the head of a queue, and give its body."""
    loop = queue.popleft()
    assert isinstance(loop, ProgramLoop)
    if loop.passes > passes:
        queue.appendleft(ProgramLoop(loop.passes - passes, loop.body))
    return loop.body


def _uses_in(program: RankProgram) -> Counter[Any]:
    uses: Counter[Any] = Counter()
    for item in program:
        if isinstance(item, ProgramLoop):
            uses.update({use: count * item.passes for use, count in _uses_in(item.body).items()})
        elif item.groups:
            uses[item.groups, item.kind] += 1
    return uses


def _behind(uses: dict[Lane, Counter[Any]]) -> set[Lane]:
    """The lanes that have made fewer calls on some channel than another lane has."""
    behind: set[Lane] = set()
    nothing: Counter[Any] = Counter()
    for channel in {channel for counts in uses.values() for channel, _ in counts}:
        calls = [(lane, uses.get(lane, nothing)[channel, kind]) for lane, kind in channel.roles()]
        most = max(count for _, count in calls)
        behind.update(lane for lane, count in calls if count < most)
    return behind
