"""From a set of Chakra traces to a workload."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gclsim.workloads.chakra import extensions
from gclsim.workloads.chakra.files import MAX_TOTAL_BYTES, MAX_TRACE_RANKS, TraceSet, content_of
from gclsim.workloads.chakra.groups import ProcessGroups
from gclsim.workloads.chakra.messages import NodeType, decode
from gclsim.workloads.chakra.ordering import by_id, has_call_tree, in_order
from gclsim.workloads.chakra.steps import StepMaker
from gclsim.workloads.workload import Workload
from gclsim_core.errors import InputError
from gclsim_core.garbage import without_garbage_collection
from gclsim_core.limits import check_limit, whole_number
from gclsim_core.names import shown
from gclsim_core.timeline.graph import MAX_OPERATIONS
from gclsim_core.timeline.matching import match
from gclsim_core.timeline.programs import ProgramStep, RankProgram

__all__ = ["read_chakra", "stated_size"]

_RECORDED = "The trace was recorded: kernels keep their durations and streams, and collectives are predicted."
_ELEMENTS = (
    "This trace's generator counts sizes in elements. They are taken as bytes, as ASTRA-sim takes them."
)


def read_chakra(
    traces: str | os.PathLike[str],
    *,
    groups: str | os.PathLike[str] | None = None,
    ranks: int | None = None,
    shape: Sequence[int] = (),
    roofline: bool | None = None,
    progress: Callable[[str], None] | None = None,
) -> Workload:
    """Read Chakra execution traces, gzipped or not.

    Parameters
    ----------
    traces
        The files are PREFIX.RANK.et. Give the prefix, one of the files, or their folder.
    groups
        A JSON file with the ranks of each process group, such as {"1": [0, 1]}. By default, one that
        lies beside the traces.
    ranks
        How many ranks there are. By default, as many as there are files. A single file stands for them all.
    shape
        The devices along each dimension of the network, for collectives that involve only some.
    roofline
        Whether compute is timed from its work and its bytes. By default, only where it has no duration.
    progress
        It is told which file is being read.

    Returns
    -------
    A workload for `simulate`. Its `notes` say what had to be assumed.

    Raises
    ------
    InputError
        For a deadlock, a cycle, an unmatched call, or a file that is missing, damaged or too large.

    Examples
    --------
    >>> from gclsim import workloads
    >>> w = workloads.Workload(4)
    >>> _ = w.collective("all_reduce", "1MiB", after=[w.compute("1 ms")])
    >>> _ = workloads.write_chakra(w, "step")
    >>> workloads.read_chakra("step")
    <workload of 2 operations on 4 ranks>
    """
    found = TraceSet(traces)
    header = _header_of(found)
    traced = _traced_ranks(found, header)
    tiled = traced is None
    if ranks is None:
        ranks = traced or 1
    check_limit(whole_number("the number of ranks", ranks), MAX_TRACE_RANKS, "ranks", "time fewer")
    if traced and ranks < traced:
        raise InputError(f"{found.prefix} has traces for {traced:,} ranks, which is more than {ranks:,}")
    paths = [*found.files.values()] if tiled else found.for_ranks(ranks)
    process_groups = ProcessGroups(ranks, groups or found.group_file(), shape, tiled)
    if groups is not None:
        _ = process_groups.listed  # A file that was named is checked even if no node needs it.
    header = header or extensions.TraceHeader(ranks, 1)
    maker = StepMaker(process_groups, header, roofline, tiled and ranks > 1)
    reader = _ProgramReader(maker, process_groups)
    programs: list[RankProgram] = []
    with without_garbage_collection():
        for rank, path in enumerate(paths):
            if progress:
                progress(f"reading the trace of rank {rank:,} of {ranks:,}")
            with _blaming(path, rank):
                programs.append(reader.read(path, rank))

    def naming(rank: int, step: ProgramStep) -> str:
        named = f" {shown(step.name[:60])}" if step.name else ""
        return f"rank {rank}'s node {step.source}{named} in {paths[0 if tiled else rank].name}"

    if progress:
        progress("matching the ranks' calls")
    try:
        workload = match(
            programs * ranks if tiled else programs,
            header.devices_per_rank,
            naming=naming,
            holding_streams=True,
            into=Workload,
        )
    except InputError as error:
        raise type(error)(f"{found.prefix}: {error}") from None
    if tiled and ranks > 1:
        workload.notes.append(f"The one trace, {paths[0].name}, stands for all {ranks:,} ranks.")
    if process_groups.used_file and groups is None:
        workload.notes.append(f"The process groups are those of {process_groups.file}.")
    workload.notes += maker.notes
    return workload


def stated_size(traces: TraceSet) -> tuple[int | None, int]:
    """The ranks of a set of traces, and the devices of each. A single trace can stand for any number."""
    header = _header_of(traces)
    return _traced_ranks(traces, header), header.devices_per_rank if header else 1


def _traced_ranks(traces: TraceSet, header: extensions.TraceHeader | None) -> int | None:
    """None for a single trace that does not say."""
    if header:
        return header.ranks
    return None if len(traces.files) == 1 else max(traces.files) + 1


def _header_of(traces: TraceSet) -> extensions.TraceHeader | None:
    """Only traces that we wrote have one."""
    rank, path = min(traces.files.items())
    with _blaming(path, rank):
        attributes, _ = decode(content_of(path))
        if extensions.HEADER not in attributes:
            return None
        return extensions.TraceHeader.read(attributes[extensions.HEADER])


@contextmanager
def _blaming(path: Path, rank: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}, rank {rank}: {error}") from None


class _ProgramReader:
    """Files with the same bytes are decoded once, unless they name their own ranks."""

    def __init__(self, maker: StepMaker, groups: ProcessGroups) -> None:
        self._maker = maker
        self._groups = groups
        self._by_digest: dict[bytes, RankProgram] = {}
        self._nodes = 0
        self._bytes = 0

    def read(self, path: Path, rank: int) -> RankProgram:
        content = content_of(path)
        self._bytes += len(content)
        check_limit(self._bytes, MAX_TOTAL_BYTES, "bytes of traces or more", "trace fewer steps")
        digest = hashlib.sha256(content).digest()
        if digest in self._by_digest:
            return self._by_digest[digest]
        self._maker.names_rank = False
        program = self._decoded(content, rank)
        if not self._maker.names_rank:
            self._by_digest[digest] = program
        return program

    def _decoded(self, content: bytes, rank: int) -> RankProgram:
        attributes, listed = decode(content)
        nodes = by_id(listed)
        self._nodes += len(nodes)
        check_limit(self._nodes, MAX_OPERATIONS, "nodes or more", "trace fewer steps")
        recorded = has_call_tree(nodes)
        if recorded:
            self._maker.notes[_RECORDED] = None
        if attributes.get("schema") == "symbolic_tensor_network":
            self._maker.notes[_ELEMENTS] = None
        for node in nodes.values():
            if node.type == NodeType.METADATA:
                self._groups.declare(node.inputs)
        # In our own traces, ctrl_deps only keep other tools to the order of a stream.
        ordered = in_order(nodes, with_control=not recorded and extensions.HEADER not in attributes)
        return tuple([self._maker.step(node, after, rank, recorded) for node, after in ordered])
