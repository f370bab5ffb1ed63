"""Launching replicas, and running a function on all of them."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, TypeVar

from gcl.groups.placement import SystemLike
from gclsim_core.errors import InputError
from gclsim_core.ranks.clock import Clock
from gclsim_core.ranks.context import RankContext
from gclsim_core.ranks.faults import ReplicaError
from gclsim_core.ranks.supervisor import PATIENCE
from gclsim_core.timeline.graph import OperationGraph
from gclsim_core.units import counted
from poplar_core.local_device import LocalDevice
from poplar_core.target import Target
from replicas.backends.local import own_copies
from replicas.comm.comm import Comm
from replicas.comm.record import RankRecord, clocks_after, workload_of
from replicas.comm.replica_run import ReplicaRun, fit_replicas
from replicas.transport.placement import ProcessPlacement
from topology import System

if TYPE_CHECKING:
    from replicas.backends.ray_actors import RayDevice
    from replicas.ray.pool import Progress

__all__ = ["BACKENDS", "Clock", "Cluster", "ReplicaError", "launch"]

T = TypeVar("T")

BACKENDS = ("ray", "local")

_abandoned: deque[contextlib.ExitStack] = deque()
"""What is left of clusters that were dropped unclosed. The garbage collector is no place to call Ray."""


def launch(
    system: SystemLike = None,
    *,
    replicas: int | None = None,
    ipus_per_replica: int = 1,
    backend: str = "ray",
    address: str | None = None,
    actors: int | None = None,
    patience: float = PATIENCE,
    progress: Progress | None = None,
) -> Cluster:
    """Start replicas on a whole system, or on its first devices.

    Parameters
    ----------
    system
        A preset, a file or a `System`. By default, the smallest POD that fits `replicas`.
    replicas
        How many, at most 4,096. By default, as many as fill the system.
    ipus_per_replica
        How many of the system's devices each replica has.
    backend
        "ray" for Ray actors, or "local" for threads in this process.
    address
        A Ray cluster to join. By default this process's own Ray, or else RAY_ADDRESS, or else a private one.
    actors
        How many processes host the replicas. By default one each, up to 16 or the cluster's CPUs if more.
    patience
        Seconds of waiting before a log line names the slow replicas.
    progress
        Called with the actors that are ready, and the actors in all.

    Returns
    -------
    Cluster
        Use it in a `with` block, or `close` it.

    Raises
    ------
    InputError
        If the replicas do not fit the system.
    ClusterError
        If Ray cannot be started or reached.

    Examples
    --------
    >>> with launch("pod4", backend="local") as cluster:
    ...     cluster.run(lambda comm: int(comm.all_reduce(comm.rank)))
    [6, 6, 6, 6]
    """
    system, size = fit_replicas(system, replicas, ipus_per_replica)
    backend = str(backend).strip().lower()
    if backend not in BACKENDS:
        raise InputError(f"unknown backend {backend!r}; the back ends are {' and '.join(BACKENDS)}")
    if actors is not None and not (isinstance(actors, Integral) and 1 <= actors <= size):
        raise InputError(f"actors is a whole number from 1 to the {size} replicas, not {actors!r}")
    target = Target.from_system(system, size * ipus_per_replica)
    with contextlib.ExitStack() as stack:
        if backend == "local":
            if address is not None:
                raise InputError("the local back end runs in this process, so it takes no address")
            return Cluster(target, size, LocalDevice(target, patience), stack.pop_all())
        from replicas.ray.session import ray_session

        session = stack.enter_context(ray_session(address, processes=actors or 1))
        # These import Ray, which the session has by now done while its head was starting.
        from replicas.backends.ray_actors import RayDevice
        from replicas.ray.pool import ActorPool

        while _abandoned:
            with contextlib.suppress(IndexError):
                _stop(_abandoned.pop())
        device = RayDevice(ActorPool(session, size, actors), patience)
        stack.callback(device.close)
        device.pool.prepare(progress)
        return Cluster(target, size, device, stack.pop_all())


def _stop(cleanup: contextlib.ExitStack) -> None:
    atexit.unregister(cleanup.close)
    cleanup.close()


class Cluster:
    """Running replicas, and a Poplar device. Leaving its `with` block, `close` or exit stops them."""

    def __init__(
        self, target: Target, size: int, device: LocalDevice | RayDevice, cleanup: contextlib.ExitStack
    ) -> None:
        self.target, self.system, self.size = target, target.system, size
        self.ipus_per_replica = target.num_ipus // size
        self._device, self._cleanup = device, cleanup
        self._turn = threading.RLock()
        self._running = self._closed = False
        self._process = os.getpid()
        self._workload: Callable[[], OperationGraph] | None = None
        """Builds that of the last run."""
        self._untimed_from: list[Clock] | None = None
        """The clocks before the last run, if that has yet to be timed with link sharing."""
        if not isinstance(device, LocalDevice):
            atexit.register(cleanup.close)
            weakref.finalize(self, _abandoned.append, cleanup)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        where = f"{counted(self.actors, 'actor')} on {counted(self.nodes, 'node')}"
        return f"<{self.size} replicas of {self.system.name} in {where if self.actors else 'this process'}>"

    def close(self) -> None:
        """Stop the replicas, and a private Ray that no other cluster uses. The clocks can still be read."""
        self._closed = True
        _stop(self._cleanup)

    @property
    def placement(self) -> ProcessPlacement:
        """The replicas of each process, and the node of each."""
        if isinstance(self._device, LocalDevice):
            return ProcessPlacement((range(self.size),), ("local",))
        return self._device.pool.placement

    @property
    def actors(self) -> int:
        """How many Ray actors host the replicas. The local back end has none."""
        return 0 if isinstance(self._device, LocalDevice) else len(self.placement.ranks)

    @property
    def nodes(self) -> int:
        """How many machines host the replicas."""
        return len(set(self.placement.nodes))

    @property
    def bytes_between_nodes(self) -> int:
        """The real bytes of data that calls have sent from one Ray node to another."""
        return 0 if isinstance(self._device, LocalDevice) else self._device.bytes_between_nodes

    @property
    def clocks(self) -> list[Clock]:
        """Each replica's simulated time, over the runs that succeeded since the launch or `reset_clocks`."""
        if self._untimed_from:
            self._count_link_sharing()
        return [self._device.clocks[rank] for rank in range(self.size)]

    @property
    def workload(self) -> OperationGraph:
        """The operations of the last `run`, `map` or engine's run, for `gclsim.workloads.simulate`."""
        if self._workload is None:
            raise InputError("this cluster has not run anything yet, so it has no workload")
        return self._workload()

    def reset_clocks(self) -> None:
        """Set every replica's simulated time back to zero."""
        self._untimed_from = None
        self._device.clocks.clear()

    def get_target(self) -> Target:
        return self.target

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        """Call `function(comm, *args, **kwargs)` on every replica at once.

        Parameters
        ----------
        function
            Its first parameter is a `Comm`.
        *args, **kwargs
            Each replica gets its own copy.

        Returns
        -------
        list
            Each replica's result.

        Raises
        ------
        ReplicaError
            If a replica raises or dies, or if the replicas' calls do not fit together. The next run works.

        Examples
        --------
        >>> with launch("pod4", backend="local") as cluster:
        ...     cluster.run(lambda comm, scale: comm.rank * scale, 10)
        [0, 10, 20, 30]
        """
        return self._call(function, [(args, kwargs)] * self.size)

    def map(self, function: Callable[..., T], /, *columns: Iterable[Any]) -> list[T]:
        """Like `run`, but replica r gets only the r-th item of each argument."""
        items = [list(column) for column in columns]
        if wrong := [len(column) for column in items if len(column) != self.size]:
            raise InputError(f"map takes an item for each of the {self.size} replicas, not {wrong[0]}")
        return self._call(function, [(tuple(each[rank] for each in items), {}) for rank in range(self.size)])

    def execute(
        self,
        function: Callable[[RankContext, Any], T],
        arguments: Sequence[Any],
        serve: Callable[[Any], Any] | None = None,
    ) -> list[T]:
        """Run `function(context, argument)` at once on the first `len(arguments)` replicas."""
        if len(arguments) > self.size:
            raise InputError(f"cannot run {len(arguments)} replicas on a cluster that has {self.size}")
        self._check_owner()
        with self._turn:
            if self._closed or self._running:
                state = "has been closed; launch another" if self._closed else "is in the middle of a run"
                raise InputError(f"this cluster {state}")
            self._count_link_sharing()
            self._running = True
            try:
                return self._device.execute(function, arguments, serve)
            finally:
                self._running = False

    def keep_workload(self, workload: Callable[[], OperationGraph]) -> None:
        """An engine calls this after each run, with the way to build that run's workload."""
        with self._turn:
            self._count_link_sharing()
            self._workload = workload

    def forget(self, key: Any) -> None:
        self._device.forget(key)

    def _call(
        self, function: Callable[..., T], calls: list[tuple[tuple[Any, ...], dict[str, Any]]]
    ) -> list[T]:
        if not callable(function):
            raise InputError(f"a cluster runs a function whose first parameter is comm, not {function!r}")
        self._check_owner()
        local = isinstance(self._device, LocalDevice)
        call = partial(
            _call_with_comm,
            function,
            self.system,
            self.ipus_per_replica,
            self.placement.ranks_per_node,
            local,
        )
        with self._turn:
            before = self.clocks
            outcomes = self.execute(call, own_copies(calls) if local else calls)
            records = [record for _, record in outcomes]
            self.keep_workload(partial(workload_of, records))
            if any(record.concurrent for record in records):
                self._untimed_from = before
        return [result for result, _ in outcomes]

    def _check_owner(self) -> None:
        if os.getpid() != self._process and not isinstance(self._device, LocalDevice):
            raise InputError(
                "this cluster belongs to the process that launched it, and this is a fork of that"
            )

    def _count_link_sharing(self) -> None:
        """The replicas' own clocks leave it out, so the last run is timed again from its records."""
        with self._turn:
            if (before := self._untimed_from) is not None:
                self._untimed_from = None
                self._device.clocks.update(enumerate(clocks_after(self.workload, self.system, before)))


def _call_with_comm(
    function: Callable[..., T],
    system: System,
    ipus_per_replica: int,
    ranks_per_node: int,
    local: bool,
    context: RankContext,
    call: tuple[tuple[Any, ...], dict[str, Any]],
) -> tuple[T, RankRecord]:
    args, kwargs = call
    run = ReplicaRun(context, system, ipus_per_replica, ranks_per_node)
    result = function(Comm(run), *args, **kwargs)
    run.wait_for_all()
    if local and context.state["comm"]:  # As on Ray, later changes to `comm.state` must not reach the result.
        result = own_copies([result])[0]
    return result, run.record
