"""The handle that a process group's calls return."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gclsim.torch.backend.calls import Pending
from gclsim.torch.recording.recorder import StreamRecorder

__all__ = ["GroupWork"]


class GroupWork(dist.Work):
    """The values arrive in `wait`. In simulated time, that is where the caller's stream waits."""

    def __init__(
        self,
        results: list[Tensor],
        pending: Pending | None,
        recorder: StreamRecorder | None = None,
        step: int | None = None,
    ) -> None:
        """`step` is the call's number in the record, if its stream has not waited for it yet."""
        super().__init__()
        self.results = results
        self._pending = pending
        self._recorder = recorder
        self._step = step
        self._sender: int | None = None

    def wait(self, timeout: object = None) -> bool:
        self._finish()
        if self._recorder and self._step is not None:
            self._recorder.wait_for(self._step)
        return True

    def is_completed(self) -> bool:
        """A script that polls goes on once this is True, so that counts as its wait."""
        return (self._pending is None or self._pending.is_ready()) and self.wait()

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        """A failure is raised by `wait`."""

    def result(self) -> list[Tensor]:
        self.wait()
        return self.results

    def get_future(self) -> torch.futures.Future[Any]:
        """It waits for the values, so that callbacks run on the caller's thread and may communicate.

        Nothing tells us when a future is waited for. So in simulated time the wait is at the first use.
        """
        self._finish()
        return _RecordedFuture(self.results, self._recorder, self._step)

    def _source_rank(self) -> int:
        self._finish()
        assert self._sender is not None
        return self._sender

    source_rank = _source_rank

    def _finish(self) -> None:
        if self._pending:
            with torch._C._DisableTorchDispatch():
                self._sender = self._pending.finish()
            self._pending = None
            if self._recorder and self._step is not None and self._sender is not None:
                self._recorder.name_sender(self._step, self._sender)


class _RecordedFuture(torch.futures.Future[Any]):
    """Its callbacks are recorded on a stream of their own, as a device runs them."""

    def __init__(self, value: Any, recorder: StreamRecorder | None, step: int | None) -> None:
        super().__init__()
        self._recorder = recorder
        self._step = step
        if recorder and step is not None:
            recorder.wait_at_first_use(value, step)
        self.set_result(value)

    def then(self, callback: Callable[[Any], Any]) -> torch.futures.Future[Any]:
        if not self._recorder or self._step is None:
            return super().then(callback)
        with self._recorder.after_future(self._step):
            value = callback(self)
            step = self._recorder.last_step()
        return _RecordedFuture(value, self._recorder, step)
