"""The transport between processes: it keeps a process's collectives and messages going.

A rank that waits reads the sockets itself, so a blocking call involves no other thread. While calls are under
way and no rank waits for them, a background thread does so.
"""

import itertools
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gclsim_core.ranks.rendezvous import Rendezvous
from gclsim_core.ranks.requests import CollectiveRequest, Request, SentMessage
from replicas.shared_memory.node import NodeMemory
from replicas.transport.collective import CollectiveTask, ProcessTools
from replicas.transport.layout import MemberLayout, Received, Steps
from replicas.transport.placement import ProcessPlacement
from replicas.transport.sockets import SocketMesh
from replicas.transport.spinning import Spinner

__all__ = ["ProcessTransport"]

_TICK_MS = 250
_LENT_BYTES = 2**15  # From this size, a message to a neighbour goes through shared memory.


class ProcessTransport:
    """Each message is a topic and a body. The topic is a collective's key, or a name in `handlers`."""

    def __init__(
        self,
        rendezvous: Rendezvous,
        placement: ProcessPlacement,
        sockets: Mapping[int, socket.socket],
        memory: NodeMemory,
        cores: int,
    ) -> None:
        self.rendezvous, self.placement, self.memory = rendezvous, placement, memory
        self.process = placement.process_of[rendezvous.ranks.start]
        self.handlers: dict[str, Callable[..., None]] = {
            "message": self._on_message,
            "copied": self._on_copied,
        }
        """Each is given the sending process, the body and the arrays."""
        self.on_tick: Callable[[], None] = lambda: None
        """Called a few times a second while calls are under way."""
        self._mesh = SocketMesh(sockets, memory.arena, self._dispatch)
        self._tools = ProcessTools(memory, self._mesh, cores, {})
        self._spinner = Spinner()
        self._look = partial(self._mesh.poll, 0)
        self._layouts: dict[int, MemberLayout] = {}
        self._waiting: dict[tuple[Any, int], tuple[CollectiveTask, Steps]] = {}
        self._early: dict[tuple[Any, int], deque[Received]] = {}
        """The collectives that wait for a message, and the other way round, by topic and sender."""
        self._lent: dict[int, np.ndarray] = {}
        self._loans = itertools.count()
        self._lock = threading.RLock()
        """Held to touch any of the above."""
        self._polling = threading.Lock()
        self._poller: int | None = None
        self._next_tick = 0.0
        self._closed = False
        self._needed = threading.Event()
        self._background: threading.Thread | None = None
        rendezvous.transport = self

    @property
    def lost_ranks(self) -> list[int]:
        """Those whose process has closed its socket, by choice or by dying."""
        return [rank for process in list(self._mesh.lost) for rank in self.placement.ranks[process]]

    def take_bytes_between_nodes(self) -> int:
        """The bytes of data sent to other nodes since the last call."""
        with self._lock:
            sent = self._mesh.array_bytes
            total = sum(nbytes for peer, nbytes in sent.items() if peer not in self.memory)
            sent.clear()
        return total

    def empty(self, count: int, dtype: DTypeLike) -> np.ndarray:
        return self.memory.arena.empty(count, dtype)

    def start(self, requests: list[CollectiveRequest]) -> None:
        communicator = requests[0].communicator
        layout = self._layouts.get(communicator.key)
        if layout is None:
            layout = self._layouts[communicator.key] = MemberLayout.of(
                communicator, self.placement, self.process
            )
        task = CollectiveTask(requests, layout, self._tools)
        with self._lock:
            self._advance(task, task.lead() if layout.leader == self.process else task.follow(), None)

    def send(self, message: SentMessage) -> None:
        peer = self.placement.process_of[message.destination]
        data = message.data
        envelope = message.source, message.destination, message.channel, message.start, message.seconds
        if peer in self.memory and data.nbytes >= _LENT_BYTES:
            self.poll_now()  # Take back the loans that have been copied.
            copy, address = self.memory.empty(data.size, data.dtype)
            copy.reshape(data.shape)[...] = data
            with self._lock:
                self._lent[loan := next(self._loans)] = copy
                self._mesh.send([peer], ("message", (envelope, data.shape, (loan, address, data.dtype))))
        else:
            with self._lock:
                self._mesh.send([peer], ("message", (envelope, data.shape, None)), [data.ravel()])
        self.progress_in_background()

    def tell_all(self, topic: str, body: Any) -> None:
        with self._lock:
            self._mesh.send(range(len(self.placement.ranks)), (topic, body))

    def progress(self, request: Request) -> None:
        if not request.done and (self._waiting or self.rendezvous.receiving):
            self._poll(request)
        if self._waiting or self.rendezvous.receiving or self._mesh.backlog:
            self.progress_in_background()

    def progress_in_background(self) -> None:
        if self._poller is None and self._is_busy():
            with self._lock:
                if self._background is None:
                    self._background = threading.Thread(target=self._serve, name="gcl progress", daemon=True)
                    self._background.start()
            self._needed.set()

    def poll_now(self) -> None:
        """Handle what has already come, unless another thread is doing so."""
        if not self._closed and self._polling.acquire(False):
            try:
                with self._lock:
                    self._mesh.handle(self._look())
            finally:
                self._polling.release()

    def wake(self) -> None:
        if self._poller is not None and self._poller != threading.get_ident():
            self._mesh.wake()

    def close(self) -> None:
        """Send what is left, if the run has not failed, and hang up."""
        self._closed = True
        self._needed.set()
        self._mesh.wake()
        with self._polling, self._lock:
            while self._mesh.backlog and not self.rendezvous.fault:
                self._mesh.handle(self._mesh.poll(_TICK_MS))
            self._mesh.close()
            self._waiting.clear()
            self._early.clear()

    def _is_busy(self) -> bool:
        under_way = self._waiting or self.rendezvous.receiving or self._mesh.backlog
        return bool(under_way) and not self._closed and not self.rendezvous.fault

    def _serve(self) -> None:
        while not self._closed:
            self._needed.wait()
            self._needed.clear()
            try:
                while self._is_busy() and self._poll(None):
                    pass
            except Exception as error:
                self.rendezvous.on_failure(self.rendezvous.ranks.start, error)

    def _poll(self, request: Request | None) -> bool:
        """Handle messages until a request is done or, given None, until nothing is under way.

        Return False at once if another thread is polling. It will see to whatever is left when it stops.
        """
        if not self._polling.acquire(False):
            return False
        try:
            self._poller = threading.get_ident()
            while not (self._closed or self.rendezvous.fault):
                if request.done if request else not self._is_busy():
                    break
                # The background thread does not spin, which would take the GIL from a rank that computes.
                events = self._spinner.spin(self._look) if request else []
                events = events or self._mesh.poll(_TICK_MS)
                with self._lock:
                    self._mesh.handle(events)
                    if (now := time.monotonic()) > self._next_tick:
                        self._next_tick = now + _TICK_MS / 1000
                        self.on_tick()
        finally:
            self._poller = None
            self._polling.release()
        return True

    def _dispatch(self, peer: int, message: Any, arrays: Sequence[np.ndarray]) -> None:
        topic, body = message
        if waiting := self._waiting.pop((topic, peer), None):
            self._advance(*waiting, (body, arrays))
        elif isinstance(topic, str):
            self.handlers[topic](peer, body, arrays)
        else:
            self._early.setdefault((topic, peer), deque()).append((body, arrays))

    def _advance(self, task: CollectiveTask, steps: Steps, received: Any) -> None:
        """Run a collective until it needs a message that has not come, or ends."""
        try:
            while queue := self._early.get(awaited := (task.channel.key, steps.send(received))):
                received = queue.popleft()
                if not queue:
                    del self._early[awaited]
            self._waiting[awaited] = task, steps
        except StopIteration as end:
            self.rendezvous.finish(task.requests, *end.value)
        except Exception as error:
            self.rendezvous.on_failure(task.requests[0].rank, error)

    def _on_message(self, peer: int, body: Any, arrays: Sequence[np.ndarray]) -> None:
        (source, destination, channel, start, seconds), shape, loan = body
        if loan:
            number, address, dtype = loan
            data, release = self.memory.view(address, dtype), partial(self._give_back, peer, number)
        else:
            data, release = arrays[0], None
        self.rendezvous.deliver(
            SentMessage(source, destination, channel, start, seconds, data.reshape(shape), release)
        )

    def _give_back(self, peer: int, loan: int) -> None:
        with self._lock:
            self._mesh.send([peer], ("copied", loan))

    def _on_copied(self, peer: int, loan: int, arrays: Sequence[np.ndarray]) -> None:
        del self._lent[loan]
