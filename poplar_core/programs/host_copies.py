"""Steps that move data off the chip: streams, remote buffers and host functions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from poplar_core.debug import Context, debug_name
from poplar_core.errors import ApplicationRuntimeError, ControlProgramError, PoplarTypeError
from poplar_core.programs.exchanges import OffTileTime
from poplar_core.programs.operands import check_copy
from poplar_core.programs.protocol import Cost, Program
from poplar_core.streams import DataStream, HostFunction, RemoteBuffer
from poplar_core.tensors.tensor import Tensor, as_tensor

if TYPE_CHECKING:
    from poplar_core.engine.replica import Replica
    from poplar_core.graph import Graph
    from poplar_core.numbers import QuarterMetadata

__all__ = ["HOST_RATE", "HostCall", "RemoteCopy", "StreamCopy", "remote_metadata", "remote_rows"]

HOST_RATE = 5.5e9  # Bytes/s from an IPU to the host through an IPU-M2000's gateway, as quoted for eX3.


class _OffChip(Program):
    def cost(self, graph: Graph) -> Cost:
        nbytes = sum(tensor.nbytes for tensor in (*self.reads, *self.writes))
        return Cost(phases=(OffTileTime(self.name, nbytes / HOST_RATE, "host"),), syncs=1)


class StreamCopy(_OffChip):
    def __init__(self, stream: DataStream, tensor: Tensor, reading: bool, name: str) -> None:
        if reading != stream.to_device:
            way = "from the host, so cannot take" if stream.to_device else "to the host, so cannot fill"
            raise ControlProgramError(f"{stream} runs {way} {tensor}")
        check_copy(*((stream, tensor) if reading else (tensor, stream)))
        self.name = name
        self.needs = (stream,)
        self._tensor = tensor
        self.reads, self.writes = ((), (tensor,)) if reading else ((tensor,), ())

    def run(self, replica: Replica) -> None:
        tensor, handle = self._tensor, self.needs[0].handle
        if self.writes:
            values, metadata = replica.ask_host("fetch", handle)
            if tensor.has_metadata():
                replica.set_metadata(tensor, metadata)
            replica.write(tensor, values.reshape(tensor.shape))
        else:
            metadata = replica.metadata(tensor) if tensor.has_metadata() else None
            replica.ask_host("deliver", handle, replica.read(tensor), metadata)


def remote_rows(replica: Replica, buffer: RemoteBuffer) -> np.ndarray:
    """The replica's own copy of a remote buffer, which starts as zeros."""
    if buffer not in replica.state:
        replica.state[buffer] = np.zeros((buffer.repeats, buffer.size), buffer.type.dtype)
    return replica.state[buffer]


def remote_metadata(replica: Replica, buffer: RemoteBuffer) -> dict[int, QuarterMetadata]:
    """By row, the FP8 metadata that a program wrote it with. Rows that the host wrote have none."""
    return replica.state.setdefault((buffer, "metadata"), {})


class RemoteCopy(_OffChip):
    def __init__(
        self, buffer: RemoteBuffer, tensor: Tensor, offset: Tensor | None, reading: bool, name: str
    ) -> None:
        if offset is not None and not offset.type.is_integer:
            raise PoplarTypeError(f"the offsets into {buffer} must be integers, not {offset}")
        size = buffer.size * (1 if offset is None else offset.size)
        if reading:
            check_copy(buffer, tensor, (size, tensor.size))
        else:
            check_copy(tensor, buffer, (tensor.size, size))
        self.name = name
        self.needs = (buffer,)
        self.tensor = tensor
        self._offset = offset
        offsets = () if offset is None else (offset,)
        self.reads, self.writes = (offsets, (tensor,)) if reading else ((tensor, *offsets), ())

    def run(self, replica: Replica) -> None:
        (buffer,), tensor = self.needs, self.tensor
        rows = np.zeros(1, int) if self._offset is None else replica.read(self._offset).reshape(-1)
        if (outside := (rows < 0) | (rows >= buffer.repeats)).any():
            raise ApplicationRuntimeError(f"{buffer} has no row {rows[outside][0]}")
        stored = remote_rows(replica, buffer)
        if self.writes:
            replica.write(tensor, stored[rows].reshape(tensor.shape))
        else:
            stored[rows] = replica.read(tensor).reshape(len(rows), buffer.size)
        if tensor.has_metadata():
            self._move_metadata(replica, rows.tolist())

    def _move_metadata(self, replica: Replica, rows: list[int]) -> None:
        """FP8 rows remember how they were written. Those that the host wrote take the tensor's metadata."""
        known = remote_metadata(replica, self.needs[0])
        if not self.writes:
            known.update(dict.fromkeys(rows, replica.metadata(self.tensor)))
            return
        found = {known[row] for row in rows if row in known}
        if len(found) > 1:
            raise ApplicationRuntimeError(f"rows {rows} of {self.needs[0]} differ in their FP8 metadata")
        for metadata in found:
            replica.set_metadata(self.tensor, metadata)


class HostCall(_OffChip):
    def __init__(
        self,
        function: HostFunction,
        inputs: Iterable[Tensor],
        outputs: Iterable[Tensor],
        debug_context: Context = None,
    ) -> None:
        self.name = debug_name(debug_context, f"Call {function.handle}")
        self.needs = (function,)
        self.reads = tuple(as_tensor(one, self.name) for one in inputs)
        self.writes = tuple(as_tensor(one, self.name) for one in outputs)
        for tensors, wanted in ((self.reads, function.inputs), (self.writes, function.outputs)):
            if tuple((tensor.type, tensor.size) for tensor in tensors) != wanted:
                raise ControlProgramError(f"{function} takes {list(wanted)}, not {list(tensors)}")

    def run(self, replica: Replica) -> None:
        inputs = [replica.read(tensor) for tensor in self.reads]
        outputs = replica.ask_host("call", self.needs[0].handle, inputs)
        for tensor, values in zip(self.writes, outputs, strict=True):
            replica.write(tensor, values.reshape(tensor.shape))
