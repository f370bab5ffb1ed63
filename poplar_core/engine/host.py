"""The host's side of a run: streams, host functions and printing."""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from poplar_core.errors import StreamConnectionError, TensorMetadataError
from poplar_core.numbers import QuarterMetadata
from poplar_core.streams import DataStream, HostFunction
from poplar_core.tensors.tensor import Tensor
from poplar_core.values import device_values

__all__ = ["HostIO", "StreamCallback"]


class StreamCallback:
    """A callback as an object. Nothing is fetched ahead here, so `prefetch` is never called."""

    class Result(Enum):
        """What `prefetch` returns."""

        Success = "success"
        NotAvailable = "not available"

    def prefetch(self, buffer: np.ndarray) -> Result:
        return self.Result.NotAvailable

    def invalidate_prefetched(self) -> None:
        """Never called, since nothing is fetched ahead."""

    def fetch(self, buffer: np.ndarray) -> Any:
        raise NotImplementedError

    def complete(self) -> None:
        """Called after each `fetch`."""

    def __call__(self, buffer: np.ndarray) -> Any:
        result = self.fetch(buffer)
        self.complete()
        return result


@dataclass
class _StreamEnd:
    """What a stream is connected to on the host: a buffer, or a callback for each lane."""

    stream: DataStream
    lanes: int
    """One for each replica, or one in all for a broadcast stream."""
    metadata: QuarterMetadata | None = None
    buffer: np.ndarray | None = None
    callbacks: dict[int, Callable[..., Any]] = field(default_factory=dict)
    transfers: Counter[int] = field(default_factory=Counter)
    """By replica, how many it has made."""
    held: dict[int, list[np.ndarray]] = field(default_factory=dict)
    """By transfer, what its callback gave: an entry for each replica that has yet to take it."""

    def place(self, transfer: int, lane: int) -> tuple[Any, slice]:
        """The flattened buffer, and this transfer's part of it. The transfers wrap round."""
        buffer, size = self.buffer, self.stream.size
        assert buffer is not None
        start = (transfer * self.lanes + lane) * size % max(buffer.size, 1)
        return buffer.reshape(-1) if buffer.flags.c_contiguous else buffer.flat, slice(start, start + size)


def _filled(buffer: np.ndarray, returned: Any, type: Any, what: str) -> np.ndarray:
    """A callback either fills its buffer or returns the values."""
    if returned is None or returned is buffer:
        return buffer
    values = device_values(returned, type, what, copy=True)
    if values.size != buffer.size:
        raise StreamConnectionError(
            f"{what} needs {buffer.size} elements, but its callback gave {values.size}"
        )
    return values


class HostIO:
    """Keeps what the user connected, and answers the replicas' requests while a program runs."""

    def __init__(self, replicas: int) -> None:
        self._replicas = replicas
        self._connections: dict[str, _StreamEnd] = {}
        self._functions: dict[tuple[str, int], tuple[HostFunction, Callable[..., Any]]] = {}
        self._printed: list[deque[str]] = [deque() for _ in range(replicas)]
        self.failure: BaseException | None = None
        """What a user's callback raised."""

    def _connection(self, stream: DataStream, metadata: QuarterMetadata | None) -> _StreamEnd:
        if stream.type.requires_metadata and not isinstance(metadata, QuarterMetadata):
            raise TensorMetadataError(f"{stream} carries FP8, so it must be connected with a QuarterMetadata")
        if metadata is not None and not stream.type.requires_metadata:
            raise TensorMetadataError(f"{stream} takes no metadata")
        return _StreamEnd(stream, 1 if stream.broadcast else self._replicas, metadata)

    def connect_buffer(self, stream: DataStream, buffer: Any, metadata: QuarterMetadata | None) -> None:
        """An array is used where it lies, so that the host can refill it, or read it, between runs."""
        connection = self._connection(stream, metadata)
        dtype = stream.type.dtype
        if callable(buffer):
            raise StreamConnectionError(f"{stream} takes a function through connect_stream_to_callback")
        is_array = isinstance(buffer, np.ndarray)
        if stream.to_device:
            buffer = buffer if is_array else device_values(buffer, stream.type, str(stream))
        elif not (is_array and buffer.flags.writeable and np.can_cast(dtype, buffer.dtype)):
            raise StreamConnectionError(
                f"{stream} needs a writeable numpy array that can hold {dtype} values"
            )
        transfer = connection.lanes * stream.size
        if transfer and (not buffer.size or buffer.size % transfer):
            raise StreamConnectionError(
                f"the buffer of {stream} has {buffer.size} elements; it must hold whole transfers of "
                f"{transfer} ({stream.size} for each of {connection.lanes})"
            )
        connection.buffer = buffer
        self._connections[stream.handle] = connection

    def connect_callback(
        self, stream: DataStream, lane: int, callback: Callable[..., Any], metadata: QuarterMetadata | None
    ) -> None:
        fresh = self._connection(stream, metadata)
        if lane not in range(fresh.lanes) or not callable(callback):
            raise StreamConnectionError(
                f"{stream} takes a function for each index from 0 to {fresh.lanes - 1}, "
                f"not {callback!r} for {lane!r}"
            )
        old = self._connections.get(stream.handle)
        if old is not None and old.metadata == metadata:
            fresh.callbacks = old.callbacks
        fresh.callbacks[lane] = callback
        self._connections[stream.handle] = fresh

    def connect_function(self, function: HostFunction, replica: int, callback: Callable[..., Any]) -> None:
        if not callable(callback):
            raise StreamConnectionError(f"{function} must be connected to a function, not {callback!r}")
        self._functions[function.handle, replica] = function, callback

    def check(self, need: DataStream | HostFunction, tensors: Sequence[Tensor]) -> None:
        """Refuse a stream or a host function that is not connected for every replica."""
        if isinstance(need, HostFunction):
            missing = [r for r in range(self._replicas) if (need.handle, r) not in self._functions]
            remedy = "connect_host_function"
        elif (connection := self._connections.get(need.handle)) is None:
            missing, remedy = [0], "connect_stream or connect_stream_to_callback"
        else:
            lanes = range(connection.lanes if connection.buffer is None else 0)
            missing = [lane for lane in lanes if lane not in connection.callbacks]
            remedy = "connect_stream_to_callback"
        if missing:
            used = "".join(f", used with '{tensor.name}'," for tensor in tensors[:1])
            where = f" for replica {missing[0]}" if self._replicas > 1 else ""
            raise StreamConnectionError(f"{need}{used} is not connected{where}; call engine.{remedy}")

    def rewind(self) -> None:
        """After a failed run, which may have left replicas at different points of a stream."""
        for connection in self._connections.values():
            connection.transfers.clear()
            connection.held.clear()

    def serve(self, request: tuple[Any, ...]) -> Any:
        """Answer a `Replica.ask_host`. A request is an action, the replica's number and the arguments."""
        action, *arguments = request
        actions: dict[str, Callable[..., Any]] = {
            "fetch": self._fetch,
            "deliver": self._deliver,
            "call": self._call,
            "print": self._print,
        }
        try:
            return actions[action](*arguments)
        except Exception as error:
            self.failure = self.failure or error
            raise

    def _next(self, handle: str, replica: int) -> tuple[_StreamEnd, int, int]:
        """Count a transfer. Returns the connection, the transfer's number and the replica's lane."""
        connection = self._connections[handle]
        connection.transfers[replica] += 1
        return connection, connection.transfers[replica] - 1, replica % connection.lanes

    def _fetch(self, replica: int, handle: str) -> tuple[np.ndarray, QuarterMetadata | None]:
        connection, transfer, lane = self._next(handle, replica)
        stream, held = connection.stream, connection.held
        if connection.buffer is not None:
            flat, part = connection.place(transfer, lane)
            return device_values(flat[part], stream.type, str(stream)), connection.metadata
        if transfer not in held:
            buffer = np.zeros(stream.size, stream.type.dtype)
            values = _filled(buffer, connection.callbacks[lane](buffer), stream.type, str(stream))
            held[transfer] = [values] * (self._replicas if stream.broadcast else 1)
        values = held[transfer].pop()
        if not held[transfer]:
            del held[transfer]
        return values, connection.metadata

    def _deliver(
        self, replica: int, handle: str, values: np.ndarray, metadata: QuarterMetadata | None
    ) -> None:
        connection, transfer, lane = self._next(handle, replica)
        if metadata != connection.metadata:
            raise TensorMetadataError(
                f"{connection.stream} was connected with {connection.metadata}, but was sent {metadata}"
            )
        if connection.buffer is not None:
            flat, part = connection.place(transfer, lane)
            flat[part] = values.reshape(-1)
        else:
            connection.callbacks[lane](values.flatten())

    def _call(self, replica: int, handle: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        function, callback = self._functions[handle, replica]
        outputs = [np.zeros(size, type.dtype) for type, size in function.outputs]
        returned = callback([values.flatten() for values in inputs], outputs)
        if returned is None:
            return outputs
        if not isinstance(returned, list | tuple) or len(returned) != len(outputs):
            raise StreamConnectionError(
                f"{function} must fill its outputs, or return a list of {len(outputs)}"
            )
        return [
            _filled(output, given, type, str(function))
            for output, given, (type, _) in zip(outputs, returned, function.outputs, strict=True)
        ]

    def _print(self, replica: int, text: str) -> None:
        self._printed[replica].append(text)
        self.flush(all)

    def flush(self, ready: Callable[[Any], bool] = any) -> None:
        """Print a line from each replica in turn, for as long as `any` or `all` of them have one."""
        while ready(self._printed):
            for replica, lines in enumerate(self._printed):
                if lines:
                    label = f"[replica {replica}] " if self._replicas > 1 else ""
                    print(label + lines.popleft(), file=sys.stderr)
