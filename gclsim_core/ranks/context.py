"""What one rank's code can reach: the other ranks, its simulated clock and the host."""

from __future__ import annotations

import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gclsim_core.errors import InputError
from gclsim_core.ranks.clock import Clock
from gclsim_core.ranks.communicator import Communicator
from gclsim_core.ranks.protocol import CollectiveOperation
from gclsim_core.ranks.rendezvous import Rendezvous
from gclsim_core.ranks.requests import CollectiveRequest, ReceiveRequest, Request, SentMessage
from gclsim_core.ranks.status import RETURNED, RUNNING, PendingCall, RankStatus, user_line

__all__ = ["RankContext"]


class _CallOrder:
    """One rank's collectives on one communicator."""

    def __init__(self, member: int) -> None:
        self.member = member
        self.started = 0
        self.unawaited: deque[CollectiveRequest] = deque()
        """Those that the rank has started, and that its simulated clock does not count yet."""
        self.free_at = 0.0
        """When the last one that the clock counts ended. The next cannot start before."""


class RankContext:
    """One rank, for the length of one run.

    Its clock takes each call to have the links to itself. Link sharing is counted when the run is over.
    """

    def __init__(
        self,
        rendezvous: Rendezvous,
        rank: int,
        size: int,
        state: dict[Any, Any],
        clock: Clock,
        serve: Callable[[int, Any], Any] | None = None,
    ) -> None:
        self.rendezvous = rendezvous
        self.rank, self.size = rank, size
        self.world = Communicator.of(range(size))
        self.state = state
        """Lasts from one run to the next. It is empty again if the replica had to be replaced."""
        self.overlap = True
        """Whether the rank can compute while it communicates."""
        self.returned = False
        self._orders: dict[int, _CallOrder] = {}
        """By communicator."""
        self.clock = clock
        self._serve = serve
        self._receives: set[ReceiveRequest] = set()
        self._receive_count = 0
        self._blocked: tuple[Request, FrameType] | None = None
        """The request that the rank waits for, and the frame in which it waits."""
        self._in_call = threading.Lock()

    @property
    def clock(self) -> Clock:
        return Clock(self._computing, self._waiting, self._communicating)

    @clock.setter
    def clock(self, clock: Clock) -> None:
        self._now = clock.now
        self._computing = clock.computing
        self._waiting = clock.waiting
        self._communicating = clock.communicating
        for order in self._orders.values():
            order.free_at = 0.0
        self._sending_until: dict[int, float] = {}
        """When the last message left, by destination."""

    def compute(self, seconds: float) -> None:
        """Advance the simulated clock."""
        if not 0 <= seconds < math.inf:
            raise InputError(f"cannot compute for {seconds!r} seconds; give a finite time, 0 or more")
        self._computing += float(seconds)
        self._now += float(seconds)

    def empty(self, count: int, dtype: DTypeLike) -> np.ndarray:
        """A flat array that a collective can use where it lies."""
        return self.rendezvous.empty(count, dtype)

    def ask_host(self, request: Any) -> Any:
        """Call the `serve` of the running `execute`, in the caller's process, and return its answer."""
        if self.rendezvous.fault:
            raise self.rendezvous.fault
        if self._serve is None:
            raise InputError("this run has nobody to ask: pass `serve` to `execute`")
        return self._serve(self.rank, request)

    def collective(
        self,
        operation: CollectiveOperation,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        communicator: Communicator | None = None,
    ) -> None:
        """Wait for the members, by default every rank, and fill `outputs`.

        `inputs` and `outputs` have one flat array for each of the operation's moves.
        """
        self._begin_call()  # as `calling` does, without the cost of a generator
        try:
            request = self.reserve(communicator or self.world)
            self.start(request, operation, inputs, outputs)
            self._wait_in_order(request)
        finally:
            self._in_call.release()

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Hold the rank for one call, so that a second thread is refused. The methods below need this."""
        self._begin_call()
        try:
            yield
        finally:
            self._in_call.release()

    def _begin_call(self) -> None:
        if self.rendezvous.fault:
            raise self.rendezvous.fault
        if self.returned:
            raise InputError("this comm has been closed, or belongs to a run that has ended")
        if not self._in_call.acquire(False):
            error = InputError(
                "two threads of one replica communicated at once, and the other replicas could not tell "
                "which call is which; make the calls from one thread, with async_op=True to overlap them"
            )
            self.rendezvous.on_failure(self.rank, error)
            raise error

    def reserve(self, communicator: Communicator) -> CollectiveRequest:
        """Take the next place in a communicator's order, at the present simulated time."""
        order = self._orders.get(communicator.key)
        if order is None:
            order = self._orders[communicator.key] = _CallOrder(communicator.member_of[self.rank])
        request = CollectiveRequest(
            self.rank, communicator, order.member, order.started, self._now, self._computing
        )
        order.unawaited.append(request)
        order.started += 1
        return request

    def start(
        self,
        request: CollectiveRequest,
        operation: CollectiveOperation,
        inputs: Sequence[np.ndarray] = (),
        outputs: Sequence[np.ndarray] = (),
    ) -> None:
        """Start a reserved collective without waiting for the other members. Any thread may do this."""
        request.inputs, request.outputs = inputs, outputs
        request.seconds = operation.seconds
        request.operation = operation
        self.rendezvous.start_collective(request)

    def new_receive(self, communicator: Communicator, source: int | None, tag: int) -> ReceiveRequest:
        """A request to give to `Rendezvous.start_receive`."""
        self._receive_count += 1
        request = ReceiveRequest(self.rank, communicator, self._receive_count, source, tag)
        self._receives.add(request)
        return request

    def send(
        self,
        communicator: Communicator,
        destination: int,
        tag: int,
        data: np.ndarray,
        seconds: float,
        delay: float = 0.0,
    ) -> Request:
        """Send a copy. The request is done at once.

        It leaves once the last one to that rank has, and for a late rank `delay` seconds after that.
        """
        request = Request()
        request.done = True
        request.computed_before = self._computing
        request.start = max(self._now, self._sending_until.get(destination, 0.0)) + delay
        request.seconds = seconds
        self._sending_until[destination] = request.start + seconds
        channel = communicator.key, tag
        self.rendezvous.send(SentMessage(self.rank, destination, channel, request.start, seconds, data))
        return request

    def wait(self, request: Request) -> None:
        """Block until a request is done, and advance the clock. A communicator's collectives end in order."""
        if isinstance(request, CollectiveRequest):
            self._wait_in_order(request)
        else:
            if not request.done:
                self._block(request)
            self._receives.discard(request)
            assert request.start is not None
            self._pass(request, request.start)

    def _wait_in_order(self, request: CollectiveRequest) -> None:
        order = self._orders[request.communicator.key]
        while not request.passed:
            first = order.unawaited[0]
            if not first.done:
                self._block(first)
            order.unawaited.popleft().passed = True
            if (start := first.start) is not None:
                order.free_at = self._pass(first, start if start > order.free_at else order.free_at)

    def _pass(self, request: Request, start: float) -> float:
        """Advance the clock past a call's transfer, and return when that ended."""
        seconds = request.seconds
        if start >= self._now:
            self._waiting += start - self._now
            self._communicating += seconds
            self._now = start + seconds
            return self._now
        end = start + seconds
        # The rank went on computing after the transfer started. Without overlap, that held the transfer up.
        if not self.overlap and request.computed_before is not None:
            end = min(self._now + seconds, end + self._computing - request.computed_before)
        if end > self._now:
            self._communicating += end - self._now
            self._now = end
        return end

    def status(self) -> RankStatus:
        """What the rank is doing now. Any thread may ask.

        The rank may move on meanwhile. The reads are so ordered that this never shows a false deadlock.
        """
        mailbox = self.rendezvous.mailboxes[self.rank]
        state = RETURNED if self.returned else RUNNING
        blocked, frame = self._blocked or (None, None)
        arrived = dict(mailbox.arrived)
        pending = []
        for order in list(self._orders.values()):
            for collective in list(order.unawaited):
                if collective.operation and not collective.done:
                    call = PendingCall(
                        collective.communicator, collective.sequence, collective.operation.signature
                    )
                    pending.append(call._replace(line=user_line(frame)) if collective is blocked else call)
        for receive in list(self._receives):
            if receive.message is None:
                others = tuple(rank for rank in receive.communicator.ranks if rank != self.rank)
                senders = others if receive.source is None else (receive.source,)
                call = PendingCall(receive.communicator, receive.sequence, receive.signature, senders)
                pending.append(call._replace(line=user_line(frame)) if receive is blocked else call)
        started = {key: order.started for key, order in list(self._orders.items())}
        return RankStatus(state, tuple(pending), started, dict(mailbox.sent), arrived, dict(mailbox.received))

    def _block(self, request: Request) -> None:
        # The frame is left for others to find, since sys._current_frames() can deadlock Python 3.11.
        self._blocked = request, sys._getframe()
        try:
            self.rendezvous.wait(request)
        finally:
            self._blocked = None
