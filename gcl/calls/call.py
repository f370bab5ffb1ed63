"""A call's arguments, checked and in one spelling, whichever interface they came through."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import lcm, prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from gcl.calls.options import MethodLike, Settings, settings_from
from gcl.collectives.declarations import Collective, Shape, collective_named
from gcl.collectives.operators import CollectiveOperator, check_operand, family_of, operator_named
from gcl.groups.comm_group import CommGroup, Groups
from gcl.groups.membership import Membership
from gcl.groups.placement import Placement, SystemLike
from gcl.limits import MAX_BYTES
from gcl.methods.registry import Choice
from gcl.schedules.chunking import Chunking
from gcl.wires import Codec, WireLike, wire_from
from gclsim_core.errors import InputError
from gclsim_core.limits import check_limit, whole_number
from gclsim_core.names import shown
from gclsim_core.units import ceil_div, parse_size
from poplar_core.numbers import as_dtype, is_narrow
from poplar_core.options import Options
from topology import System

__all__ = ["Call", "ChunkSize", "Counts", "TensorSpec", "Tensors"]

Tensors = Sequence[tuple[Sequence[int], DTypeLike]]
"""The shape and the type of each of one rank's inputs."""
Counts = tuple[int, ...] | tuple[tuple[int, ...], ...]
"""The elements of each shard. For an all-to-all, a row of them for each sender."""


class TensorSpec(NamedTuple):
    """One of a call's tensors, without its data."""

    shape: Shape
    """The shape of one rank's input."""
    dtype: np.dtype
    elements: int
    """The elements of the whole array: an all-gather's output, a reduce-scatter's input."""


class ChunkSize(NamedTuple):
    """The bytes of one chunk of every tensor together."""

    on_wire: float
    in_memory: float
    encoding: float = 0.0
    decoding: float = 0.0
    """The bytes of memory that a wire format's casts read and write."""


@dataclass(frozen=True)
class Call:
    """Everything that decides a collective's result and its time, but the data. `timing.call` is one.

    Equal calls are equal values, however they were spelt, so they share all that the planner has cached.
    """

    collective: Collective
    membership: Membership
    op: CollectiveOperator | None
    root: int
    settings: Settings
    wire: Codec | None
    accumulator: np.dtype | None
    tensors: tuple[TensorSpec, ...] = ()
    """The tensors travel together, as one collective."""
    counts: Counts | None = None
    """The elements of each shard, if the shards are uneven."""

    @classmethod
    def of(
        cls,
        collective: Collective | str,
        tensors: Tensors = (),
        *,
        system: SystemLike = None,
        replicas: int | None = None,
        ipus_per_replica: int = 1,
        ranks: Sequence[int] | None = None,
        group: CommGroup | str | None = None,
        op: CollectiveOperator | str | None = None,
        root: int = 0,
        method: MethodLike = None,
        options: Options = None,
        wire: WireLike = None,
        accumulator: DTypeLike | None = None,
    ) -> Self:
        """The keywords are those of `gcl.predict`. The tensors can also be given later."""
        kind = collective_named(collective)
        membership = Membership.of(Placement.of(system, replicas, ipus_per_replica), ranks, group)
        operator = operator_named("add" if op is None else op)
        if not kind.reduces and operator is not CollectiveOperator.ADD:
            raise InputError(f"op belongs to reductions, and {kind.label} only copies")
        if not kind.rooted and not np.array_equal(root, 0):
            raise InputError(f"{kind.label} has no root, but was given root {root!r}")
        if not kind.reduces and accumulator is not None:
            raise InputError(f"an accumulator belongs to reductions, and {kind.label} only copies")
        call = cls(
            kind,
            membership,
            operator if kind.reduces else None,
            membership.groups.checked_root(root),
            settings_from(method, options, membership.placement.system, kind),
            wire_from(wire),
            _accumulator(accumulator),
        )
        return call.with_tensors(tensors) if tensors else call

    def with_tensors(self, tensors: Tensors) -> Self:
        """The same call on inputs of these shapes and types."""
        givers = self.groups.size if self.collective.gathers else 1
        checked = map(_shape_and_type, tensors)
        return self._with([TensorSpec(shape, dtype, prod(shape) * givers) for shape, dtype in checked])

    def with_size(self, size: int | str, dtype: DTypeLike = "float32") -> Self:
        """The same call on a whole array of so many bytes, as nccl-tests counts them."""
        kind = as_dtype(dtype)
        elements = ceil_div(parse_size(size), kind.itemsize)
        shape = self.collective.input_shape(elements, self.groups.size)
        return self._with([TensorSpec(shape, kind, elements)])

    def with_counts(self, counts: Any, dtype: DTypeLike = "float32") -> Self:
        """The same call with uneven shards of so many elements. Inputs and results are then flat."""
        collective, ranks = self.collective, self.groups.size
        if collective.reduces or not collective.sharded or ranks < self.groups.replicas:
            raise InputError(
                f"uneven sizes need one group that copies shards, not {collective.label} in {self.groups}"
            )
        shape = (ranks, ranks) if collective.transposes else (ranks,)
        table = np.array(counts, object)
        if table.shape != shape:
            wanted = (
                "a row for each sender, with a size for each receiver" if len(shape) > 1 else "one for each"
            )
            raise InputError(f"an uneven {collective.label} on {ranks} ranks needs its sizes as {wanted}")
        are_whole = all(issubclass(kind, int | np.integer) for kind in set(map(type, table.flat)))
        if not are_whole or table.min() < 0:
            raise InputError("the sizes of shards are whole numbers, 0 or more")
        rows = table.astype(np.int64).tolist()
        whole = max(map(sum, rows)) if collective.transposes else sum(rows)
        spec = TensorSpec(collective.input_shape(whole, ranks), as_dtype(dtype), whole)
        return self._with([spec], tuple(map(tuple, rows)) if collective.transposes else tuple(rows))

    def on(self, system: System) -> Self:
        """The same call on another system."""
        placement = replace(self.placement, system=system)
        return replace(self, membership=replace(self.membership, placement=placement))

    def by(self, method: Choice) -> Self:
        """The same call by another method, given as `Settings.method` holds it."""
        settings = replace(self.settings, method=method, method_origin=Settings.method_origin)
        return replace(self, settings=settings)

    @property
    def placement(self) -> Placement:
        return self.membership.placement

    @property
    def system(self) -> System:
        return self.placement.system

    @property
    def groups(self) -> Groups:
        return self.membership.groups

    @cached_property
    def size(self) -> int:
        """The bytes of the whole arrays."""
        return sum(tensor.elements * tensor.dtype.itemsize for tensor in self.tensors)

    @cached_property
    def wire_size(self) -> int:
        """The bytes of the whole arrays in the wire format, where there is one."""
        return sum(int(self._size_of(tensor, tensor.elements).on_wire) for tensor in self.tensors)

    @cached_property
    def output_shapes(self) -> tuple[Shape, ...]:
        return tuple(self.collective.output_shape(tensor.shape, self.groups.size) for tensor in self.tensors)

    @cached_property
    def getters(self) -> tuple[int, ...]:
        """The ranks in the communicator that have a result."""
        ranks = [rank for rank in range(self.groups.size) if self.collective.gets(rank, self.root)]
        return tuple(np.sort(self.groups.members[:, ranks], axis=None).tolist())

    def chunkings(self, chunks: int) -> list[Chunking]:
        """How each tensor is cut for a schedule of so many chunks."""
        ranks = self.groups.size
        chunkings = []
        for tensor, output_shape in zip(self.tensors, self.output_shapes, strict=True):
            shard = prod(output_shape) if self.collective.scatters else ceil_div(tensor.elements, ranks)
            chunking = Chunking.of(tensor.elements, shard, tensor.dtype.itemsize, chunks, ranks, self.system)
            chunkings.append(self._at_blocks(chunking))
        return chunkings

    def _at_blocks(self, chunking: Chunking) -> Chunking:
        """Cut at a wire's block boundaries. A chunk that is shorter than a block is a block by itself."""
        block = self.wire.block if self.wire else None
        if not isinstance(block, int) or chunking.chunk < block:
            return chunking
        shard = chunking.shard
        if chunking.shards > 1 and not self.collective.sharded:  # Only the method minds where shards end.
            shard = ceil_div(shard, block) * block
        return replace(chunking, shard=shard, grain=lcm(chunking.grain, block))

    def chunk_size(self, chunks: int) -> ChunkSize:
        """The size of a chunk in a schedule of so many. With uneven shards, it is the size of one element."""
        if self.counts is not None:
            elements = max(self.tensors[0].elements, 1)
            return ChunkSize(*(nbytes / elements for nbytes in self._size_of(self.tensors[0], elements)))
        pairs = zip(self.tensors, self.chunkings(chunks), strict=True)
        sizes = [self._size_of(tensor, chunking.chunk) for tensor, chunking in pairs]
        if len(sizes) == 1:
            return sizes[0]
        return ChunkSize(*map(sum, zip(ChunkSize(0, 0), *sizes, strict=True)))

    @cached_property
    def delays(self) -> dict[int, float]:
        """The seconds by which late members join, by their ranks in the communicator."""
        communicator, width = self.membership.communicator, self.placement.ipus_per_replica
        delays: dict[int, float] = {}
        for ipu, seconds in self.system.late.items():
            if ipu // width in communicator:
                rank = communicator.index(ipu // width)
                delays[rank] = max(seconds, delays.get(rank, 0.0))
        return delays

    def _size_of(self, tensor: TensorSpec, elements: int) -> ChunkSize:
        in_memory = elements * tensor.dtype.itemsize
        if self.wire is None:
            return ChunkSize(in_memory, in_memory)
        return ChunkSize(self.wire.nbytes(elements), in_memory, *self.wire.cost(elements, tensor.dtype))

    def _with(self, tensors: list[TensorSpec], counts: Counts | None = None) -> Self:
        for tensor in tensors:
            self._check_type(tensor.dtype)
        call = replace(self, tensors=tuple(tensors), counts=counts)
        check_limit(call.size, MAX_BYTES, "bytes", "give a smaller size")
        _ = call.output_shapes  # A shape that does not suit the collective is refused here.
        return call

    def _check_type(self, dtype: np.dtype) -> None:
        family = family_of(dtype)
        if self.op:
            check_operand(self.op, dtype)
        if family != "float" and (self.wire is not None or self.accumulator is not None):
            raise InputError(f"a wire format and an accumulator need a float tensor, not {dtype}")
        if self.accumulator is not None and not _holds_every_value(self.accumulator, dtype):
            raise InputError(
                f"an accumulator is at least as wide as the tensor's {dtype}, in range and in precision, "
                f"and {self.accumulator} is not"
            )


def _shape_and_type(tensor: Any) -> tuple[Shape, np.dtype]:
    try:
        (*lengths,), dtype = tensor
    except (TypeError, ValueError):
        raise InputError(
            f'each tensor is given as a shape and a type, such as ((2, 3), "float32"), not {shown(tensor)}'
        ) from None
    return tuple(whole_number("a length in a shape", each, least=0) for each in lengths), as_dtype(dtype)


def _holds_every_value(wide: np.dtype, narrow: np.dtype) -> bool:
    """No narrow format holds every value of another, since it has either less range or less precision."""
    return wide == narrow or (not is_narrow(wide) and wide.itemsize >= narrow.itemsize)


def _accumulator(name: DTypeLike | None) -> np.dtype | None:
    dtype = None if name is None else as_dtype(name)
    if dtype is not None and family_of(dtype) != "float":
        raise InputError(f"the accumulator is a float type, such as float32 or float64, not {dtype}")
    return dtype
