"""The search behind `fastest`: which methods to time, and in what order."""

from dataclasses import replace
from math import inf
from typing import Protocol

import numpy as np

import topology
from gcl.bounds.bound import Bound
from gcl.calls.call import Call
from gcl.collectives.declarations import ALL_GATHER
from gcl.groups.connectivity import can_pin
from gcl.methods import Method
from gcl.methods.broadcast import Broadcast
from gcl.methods.direct import Direct
from gcl.methods.gcl_rule import Chosen
from gcl.methods.least_latency import LeastLatency
from gcl.methods.meet_in_middle_ring import MeetInMiddleRing
from gcl.methods.striped_broadcast import StripedBroadcast
from gcl.methods.synthesized import Synthesized
from gcl.methods.tree import Tree
from gcl.methods.two_level import TwoLevel
from gcl.planning.search import Search
from gclsim_core.limits import TooLargeError
from topology import OutOfReachError

__all__ = ["NEAR_THE_BOUND", "BoundOf", "fastest", "quickest_by_hand"]

NEAR_THE_BOUND = 1.05
"""A time within this factor of the lower bound leaves too little for more searching to gain."""
_LATENCIES_TO_PIPELINE = 40
"""How many times its floor on latency an all-reduce's floor on bandwidth must be, on a stock POD of several
racks, before a schedule is searched for. On each such POD the search loses up to 48, and first wins near 100.
"""

# Past these, no schedule is searched for.
_MOST_RANKS = 512
_MOST_RANKS_IN_AN_ALL_TO_ALL = 256
_MOST_DEVICES = 4096
# Past these, routes of least latency are not tried.
_MOST_RANKS_PINNED = 64
_MOST_LINKS_PINNED = 1024


class BoundOf(Protocol):
    """The planner's `bound`."""

    def __call__(self, call: Call, *, searching: bool = True) -> Bound: ...


def fastest(call: Call, search: Search, auto: Method, bound: BoundOf) -> Chosen:
    """The quickest method that can be found. `auto` is the choice of that rule, and it wins any tie."""
    best = quickest_by_hand(call, search, auto)
    synthesized = Synthesized().for_size(call.wire_size)
    if why := _why_not_synthesize(call, search, best, bound):
        search.pass_over(synthesized, why)
    else:
        best = search.quickest([best, synthesized])
    if not search.untried:
        return best, "it is the quickest of all the methods, by the timing model"
    untried = ", ".join(f"{name} ({why})" for name, why in search.untried.items())
    return best, f"it is the quickest of the methods tried, by the timing model; not fully tried: {untried}"


def quickest_by_hand(call: Call, search: Search, auto: Method) -> Method:
    """The quickest of the methods that need no search for a schedule."""
    candidates = [auto, *search.candidates()]
    best = search.quickest(candidates)
    if phased := [method for method in candidates if type(method) is TwoLevel]:
        best = search.quickest([best, _phase_by_phase(search, search.quickest(phased))])
    if _routes_may_be_long(call):
        few_steps = search.worth_trying([best, Direct(), Broadcast()], search.collective, search.layout)
        best = search.quickest([best, *map(LeastLatency, few_steps)])
    return best


def _routes_may_be_long(call: Call) -> bool:
    """Whether a small group could pin routes of less latency than its usual ones."""
    system, links = call.system, call.system.links
    is_small = call.groups.size <= _MOST_RANKS_PINNED and len(links) <= _MOST_LINKS_PINNED
    is_uneven = links.rate.size > 0 and (np.ptp(links.latency) > 0 or links.rate.min() < links.rate.max())
    return bool(is_small and is_uneven and can_pin(call.membership) and system.forwards.all())


def _why_not_synthesize(call: Call, search: Search, best: Method, bound: BoundOf) -> str | None:
    """The reason not to search for a schedule, if there is one. The cheap tests come first.

    Adding a slow link to a system makes none of them start to hold, so it cannot make the answer worse.
    """
    most_ranks = _MOST_RANKS_IN_AN_ALL_TO_ALL if call.collective.transposes else _MOST_RANKS
    if call.groups.size > most_ranks or call.system.num_ipus > _MOST_DEVICES:
        return "too slow to search for at this size"
    if call.counts is not None:
        return "it is made for equal shards"
    empty = bound(call.with_size(0, call.tensors[0].dtype), searching=False) if call.tensors else Bound()
    links = call.system.links
    if call.wire_size <= 2 * empty.latency * links.rate[links.rate < inf].max(initial=0):
        return "latency rules at this size"
    try:
        seconds = search.seconds_by(best) + empty.wait
    except (TooLargeError, OutOfReachError):
        return None
    if _is_all_reduce_on_stock_racks(call) and (
        bound(call, searching=False).bandwidth < _LATENCIES_TO_PIPELINE * empty.latency
    ):
        return "on this POD it gains only for larger arrays"
    for searching in (False, True):
        if seconds <= NEAR_THE_BOUND * bound(call, searching=searching).seconds:
            return f"this is within {NEAR_THE_BOUND - 1:.0%} of the lower bound"
    return None


def _is_all_reduce_on_stock_racks(call: Call) -> bool:
    """Whether it is among all the IPUs of an unchanged, named POD. The hand-written methods are for those."""
    system = call.system
    has_racks = system.ladder is not None and system.ladder.racks > 1
    has_all_ipus = call.groups.size == system.num_ipus
    if not (call.collective.sums_for_all and has_racks and has_all_ipus):
        return False
    return system.name in topology.system_names() and system == topology.system(system.name)


def _phase_by_phase(search: Search, best: TwoLevel) -> TwoLevel:
    """Phases follow one another, so each can be chosen alone: first across racks, then within them."""
    collective = search.collective
    rack, counterparts = best.split(search.layout)
    outers = search.phase_candidates(collective, counterparts)
    # A ring stands in within a POD's racks while the outer phase is chosen, since it has few pairs to time.
    ringed = replace(best, inner=MeetInMiddleRing())
    trial = ringed if search.layout.per_rack and collective.reduces and ringed.serves(collective) else best
    outer = search.quickest([trial, *(replace(trial, outer=each) for each in outers)]).outer
    best = search.quickest([best, replace(best, outer=outer)])
    within = [TwoLevel.of(each, best.outer) for each in search.phase_candidates(collective, rack)]
    if collective.sums_for_all:
        within += [replace(each, shares=False) for each in within if each.shares]
    best = search.quickest([best, *within])

    # A tree stands in for the first phase while the other two are chosen, since it has few steps to time.
    striped = StripedBroadcast(Tree(), best.outer)
    if not striped.serves(collective):
        return best
    striped = search.quickest([striped, *(replace(striped, outer=each) for each in outers)])
    gathers = search.phase_candidates(ALL_GATHER, rack)
    striped = search.quickest([striped, *(replace(striped, stripes=each) for each in gathers)])
    return search.quickest([best, replace(striped, inner=best.inner)])
