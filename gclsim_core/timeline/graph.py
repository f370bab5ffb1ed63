"""A workload as a list of operations, each of which depends only on earlier ones."""

import math
import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import structs

from gclsim_core.errors import InputError
from gclsim_core.limits import check_limit, whole_number
from gclsim_core.names import shown
from gclsim_core.timeline.operations import (
    COLLECTIVE,
    COMPUTE,
    HOST,
    MAIN_STREAM,
    TRANSFER,
    WAIT,
    Entry,
    OperationKind,
    OperationLoop,
    RankGroups,
    WorkloadOperation,
)
from gclsim_core.timeline.prices import Communication, Members, Workable
from gclsim_core.units import counted, parse_quantity

__all__ = ["MAX_OPERATIONS", "MAX_RANKS", "After", "OperationGraph", "Ranks", "checked_cost"]

MAX_RANKS = 2**20
MAX_OPERATIONS = 20_000_000  # They take up to 1.2 kB each while they are simulated.
_MAX_PASSES = 2**53  # A float counts no further.

Ranks = RankGroups | Iterable[int] | int | None
After = Iterable[int] | int


class OperationGraph:
    """Operations on the streams of some ranks. Each method returns its operation's number, for `after`.

    Rank r has the `devices_per_rank` devices from r * devices_per_rank on.
    """

    def __init__(self, ranks: int, devices_per_rank: int = 1) -> None:
        self.ranks = whole_number("the number of ranks", ranks)
        check_limit(self.ranks, MAX_RANKS, "ranks", "use fewer")
        self.devices_per_rank = whole_number("the number of devices in a rank", devices_per_rank)
        self.operations: list[WorkloadOperation] = []
        self.loops: list[OperationLoop] = []
        """A loop is listed after those inside it."""
        self.passes_keep_apart = False
        """Set where different passes of a loop seldom meet on a link, to save unrolling long loops."""
        self.notes: list[str] = []
        """What whoever made the graph had to assume. A simulation repeats these."""
        self._overlaps: dict[tuple[RankGroups, RankGroups], tuple[int, ...]] = {}
        self._sets: dict[Any, RankGroups] = {}
        self._groups: dict[tuple[Members, bool], RankGroups] = {}

    def __len__(self) -> int:
        return len(self.operations)

    def __repr__(self) -> str:
        return f"<workload of {counted(len(self), 'operation')} on {counted(self.ranks, 'rank')}>"

    def compute(
        self,
        seconds: float | str | Workable,
        ranks: Ranks = None,
        *,
        after: After = (),
        stream: str = MAIN_STREAM,
        name: str = "",
        host: bool = False,
    ) -> int:
        """Have each of some ranks work on its own for a time.

        Parameters
        ----------
        seconds
            A number, or text such as "2 ms".
        ranks
            One rank or several. By default, all.
        after
            Earlier operations. A rank waits for its own part of each, or for all of it if it has none.
        stream
            A stream runs one operation at a time. Any name makes one.
        name
            For tables and traces.
        host
            Whether this is work on the CPU beside the device, which does not count as its compute.
        """
        kind = HOST if host else COMPUTE
        return self._add(kind, checked_cost(seconds), self.rank_set(ranks), stream, after, name)

    def join(
        self,
        communication: Communication,
        groups: RankGroups | Iterable[Iterable[int]],
        *,
        after: After = (),
        stream: str = MAIN_STREAM,
        name: str = "",
    ) -> int:
        """A collective in each of `groups`, which starts when all the members of that group are ready.

        If only some members have a part in a dependency, only they wait for it. The rest wait for them.
        """
        members = self.rank_groups(groups)
        number = self._add(COLLECTIVE, communication, members, stream, after, name)
        if entries := self._entries_of(self.operations[number]):
            self.operations[number] = structs.replace(self.operations[number], entries=entries)
        return number

    def transfer(
        self,
        communication: Communication,
        pairs: RankGroups | Iterable[Iterable[int]],
        *,
        after: After = (),
        stream: str = MAIN_STREAM,
        name: str = "",
    ) -> int:
        """A message for each (source, destination), which starts when its source is ready."""
        return self._add(TRANSFER, communication, self.rank_pairs(pairs), stream, after, name)

    def wait(self, ranks: Ranks = None, *, after: After = (), name: str = "") -> int:
        """An operation that takes no time, and so stands for all that it comes after."""
        return self._add(WAIT, 0.0, self.rank_set(ranks), "", after, name)

    @contextmanager
    def repeat(self, passes: int) -> Iterator[None]:
        """Run the operations that are added within the block `passes` times. They are stored once.

        Each rank finishes all that it was given before it starts a pass, and before it leaves the loop.
        It does not wait for the other ranks, so the passes of a pipeline overlap.
        """
        passes = whole_number("the number of passes", passes)
        check_limit(passes, _MAX_PASSES, "passes", "use fewer")
        first = len(self.operations)
        yield
        if len(self.operations) > first:
            self.loops.append(OperationLoop(first, len(self.operations), passes))

    def rank_set(self, ranks: Ranks) -> RankGroups:
        """Some ranks, checked once, to pass as `ranks` many times."""
        if type(ranks) is int and ranks in self._sets:
            return self._sets[ranks]
        if isinstance(ranks, RankGroups):
            return ranks
        key: Any = range(self.ranks) if ranks is None else ranks
        try:
            if isinstance(key, Iterable) and not isinstance(key, range):
                key = tuple(key)
            known = self._sets.get(key)
        except TypeError:
            raise InputError(f"ranks are a whole number or a list of them, not {shown(ranks)}") from None
        if known is None:
            known = self._sets[key] = self.rank_groups([key if isinstance(key, Iterable) else [key]])
        return known

    def rank_groups(self, groups: RankGroups | Iterable[Iterable[int]]) -> RankGroups:
        """Groups with no rank in common, checked once, to pass as `groups` many times."""
        return self._checked(groups, are_pairs=False)

    def rank_pairs(self, pairs: RankGroups | Iterable[Iterable[int]]) -> RankGroups:
        """(source, destination) pairs with distinct sources, checked once, to pass as `pairs` many times."""
        return self._checked(pairs, are_pairs=True)

    def _checked(self, given: RankGroups | Iterable[Iterable[int]], are_pairs: bool) -> RankGroups:
        if isinstance(given, RankGroups):
            if given.are_pairs == are_pairs:
                return given
            given = given.groups
        try:
            groups = tuple(map(tuple, given))
            if known := self._groups.get((groups, are_pairs)):
                return known
            groups = tuple([tuple(map(operator.index, group)) for group in groups])
        except TypeError:
            raise InputError(
                f"ranks must be whole numbers, in a list for each group, not {shown(given)}"
            ) from None
        if not groups or not all(groups):
            raise InputError("an operation needs at least one rank")
        if are_pairs and any(len(pair) != 2 for pair in groups):
            raise InputError("a transfer takes (source, destination) pairs")
        for rank in (min(map(min, groups)), max(map(max, groups))):
            if not 0 <= rank < self.ranks:
                raise InputError(f"there is no rank {shown(rank)}; the ranks are 0 to {self.ranks - 1}")
        made = RankGroups(groups, are_pairs)
        starters = made.starters
        if len(set(starters)) < len(starters):
            twice = Counter(starters).most_common(1)[0][0]
            raise InputError(f"rank {twice} {'sends' if are_pairs else 'is listed'} twice in one operation")
        self._groups[groups, are_pairs] = made
        return made

    def _entries_of(self, collective: WorkloadOperation) -> tuple[Entry, ...]:
        """An entry for each set of members that wait for the same, or none if all of them do."""
        common: list[int] = []
        own: dict[int, list[int]] = {}
        for earlier in collective.after:
            some = self._some_of(collective.ranks, self.operations[earlier].ranks)
            for rank in some:
                own.setdefault(rank, []).append(earlier)
            if not some:
                common.append(earlier)
        if not own:
            return ()
        alike: dict[tuple[int, ...], list[int]] = {}
        for rank in collective.ranks.starters:
            alike.setdefault((*common, *own.get(rank, ())), []).append(rank)
        return tuple(Entry(self.rank_set(ranks), collective.stream, after) for after, ranks in alike.items())

    def _some_of(self, members: RankGroups, others: RankGroups) -> Iterable[int]:
        """The members that are among the others, or nobody if all of them are."""
        if (some := self._overlaps.get((members, others))) is None:
            shared = members.everyone & others.everyone
            some = self._overlaps[members, others] = tuple(shared) if shared != members.everyone else ()
        return some

    def _add(
        self, kind: OperationKind, cost: Any, ranks: RankGroups, stream: str, after: After, name: str
    ) -> int:
        number = len(self.operations)
        if number == MAX_OPERATIONS:
            check_limit(number + 1, MAX_OPERATIONS, "operations", "put what repeats in a loop")
        try:
            earlier = tuple(map(operator.index, after if hasattr(after, "__iter__") else [after]))
        except TypeError:
            raise InputError(f"after takes what earlier operations returned, not {shown(after)}") from None
        for one in earlier:
            if not 0 <= one < number:
                raise InputError(f"after names operation {shown(one)}, which this workload does not have yet")
        self.operations.append(WorkloadOperation(kind, cost, ranks, str(stream), earlier, str(name)))
        return number


def checked_cost(seconds: float | str | Workable) -> float | Workable:
    """The cost of a compute, as a float or as a description that gives one."""
    if type(seconds) is not float:
        if hasattr(seconds, "seconds_on"):
            return seconds
        seconds = parse_quantity(seconds, "s")
    if not 0 <= seconds < math.inf:
        raise InputError(f"a time must be finite and not negative, but it is {seconds!r}")
    return seconds
