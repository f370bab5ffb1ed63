"""Collectives and messages as the timeline takes them: descriptions that price themselves on any system."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from gcl.calls.call import Call
from gcl.calls.options import MethodLike, method_from, serves, settings_from
from gcl.groups.comm_group import Groups
from gcl.groups.membership import Membership
from gcl.groups.placement import Placement
from gcl.planning.planner import PLANNER
from gcl.timing.timing import Timing
from gclsim_core.timeline.prices import LinkPattern, Members, Price, Stage
from topology import System, ring

__all__ = ["CollectiveCall", "Message", "collective_of", "price_of", "unplaced"]

_BYTES_OF_A_MEMBER = 40  # A Python int, and its place in a tuple.
_BYTES_OF_A_LINK = 16  # Its id, and its share of a message.
_PROBE_BYTES = 2**40  # So large that no latency rounds its time away, and a power of two to divide by.


@dataclass(frozen=True)
class CollectiveCall:
    """A call, to be timed on whichever system and groups it is given in place of its own."""

    call: Call

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the hash, which differs from process to process."""
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def __repr__(self) -> str:
        call = self.call
        tensors = " + ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in call.tensors)
        details = [f"op {call.op.name.lower()}"] if call.op else []
        details += [f"root {call.root}"] if call.collective.rooted else []
        return f"<{self.collective} of {', '.join([tensors, *details])}>"

    @property
    def collective(self) -> str:
        return self.call.collective.name

    @cached_property
    def nbytes(self) -> int:
        """The bytes of one rank's input."""
        return sum(prod(tensor.shape) * tensor.dtype.itemsize for tensor in self.call.tensors)

    @cached_property
    def leaves_method_to_system(self) -> bool:
        call = self.call
        default = settings_from(None, None, call.system, call.collective)
        return call.settings.method_origin == default.method_origin

    def by(self, method: MethodLike) -> Self | None:
        """The same by another method, or None if that method does not do this collective."""
        chosen = method_from(method)
        return replace(self, call=self.call.by(chosen)) if serves(chosen, self.call.collective) else None

    def price(self, system: System, groups: Members) -> Price:
        return price_of(PLANNER.time(self.placed(system, groups)))

    def placed(self, system: System, groups: Members) -> Call:
        """The call, moved to this system and these groups."""
        call = self.call
        placement = replace(call.placement, system=system)
        rows = np.array(groups)
        if np.array_equal(rows, call.membership.replicas):
            membership = replace(call.membership, placement=placement)
        else:
            membership = _membership_of(placement, rows)
        settings = call.settings
        if self.leaves_method_to_system:
            default = settings_from(None, None, system, call.collective)
            settings = replace(settings, method=default.method, method_origin=default.method_origin)
        return replace(call, membership=membership, settings=settings)

    @cached_property
    def _hash(self) -> int:
        return hash(self.call)


def price_of(timing: Timing) -> Price:
    """What a collective asks of the timeline: its time alone, and each phase's load on the links."""
    stages = [
        Stage(seconds, LinkPattern(links, nbytes, phase.steps * message))
        for (seconds, links, nbytes), phase, message in zip(
            timing.link_demands(), timing.phases, _mean_message_bytes(timing), strict=True
        )
    ]
    moves = timing.steps > 0
    return Price(timing.busy_seconds, tuple(stages), timing.method if moves else "", waits_for_late=moves)


class PlacedCall(NamedTuple):
    communication: CollectiveCall
    groups: Members
    """The replicas of each group."""

    @property
    def nbytes(self) -> int:
        return _BYTES_OF_A_MEMBER * sum(map(len, self.groups))


def collective_of(call: Call) -> PlacedCall:
    """A call as the timeline takes it, with the replicas of its groups.

    The replicas of a process share one such value, which saves memory and lets their records compare at once.
    """

    def describe() -> PlacedCall:
        return PlacedCall(CollectiveCall(call), tuple(map(tuple, call.membership.replicas.tolist())))

    return PLANNER.cache.get(("description", call), describe)


def _mean_message_bytes(timing: Timing) -> list[float]:
    """The mean size of a message from one IPU to another, in each phase."""
    call, schedule = timing.call, timing.plan.schedule
    chunk_bytes = timing.chunk_bytes / call.placement.ipus_per_replica
    if call.counts is not None:  # Then a chunk's bytes are those of one element.
        counts = np.array(call.counts, float)
        chunk_bytes *= counts.sum() / max(np.count_nonzero(counts), 1) * schedule.ranks / schedule.chunks
    chunks: Counter[str] = Counter()
    messages: Counter[str] = Counter()
    for flow in schedule.flows:
        chunks[flow.phase] += flow.width * len(flow.senders)
        messages[flow.phase] += len(flow.senders)
    return [chunk_bytes * chunks[phase.name] / max(messages[phase.name], 1) for phase in timing.phases]


def unplaced(replicas: int, ipus_per_replica: int) -> dict[str, Any]:
    """Keywords for a call whose system is not yet known. It is checked on a ring, which fits any job."""
    return {
        "system": ring(replicas * ipus_per_replica),
        "replicas": replicas,
        "ipus_per_replica": ipus_per_replica,
    }


def _membership_of(placement: Placement, rows: np.ndarray) -> Membership:
    """A group for each row of replicas. Evenly spaced groups are spelt as `group=` would spell them."""
    size, rising = rows.shape[1], np.sort(rows, axis=None)
    stride = int(np.searchsorted(rising, rows[0, 1])) if size > 1 else 1
    if stride and rows.size % (size * stride) == 0:
        regular = Groups(rows.size, size, stride)
        if np.array_equal(rising[regular.members], rows):
            return replace(Membership.of(placement, rising.tolist(), None), groups=regular)
    return Membership.of(placement, rows.ravel().tolist(), f"consecutive:{size}")


class Message(NamedTuple):
    """Bytes from one replica to another. Each of the sender's IPUs sends its part to its opposite number.

    What is out of reach is relayed by the first `replicas` replicas, or else by any of the system's.
    """

    nbytes: int
    ipus_per_replica: int = 1
    replicas: int | None = None

    @property
    def collective(self) -> str:
        return "send"

    def price(self, system: System, groups: Members) -> Price:
        width = self.ipus_per_replica
        if len(groups) == 1 and width == 1 and not system.protocols:
            waiting, seconds_a_byte, pattern = _line(system, groups[0], self.replicas)
            drain = self.nbytes * seconds_a_byte
            stages = waiting, Stage(drain, pattern, self.nbytes)
            return Price(waiting.seconds + drain, stages, waits_for_late=True)
        sources, destinations = np.array(groups).T[:, :, None] * width + np.arange(width)
        empty, full = (
            system.relay(sources, destinations, nbytes / width, self.replicas, width)
            for nbytes in (0, self.nbytes)
        )
        latency = min(empty.seconds, full.seconds)
        flow = Stage(full.seconds - latency, LinkPattern(full.links, full.link_bytes, self.nbytes / width))
        return Price(full.seconds, (Stage(latency), flow), waits_for_late=True)


class _Line(NamedTuple):
    waiting: Stage
    seconds_a_byte: float
    pattern: LinkPattern

    @property
    def nbytes(self) -> int:
        return _BYTES_OF_A_LINK * len(self.pattern.links)


@lru_cache(maxsize=2**12)  # A job can price a million messages, and this is ten times quicker to ask.
def _line(system: System, pair: tuple[int, ...], replicas: int | None) -> _Line:
    """One message's time is a straight line in its size, so two routings serve every size."""

    def route() -> _Line:
        empty, full = (system.relay([pair[0]], [pair[1]], nbytes, replicas) for nbytes in (0, _PROBE_BYTES))
        pattern = LinkPattern(full.links, full.link_bytes / _PROBE_BYTES)
        return _Line(Stage(empty.seconds), (full.seconds - empty.seconds) / _PROBE_BYTES, pattern)

    return PLANNER.cache.get(("message", system, pair, replicas), route)
