"""The Ray actor: a process that hosts one or more replicas, and reports to the driver when it is asked."""

import contextlib
import os
import sys
from collections import deque
from queue import SimpleQueue
from typing import Any, NamedTuple

from gclsim_core.ranks.clock import Clock
from gclsim_core.ranks.context import RankContext
from gclsim_core.ranks.faults import GRACE, Aborted, Failure
from gclsim_core.ranks.status import RankStatus
from gclsim_core.ranks.threads import RankThreads
from replicas.ray.environment import WorkerEnvironment, forward
from replicas.ray.serialization import Serialized, serialize
from replicas.ray.store import RayStore, participant_on_ray
from replicas.shared_memory.arena import Arena
from replicas.transport.bootstrap import connect
from replicas.transport.progress import ProcessTransport

__all__ = ["ActorReport", "ReplicaActor", "RunSettings"]

_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "NUMBA")
_CONNECT_SECONDS = 120


class RunSettings(NamedTuple):
    """What an actor is told of a run."""

    size: int
    clocks: list[Clock]
    forgotten: list[Any]
    """Keys to drop from the replicas' state."""
    environment: WorkerEnvironment
    serving: bool
    copy_function: bool
    copy_arguments: bool
    """Whether each replica gets its own copy of the arrays in them."""


class ActorReport(NamedTuple):
    """What an actor tells the driver of a run so far."""

    stopped: bool
    statuses: dict[int, RankStatus]
    unreachable: list[int]
    """The replicas whose sockets have closed."""
    failures: dict[int, tuple[Failure, Serialized | None]]
    """Each with the class, the arguments and the fields of its error, if that was deliberate."""
    requests: list[tuple[int, Serialized]]
    """The replica and the request of each new `ask_host`."""
    printed: list[tuple[str, str]]
    """Text for the driver's stdout or stderr."""
    results: dict[int, tuple[Serialized, Clock]]
    bytes_sent: int


class ReplicaActor:
    """Hosts the replicas `ranks[process]`. The driver calls `start`, then `resume` until they stop."""

    def __init__(self, process: int, ranks: tuple[range, ...]) -> None:
        self._process, self._ranks = process, ranks
        self._states: list[dict[Any, Any]] = [{} for _ in ranks[process]]
        self._arena = Arena()
        self._transport: ProcessTransport | None = None
        self._threads: RankThreads | None = None
        self._requests: deque[tuple[int, Serialized]] = deque()
        self._answers: dict[int, SimpleQueue[Serialized | None]] = {}
        self._printed: deque[tuple[str, str]] = deque()
        for name in ("stdout", "stderr"):
            forward(name, self._printed)

    def ready(self) -> None:
        """Returns once the actor has started."""

    def connect(self, name: str, cpus: dict[str, float]) -> str:
        """Connect to the cluster's other actors, afresh, and return the name of this one's node."""
        if self._transport:
            self._transport.close()
        self._threads = None
        me = participant_on_ray(self._process, self._ranks, "launch", cpus)
        self._transport = connect(RayStore(), name, me, self._arena, _CONNECT_SECONDS)
        placement = self._transport.placement
        neighbours = sum(placement.nodes[process] == me.node for process in placement.process_of)
        threads = max(1, me.cores // neighbours)
        os.environ.update({f"{library}_NUM_THREADS": str(threads) for library in _THREAD_VARIABLES})
        from threadpoolctl import threadpool_limits  # Importing it sets a variable, so the driver does not.

        threadpool_limits(threads)  # The variables reach only the libraries that have yet to load.
        return me.node

    def start(
        self, run: RunSettings, function: Serialized, seconds: float, *arguments: Serialized
    ) -> ActorReport:
        """Begin a run. Like `resume`, it reports when there is news, or after `seconds`."""
        assert self._transport
        run.environment.adopt()
        for state in self._states:
            for key in run.forgotten:
                state.pop(key, None)
        self._transport.poll_now()
        self._arena.trim()
        self._requests.clear()
        states = self._states[: len(arguments)]
        serve = self._ask if run.serving else None
        self._threads = RankThreads(self._transport.rendezvous, run.size, states, run.clocks, serve)

        def call(context: RankContext, argument: Serialized) -> Serialized:
            try:
                return serialize(function.load(run.copy_function)(context, argument.load(run.copy_arguments)))
            finally:
                sys.stdout.flush()
                sys.stderr.flush()

        self._threads.start(call, arguments)
        return self.resume({}, seconds)

    def resume(self, answers: dict[int, Serialized], seconds: float) -> ActorReport:
        threads = self._threads
        assert threads
        for rank, answer in answers.items():
            self._answers[rank].put(answer)
        return self._report(threads, threads.wait(seconds, lambda: threads.aborted or self._requests))

    def stop(self) -> ActorReport | None:
        """Abort the run, and give its replicas a moment to unwind."""
        if not (threads := self._threads):
            return None
        threads.abort()
        for answer in list(self._answers.values()):
            answer.put(None)
        return self._report(threads, threads.wait(GRACE))

    def _report(self, threads: RankThreads, stopped: bool) -> ActorReport:
        transport = self._transport
        assert transport
        results = {}
        sent = 0
        if stopped and not threads.aborted:
            results = {each.rank: (threads.results.pop(each.rank), each.clock) for each in threads.contexts}
            self._threads = None
        if stopped:
            sent = transport.take_bytes_between_nodes()
        failures = {rank: _portable(failure) for rank, failure in dict(threads.failures).items()}
        requests = [self._requests.popleft() for _ in range(len(self._requests))]
        printed = [self._printed.popleft() for _ in range(len(self._printed))]
        return ActorReport(
            stopped, threads.statuses, transport.lost_ranks, failures, requests, printed, results, sent
        )

    def _ask(self, rank: int, request: Any) -> Any:
        threads = self._threads
        assert threads
        self._answers[rank] = SimpleQueue()
        try:
            if threads.aborted:
                raise Aborted
            with threads.changed:
                self._requests.append((rank, serialize(request)))
                threads.changed.notify_all()
            if (answer := self._answers[rank].get()) is None:
                raise Aborted
            return answer.load()
        finally:
            del self._answers[rank]


def _portable(failure: Failure) -> tuple[Failure, Serialized | None]:
    """An exception with its own `__init__` seldom survives pickling, so it goes in parts."""
    parts = None
    if error := failure.deliberate:
        with contextlib.suppress(Exception):
            parts = serialize((type(error), error.args, vars(error)))
    return failure._replace(deliberate=None), parts
