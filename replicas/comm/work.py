"""The handle of a call that was started with `async_op=True`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gclsim_core.errors import InputError
from gclsim_core.ranks.requests import ReceiveRequest, Request

if TYPE_CHECKING:
    from replicas.comm.replica_run import ReplicaRun

__all__ = ["Work"]


class Work:
    """A call that is under way. It goes on whatever its replica does meanwhile.

    The call took a copy of its input, so the input may be changed at once. `out` is written by `wait`, and
    not before. Work that is never waited for is waited for when the function returns, or at `comm.close`.

    Examples
    --------
    >>> import replicas
    >>> def step(comm):
    ...     work = comm.all_reduce(comm.rank, async_op=True)
    ...     comm.compute(1e-3)
    ...     return int(work.wait())
    >>> with replicas.launch("pod4", backend="local") as cluster:
    ...     cluster.run(step)
    [6, 6, 6, 6]
    """

    def __init__(self, run: ReplicaRun, request: Request, collect: Callable[[], Any]) -> None:
        """`collect` makes the result once `request` is done. It is called once."""
        self._run, self._request = run, request
        self._collect: Callable[[], Any] | None = collect
        self._result: Any = None
        self._step: Any = None
        """In the rank's record."""
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[Work], object]] | None = None
        """None once the values have arrived, or the run has failed."""
        self._failed = False
        if not request.done:
            self._callbacks = []
            run.context.rendezvous.watch(request, self._on_done)
        run.unawaited[self] = None

    @property
    def source(self) -> int | None:
        """The rank that a receive's message came from, once it has. Otherwise None."""
        request = self._request
        if isinstance(request, ReceiveRequest) and request.message:
            return request.communicator.member_of[request.message.source]
        return None

    def wait(self) -> Any:
        """Wait until the call is done, in simulated time too, and return what the blocking call would."""
        run = self._run
        if self in run.unawaited:
            with run.context.calling():
                run.context.wait(self._request)
                run.keeper.add(self._record_wait)
                del run.unawaited[self]
        return self.result()

    def is_completed(self) -> bool:
        """Whether `result` can be called. This depends on the wall clock, so it varies from run to run."""
        return self._callbacks is None

    def add_done_callback(self, callback: Callable[[Work], object]) -> None:
        """Have some thread call `callback(work)` once it is completed. It must not block or use `comm`."""
        with self._lock:
            if self._callbacks is not None:
                self._callbacks.append(callback)
                return
        callback(self)

    def result(self) -> Any:
        """The result of completed work, with no effect on simulated time. Any thread may call this."""
        with self._lock:
            if self._callbacks is not None:
                raise InputError("this work has not completed; call wait()")
            if self._failed and (fault := self._run.context.rendezvous.fault):
                raise fault
            if self._collect:
                self._result = self._collect()
                self._collect = None
            return self._result

    def detach(self) -> Work:
        """For `comm` itself: see that the call goes on while its replica does other things."""
        self._run.keeper.concurrent = True
        self._run.context.rendezvous.progress_in_background()
        return self

    def record_start(self, write: Callable[[], Any], once_done: Request | None = None) -> None:
        """For `comm` itself: `write` adds this call to the rank's record, and returns its step there."""
        self._run.keeper.add(lambda: setattr(self, "_step", write()), once_done=once_done)

    def _record_wait(self) -> None:
        if self._step is not None:
            self._run.keeper.recorder.wait(self._step)

    def _on_done(self) -> None:
        with self._lock:
            self._failed = self._run.context.rendezvous.fault is not None
            callbacks, self._callbacks = self._callbacks or [], None
        for callback in callbacks:
            callback(self)
