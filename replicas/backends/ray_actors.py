"""The device whose replicas live in Ray actors. The driver starts a run and watches it, and moves no data."""

import contextlib
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import ray

from gclsim_core.errors import InputError
from gclsim_core.ranks.clock import Clock
from gclsim_core.ranks.context import RankContext
from gclsim_core.ranks.faults import GRACE, Failure, ReplicaError, blame, name_replicas
from gclsim_core.ranks.status import DIED, RankStatus
from gclsim_core.ranks.supervisor import Supervisor, unreceived_messages
from replicas.ray.actor import ActorReport, RunSettings
from replicas.ray.environment import WorkerEnvironment
from replicas.ray.pool import ActorPool
from replicas.ray.serialization import Serialized, serialize
from replicas.shared_memory.budget import COPIED_BYTES

__all__ = ["RayDevice"]

T = TypeVar("T")

_STORED_BYTES = 2**16  # A larger value goes to the object store once, however many actors read it.
_REPORT_SECONDS = 1.5e-3  # About the processor time of asking one actor for a report.
_SILENT_SECONDS = 2.5  # An actor reports every second, unless it is very busy or its machine has gone.
_STOP_SECONDS = GRACE + 2  # An actor may have a second of its last call left when it is told to stop.


class RayDevice:
    """Runs a function on every replica, as `LocalDevice` does, in a pool of actors."""

    def __init__(self, pool: ActorPool, patience: float) -> None:
        self.pool, self.patience = pool, patience
        self.clocks: dict[int, Clock] = defaultdict(Clock)
        self.bytes_between_nodes = 0
        self._forgotten: list[list[Any]] = [[] for _ in pool.placement.ranks]
        self._unfinished: _Run | None = None
        self._running = threading.RLock()
        self._closing = False

    def close(self) -> None:
        """A run in another thread ends first, so that it makes no call to a Ray that has gone."""
        self._closing = True
        with self._running:
            self.pool.close()

    def forget(self, key: Any) -> None:
        for keys in self._forgotten:
            keys.append(key)

    def execute(
        self,
        function: Callable[[RankContext, Any], T],
        arguments: Sequence[Any],
        serve: Callable[[Any], Any] | None = None,
    ) -> list[T]:
        with self._running:
            self._check_open()
            run = self._start(function, arguments, serve)
            try:
                run.follow(self._check_open)
            except BaseException:  # After Ctrl-C, the wait for the replicas to stop is left to the next run.
                if self.pool.session.connected:
                    run.abort()
                raise
            if run.troubled:
                run.stop()
            self._unfinished = None
            if run.troubled:
                raise run.verdict()
            self.clocks.update({rank: clock for rank, (_, clock) in run.results.items()})
            self.bytes_between_nodes += run.bytes_sent
            return [_load_result(rank, run.results.pop(rank)[0]) for rank in range(len(arguments))]

    def _check_open(self) -> None:
        if self._closing:
            raise InputError("this cluster has been closed; launch another")
        self.pool.session.check()

    def _start(self, function: Any, arguments: Sequence[Any], serve: Callable[[Any], Any] | None) -> "_Run":
        size, code = len(arguments), _as_argument(function)
        distinct = {id(each): each for each in arguments}
        converted = {key: _as_argument(each) for key, each in distinct.items()}
        values = [converted[id(each)] for each in arguments]
        copy_function = code.nbytes * size <= COPIED_BYTES
        copy_arguments = len(distinct) == size or sum(each.nbytes for each in values) <= COPIED_BYTES
        if self._unfinished:
            self._unfinished.stop()
            self._unfinished = None
        self.pool.prepare()
        environment = WorkerEnvironment.here(self.pool.session.private)
        supervisor = Supervisor(self.patience, look_seconds=len(self.pool.actors) * _REPORT_SECONDS)
        self._unfinished = run = _Run(self.pool, size, serve, supervisor)
        for process, ranks in enumerate(self.pool.placement.ranks):
            ranks = ranks[: max(0, size - ranks.start)]
            if not ranks:
                break
            keys = self._forgotten[process]
            forgotten = [keys.pop() for _ in range(len(keys))]  # A finaliser may add one at any moment.
            clocks = [self.clocks[rank] for rank in ranks]
            settings = RunSettings(
                size, clocks, forgotten, environment, serve is not None, copy_function, copy_arguments
            )
            mine = [values[rank].handle for rank in ranks]
            call = self.pool.actors[process].start.remote(
                settings, code.handle, run.supervisor.interval, *mine
            )
            run.calls[call] = process
        return run


class _Argument(NamedTuple):
    handle: Any
    """What to pass to an actor for it to get the value."""
    nbytes: int


def _as_argument(value: Any) -> _Argument:
    try:
        serialized = serialize(value)
    except Exception as error:  # An object's own __reduce__ may raise anything.
        raise InputError(
            f"a function and all that it uses must be picklable to reach the actors: {error}"
        ) from None
    return _Argument(
        ray.put(serialized) if serialized.nbytes > _STORED_BYTES else serialized, serialized.nbytes
    )


def _load_result(rank: int, serialized: Serialized) -> Any:
    try:
        return serialized.load()
    except Exception as error:
        raise ReplicaError(f"replica {rank}'s result cannot be unpickled: {error!r}", [rank]) from error


class _Run:
    """What the driver has heard of one run. Each actor has one call pending, which ends with a report."""

    def __init__(
        self, pool: ActorPool, size: int, serve: Callable[[Any], Any] | None, supervisor: Supervisor
    ) -> None:
        self._pool, self._serve, self.supervisor = pool, serve, supervisor
        self.calls: dict[Any, int] = {}
        self.results: dict[int, tuple[Serialized, Clock]] = {}
        self.bytes_sent = 0
        self._statuses = dict.fromkeys(range(size), RankStatus())
        self._unreachable: set[int] = set()
        self._failures: dict[int, Failure] = {}
        self._deaths: dict[int, str] = {}
        self._fault: ReplicaError | None = None
        self._stops: dict[Any, int] | None = None

    @property
    def troubled(self) -> bool:
        return bool(self._failures or self._deaths or self._fault)

    def follow(self, check: Callable[[], None]) -> None:
        """Until every replica has returned, or something goes wrong."""
        next_look = time.monotonic() + self.supervisor.interval
        heard = dict.fromkeys(self.calls.values(), time.monotonic())
        while self.calls and not self.troubled:
            check()
            for call in ray.wait(list(self.calls), timeout=self.supervisor.interval)[0]:
                process = self.calls.pop(call)
                report, heard[process] = self._hear(process, call), time.monotonic()
                if report and not report.stopped:
                    self._resume(process, report)
            if time.monotonic() >= next_look:
                self._fault = self._diagnose()
                silent = [
                    process for process in self.calls.values() if next_look - heard[process] > _SILENT_SECONDS
                ]
                if silent:
                    self._check_nodes(silent)
                    heard.update(dict.fromkeys(silent, time.monotonic()))
                next_look = time.monotonic() + self.supervisor.interval / 2
        if not self.troubled:
            self._fault = unreceived_messages(self._statuses)

    def _diagnose(self) -> ReplicaError | None:
        cut_off = self._unreachable & self._statuses.keys()
        return self.supervisor.check(self._statuses | dict.fromkeys(cut_off, RankStatus(DIED)))

    def abort(self) -> dict[Any, int]:
        if self._stops is None:
            self._pool.connected = False
            self._stops = {actor.stop.remote(): process for process, actor in self._pool.actors.items()}
        return self._stops

    def stop(self) -> None:
        """Collect the last reports, and kill the actors whose replicas will not stop."""
        stops = self.abort()
        calls = {
            call: process for call, process in (self.calls | stops).items() if process not in self._deaths
        }
        ready = set(ray.wait(list(calls), num_returns=len(calls), timeout=_STOP_SECONDS)[0])
        for call, process in calls.items():
            report = self._hear(process, call) if call in ready else None
            if call in stops and (call not in ready or (report and not report.stopped)):
                self._pool.dismiss([process])
        processes = range(len(self._pool.placement.ranks))
        self._check_nodes([process for process in processes if process not in self._pool.actors])

    def verdict(self) -> ReplicaError:
        """The first cause. A wait in vain follows from a death or an exception, if there is one."""
        if self._deaths:
            ranks = [rank for process in self._deaths for rank in self._pool.placement.ranks[process]]
            return ReplicaError(
                f"{name_replicas(ranks)} died; the next run starts a replacement, with none of the state "
                f"({self._deaths[min(self._deaths)]})",
                ranks,
            )
        return self._fault if self._fault and not self._failures else blame(self._failures)

    def _check_nodes(self, processes: list[int]) -> None:
        stranded = self._pool.stranded(processes)
        self._deaths.update(dict.fromkeys(stranded, "the node is gone"))
        if stranded:
            self._pool.dismiss(stranded)

    def _hear(self, process: int, call: Any) -> ActorReport | None:
        try:
            report: ActorReport | None = ray.get(call)
        except ray.exceptions.RayError as error:
            self._deaths.setdefault(process, f"Ray says: {str(error).strip().splitlines()[-1].strip()}")
            self._pool.dismiss([process])
            return None
        if report:
            for stream, text in report.printed:
                print(text, end="", file=getattr(sys, stream), flush=True)
            self._statuses.update(report.statuses)
            self._unreachable.update(report.unreachable)
            self.results.update(report.results)
            self.bytes_sent += report.bytes_sent
            self._failures.update({rank: _restored(*each) for rank, each in report.failures.items()})
        return report

    def _resume(self, process: int, report: ActorReport) -> None:
        answers = {rank: self._answer(rank, request) for rank, request in report.requests}
        if not self.troubled:
            self.calls[self._pool.actors[process].resume.remote(answers, self.supervisor.interval)] = process

    def _answer(self, rank: int, request: Serialized) -> Serialized | None:
        assert self._serve
        try:
            # The next call of `serve` may reuse this answer's arrays before it is sent.
            return None if self.troubled else serialize(self._serve(request.load())).snapshot()
        except Exception as error:
            self._failures[rank] = Failure.of(error)
            return None


def _restored(failure: Failure, parts: Serialized | None) -> Failure:
    with contextlib.suppress(Exception):  # Its class may be one that the driver cannot import.
        if parts:
            kind, arguments, fields = parts.load()
            error = kind.__new__(kind)
            error.args = arguments
            vars(error).update(fields)
            return failure._replace(deliberate=error)
    return failure
