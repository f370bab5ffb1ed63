"""Adding the ways in and out of a graph: host reads and writes, streams, remote buffers, host functions."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeVar

from poplar_core.errors import StreamConnectionError, TensorCreationError
from poplar_core.graph.tiles import Tiles
from poplar_core.options import Option, Options, enum_member, integer, parse_options, text
from poplar_core.streams import DataStream, HostFunction, RemoteBuffer, ReplicatedStreamMode
from poplar_core.tensors.tensor import Tensor, as_shape
from poplar_core.types import Type, as_type

__all__ = ["HostLinks"]

T = TypeVar("T")

# Accepted so that programs port. Nothing is fetched ahead here, so none has an effect.
_STREAM_OPTIONS = {
    "addressSpace": Option(text),
    "bufferingDepth": Option(integer(1)),
    "splitLimit": Option(integer(1)),
}


def _register(table: dict[str, T], handle: str, value: T, kind: str) -> T:
    if handle in table:
        raise StreamConnectionError(f"the graph already has a {kind} called {handle!r}")
    table[handle] = value
    return value


def _elements(type: Any, count: Any, what: str) -> tuple[Type, int]:
    """A type and a number of elements, checked."""
    if not isinstance(count, Integral) or count < 0:
        raise TensorCreationError(f"{what} needs a whole number of elements from 0 up, not {count!r}")
    return as_type(type), int(count)


class HostLinks(Tiles):
    """The part of a `Graph` that connects it to the host."""

    def create_host_write(self, handle: str, tensor: Tensor, rearrange_on_host: bool = False) -> None:
        """Let `engine.write_tensor(handle, data)` write this tensor."""
        self.layout(tensor)  # Refuses what is not a tensor of this graph.
        if not tensor.is_parallel_writeable():
            raise StreamConnectionError(f"the host cannot write {tensor}: it holds constants or aliases")
        _register(self.contents.host_writes, handle, tensor, "host write")

    def create_host_read(self, handle: str, tensor: Tensor, rearrange_on_host: bool = False) -> None:
        """Let `engine.read_tensor(handle)` read this tensor."""
        self.layout(tensor)  # Refuses what is not a tensor of this graph.
        _register(self.contents.host_reads, handle, tensor, "host read")

    def _add_stream(
        self, handle: str, type: Any, size: int, options: Options, *, to_device: bool, broadcast: bool
    ) -> DataStream:
        parse_options(_STREAM_OPTIONS, options, owner="stream")
        stream = DataStream(handle, *_elements(type, size, f"stream {handle!r}"), to_device, broadcast)
        return _register(self.contents.streams, handle, stream, "stream")

    def add_host_to_device_fifo(
        self,
        handle: str,
        type: Any,
        num_elements: int,
        mode: ReplicatedStreamMode | str = ReplicatedStreamMode.REPLICATE,
        options: Options = None,
    ) -> DataStream:
        """A stream that `Copy(stream, tensor)` reads, and that `engine.connect_stream` feeds.

        Parameters
        ----------
        num_elements
            In each transfer, for each replica.
        mode
            REPLICATE gives each replica its own data, and BROADCAST gives all of them the same.
        """
        broadcast = enum_member(ReplicatedStreamMode, mode) is ReplicatedStreamMode.BROADCAST
        return self._add_stream(handle, type, num_elements, options, to_device=True, broadcast=broadcast)

    def add_device_to_host_fifo(
        self, handle: str, type: Any, num_elements: int, options: Options = None
    ) -> DataStream:
        """A stream that `Copy(tensor, stream)` writes, `num_elements` at a time from each replica."""
        return self._add_stream(handle, type, num_elements, options, to_device=False, broadcast=False)

    def add_remote_buffer(
        self,
        handle: str,
        type: Any,
        num_elements: int,
        repeats: int = 1,
        rearrange_on_host: bool = False,
        optimise_memory: bool = False,
    ) -> RemoteBuffer:
        """Off-chip storage of `repeats` rows for each replica."""
        rows, size = as_shape([repeats, num_elements], f"remote buffer {handle!r}")
        buffer = RemoteBuffer(handle, as_type(type), size, rows, rearrange_on_host)
        return _register(self.contents.remote_buffers, handle, buffer, "remote buffer")

    def add_host_function(
        self, handle: str, inputs: Sequence[tuple[Any, int]], outputs: Sequence[tuple[Any, int]]
    ) -> HostFunction:
        """A function on the host, which `Call` runs. Each input and output is (type, number of elements)."""
        what = f"an argument of host function {handle!r}"
        ins, outs = (tuple(_elements(type, size, what) for type, size in side) for side in (inputs, outputs))
        function = HostFunction(handle, ins, outs)
        return _register(self.contents.host_functions, handle, function, "host function")
