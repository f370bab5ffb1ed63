"""The device whose replicas all live in the caller's process."""

from __future__ import annotations

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gclsim_core.errors import InputError
from gclsim_core.ranks.clock import Clock
from gclsim_core.ranks.context import RankContext
from gclsim_core.ranks.faults import GRACE, Aborted, blame
from gclsim_core.ranks.rendezvous import Rendezvous
from gclsim_core.ranks.supervisor import PATIENCE, Supervisor, unreceived_messages
from gclsim_core.ranks.threads import RankThreads
from gclsim_core.timeline.graph import OperationGraph
from poplar_core.blas_threads import sharing_cores
from poplar_core.target import Target

__all__ = ["LocalDevice"]

T = TypeVar("T")


class LocalDevice:
    """Runs each replica in a thread of its own, or a single replica in the caller's thread."""

    def __init__(self, target: Target, patience: float = PATIENCE) -> None:
        self.target = target
        self.patience = patience
        self.clocks: dict[int, Clock] = defaultdict(Clock)
        """By replica, over all the runs that succeeded."""
        self._states: dict[int, dict[Any, Any]] = defaultdict(dict)

    def get_target(self) -> Target:
        return self.target

    @classmethod
    def create_cpu_device(cls) -> LocalDevice:
        """Poplar's device for trying out vertices: one tile, whose memory has no practical limit."""
        return cls(Target.create_cpu_target())

    def create_virtual_device(self, tiles_per_ipu: int) -> LocalDevice:
        """A device with only the first tiles of each of these IPUs."""
        return type(self)(
            self.target.create_virtual_target(self.target.num_ipus, tiles_per_ipu), self.patience
        )

    def get_id(self) -> int:
        """Always 0: a device manager offers one device."""
        return 0

    def attach(self) -> bool:
        """Always true: nobody else can be using a simulated device."""
        return True

    def detach(self) -> None:
        """Let go of all that was loaded."""
        self._states.clear()

    def execute(
        self,
        function: Callable[[RankContext, Any], T],
        arguments: Sequence[Any],
        serve: Callable[[Any], Any] | None = None,
    ) -> list[T]:
        """Run `function(context, argument)` at once on the first `len(arguments)` replicas."""
        ranks = range(len(arguments))
        if len(ranks) > self.target.num_ipus:
            raise InputError(f"cannot run {len(ranks)} replicas on a device of {self.target.num_ipus} IPUs")
        states = [self._states[rank] for rank in ranks]
        clocks = [self.clocks[rank] for rank in ranks]
        threads = RankThreads(Rendezvous(ranks), len(ranks), states, clocks, serve and _one_at_a_time(serve))
        supervisor = Supervisor(self.patience)
        fault = None
        with sharing_cores(len(ranks)):
            try:
                threads.start(function, arguments, inline=len(ranks) == 1)
                while not (
                    fault or threads.wait(supervisor.interval, lambda: threads.aborted) or threads.aborted
                ):
                    fault = supervisor.check(threads.statuses)
            finally:
                self._stop(threads)
        if threads.failures:
            raise blame(dict(threads.failures))
        if fault := fault or unreceived_messages(threads.statuses):
            raise fault
        self.clocks.update({context.rank: context.clock for context in threads.contexts})
        return [threads.results.pop(rank) for rank in ranks]

    def keep_workload(self, workload: Callable[[], OperationGraph]) -> None:
        """This device keeps none. Ask the engine for its `workload()`."""

    def forget(self, key: Any) -> None:
        for state in list(self._states.values()):
            state.pop(key, None)

    def _stop(self, threads: RankThreads) -> None:
        if not threads.busy:
            return
        threads.abort()
        threads.wait(GRACE)
        with threads.changed:
            # A thread cannot be killed. It unwinds at its next line of Python, and its state is forfeit.
            for rank, thread in threads.busy.items():
                del self._states[rank]
                ident = ctypes.c_ulong(thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(Aborted))


def _one_at_a_time(serve: Callable[[Any], Any]) -> Callable[[int, Any], Any]:
    lock = threading.Lock()

    def serve_alone(rank: int, request: Any) -> Any:
        with lock:
            return serve(request)

    return serve_alone
