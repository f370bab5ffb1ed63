"""Messages between processes, over a socket for each pair. Sending one never blocks.

A process that waits on a socket sleeps, and it wakes when the other end dies.
"""

import contextlib
import pickle
import select
import socket
import struct
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from replicas.shared_memory.arena import Arena

__all__ = ["SocketMesh"]

_HEADER = struct.Struct("<I?")  # the length of the pickle that follows, and whether arrays follow that
_READ_BYTES = 2**16
_ALIGNMENT = 16  # bytes, of each array in a message: enough for any type
_PADDING = memoryview(bytes(_ALIGNMENT))

OnMessage = Callable[[int, Any, Sequence[np.ndarray]], None]


class _Connection:
    """One end of a socket, with what is half sent and half received."""

    def __init__(self, peer: int, line: socket.socket, arena: Arena) -> None:
        line.setblocking(False)
        self.peer, self.line, self._arena = peer, line, arena
        self.unsent: deque[memoryview] = deque()
        self._unread = b""
        self._incomplete: tuple[Any, list[np.ndarray]] | None = None
        """A message whose arrays are still arriving."""
        self._room = memoryview(b"")
        """Where the rest of them goes."""

    def write(self, data: Any, lent: bool) -> None:
        """Unless `data` is lent, what the socket cannot take now is copied."""
        sent = 0 if self.unsent else self._send(data)
        if sent < len(data):
            rest = memoryview(data)[sent:]
            if not (lent or isinstance(data, bytes)):
                copy = self._allocate(len(rest)).data
                copy[:] = rest
                rest = copy
            self.unsent.append(rest)

    def flush(self) -> None:
        while self.unsent:
            first = self.unsent.popleft()
            if rest := first[self._send(first) :]:
                self.unsent.appendleft(rest)
                return

    def read(self, on_message: OnMessage) -> bool:
        """Hand over each message that is whole. False once the other end has gone."""
        try:
            if self._room:
                count = self.line.recv_into(self._room)
                self._room = self._room[count:]
                data = b""
            else:
                data = self.line.recv(_READ_BYTES)
                count = len(data)
        except BlockingIOError:
            return True
        except OSError:
            return False
        length = len(data) - _HEADER.size
        if length > 0 and not self._unread and _HEADER.unpack_from(data) == (length, False):
            # The usual case: exactly one message, with no arrays.
            on_message(self.peer, pickle.loads(data[_HEADER.size :]), ())
        else:
            self._parse(self._unread + data, on_message)
        return count > 0

    def _parse(self, data: bytes, on_message: OnMessage) -> None:
        position = 0
        while not self._room:
            if self._incomplete:
                (message, arrays), self._incomplete = self._incomplete, None
                self._room = memoryview(b"")  # Even an empty view would keep the arrays' memory.
                on_message(self.peer, message, arrays)
            start = position + _HEADER.size
            if start > len(data):
                break
            length, has_arrays = _HEADER.unpack_from(data, position)
            if start + length > len(data):
                break
            position = start + length
            message = pickle.loads(data[start:position])
            if has_arrays:
                room = self._expect(*message)
                here = data[position : position + len(room)]
                room[: len(here)] = here
                self._room = room[len(here) :]
                position += len(here)
            else:
                on_message(self.peer, message, ())
        self._unread = data[position:]

    def _expect(self, message: Any, layout: list[tuple[np.dtype, int, int]], nbytes: int) -> memoryview:
        payload = self._allocate(nbytes)
        self._incomplete = message, [payload[start:stop].view(dtype) for dtype, start, stop in layout]
        return payload.data

    def _allocate(self, nbytes: int) -> np.ndarray:
        """The arena's pages are used again, and fresh ones would cost more than the transfer."""
        return np.empty(nbytes, np.uint8) if nbytes < _READ_BYTES else self._arena.empty(nbytes, np.uint8)

    def _send(self, data: Any) -> int:
        try:
            return self.line.send(data)
        except BlockingIOError:
            return 0
        except OSError:  # The other end has gone, as the next read will find.
            return len(data)


class SocketMesh:
    """One process's connections to all the others. Only `poll` and `wake` are for any thread at any time."""

    def __init__(
        self,
        sockets: Mapping[int, socket.socket],
        arena: Arena,
        on_message: OnMessage,
    ) -> None:
        self._by_peer = {peer: _Connection(peer, line, arena) for peer, line in sockets.items()}
        self._by_file = {each.line.fileno(): each for each in self._by_peer.values()}
        self._on_message = on_message
        self._alarm, self._alarm_heard = socket.socketpair()
        self._alarm.setblocking(False)
        self._poll = select.poll()
        for file in (*self._by_file, self._alarm_heard.fileno()):
            self._poll.register(file, select.POLLIN)
        self.poll = self._poll.poll
        """Wait so many milliseconds for events to `handle`."""
        self.backlog: set[int] = set()
        """The peers to which something is still to be sent."""
        self.array_bytes: Counter[int] = Counter()
        """What has been sent to each peer, in arrays."""
        self.lost: set[int] = set()
        """The peers whose end has closed."""

    def send(
        self, peers: Sequence[int], message: Any, arrays: Sequence[np.ndarray] = (), lent: bool = False
    ) -> None:
        """Send something that can be pickled, and flat, contiguous arrays, to each of some processes.

        The caller may change the arrays at once. If they are `lent`, it leaves them until they have arrived.
        """
        if arrays:
            pieces = _pieces(message, arrays)
            self.array_bytes.update(dict.fromkeys(peers, sum(array.nbytes for array in arrays)))
        else:
            pickled = pickle.dumps(message)
            pieces = [_HEADER.pack(len(pickled), False) + pickled]
        for peer in peers:
            if connection := self._by_peer.get(peer):
                for piece in pieces:
                    connection.write(piece, lent)
                if connection.unsent and peer not in self.backlog:
                    self.backlog.add(peer)
                    self._poll.modify(connection.line, select.POLLIN | select.POLLOUT)
                    self.wake()

    def handle(self, events: list[tuple[int, int]]) -> None:
        for file, event in events:
            connection = self._by_file.get(file)
            if connection is None:
                self._alarm_heard.recv(_READ_BYTES)
                continue
            if event & select.POLLOUT:
                connection.flush()
                if not connection.unsent:
                    self.backlog.discard(connection.peer)
                    self._poll.modify(file, select.POLLIN)
            if event != select.POLLOUT and not connection.read(self._on_message):
                self._drop(connection)

    def wake(self) -> None:
        """End a `poll`."""
        with contextlib.suppress(OSError):
            self._alarm.send(b"!")

    def close(self) -> None:
        for connection in list(self._by_peer.values()):
            with contextlib.suppress(OSError):  # With anything unread, TCP would discard what we last sent.
                while connection.line.recv(_READ_BYTES):
                    pass
            self._drop(connection)
        self._alarm.close()
        self._alarm_heard.close()

    def _drop(self, connection: _Connection) -> None:
        self._poll.unregister(connection.line)
        del self._by_peer[connection.peer], self._by_file[connection.line.fileno()]
        self.backlog.discard(connection.peer)
        self.lost.add(connection.peer)
        connection.line.close()


def _pieces(message: Any, arrays: Sequence[np.ndarray]) -> list[Any]:
    """The bytes to send. Small arrays are joined, as a system call costs more than copying one."""
    layout = []
    parts: list[memoryview] = []
    nbytes = 0
    for array in arrays:
        padding = -array.nbytes % _ALIGNMENT
        layout.append((array.dtype, nbytes, nbytes + array.nbytes))
        parts += array.view(np.uint8).data, _PADDING[:padding]
        nbytes += array.nbytes + padding
    pickled = pickle.dumps((message, layout, nbytes))
    pieces: list[Any] = []
    small: list[Any] = [_HEADER.pack(len(pickled), True), pickled]
    for part in parts:
        if len(part) < _READ_BYTES:
            small.append(part)
        else:
            pieces += b"".join(small), part
            small = []
    return [piece for piece in (*pieces, b"".join(small)) if piece]
