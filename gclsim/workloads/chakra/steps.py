"""What each kind of node becomes in a rank's program."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from gcl.calls.call import Call
from gcl.collectives.declarations import collective_named
from gcl.communications import CollectiveCall, Message, unplaced
from gclsim.workloads.chakra import extensions
from gclsim.workloads.chakra.groups import WORLD, ProcessGroups
from gclsim.workloads.chakra.messages import COLLECTIVE_TYPES, NodeType, TraceNode
from gclsim.workloads.roofline import Roofline
from gclsim_core.errors import InputError
from gclsim_core.names import shown
from gclsim_core.timeline.operations import COLLECTIVE, COMPUTE, HOST, TRANSFER, WAIT, OperationKind
from gclsim_core.timeline.prices import BARRIER, SIGNAL, Communication, FixedTime, Members
from gclsim_core.timeline.programs import ProgramStep

__all__ = ["CallAlongDimensions", "StepMaker"]

_REPLAYED = "Communication nodes that name no peer or no kind take the time that was recorded for them."
_MEMORY = "Nodes that load or store remote memory take the time that was recorded for them."
_UNTIMED = "Compute nodes have work but no durations, and the roofline is off, so they take no time."

_Action = tuple[OperationKind, Any, Members, Any, str]
"""A step's kind, cost, groups, tag and stream."""


@dataclass(frozen=True, repr=False)
class CallAlongDimensions(CollectiveCall):
    """A collective in only some dimensions of a grid."""

    dimensions: tuple[int, ...]


class _Envelope(NamedTuple):
    """A send and a receive must agree on both."""

    tag: int
    nbytes: int

    def __repr__(self) -> str:
        return f"{self.tag} and {self.nbytes:,} bytes"


class StepMaker:
    """Makes the steps of one set of traces. Equal communications become one object."""

    def __init__(
        self, groups: ProcessGroups, header: extensions.TraceHeader, roofline: bool | None, tiled: bool
    ) -> None:
        self._groups = groups
        self._header = header
        self._roofline = roofline
        self._tiled = tiled
        self._placing = unplaced(header.ranks, header.devices_per_rank)
        self._calls: dict[Any, Communication] = {}
        self._pairs: dict[tuple[int, int], Members] = {}
        self.notes: dict[str, None] = {}
        self.names_rank = False
        """Set whenever a step is made that is right only for its own rank, and so cannot be shared."""

    def step(self, node: TraceNode, after: tuple[int, ...], rank: int, recorded: bool) -> ProgramStep:
        """A node as a step of `rank`. `recorded` says that the trace was recorded from a real run."""
        try:
            return ProgramStep(*self._action(node, rank, recorded), after, node.name, node.id)
        except InputError as error:
            named = f" ({shown(node.name)})" if node.name else ""
            raise type(error)(f"node {node.id}{named}: {error}") from None

    def _action(self, node: TraceNode, rank: int, recorded: bool) -> _Action:
        kind, attributes = node.type, node.attributes
        if kind <= NodeType.METADATA or attributes.get(extensions.KIND) == extensions.WAIT_KIND:
            return WAIT, None, (), 0, ""
        if kind > NodeType.COLLECTIVE:
            raise InputError(f"its type is {kind}, and Chakra's are 0 to {NodeType.COLLECTIVE}")
        if kind < NodeType.COMPUTE:
            self.notes[_MEMORY] = None
            return HOST, _seconds(node), (), 0, "memory"
        on_cpu = attributes.get("is_cpu_op")
        # PyTorch records the CPU's call of a collective as a node of that type, beside the kernel.
        if on_cpu and (kind == NodeType.COMPUTE or recorded or "comm_size" not in attributes):
            thread = f"thread {attributes['tid']}" if "tid" in attributes else "cpu"
            return HOST, _seconds(node), (), 0, str(attributes.get(extensions.STREAM, thread))
        if kind == NodeType.COMPUTE:
            return COMPUTE, self._compute_cost(node), (), 0, _stream(node, "compute")
        stream = _stream(node, "communication")
        needed = {NodeType.SEND: "comm_dst", NodeType.RECEIVE: "comm_src"}.get(NodeType(kind), "comm_type")
        if recorded and needed not in attributes:
            self.notes[_REPLAYED] = None
            return COLLECTIVE, FixedTime(_seconds(node), "recorded"), self._alone(rank), 0, stream
        if kind == NodeType.COLLECTIVE:
            return COLLECTIVE, *self._collective(node), stream
        return *self._message(node, rank), stream

    def _alone(self, rank: int) -> Members:
        """A group of one, for each rank that this trace stands for."""
        if self._tiled:
            return self._groups.each_alone
        self.names_rank = True
        return self._groups.each_alone[rank : rank + 1]

    def _compute_cost(self, node: TraceNode) -> float | Roofline:
        seconds = _seconds(node)
        if "num_ops" not in node.attributes and "tensor_size" not in node.attributes:
            return seconds
        if self._roofline or (self._roofline is None and not seconds):
            return Roofline(_whole(node, "num_ops", 0), _whole(node, "tensor_size", 0))
        if not seconds:
            self.notes[_UNTIMED] = None
        return seconds

    def _collective(self, node: TraceNode) -> tuple[Communication, Members, str]:
        attributes = node.attributes
        if (code := _whole(node, "comm_type")) >= len(COLLECTIVE_TYPES):
            raise InputError(f"its comm_type is {code}, and Chakra's are 0 to {len(COLLECTIVE_TYPES) - 1}")
        name = str(attributes.get("pg_name") or WORLD)
        dimensions: tuple[int, ...] | None = None
        if extensions.FAMILY in attributes:
            groups, name = self._family(node), "family"
        elif name == WORLD and isinstance(involved := attributes.get("involved_dim"), tuple):
            groups, dimensions = self._groups.along(involved)
        else:
            groups = self._groups.named(name)
        collective = COLLECTIVE_TYPES[code]
        if collective == BARRIER.collective:
            return BARRIER, groups, name
        nbytes = _whole(node, "comm_size")
        if extensions.SECONDS in attributes:
            return _opaque(node, nbytes), groups, name
        spelt = attributes.get(extensions.CALL)
        key = collective, nbytes, len(groups[0]), spelt, dimensions
        if key not in self._calls:
            if spelt is None:
                described = CollectiveCall(self._call(collective, nbytes, len(groups[0])))
            else:
                described = extensions.call_from(collective, str(spelt), groups, self._header)
            if dimensions is None or len(groups) == 1:
                self._calls[key] = described
            else:
                self._calls[key] = CallAlongDimensions(described.call, dimensions)
        return self._calls[key], groups, name

    def _call(self, collective: str, nbytes: int, members: int) -> Call:
        call = Call.of(collective, ranks=range(members), **self._placing)
        return call.with_size(nbytes * members if collective_named(collective).gathers else nbytes)

    def _message(self, node: TraceNode, rank: int) -> tuple[OperationKind, Any, Members, _Envelope]:
        if self._tiled:
            raise InputError("it is a send or a receive, so this one trace cannot stand for every rank")
        sends = node.type == NodeType.SEND
        own, other = ("comm_src", "comm_dst") if sends else ("comm_dst", "comm_src")
        if extensions.FAMILY in node.attributes:
            pairs = self._family(node)
        else:
            self.names_rank = True
            if (stated := _whole(node, own, rank)) != rank:
                raise InputError(f"its {own} is {stated}, but this is the trace of rank {rank}")
            if (peer := _whole(node, other)) >= self._header.ranks:
                raise InputError(f"its {other} is {peer}, but there is no trace for that rank")
            pair = (rank, peer) if sends else (peer, rank)
            pairs = self._pairs.setdefault(pair, (pair,))
        envelope = _Envelope(_whole(node, "comm_tag", 0), _whole(node, "comm_size"))
        if not sends:
            return WAIT, None, pairs, envelope
        if extensions.SECONDS in node.attributes:
            return TRANSFER, _opaque(node, envelope.nbytes), pairs, envelope
        replicas = _whole(node, extensions.RELAYS, 0) or None
        if replicas and replicas != self._header.ranks:
            raise InputError(f"its {extensions.RELAYS} is not the number of ranks")
        return TRANSFER, Message(envelope.nbytes, self._header.devices_per_rank, replicas), pairs, envelope

    def _family(self, node: TraceNode) -> Members:
        number, families = _whole(node, extensions.FAMILY), self._header.families
        if number >= len(families) or len({len(group) for group in families[number]}) != 1:
            raise InputError(f"its {extensions.FAMILY} is {number}, which rank 0's file does not list")
        return families[number]


def _whole(node: TraceNode, attribute: str, default: int | None = None) -> int:
    value = node.attributes.get(attribute, default)
    if value is None:
        raise InputError(f"it has no {attribute}")
    if not isinstance(value, int | float) or not 0 <= value < 2**63 or value % 1:
        raise InputError(f"its {attribute} is {shown(value)}, which is not a whole number, 0 or more")
    return int(value)


def _seconds(node: TraceNode) -> float:
    exact = node.attributes.get(extensions.SECONDS)
    if exact is None:
        return node.microseconds / 1e6
    if not isinstance(exact, float) or not 0 <= exact < math.inf:
        raise InputError(f"its {extensions.SECONDS} is {shown(exact)}, which is not a time")
    return exact


def _stream(node: TraceNode, default: str) -> str:
    """Older recordings give a kernel's stream as its thread."""
    attributes = node.attributes
    if extensions.STREAM in attributes:
        return str(attributes[extensions.STREAM])
    number = attributes.get("stream", attributes.get("tid"))
    return default if number is None else f"stream {number}"


def _opaque(node: TraceNode, nbytes: int) -> FixedTime:
    """A communication of our own that was stored only as a time."""
    kind = str(node.attributes.get(extensions.KIND, "communication"))
    return SIGNAL if kind == SIGNAL.collective else FixedTime(_seconds(node), kind, nbytes)
