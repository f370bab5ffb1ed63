"""Collectives among the IPUs of one replica, by the schedules and arithmetic of those between replicas."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from gcl.calls.call import Call
from gcl.collectives.declarations import ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER, Collective
from gcl.collectives.operators import CollectiveOperator
from gcl.communications import CollectiveCall
from gcl.graph.chunks import Chunk, Chunks, chunk_list, concat_chunks, joining_order
from gcl.graph.preparing import (
    check_graph_and_prog,
    phases_of,
    prepare_both,
    rounding_key,
    rounds_to_narrow,
    stochastic,
)
from gcl.groups.comm_group import CommGroup, CommGroupType
from gclsim_core.errors import InputError
from gclsim_core.units import ceil_div
from poplar_core import Copy, Cost, Graph, Kernel, Sequence, Tensor
from poplar_core.debug import Context, debug_name
from poplar_core.engine.replica import Replica
from poplar_core.options import Options
from poplar_core.programs.exchanges import JointWork
from poplibs_core.poputil import map_tensor_linearly

__all__ = ["all_gather_within_replica", "all_reduce_within_replica", "reduce_scatter_within_replica"]


class _WithinReplica:
    """The IPUs are the members, and every replica runs the collective at once, so they share the links."""

    def __init__(
        self,
        collective: Collective,
        graph: Graph,
        prog: Sequence,
        context: Context,
        options: Options,
        op: Any = "add",
    ) -> None:
        self.name = debug_name(context, f"{collective.name}_within_replica")
        check_graph_and_prog(self.name, graph, prog)
        self.graph = graph
        self.prog = prog
        self.ipus = graph.target.num_ipus
        whole, replicas = graph.top_level.target, graph.replication_factor
        self.members = np.unique(graph.tiles // whole.tiles_per_ipu)
        """The IPUs of a replica that this graph, which may be a virtual one, has."""
        in_all_replicas = np.add.outer(np.arange(replicas) * whole.num_ipus, self.members).ravel()
        self.call = Call.of(
            collective,
            system=whole.system,
            replicas=replicas * whole.num_ipus,
            ranks=None if self.ipus == whole.num_ipus else in_all_replicas.tolist(),
            group=CommGroup(CommGroupType.CONSECUTIVE, self.ipus),
            op=op,
            options=options,
        )
        if self.call.op in (CollectiveOperator.MEAN, CollectiveOperator.SQUARE_ADD):
            raise InputError(
                f"{self.name} cannot take {self.call.op.name}, as in GCL; "
                "use ADD, MUL, MIN, MAX, LOGICAL_AND, LOGICAL_OR or LOCAL"
            )

    def rows(self, tensor: Any, rank: int | None = None) -> list[Tensor]:
        """Each IPU's row of a tensor, flat. With a `rank`, the tensor must have that many axes."""
        has_rows = isinstance(tensor, Tensor) and tensor.shape[:1] == (self.ipus,)
        if not has_rows or rank not in (None, tensor.rank):
            shape = f"[{self.ipus}, {'elements' if rank else '...'}]"
            raise InputError(
                f"{self.name} takes a tensor of shape {shape}, a row for each IPU, not {tensor!r}"
            )
        return [row.flatten() for row in tensor]

    def variable(self, like: Tensor, shape: Iterable[int]) -> Tensor:
        metadata = like.get_metadata() if like.has_metadata() else None
        return self.graph.add_variable(like.type, list(shape), self.name, metadata=metadata)

    def placed(self, tensor: Tensor, ipu: int) -> Tensor:
        """Spread a tensor over the tiles of one IPU, and return it."""
        tiles = self.graph.target.tiles_per_ipu
        map_tensor_linearly(self.graph.create_virtual_graph(ipu * tiles, (ipu + 1) * tiles), tensor)
        return tensor

    def _on_its_ipu(self, piece: Tensor, ipu: int) -> Tensor:
        """A piece that lies elsewhere is copied there first, which costs time."""
        layout = self.graph.layout(piece)
        tiles = self.graph.tiles.reshape(self.ipus, -1)[ipu]
        if not layout.is_complete or np.isin(layout.tiles, tiles).all():
            return piece
        moved = self.placed(self.variable(piece, piece.shape), ipu)
        self.prog.add(Copy(piece, moved))
        return moved

    def add(
        self,
        pieces: list[Tensor],
        outputs: list[Tensor],
        length: int,
        *,
        sends: Callable[[np.ndarray], np.ndarray] = np.ascontiguousarray,
        keeps: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        """Add the collective to the program.

        `sends` makes an IPU's piece into its input, of `length` elements, and `keeps` picks its output from
        its result.
        """
        call, ipus, dtype = self.call, self.ipus, pieces[0].dtype
        prepared = prepare_both(call, [((length,), pieces[0])])
        # Every replica does the same, so this one plays the first group and the others take no part.
        timing = prepared[True].timing
        others = [None] * (call.groups.replicas - ipus)
        rounds = rounds_to_narrow(timing.call)
        size = prod(timing.call.output_shapes[0])

        def run(replica: Replica, *arrays: np.ndarray) -> None:
            results = np.empty((ipus, size), dtype)
            (move,) = prepared[replica.nanoo].operation.moves
            if rounds and (key := rounding_key(replica)) is not None:
                move = stochastic(move, key)
            move.perform([*map(sends, arrays[:ipus]), *others], [*results, *others])
            for result, out in zip(results, arrays[ipus:], strict=True):
                out[...] = keeps(result)[: len(out)]

        sources = [self._on_its_ipu(piece, ipu) for ipu, piece in enumerate(pieces)]
        members = tuple(self.members.tolist())
        joint = JointWork(self.name, CollectiveCall(timing.call), members, phases_of(self.name, timing))
        nothing_else = np.zeros((self.graph.top_level.target.num_ipus,) * 2)
        self.prog.add(Kernel(self.name, run, sources, outputs, Cost(fetched=nothing_else, joint=joint)))

    def result_rows(self, like: Tensor, shape: Iterable[int]) -> tuple[Tensor, list[Tensor]]:
        """A new variable with row i on IPU i, and its rows, flat."""
        result = self.variable(like, shape)
        return result, [self.placed(row.flatten(), ipu) for ipu, row in enumerate(result)]


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    return np.concatenate([values, np.zeros(length - len(values), values.dtype)])


def all_reduce_within_replica(
    graph: Graph,
    to_reduce: Tensor,
    op: CollectiveOperator | str,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    """Reduce the rows of a tensor, one on each IPU of a replica, and give every IPU the result.

    Parameters
    ----------
    graph
        Its IPUs are the members. It may be a virtual graph.
    to_reduce
        [IPUs, ...]. A row that does not lie on its own IPU is first copied there.
    op
        Such as "add" or `CollectiveOperator.MAX`.
    prog, debug_context, options
        As for `all_reduce_cross_replica`.

    Returns
    -------
    A new tensor of the same shape, with row i on IPU i. Every row is the reduction.

    Raises
    ------
    InputError
        If the tensor does not have a row for each IPU, or the operator is MEAN or SQUARE_ADD.

    Examples
    --------
    >>> from poplar_core import FLOAT, Graph, Sequence, Target
    >>> graph, prog = Graph(Target.create_ipu_target(4), replication_factor=1), Sequence()
    >>> x = graph.add_variable(FLOAT, [4, 6], "x", mapping="linear")
    >>> gcl.all_reduce_within_replica(graph, x, "add", prog).shape
    (4, 6)
    """
    within = _WithinReplica(ALL_REDUCE, graph, prog, debug_context, options, op)
    rows = within.rows(to_reduce)
    result, outputs = within.result_rows(to_reduce, to_reduce.shape)
    within.add(rows, outputs, rows[0].size)
    return result


def reduce_scatter_within_replica(
    graph: Graph,
    to_reduce: Tensor,
    op: CollectiveOperator | str,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Chunks:
    """Reduce the rows of a tensor, one on each IPU of a replica, and give each IPU a piece of the result.

    Parameters
    ----------
    to_reduce
        [IPUs, elements].
    graph, op, prog, debug_context, options
        As for `all_reduce_within_replica`.

    Returns
    -------
    A chunk on each IPU. The IPU at place i of the ring gets piece i. There is no padding, so some may be
    empty.

    Raises
    ------
    InputError
        If the tensor does not have a row for each IPU, or the operator is MEAN or SQUARE_ADD.

    Examples
    --------
    >>> from poplar_core import FLOAT, Graph, Sequence, Target
    >>> graph, prog = Graph(Target.create_ipu_target(4), replication_factor=1), Sequence()
    >>> x = graph.add_variable(FLOAT, [4, 6], "x", mapping="linear")
    >>> chunks = gcl.reduce_scatter_within_replica(graph, x, "add", prog)
    >>> sorted(chunk.tensor.size for chunk in chunks.chunks)
    [1, 1, 2, 2]
    """
    within = _WithinReplica(REDUCE_SCATTER, graph, prog, debug_context, options, op)
    ipus = within.ipus
    rows = within.rows(to_reduce, rank=2)
    fragments = list(pairwise(rows[0].size * i // ipus for i in range(ipus + 1)))
    layout = within.call.membership.alike_groups(within.call.settings.ring_layout)[0].layout
    indices = np.argsort(layout.ring).tolist()  # Each IPU's place on the ring.
    longest = ceil_div(rows[0].size, ipus)
    bounds = [fragments[index] for index in indices]
    outputs = [within.placed(within.variable(to_reduce, [b - a]), ipu) for ipu, (a, b) in enumerate(bounds)]

    def sends(row: np.ndarray) -> np.ndarray:
        return np.concatenate([_padded(row[begin:end], longest) for begin, end in bounds])

    within.add(rows, outputs, ipus * longest, sends=sends)
    return Chunks([Chunk(tensor, index) for tensor, index in zip(outputs, indices, strict=True)], to_reduce)


def all_gather_within_replica(
    graph: Graph,
    to_gather: Chunks | Iterable[Chunk],
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    """Give every IPU of a replica the chunks of all of them.

    Parameters
    ----------
    to_gather
        A chunk for each IPU, of any lengths.
    graph, prog, debug_context, options
        As for `all_reduce_within_replica`.

    Returns
    -------
    [IPUs, elements], with row i on IPU i. Every row is the chunks joined in their proper order.

    Raises
    ------
    InputError
        If there is not one chunk for each IPU.

    Examples
    --------
    >>> from poplar_core import FLOAT, Graph, Sequence, Target
    >>> graph, prog = Graph(Target.create_ipu_target(4), replication_factor=1), Sequence()
    >>> x = graph.add_variable(FLOAT, [4, 6], "x", mapping="linear")
    >>> chunks = gcl.reduce_scatter_within_replica(graph, x, "add", prog)
    >>> gcl.all_gather_within_replica(graph, chunks, prog).shape
    (4, 6)
    """
    within = _WithinReplica(ALL_GATHER, graph, prog, debug_context, options)
    chunks = chunk_list(within.name, to_gather)
    if len(chunks) != within.ipus:
        raise InputError(f"{within.name} takes a chunk for each of {within.ipus} IPUs, not {len(chunks)}")
    pieces = [chunk.tensor.flatten() for chunk in chunks]
    joined = concat_chunks(chunks)
    longest = max(piece.size for piece in pieces)
    bounds = [(i * longest, i * longest + pieces[i].size) for i in joining_order(chunks)]
    result, outputs = within.result_rows(joined, [within.ipus, joined.size])

    def keeps(gathered: np.ndarray) -> np.ndarray:
        return np.concatenate([gathered[begin:end] for begin, end in bounds])

    within.add(pieces, outputs, longest, sends=lambda piece: _padded(piece, longest), keeps=keeps)
    return result
