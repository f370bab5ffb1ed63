"""From a workload to a set of Chakra traces."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from gcl.communications import CollectiveCall, Message
from gcl.groups.placement import Placement, SystemLike
from gclsim.workloads.chakra import extensions
from gclsim.workloads.chakra.files import MAX_TRACE_RANKS
from gclsim.workloads.chakra.groups import WORLD
from gclsim.workloads.chakra.messages import (
    COLLECTIVE_TYPES,
    NodeType,
    TraceNode,
    encode,
    encode_metadata,
    encode_node,
)
from gclsim_core.files import replacing, user_path
from gclsim_core.garbage import without_garbage_collection
from gclsim_core.limits import check_limit
from gclsim_core.timeline.graph import MAX_OPERATIONS, OperationGraph
from gclsim_core.timeline.loops import Nest, nested
from gclsim_core.timeline.operations import COLLECTIVE, HOST, TRANSFER, WAIT, RankGroups, WorkloadOperation
from gclsim_core.timeline.prices import BARRIER, SIGNAL, FixedTime
from topology import System

__all__ = ["check_writable", "paths_for", "write_chakra"]

_COMM_TYPES = {name: COLLECTIVE_TYPES.index(name) for name in COLLECTIVE_TYPES}
_COMM_TYPES[BARRIER.collective] = _COMM_TYPES["all_reduce"]  # ASTRA-sim has no barrier, and NCCL runs one so.
_OTHER_COMM_TYPE = _COMM_TYPES["all_to_all"]  # For what Chakra has no name for.
_LEAST_BYTES = {BARRIER.collective: 4}  # For each member, where other tools need something to send.
_WAIT = {"is_cpu_op": True, extensions.KIND: extensions.WAIT_KIND}
_SIGNAL = {"is_cpu_op": False, "comm_size": 1, extensions.KIND: SIGNAL.collective, extensions.SECONDS: 0.0}


def write_chakra(
    workload: OperationGraph, prefix: str | os.PathLike[str], system: SystemLike = None
) -> list[Path]:
    """Write a workload as Chakra execution traces, for ASTRA-sim and Chakra's tools.

    Parameters
    ----------
    workload
        Its loops are written out in full.
    prefix
        The files are PREFIX.RANK.et, and PREFIX.groups.json if a collective is between only some ranks.
    system
        For what Chakra can only record as a time, such as compute that is given by its work.

    Returns
    -------
    The files. Either all are written or none is.

    Raises
    ------
    InputError
        If the traces would be too large, or cannot be written there.

    Examples
    --------
    >>> from gclsim import workloads
    >>> w = workloads.Workload(2)
    >>> _ = w.send(0, 1, "4MiB")
    >>> [path.name for path in workloads.write_chakra(w, "traces/step")]
    ['step.0.et', 'step.1.et']
    """
    check_writable(workload)
    writer = _Writer(workload, system)
    with without_garbage_collection():
        writer.add(nested(workload).items)
    written = []
    with ExitStack() as stack:
        for path, content in zip(paths_for(prefix, workload.ranks), writer.contents(), strict=False):
            stack.enter_context(replacing(path)).write_bytes(content)
            written.append(path)
    return written


def paths_for(prefix: str | os.PathLike[str], ranks: int) -> list[Path]:
    """Each rank's file, and then the groups'. A prefix that ends with a slash is a folder for them."""
    stem = user_path(prefix)
    if os.fspath(prefix).endswith(("/", os.sep)) or stem.name in ("", ".."):
        stem /= "workload"
    return [Path(f"{stem}.{ending}") for ending in [*(f"{rank}.et" for rank in range(ranks)), "groups.json"]]


def check_writable(workload: OperationGraph) -> None:
    """Refuse a workload whose traces would be too large, before any work is done on them."""
    check_limit(workload.ranks, MAX_TRACE_RANKS, "files", "write a workload of fewer ranks")
    operations = workload.operations
    sizes = {ranks: sum(map(len, ranks.groups)) for ranks in {one.ranks for one in operations}}
    nodes = nested(workload).total(lambda number: sizes[operations[number].ranks])
    advice = "Chakra has no loops and a file for each rank, so write fewer passes or ranks"
    check_limit(nodes, MAX_OPERATIONS, "nodes", advice)


class _RankTrace:
    """One rank's nodes so far."""

    def __init__(self) -> None:
        self.nodes: list[bytes] = []
        self.parts: dict[int, list[int]] = {}
        """By operation, the nodes of its latest pass, or those that say that it has ended elsewhere."""
        self._fence: list[int] = []
        self._unfenced = 0
        self._streams: dict[str, int] = {}
        self._last_on: dict[str, tuple[int, tuple[bool, bool]]] = {}
        """By stream, its last node and the slot that ASTRA-sim runs that in."""

    def add(
        self,
        name: str,
        kind: NodeType,
        after: Iterable[int],
        attributes: dict[str, Any],
        stream: str | None = None,
    ) -> int:
        fence = () if attributes.get(extensions.KIND) == SIGNAL.collective else self._fence
        number = len(self.nodes)
        dependencies = tuple(sorted({*fence, *after}))
        control: tuple[int, ...] = ()
        if stream is not None:
            index = self._streams.setdefault(stream, len(self._streams))
            attributes = attributes | {"stream": index, extensions.STREAM: stream}
            # ASTRA-sim has no streams, but a slot each for the CPU, for compute and for communication.
            slot = kind == NodeType.COMPUTE, attributes["is_cpu_op"]
            last, last_slot = self._last_on.get(stream, (number, slot))
            if slot != last_slot and last not in dependencies:
                control = (last,)
            self._last_on[stream] = number, slot
        microseconds = min(round(attributes.get(extensions.SECONDS, 0) * 1e6), 2**63)
        self.nodes.append(
            encode_node(TraceNode(number, name, kind, control, dependencies, microseconds, attributes))
        )
        return number

    def fence(self) -> None:
        """Have later nodes wait for all so far, as they must at each edge of a loop's pass."""
        if self._unfenced < len(self.nodes):
            self._fence = [self.add("loop", NodeType.COMPUTE, range(self._unfenced, len(self.nodes)), _WAIT)]
            self._unfenced = len(self.nodes)


class _Writer:
    def __init__(self, workload: OperationGraph, system: SystemLike) -> None:
        self._workload = workload
        self._system = system
        self._traces = [_RankTrace() for _ in range(workload.ranks)]
        self._group_names = {tuple(range(workload.ranks)): WORLD}
        self._families: dict[RankGroups, int] = {}
        self._described: dict[tuple[Any, RankGroups], dict[str, Any]] = {}
        self._told: dict[int, list[int]] = {}
        """By operation, the ranks that have been sent a signal of its latest end."""
        self._tags = 0

    def add(self, items: list[range | Nest]) -> None:
        for item in items:
            if isinstance(item, range):
                for number in item:
                    self._add_operation(number, self._workload.operations[number])
                continue
            for _ in range(item.passes):
                self._fence()
                self.add(item.items)
            self._fence()

    def contents(self) -> Iterator[bytes]:
        """Of each rank's file, and then of the groups' if there are any."""
        families = tuple(ranks.groups for ranks in self._families)
        for rank, trace in enumerate(self._traces):
            header = extensions.TraceHeader(
                len(self._traces), self._workload.devices_per_rank, () if rank else families
            )
            yield encode([encode_metadata({extensions.HEADER: header.spelt()}), *trace.nodes])
        if groups := {name: group for group, name in self._group_names.items() if name != WORLD}:
            yield f"{json.dumps(groups)}\n".encode()

    def _fence(self) -> None:
        for trace in self._traces:
            trace.fence()

    def _add_operation(self, number: int, operation: WorkloadOperation) -> None:
        entries = operation.entries or (operation,)
        arrivals = {
            rank: (entry.stream, [node for earlier in entry.after for node in self._ends(earlier, rank)])
            for entry in entries
            for rank in entry.ranks.starters
        }
        for rank in self._told.pop(number, ()):
            del self._traces[rank].parts[number]
        parts: dict[int, list[int]] = {}
        attributes = self._attributes(operation)
        label = operation.label
        self._tags += 1
        for group in operation.ranks.groups:
            if operation.kind is TRANSFER:
                stream, after = arrivals[group[0]]
                send_and_receive = self._message(label, group, after, attributes, stream)
                for rank, node in zip(group, send_and_receive, strict=True):
                    parts.setdefault(rank, []).append(node)
                continue
            kind = NodeType.COMPUTE
            own = attributes
            if operation.kind is COLLECTIVE:
                kind = NodeType.COLLECTIVE
                name = self._group_names.setdefault(group, str(len(self._group_names)))
                own = attributes if name == WORLD else attributes | {"pg_name": name}
            for rank in group:
                stream, after = arrivals[rank]
                held = None if operation.kind is WAIT else stream
                parts[rank] = [self._traces[rank].add(label, kind, after, own, held)]
        for rank, nodes in parts.items():
            self._traces[rank].parts[number] = nodes

    def _message(
        self,
        name: str,
        pair: tuple[int, ...],
        after: list[int],
        attributes: dict[str, Any],
        stream: str | None,
    ) -> tuple[int, int]:
        source, destination = pair
        addressed = attributes | {"comm_src": source, "comm_dst": destination, "comm_tag": self._tags}
        send = self._traces[source].add(name, NodeType.SEND, after, addressed, stream)
        return send, self._traces[destination].add(name, NodeType.RECEIVE, (), addressed)

    def _ends(self, number: int, rank: int) -> list[int]:
        """The nodes that tell a rank that an operation has ended. If it has no part, it is sent signals."""
        parts = self._traces[rank].parts
        if number not in parts:
            operation = self._workload.operations[number]
            ranks = operation.ranks
            self._told.setdefault(number, []).append(rank)
            parts[number] = []
            for teller in [group[0] for group in ranks.groups] if operation.communicates else ranks.starters:
                self._tags += 1
                check_limit(
                    self._tags, MAX_OPERATIONS, "messages or more", "have fewer ranks wait for others' work"
                )
                ended = self._traces[teller].parts[number]
                parts[number].append(self._message("signal", (teller, rank), ended, _SIGNAL, None)[1])
        return parts[number]

    def _attributes(self, operation: WorkloadOperation) -> dict[str, Any]:
        cost, ranks = operation.cost, operation.ranks
        if operation.kind is WAIT:
            return _WAIT
        if not operation.communicates:
            seconds = cost if isinstance(cost, float) else float(cost.seconds_on(self._placed_system))
            return {"is_cpu_op": operation.kind is HOST, extensions.SECONDS: seconds}
        if (cost, ranks) not in self._described:
            attributes = self._described[cost, ranks] = {"is_cpu_op": False, **self._communication(operation)}
            if len(ranks.groups) > 1 and len({len(group) for group in ranks.groups}) == 1:
                attributes[extensions.FAMILY] = self._families.setdefault(ranks, len(self._families))
        return self._described[cost, ranks]

    def _communication(self, operation: WorkloadOperation) -> dict[str, Any]:
        cost, groups = operation.cost, operation.ranks.groups
        attributes: dict[str, Any] = {"comm_size": int(cost.nbytes)}
        if isinstance(cost, Message):
            return attributes | ({extensions.RELAYS: cost.replicas} if cost.replicas else {})
        if operation.kind is COLLECTIVE:
            attributes["comm_type"] = _COMM_TYPES.get(cost.collective, _OTHER_COMM_TYPE)
            attributes["comm_size"] = int(cost.nbytes) or _LEAST_BYTES.get(cost.collective, 0) * len(
                groups[0]
            )
        if isinstance(cost, CollectiveCall) and (spelt := extensions.spell_call(cost)):
            return attributes | {extensions.CALL: spelt}
        timed = cost if isinstance(cost, FixedTime) else cost.price(self._placed_system, groups)
        return attributes | {extensions.KIND: cost.collective, extensions.SECONDS: float(timed.seconds)}

    @cached_property
    def _placed_system(self) -> System:
        """It is looked for only when something needs it, since the ranks may fit no POD."""
        return Placement.of(self._system, self._workload.ranks, self._workload.devices_per_rank).system
