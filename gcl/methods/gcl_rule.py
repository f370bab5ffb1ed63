"""GCL's own choice of method, so that a prediction says what GCL would do.

The rule and its limits are those of PopLibs' replicated collectives (January 2021), GCL's public ancestor.
"""

from gcl.collectives.declarations import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    BROADCAST,
    REDUCE_SCATTER,
    Collective,
)
from gcl.groups.layout import Layout
from gcl.methods.bidirectional_ring_pair import BidirectionalRingPair
from gcl.methods.broadcast import Broadcast
from gcl.methods.clockwise_ring import ClockwiseRing
from gcl.methods.drop_off import DropOff
from gcl.methods.meet_in_middle_ring import MeetInMiddleRing
from gcl.methods.method import Method, SplitAllReduce
from gcl.methods.quad_directional_ring import QuadDirectionalRing
from gcl.methods.single_step import SingleStep
from gcl.methods.two_level import TwoLevel
from gclsim_core.units import ceil_div

__all__ = ["GCL_COLLECTIVES", "Chosen", "gcl_choice"]

Chosen = tuple[Method, str]
"""A method, and why it was chosen."""

GCL_COLLECTIVES = (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL, BROADCAST)
MEET_IN_MIDDLE_BELOW = {4: 1_245_184, 8: 4_980_736, 16: 39_845_888}
"""For groups of up to so many ranks, the bytes of a reduce-scatter's input. An all-gather's limit is half."""
BARLEY_TWIST_BELOW = 196_608
"""Bytes of one shard. On a barley twist, meet-in-the-middle is used below this size."""


def gcl_choice(collective: Collective, layout: Layout, size: int, max_broadcast: int) -> Chosen:
    """GCL's method for an array of `size` bytes. `max_broadcast` is the option syncful.maxBroadcastSize."""
    per_rack = layout.per_rack
    if not collective.sharded and layout.stride == 1 and layout.ranks * size <= max_broadcast:
        method = TwoLevel.of(Broadcast(), Broadcast()) if per_rack else Broadcast()
        return (
            method,
            f"{layout.ranks} ranks x {size:,} bytes is within syncful.maxBroadcastSize, {max_broadcast:,}",
        )
    if per_rack is None:
        return _one_phase(collective, layout, size)
    rack, counterparts = layout.by_rack
    crossing = size if collective.transposes or collective.rooted else ceil_div(size, per_rack)
    inner, why_inner = _one_phase(collective, rack, size)
    outer, why_outer = _one_phase(collective, counterparts, crossing)
    return TwoLevel.of(inner, outer), f"within racks, {why_inner}; across racks, {why_outer}"


def _one_phase(collective: Collective, layout: Layout, size: int) -> Chosen:
    if collective.transposes:
        if layout.reach == layout.ranks:
            return SingleStep(), "every rank is within reach of every other"
        return DropOff(), "some ranks are out of one another's reach"
    if not collective.sums_for_all:
        return _ring(collective, layout, size)
    scatter, why_scatter = _ring(REDUCE_SCATTER, layout, size)
    gather, why_gather = _ring(ALL_GATHER, layout, size)
    why = why_scatter if why_scatter == why_gather else f"{why_scatter}, and {why_gather}"
    return scatter if scatter == gather else SplitAllReduce(scatter, gather), why


def _ring(collective: Collective, layout: Layout, size: int) -> Chosen:
    n = layout.ranks
    ladder = layout.placement.system.ladder
    scatters = collective.scatters
    given = ceil_div(size, n) if collective.gathers else size

    def by_size(limit: int, large: Method) -> Chosen:
        method, side = (MeetInMiddleRing(), "below") if given < limit else (large, "not below")
        return method, f"the {collective.label}'s {given:,} input bytes are {side} GCL's limit of {limit:,}"

    if layout.name == "barley-twist":
        return by_size(BARLEY_TWIST_BELOW * (n if scatters else 1), QuadDirectionalRing())
    if ladder and layout.crosses_racks and layout.closed and ladder.gateways == "looped" and n > 2:
        return BidirectionalRingPair(), "a loop of racks has a GW-Link each way, and this loads both alike"
    if ladder and layout.placement.ipus_per_replica > 1 and not layout.crosses_racks:
        if ladder.torus:
            return MeetInMiddleRing(), "replicas of several IPUs lie on a torus"
        return ClockwiseRing(), "replicas of several IPUs lie on a mesh"
    if n <= 2:
        return ClockwiseRing(), "a ring of two ranks or fewer has only one direction"
    for most, limit in MEET_IN_MIDDLE_BELOW.items():
        if n <= most:
            return by_size(limit if scatters else limit // 2, BidirectionalRingPair())
    return MeetInMiddleRing(), "the ring has more than 16 ranks"
