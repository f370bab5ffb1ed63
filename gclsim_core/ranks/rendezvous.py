"""Where the ranks of one process find each other's calls, and where they sleep until one is done.

A collective is known by its communicator and by how many came before it there. It goes ahead once all its
members in this process have started it: at once if they are all of its members, and otherwise through the
transport. Members that disagree never go ahead, and the supervisor says why.
"""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from operator import attrgetter
from queue import SimpleQueue
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from gclsim_core.ranks.communicator import Communicator
from gclsim_core.ranks.requests import CollectiveRequest, ReceiveRequest, Request, SentMessage

__all__ = ["Mailbox", "Rendezvous", "Transport"]


class Transport(Protocol):
    """The way to the ranks in other processes. Only `progress` waits for them."""

    def start(self, requests: list[CollectiveRequest]) -> None:
        """Take over a collective from its members in this process, in order, and later `finish` it."""

    def send(self, message: SentMessage) -> None:
        """Have a copy of the message delivered."""

    def progress(self, request: Request) -> None:
        """Handle what comes from the others until `request` is done, unless another thread is doing so."""

    def progress_in_background(self) -> None:
        """See that the calls under way finish, though no rank waits for them."""

    def wake(self) -> None:
        """Have the thread in `progress` look at its request again."""

    def empty(self, count: int, dtype: DTypeLike) -> np.ndarray:
        """A flat array that the others can use where it lies."""


class Mailbox:
    """One rank's receives that have no message yet, and its messages that have no receive."""

    def __init__(self) -> None:
        self._receives: dict[tuple[int, int], deque[ReceiveRequest]] = {}
        self._messages: dict[tuple[int, int], deque[SentMessage]] = {}
        self.sent: Counter[int] = Counter()
        self.arrived: Counter[int] = Counter()
        self.received: Counter[int] = Counter()
        """Each counts messages by the rank at the other end."""

    def add_receive(self, request: ReceiveRequest) -> bool:
        """Whether a message was there for it."""
        channel = request.communicator.key, request.tag
        message = _take(self._messages, channel, lambda each: request.source in (None, each.source))
        if message:
            self._match(request, message)
        else:
            self._receives.setdefault(channel, deque()).append(request)
        return message is not None

    def add_message(self, message: SentMessage) -> ReceiveRequest | None:
        """The receive that was there for it, if any."""
        request = _take(self._receives, message.channel, lambda each: each.source in (None, message.source))
        if request:
            self._match(request, message)
        else:
            self._messages.setdefault(message.channel, deque()).append(message)
        self.arrived[message.source] += 1
        return request

    def _match(self, request: ReceiveRequest, message: SentMessage) -> None:
        request.message = message
        request.start, request.seconds = message.start, message.seconds
        self.received[message.source] += 1


def _take(queues: dict[Any, deque[Any]], channel: Any, fits: Callable[[Any], bool]) -> Any:
    """Remove and return the oldest item that fits, or None."""
    queue = queues.get(channel, deque())
    for index, item in enumerate(queue):
        if fits(item):
            del queue[index]
            if not queue:
                del queues[channel]
            return item
    return None


class Rendezvous:
    """Matches the calls of the `ranks` that one process hosts, for as long as it is connected."""

    def __init__(self, ranks: range) -> None:
        self.ranks = ranks
        self.transport: Transport | None = None
        """None if this process holds every rank."""
        self.mailboxes = {rank: Mailbox() for rank in ranks}
        self.receiving = 0
        """How many receives have no message yet."""
        self.fault: BaseException | None = None
        """What every call raises once the run has failed."""
        self.on_failure: Callable[[int, BaseException], None] = lambda rank, error: self.abort(error)
        """Told of an error after which a rank's communicators cannot go on. It must `abort`."""
        self._lock = threading.Lock()
        self._members_here: dict[int, int] = {}
        self._gathering: dict[tuple[int, int], list[CollectiveRequest]] = {}
        self._wakeups: dict[int, SimpleQueue[list[Request]]] = {rank: SimpleQueue() for rank in ranks}
        self._watched: set[Request] = set()

    def empty(self, count: int, dtype: DTypeLike) -> np.ndarray:
        return self.transport.empty(count, dtype) if self.transport else np.empty(count, dtype)

    def start_collective(self, request: CollectiveRequest) -> None:
        communicator = request.communicator
        here = self._members_here.get(communicator.key) or self._count_members(communicator)
        requests = [request] if here == 1 else self._gather(request, here)
        if not requests:
            return
        try:
            if self.transport and here < len(communicator.ranks):
                self.transport.start(requests)
            else:
                self._perform(requests)
        except Exception as error:  # The others cannot go on, even if this rank were to catch it.
            self.on_failure(request.rank, error)

    def start_receive(self, request: ReceiveRequest) -> None:
        with self._lock:
            matched = self.mailboxes[request.rank].add_receive(request)
            if not matched:
                self.receiving += 1
        if matched:
            self._complete([request])

    def send(self, message: SentMessage) -> None:
        if self.transport and message.destination not in self.ranks:
            self.transport.send(message)
        else:
            message.data = message.data.copy()
            self.deliver(message)
        self.mailboxes[message.source].sent[message.destination] += 1

    def deliver(self, message: SentMessage) -> None:
        with self._lock:
            request = self.mailboxes[message.destination].add_message(message)
            if request:
                self.receiving -= 1
        if request:
            self._complete([request])

    def finish(
        self, requests: list[CollectiveRequest], starts: list[float], notes: Sequence[Any] | None
    ) -> None:
        """A collective's outputs are filled. `starts` and `notes` are by member."""
        for request in requests:
            if notes is None:
                request.start = starts[request.member]
            else:
                request.notes = notes
        self._complete(requests)

    def watch(self, request: Request, on_done: Callable[[], None]) -> None:
        """Set the `on_done` of a request that has yet to start."""
        with self._lock:
            if self.fault:
                raise self.fault
            request.on_done = on_done
            self._watched.add(request)

    def progress_in_background(self) -> None:
        """Call this after starting a request that no rank is about to wait for."""
        if self.transport:
            self.transport.progress_in_background()

    def wait(self, request: Request) -> None:
        if self.transport:
            self.transport.progress(request)
        if not request.done:
            self._sleep(request)
            if not request.done:
                assert self.fault
                raise self.fault

    def abort(self, fault: BaseException) -> None:
        """Have every rank that waits, now or later, raise `fault`."""
        with self._lock:
            if self.fault:
                return
            self.fault = fault
            for wakeup in self._wakeups.values():
                wakeup.put([])
            watched = list(self._watched)
        for request in watched:
            self._notify(request)
        if self.transport:
            self.transport.wake()

    def _count_members(self, communicator: Communicator) -> int:
        count = self._members_here[communicator.key] = sum(rank in self.ranks for rank in communicator.ranks)
        return count

    def _gather(self, request: CollectiveRequest, here: int) -> list[CollectiveRequest]:
        """The requests of all the members here if this is the last and they agree, and otherwise none."""
        key = request.communicator.key, request.sequence
        with self._lock:
            requests = self._gathering.setdefault(key, [])
            requests.append(request)
            if len(requests) < here:
                return []
            del self._gathering[key]
        operation = request.operation
        for other in requests:
            if other.operation is not operation and other.signature != request.signature:
                return []
        return sorted(requests, key=attrgetter("member"))

    def _perform(self, requests: list[CollectiveRequest]) -> None:
        operation = requests[0].operation
        assert operation
        for index, move in enumerate(operation.moves):
            move.perform(
                [each.inputs[index] for each in requests], [each.outputs[index] for each in requests]
            )
        notes = None if requests[0].note is None else [each.note for each in requests]
        self.finish(requests, operation.start_times([each.arrival for each in requests]), notes)

    def _complete(self, requests: Sequence[Request]) -> None:
        if self._watched:
            for request in requests:
                if request.on_done:
                    self._notify(request)
        asleep = []
        with self._lock:
            for request in reversed(requests):
                request.done = True
                if request.wakeup:
                    asleep.append(request)
        if asleep:
            _wake_one(asleep)
        if self.transport:
            self.transport.wake()

    def _notify(self, request: Request) -> None:
        with self._lock:
            on_done, request.on_done = request.on_done, None
            self._watched.discard(request)
        try:
            if on_done:
                on_done()
        except Exception as error:
            self.on_failure(request.rank, error)

    def _sleep(self, request: Request) -> None:
        with self._lock:
            if request.done or self.fault:
                return
            wakeup = request.wakeup = self._wakeups[request.rank]
        _wake_one(wakeup.get())


def _wake_one(asleep: list[Request]) -> None:
    """Each rank that wakes wakes the next. Woken all at once, hundreds would fight over the GIL."""
    if asleep and (wakeup := asleep.pop().wakeup):
        wakeup.put(asleep)
