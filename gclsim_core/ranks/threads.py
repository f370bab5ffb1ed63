"""One run of the ranks that share a process, a thread each."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from gclsim_core.ranks.clock import Clock
from gclsim_core.ranks.context import RankContext
from gclsim_core.ranks.faults import Aborted, Failure
from gclsim_core.ranks.rendezvous import Rendezvous
from gclsim_core.ranks.status import RankStatus

__all__ = ["RankThreads"]


class RankThreads:
    """Runs the first `len(states)` of a rendezvous's ranks, in a job of `size`."""

    def __init__(
        self,
        rendezvous: Rendezvous,
        size: int,
        states: Sequence[dict[Any, Any]],
        clocks: Sequence[Clock],
        serve: Callable[[int, Any], Any] | None = None,
    ) -> None:
        self._rendezvous = rendezvous
        rendezvous.on_failure = self._fail
        self.contexts = [
            RankContext(rendezvous, rank, size, state, clock, serve)
            for rank, state, clock in zip(rendezvous.ranks, states, clocks, strict=False)
        ]
        self.results: dict[int, Any] = {}
        self.failures: dict[int, Failure] = {}
        self.busy: dict[int, threading.Thread] = {}
        """The ranks that have not stopped yet."""
        self.changed = threading.Condition()
        """Notified when the run fails and when its last rank stops."""

    @property
    def aborted(self) -> bool:
        return self._rendezvous.fault is not None

    @property
    def statuses(self) -> dict[int, RankStatus]:
        return {context.rank: context.status() for context in self.contexts}

    def start(
        self, function: Callable[[RankContext, Any], Any], arguments: Sequence[Any], inline: bool = False
    ) -> None:
        """Give each rank a thread, or with `inline` run the only one in this thread."""
        for context, argument in zip(self.contexts, arguments, strict=True):
            self.busy[context.rank] = threading.Thread(
                target=self._run,
                args=(context, function, argument),
                name=f"replica {context.rank}",
                daemon=True,
            )
        for thread in list(self.busy.values()):
            if inline:
                thread.run()
            else:
                thread.start()

    def wait(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Wait until every rank has stopped or `until()` is true, and return whether all have stopped."""
        with self.changed:
            self.changed.wait_for(lambda: not self.busy or until(), seconds)
            return not self.busy

    def abort(self) -> None:
        """Unwind each rank that waits for another, now or later."""
        self._rendezvous.abort(Aborted())
        with self.changed:
            self.changed.notify_all()

    def _run(self, context: RankContext, function: Callable[[RankContext, Any], Any], argument: Any) -> None:
        try:
            self.results[context.rank] = function(context, argument)
            context.returned = True
        except Aborted:
            pass
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            self._fail(context.rank, error)
        finally:
            with self.changed:
                del self.busy[context.rank]
                if not self.busy:
                    self.changed.notify_all()

    def _fail(self, rank: int, error: BaseException) -> None:
        self.failures.setdefault(rank, Failure.of(error))
        self.abort()
