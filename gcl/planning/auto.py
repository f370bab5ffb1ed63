"""`auto`: the method that the machine's own library would take.

On a POD that is GCL's rule. Elsewhere it is the quickest of the standard methods, as far as a short search
can tell. The DGX presets run NCCL, which has only rings for some collectives.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from gcl.calls.call import Call
from gcl.collectives.declarations import Collective
from gcl.groups.layout import Layout
from gcl.methods.bidirectional_ring_pair import BidirectionalRingPair
from gcl.methods.broadcast import Broadcast
from gcl.methods.by_level import ByDimension, ByLevel
from gcl.methods.clockwise_ring import ClockwiseRing
from gcl.methods.direct import Direct
from gcl.methods.double_tree import DoubleTree
from gcl.methods.drop_off import DropOff
from gcl.methods.gcl_rule import GCL_COLLECTIVES, Chosen, gcl_choice
from gcl.methods.halving_doubling import HalvingDoubling
from gcl.methods.meet_in_middle_ring import MeetInMiddleRing
from gcl.methods.method import Method
from gcl.methods.multi_ring import MultiRing
from gcl.methods.pipelined_broadcast import PipelinedBroadcast
from gcl.methods.rail_local import RailLocal
from gcl.methods.single_step import SingleStep
from gcl.methods.tree import Tree
from gcl.methods.two_level import TwoLevel
from gcl.planning.search import Search
from topology import ClusterWiring, System

__all__ = ["auto"]

_MOST_TRIED_IN_FULL = 512
"""With more replicas than this, only the methods and the tunings that are likely to win are timed."""
_MOST_UNEVEN_IN_FULL = 32
"""The same, for the ranks of an all-to-all with uneven shards."""
_MOST_DIRECT_PAIRS = 2**14
"""With more pairs of ranks than this, no library reduces or gathers by sending straight to everyone."""
_MOST_PIECES = 256
"""The most pieces into which a pipelined broadcast is cut."""
_MOST_PIECES_IN_ALL = 2**21
"""The pieces times the replicas, on a POD. A pipeline of more takes seconds to time."""
_MOST_IN_ONE_RING = 2048
"""Ranks that fill a POD's racks unevenly. A ring of more takes seconds to plan, and a tree comes close."""
_MOST_CHAIN_HOPS = 2**11
"""The most hops, in all its rings together, for which a pipelined broadcast is tried."""


def auto(call: Call, search: Search) -> Chosen:
    """The method for a call, and why."""
    collective, layout = call.collective, search.layout
    if _nccl_has_only_rings(collective, layout):
        return MultiRing(), f"across nodes of several GPUs, NCCL's {collective.label} is a ring for each NIC"
    if not call.system.ladder:
        standard = _all_to_alls(call, search) if collective.transposes else _standard(call, layout)
        usable = _usable(standard, collective, layout) or [_last_resort(layout)]
        best = search.quickest(_shortlist(usable, search))
        return best, "it is the quickest of the standard ring, tree and per-level methods"
    if collective in GCL_COLLECTIVES:
        return gcl_choice(collective, layout, call.wire_size, call.settings.max_broadcast_size)
    methods = Broadcast, MeetInMiddleRing, PipelinedBroadcast, Tree
    tunings = [each for method in methods for each in search.tunings(method)]
    if not layout.per_rack and layout.ranks > _MOST_IN_ONE_RING:
        tunings = [Broadcast(), *(Tree(pieces=pieces) for pieces in (16, 64, 256))]
    tunings = [each for each in tunings if _pieces(each) * layout.placement.replicas <= _MOST_PIECES_IN_ALL]
    best = search.quickest(search.worth_trying(tunings, collective, layout) or tunings[:1])
    why = f"GCL has no {collective.label}, and this is the quickest of sending directly, a ring and a tree"
    return best, why


def _pieces(method: Method) -> int:
    """How many pieces a method cuts a tensor into, within a rack."""
    return getattr(method.inner if isinstance(method, TwoLevel) else method, "pieces", 1)


def _nccl_has_only_rings(collective: Collective, layout: Layout) -> bool:
    wiring = layout.placement.system.wiring
    is_half_an_all_reduce = (collective.gathers or collective.scatters) and not collective.rooted
    if not (is_half_an_all_reduce and isinstance(wiring, ClusterWiring) and wiring.preset):
        return False
    nodes = len(np.unique(layout.devices // wiring.devices_per_node))
    return 1 < nodes < layout.ranks


def _last_resort(layout: Layout) -> Method:
    """The method for an all-to-all on one long level, where every method is slow to plan."""
    return SingleStep() if _is_switched(layout) else DropOff()


def _usable(methods: Iterable[Method], collective: Collective, layout: Layout) -> list[Method]:
    return [each for each in methods if each.serves(collective) and each.worth_trying(collective, layout)]


def _shortlist(methods: list[Method], search: Search) -> list[Method]:
    """For an uneven all-to-all, each method in its fewest pieces, and the quickest if it were even.

    Uneven shards are followed piece by piece, anew for every call, so many pieces are slow to time. They
    seldom win here. In an all-gather they do, since one large shard makes it a broadcast.
    """
    is_large_all_to_all = search.collective.transposes and search.layout.ranks > _MOST_UNEVEN_IN_FULL
    if search.if_even is None or not is_large_all_to_all:
        return methods
    fewest: dict[type[Method], int] = {}
    for each in sorted(methods, key=_pieces):
        fewest.setdefault(type(each), _pieces(each))
    best_if_even = search.if_even.quickest(methods)
    return [each for each in methods if _pieces(each) == fewest[type(each)] or each == best_if_even]


def _standard(call: Call, layout: Layout) -> Iterator[Method]:
    """The standard methods for anything but an all-to-all. The simplest come first, and so win a tie."""
    collective, size = call.collective, call.wire_size
    if not (collective.rooted and collective.sharded):
        if len(layout.axes) == 1 or _is_small(layout):  # Otherwise their hops take longer than the levels do.
            yield from _chains(layout, size) if collective.rooted else _rings(layout)
        yield Tree()
        if _is_switched(layout) and (collective.rooted or len(layout.axes) == 1 or _is_small(layout)):
            yield from _tunings(DoubleTree, collective, layout, size)
            if collective.rooted and not _is_small(layout):
                return
    if collective.rooted or layout.ranks * layout.placement.replicas <= _MOST_DIRECT_PAIRS:
        yield Direct()
    yield from _levelled(collective, layout, size)


def _is_small(layout: Layout) -> bool:
    return layout.placement.replicas <= _MOST_TRIED_IN_FULL


def _is_switched(layout: Layout) -> bool:
    return all(axis.is_switched for axis in layout.axes)


def _all_to_alls(call: Call, search: Search) -> Iterator[Method]:
    """A large system times only the likeliest: NCCL's way across rails, and otherwise the direct one."""
    collective, layout, size = call.collective, search.layout, call.wire_size
    at_once = _tunings(RailLocal, collective, layout, size) if _is_switched(layout) else []
    changes_rails = isinstance(call.system.wiring, ClusterWiring) and at_once and not layout.is_tree
    if _is_small(layout) or not changes_rails:
        at_once.insert(0, Direct())
    usable = _usable(at_once, collective, layout)
    if _is_small(layout):  # Asking times each, so uneven shards are left for the shortlist.
        at_once = list(filter((search.if_even or search).can_plan, usable))
    else:
        at_once = list(islice(filter(search.can_plan, usable), 1))
    yield from at_once
    if not at_once or _is_small(layout):
        yield from _levelled(collective, layout, size)


def _rings(layout: Layout) -> Iterator[Method]:
    shapes = [axis.shape for axis in layout.axes]
    if shapes == ["switch"]:
        yield from (ClockwiseRing(), HalvingDoubling())
        if layout.uneven_nodes:
            yield MultiRing()
        return
    yield from (MeetInMiddleRing(), BidirectionalRingPair())
    if shapes != ["ring"]:
        yield MultiRing()


def _chains(layout: Layout, size: int) -> Iterator[Method]:
    """Broadcasts that are pipelined round one ring, or round several."""
    for ring in (MeetInMiddleRing(), MultiRing()):
        rings = ring.arms(layout)[0].parts
        if layout.ranks * rings <= _MOST_CHAIN_HOPS:
            pieces = min(_ideal_pieces(layout, size * layout.ranks / rings), _MOST_PIECES)
            yield PipelinedBroadcast(ring, 2 ** round(math.log2(pieces)))


def _levelled(collective: Collective, layout: Layout, size: int) -> Iterator[Method]:
    is_grid = ByDimension.suits(collective, layout)
    if is_grid:
        yield from _tunings(ByDimension, collective, layout, size)
    if not is_grid or _has_mixed_rates(layout) or (collective.transposes and not layout.only_timed):
        yield from _tunings(ByLevel, collective, layout, size)


def _has_mixed_rates(layout: Layout) -> bool:
    return len(_as_built(layout).links.rate_edges) > 2


def _tunings(method: type[Method], collective: Collective, layout: Layout, size: int) -> list[Method]:
    """A method's variants with about the right number of pieces. On a large system, only the likeliest."""
    variants = method.variants(collective, layout) if method.suits(collective, layout) else []
    variants = [each for each in variants if each.worth_trying(collective, layout)]
    if not _is_small(layout):
        variants = [each for each in variants if not getattr(each, "direct", False)]
    counts = sorted({getattr(each, "pieces", 1) for each in variants})
    tried = 3 if _is_small(layout) else 1
    if len(counts) > tried:
        ideal = _ideal_pieces(layout, size)
        counts.sort(key=lambda pieces: abs(math.log(pieces / ideal)))
    return [each for each in variants if getattr(each, "pieces", 1) in counts[:tried]]


def _ideal_pieces(layout: Layout, size: float) -> float:
    """A pipeline of p pieces wastes p latencies and 1 / p of its time, which is least at this p."""
    system, devices = _as_built(layout), layout.devices
    near, far = (system.exchange(devices[0], devices[peer % len(devices)], size) for peer in (1, -1))
    latency = far.fixed + far.latency + system.step_overhead
    latency += min((protocol.latency for protocol in system.protocols), default=0)
    return float(np.clip(math.sqrt(near.bandwidth / max(latency, 1e-12)), 1, 2**16))


def _as_built(layout: Layout) -> System:
    """The system with no slowed links. Those change which method wins, but not which are tried."""
    system = layout.placement.system
    return replace(system, slowed=()) if system.slowed else system
