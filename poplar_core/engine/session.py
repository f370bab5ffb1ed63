"""An executable's life on a device: loading it, moving tensors in and out, and freeing it."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np

from gclsim_core.names import suggestion
from gclsim_core.units import counted
from poplar_core.device import Device
from poplar_core.engine import host_calls
from poplar_core.engine.compiler import Executable
from poplar_core.engine.host import HostIO
from poplar_core.engine.settings import runtime_options
from poplar_core.errors import (
    GraphMemoryAllocationError,
    InvalidMachineModel,
    PoplarIndexError,
    StreamConnectionError,
    TensorIOStateError,
    TensorMetadataError,
)
from poplar_core.files import File
from poplar_core.numbers import QuarterMetadata
from poplar_core.options import Options
from poplar_core.overloads import optional_argument
from poplar_core.streams import DataStream, HostFunction, RemoteBuffer
from poplar_core.target import Target
from poplar_core.values import device_values

__all__ = ["Session"]

T = TypeVar("T")

_NOT_LOADED = "it is not loaded; call engine.load(device)"


def _find(table: Mapping[str, T], handle: Any, kind: str) -> T:
    """By its handle, which must be spelt exactly, or by the object that the graph gave for it."""
    handle = getattr(handle, "handle", handle)
    if isinstance(handle, list | np.ndarray) or handle not in table:
        advice = suggestion(str(handle), table, f"{kind}s") if table else "it has none"
        raise StreamConnectionError(f"the graph has no {kind} called {handle!r}; {advice}")
    return table[handle]


def _check_fit(built: Target, offered: Target) -> None:
    for figure in ("num_ipus", "tiles_per_ipu", "bytes_per_tile"):
        if (needed := getattr(built, figure)) > (there := getattr(offered, figure)):
            raise InvalidMachineModel(f"the graph was built for {figure} = {needed}; the device has {there}")
    if built.arch != offered.arch:
        raise InvalidMachineModel(f"the graph was built for {built.arch}; the device is {offered.arch}")


def _fill(out: np.ndarray | None, values: np.ndarray, what: str) -> None:
    if out is None:
        return
    writeable = isinstance(out, np.ndarray) and out.flags.writeable
    if not writeable or out.size != values.size or not np.can_cast(values.dtype, out.dtype):
        raise StreamConnectionError(
            f"{what} needs a writeable numpy array that can hold {values.size} {values.dtype} values"
        )
    out[...] = values.reshape(out.shape)


class Session:
    """The part of an `Engine` that loads it, connects its streams, and moves tensors in and out."""

    def __init__(self, executable: Executable, options: Options) -> None:
        self.executable = executable
        self.replicas = executable.replicas
        self._options = runtime_options(executable.options, options, "POPLAR_ENGINE_OPTIONS")
        self._host = HostIO(self.replicas)
        self._device: Device | None = None
        self._key = ""
        self._free: Callable[[], object] = lambda: None
        self._unusable: str | None = _NOT_LOADED
        """Why it cannot run or be read, if it cannot."""

    def load(self, device: Device) -> None:
        """Put the executable on a device, with every tensor at its initial value.

        Raises
        ------
        InvalidMachineModel
            If the device has fewer IPUs, tiles or bytes than the graph's target, or is another kind of IPU.
        """
        executable = self.executable
        if executable.shortage:
            raise GraphMemoryAllocationError(executable.shortage)
        if not hasattr(device, "execute"):
            raise InvalidMachineModel(f"an engine is loaded on a LocalDevice or a cluster, not {device!r}")
        _check_fit(executable.target, device.target)
        self.close()
        self._device = device
        self._key = f"engine {os.urandom(8).hex()}"
        self._free = weakref.finalize(self, device.forget, self._key)
        argument = (self._key, executable.image, executable.host_reads, executable.host_writes)
        device.execute(host_calls.load, [argument] * self.replicas)
        self._host.rewind()
        self._unusable = None

    def close(self) -> None:
        """Give up the tensors, as collecting the engine would. It can be loaded again."""
        self._free()
        self._device = None
        self._unusable = _NOT_LOADED

    def serialize_executable(self, out: File) -> None:
        """As `Executable.serialize`."""
        self.executable.serialize(out)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ready(self, doing: str) -> Device:
        if self._unusable or self._device is None:
            raise TensorIOStateError(f"the engine cannot {doing}: {self._unusable}")
        return self._device

    def _change(self, doing: str, host_call: Callable[..., T], arguments: Sequence[Any]) -> list[T]:
        """Run something that changes the replicas. If it fails some may have done it, so none may be read."""
        device = self._ready(doing)
        self._unusable = "it is running"
        try:
            results = device.execute(host_call, arguments, self._host.serve)
        except BaseException as error:
            cause = self._host.failure or error
            self._host.failure = None
            reason = str(cause).partition("\n")[0] or type(cause).__name__
            self._unusable = f"it failed part way when asked to {doing} ({reason}); load it again"
            if cause is error:
                raise
            raise cause from None
        finally:
            self._host.flush()
        self._unusable = None
        return results

    def _replica(self, replica: Any) -> int:
        if np.ndim(replica) or replica not in range(self.replicas):
            raise PoplarIndexError(f"there is no replica {replica!r}; they are 0 to {self.replicas - 1}")
        return int(replica)

    def list_streams(self) -> list[str]:
        return list(self.executable.streams)

    @optional_argument(2, "metadata", lambda rest: len(rest) > 1 and isinstance(rest[0], QuarterMetadata))
    def connect_stream(
        self, handle: str | DataStream, buffer: Any, *, metadata: QuarterMetadata | None = None
    ) -> None:
        """Connect a stream to an array, which is used where it lies and so can be refilled between runs.

        Parameters
        ----------
        handle
            The stream, or its name.
        buffer
            A whole number of transfers. Each Copy takes the next elements, replica 0's first, and after
            the last comes the first again.
        metadata
            For FP8, the format and scale of the codes. It may also come before `buffer`.
        """
        self._host.connect_buffer(_find(self.executable.streams, handle, "stream"), buffer, metadata)

    @optional_argument(2, "replica", lambda rest: len(rest) > 1)
    def connect_stream_to_callback(
        self,
        handle: str | DataStream,
        callback: Callable[..., Any],
        *,
        replica: int = 0,
        metadata: QuarterMetadata | None = None,
    ) -> None:
        """Connect one replica's stream to a function: `(handle, [replica,] callback)`.

        `callback(buffer)` is called for each transfer. It reads the buffer of a stream to the host. For a
        stream to the device it fills the buffer, or returns the values.
        """
        stream = _find(self.executable.streams, handle, "stream")
        self._host.connect_callback(stream, replica, callback, metadata)

    def connect_host_function(
        self, handle: str | HostFunction, replica: int, callback: Callable[..., Any]
    ) -> None:
        """`callback(inputs, outputs)` is given two lists of arrays. It fills the outputs, or returns them."""
        function = _find(self.executable.host_functions, handle, "host function")
        self._host.connect_function(function, self._replica(replica), callback)

    @optional_argument(2, "metadata", lambda rest: len(rest) > 1)
    def write_tensor(self, handle: str, data: Any, *, metadata: QuarterMetadata | None = None) -> None:
        """Write the tensor that `graph.create_host_write` gave this handle.

        Parameters
        ----------
        data
            The first axis is the replica. With a single replica you may leave that axis out.
        metadata
            For FP8, the format and scale of `data`, which is uint8 codes. It may also come before `data`.

        Raises
        ------
        PoplarOverflowError
            If a value would change by more than ordinary rounding.
        """
        tensor = _find(self.executable.host_writes, handle, "host write")
        replicas = self.replicas
        if not (isinstance(metadata, QuarterMetadata) if tensor.has_metadata() else metadata is None):
            wanted = "a QuarterMetadata and then uint8 codes" if tensor.has_metadata() else "its data alone"
            raise TensorMetadataError(f"write_tensor of {tensor} takes {wanted}")
        values = device_values(data, tensor.type, f"tensor '{tensor.name}'")
        shape = (replicas, *tensor.shape)
        forms = [shape, (replicas, tensor.size), (replicas * tensor.size,)]
        if replicas == 1:
            forms.append(tensor.shape)
        if values.shape not in forms:
            raise StreamConnectionError(
                f"{handle!r} writes {tensor} on {counted(replicas, 'replica')}, so its data must "
                f"have shape {list(shape)} (leading axis: the replica), not {list(values.shape)}"
            )
        rows = values.reshape(shape)
        each = [(self._key, handle, rows[replica, ...], metadata) for replica in range(replicas)]
        self._change(f"write {handle!r}", host_calls.write, each)

    def read_tensor(self, handle: str, replica: Any = None, *, out: np.ndarray | None = None) -> Any:
        """Read the tensor that `graph.create_host_read` gave this handle.

        Parameters
        ----------
        replica
            The one replica to read. By default all are read.
        out
            An array to fill as well. As in Poplar, it may come straight after the handle.

        Returns
        -------
        A new array. Its first axis is the replica, unless one replica was asked for. FP8 comes as
        (metadata, uint8 codes), with a list of metadata if all replicas are read.
        """
        tensor = _find(self.executable.host_reads, handle, "host read")
        if isinstance(replica, np.ndarray) and replica.ndim:
            replica, out = None, replica
        argument = (self._key, handle, None if replica is None else self._replica(replica))
        found = self._ready(f"read {handle!r}").execute(host_calls.read, [argument] * self.replicas)
        arrays, metadata = zip(*(one for one in found if one is not None), strict=True)
        values = np.stack(arrays)
        _fill(out, values, f"reading {tensor}")
        if replica is not None:
            return (metadata[0], values[0, ...]) if tensor.has_metadata() else values[0, ...]
        return (list(metadata), values) if tensor.has_metadata() else values

    def _check_backed(self, buffer: RemoteBuffer, options: Mapping[str, Any]) -> None:
        if not options["remoteBuffer.allocateOnHost"]:
            raise StreamConnectionError(
                f"{buffer} has no memory: remoteBuffer.allocateOnHost is false, and there is no other kind"
            )

    def _remote_row(self, handle: str, row: int) -> RemoteBuffer:
        buffer = _find(self.executable.remote_buffers, handle, "remote buffer")
        self._check_backed(buffer, runtime_options(self._options, None, "POPLAR_RUNTIME_OPTIONS"))
        if not isinstance(row, Integral) or row not in range(buffer.repeats):
            raise PoplarIndexError(f"{buffer} has no row {row!r}")
        return buffer

    def copy_to_remote_buffer(self, data: Any, handle: str, row: int = 0, replica: int = 0) -> None:
        """Write one row of one replica's remote buffer."""
        buffer = self._remote_row(handle, row)
        replica = self._replica(replica)
        values = device_values(data, buffer.type, str(buffer)).reshape(-1)
        if values.size != buffer.size:
            raise StreamConnectionError(f"a row of {buffer} cannot take {values.size} elements")
        each = [(self._key, buffer, row, values if r == replica else None) for r in range(self.replicas)]
        self._change(f"write {buffer}", host_calls.write_remote, each)

    def copy_from_remote_buffer(
        self, handle: str, out: np.ndarray | None = None, row: int = 0, replica: int = 0
    ) -> np.ndarray:
        """One row, which also goes into `out` if that is given."""
        buffer = self._remote_row(handle, row)
        replica = self._replica(replica)
        each = [(self._key, buffer, row, replica)] * self.replicas
        values = self._ready(f"read {buffer}").execute(host_calls.read_remote, each)[replica]
        assert values is not None
        _fill(out, values, f"a row of {buffer}")
        return values
