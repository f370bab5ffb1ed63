"""`synthesize`: a schedule made for one collective, size and system."""

from collections.abc import Callable, Sequence
from math import inf

from numpy.typing import DTypeLike

from gcl.calls.call import Call
from gcl.collectives.declarations import Collective
from gcl.groups.comm_group import CommGroup
from gcl.groups.placement import SystemLike
from gcl.methods import Method
from gcl.methods.custom import CustomSchedule
from gcl.methods.synthesized import ByteCount, Synthesized
from gcl.planning.auto import auto
from gcl.planning.fastest import NEAR_THE_BOUND, quickest_by_hand
from gcl.planning.planner import PLANNER
from gcl.schedules.schedule import Schedule
from gcl.schedules.verify import verify
from gclsim_core.limits import TooLargeError

__all__ = ["DEFAULT_EFFORT", "synthesize"]

DEFAULT_EFFORT = 4
# Up to this many ranks, a search's result is compared with every hand-written method. Past that, on
# systems other than PODs, it is compared with `auto` alone.
_MOST_RANKS_COMPARED = 256
_NO_ROOM = 1.03  # On a larger group, a search does not beat a method that is within this factor of the bound.


def synthesize(
    collective: Collective | str,
    size: int | str,
    system: SystemLike = None,
    *,
    dtype: DTypeLike = "float32",
    group: CommGroup | str | None = None,
    root: int = 0,
    replicas: int | None = None,
    ipus_per_replica: int = 1,
    ranks: Sequence[int] | None = None,
    effort: int = DEFAULT_EFFORT,
    progress: Callable[[str], None] | None = None,
) -> Schedule:
    """Search for the quickest schedule for a collective. The same question always gives the same schedule.

    Parameters
    ----------
    size
        The bytes of the whole array, as for `predict`. The schedule runs at any size, and is best near this.
    effort
        How much work the search may do, from 1 to 64. Each unit takes about a second or less.
    progress
        A function, such as `print`, that is given a line of text after each trial.
    collective, system, dtype, group, root, replicas, ipus_per_replica, ranks
        As for `predict`. All the groups run the one schedule.

    Returns
    -------
    A verified schedule, which goes wherever a method does. Where the search loses to a hand-written method,
    as it can at small sizes, this is that method's schedule. Its `name` says which.

    Raises
    ------
    InputError
        If an argument does not suit the collective or the system.
    TooLargeError
        For groups of over 2,048 ranks, or 322 in an all-to-all.

    Examples
    --------
    >>> schedule = gcl.synthesize("all_reduce", "256MiB", "pod16")
    >>> schedule.name
    'synthesized(size=256MiB,effort=4)'
    >>> seconds = gcl.predict("all_reduce", "256MiB", "pod16", method=schedule).seconds
    >>> seconds / gcl.lower_bound("all_reduce", "256MiB", "pod16").seconds < 1.22
    True
    """
    call = Call.of(
        collective,
        system=system,
        replicas=replicas,
        ipus_per_replica=ipus_per_replica,
        ranks=ranks,
        group=group,
        root=root,
        method="auto",
    ).with_size(size, dtype)
    method = Synthesized(ByteCount(max(call.size, 1)), effort)
    schedule = _quickest(call, method, progress)
    verify(schedule)
    return schedule


def _quickest(call: Call, method: Synthesized, progress: Callable[[str], None] | None) -> Schedule:
    """The schedule that `method` finds, or a hand-written method's if that is quicker."""
    search = PLANNER.search(call, moves_data=True)
    by_hand, _ = auto(call, search)
    least = PLANNER.bound(call, searching=False).seconds
    is_large = call.groups.size > _MOST_RANKS_COMPARED
    is_one_group = call.groups.size == call.groups.replicas

    def seconds_by(method: Method) -> float:
        try:
            return search.seconds_by(method)
        except TooLargeError:
            return inf

    def schedule_of(method: Method) -> Schedule:
        return PLANNER.time(call.by(method)).plan.group_schedule

    if is_large and is_one_group and seconds_by(by_hand) <= _NO_ROOM * least:
        return schedule_of(by_hand)
    found = PLANNER.synthesis(call, method, progress)
    seconds = seconds_by(method)
    if seconds > NEAR_THE_BOUND * least and (call.system.ladder or not is_large):
        if progress:
            progress("comparing with the hand-written methods")
        by_hand = quickest_by_hand(call, search, by_hand)
    if seconds_by(by_hand) >= seconds:
        return found
    # Groups that lie differently have a schedule each, and the first group's may not suit the others.
    rival = schedule_of(by_hand)
    return rival if is_one_group or seconds_by(CustomSchedule.of(rival)) < seconds else found
