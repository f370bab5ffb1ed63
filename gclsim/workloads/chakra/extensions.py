"""The attributes that we add to the traces that we write, so that they read back to the same time.

Chakra counts whole microseconds, and knows a collective only by its kind and size. Other tools ignore these.
"""

import json
from typing import Annotated, Any

import msgspec

from gcl.calls.call import Call
from gcl.communications import CollectiveCall, unplaced
from gcl.graph.ipu_collective import IpuCollective
from gcl.methods.custom import CustomSchedule
from gcl.methods.registry import parse_method
from gclsim_core.errors import InputError
from gclsim_core.schema import checked, read_versioned_json
from gclsim_core.timeline.prices import Members

__all__ = [
    "CALL",
    "FAMILY",
    "HEADER",
    "KIND",
    "RELAYS",
    "SECONDS",
    "STREAM",
    "WAIT_KIND",
    "TraceHeader",
    "call_from",
    "spell_call",
]

HEADER = "gclsim"
"""Of a file: a `TraceHeader`."""
SECONDS = "gclsim_seconds"
"""The exact time of a compute, or of a communication that we cannot describe."""
STREAM = "gclsim_stream"
"""The name of a node's stream. Chakra's own attribute holds only a number."""
KIND = "gclsim_kind"
"""`WAIT_KIND`, or the name of a communication that is stored only as a time, such as "signal"."""
WAIT_KIND = "wait"
CALL = "gclsim_call"
"""A collective's arguments, as `spell_call` writes them."""
RELAYS = "gclsim_relays"
"""How many of the system's replicas may relay a message, where not all may."""
FAMILY = "gclsim_family"
"""Which of the header's families the node's group or pair is in."""

_FORMAT, _VERSION = "gcl-sim workload", 1


class TraceHeader(msgspec.Struct, frozen=True):
    ranks: Annotated[int, msgspec.Meta(ge=1)]
    devices_per_rank: Annotated[int, msgspec.Meta(ge=1)]
    families: tuple[tuple[tuple[int, ...], ...], ...] = ()
    """The groups or pairs of each operation that has several. Only rank 0's file lists them."""

    def spelt(self) -> str:
        return json.dumps({"format": _FORMAT, "version": _VERSION, **msgspec.structs.asdict(self)})

    @classmethod
    def read(cls, text: Any) -> "TraceHeader":
        return read_versioned_json(text, _FORMAT, _VERSION, cls)


_Length = Annotated[int, msgspec.Meta(ge=0)]


class _SpeltCall(msgspec.Struct, omit_defaults=True):
    tensors: Annotated[list[tuple[list[_Length], str]], msgspec.Meta(min_length=1)]
    counts: list[Any] | None = None
    op: str | None = None
    root: int = 0
    method: str | None = None
    options: dict[str, str] = {}
    wire: str | None = None
    accumulator: str | None = None
    shares: tuple[Annotated[float, msgspec.Meta(ge=0, le=1)], ...] = ()
    """Where the ranks are the IPUs of larger replicas, the part of the tensors on each IPU of one."""


def spell_call(communication: CollectiveCall) -> str | None:
    """All that the time depends on, but the kind and the ranks. None for a schedule of the user's own."""
    call = communication.call
    method = call.settings.method
    if isinstance(method, CustomSchedule):
        return None
    options = (option.partition(" (")[0].partition("=") for option in call.settings.in_force)
    method_name = method.name if isinstance(method, type) else str(method)
    spelt = _SpeltCall(
        tensors=[(list(tensor.shape), str(tensor.dtype)) for tensor in call.tensors],
        counts=None if call.counts is None else list(call.counts),
        op=call.op and call.op.name.lower(),
        root=call.root,
        method=None if communication.leaves_method_to_system else method_name,
        options={name: value for name, _, value in options if name != "method"},
        wire=None if call.wire is None else str(call.wire),
        accumulator=None if call.accumulator is None else str(call.accumulator),
        shares=communication.shares if isinstance(communication, IpuCollective) else (),
    )
    return msgspec.json.encode(spelt).decode()


def call_from(collective: str, text: str, groups: Members, header: TraceHeader) -> CollectiveCall:
    """The call that `spell_call` wrote. A trace cannot name a schedule's file to be read."""
    try:
        spelt = checked(json.loads(text), _SpeltCall)
    except (ValueError, RecursionError) as error:
        raise InputError(f"its {CALL} is damaged: {error}") from None
    if spelt.shares:
        _check_shares(spelt.shares, groups, header)
        placing = unplaced(header.ranks // len(spelt.shares), len(spelt.shares))
    else:
        placing = unplaced(header.ranks, header.devices_per_rank)
    call = Call.of(
        collective,
        ranks=range(len(groups[0])),
        op=spelt.op,
        root=spelt.root,
        method=None if spelt.method is None else parse_method(spelt.method),
        options={name: value for name, value in spelt.options.items() if name != "method"},
        wire=spelt.wire,
        accumulator=spelt.accumulator,
        **placing,
    )
    if spelt.counts is None:
        call = call.with_tensors(spelt.tensors)
    else:
        call = call.with_counts(spelt.counts, spelt.tensors[0][1])
    return IpuCollective(call, spelt.shares) if spelt.shares else CollectiveCall(call)


def _check_shares(shares: tuple[float, ...], groups: Members, header: TraceHeader) -> None:
    """The ranks must make whole replicas, and each group must be the same IPU of some of them."""
    width = len(shares)
    makes_replicas = header.devices_per_rank == 1 and header.ranks % width == 0
    if not makes_replicas or any(len({rank % width for rank in group}) > 1 for group in groups):
        raise InputError(f"its {CALL} is for replicas of {width} IPUs, and its ranks do not lie so")
