"""One rank's process, from its start to its last message to the driver."""

import atexit
import faulthandler
import gc
import multiprocessing
import os
import runpy
import signal
import sys
import threading
import traceback
from collections.abc import Hashable, Sequence
from math import prod
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from gclsim.torch.backend.calls import CallSettings
from gclsim.torch.backend.registration import THIS_PROCESS, replace_every_backend
from gclsim.torch.dry.checkpoints import SkippedCheckpoints
from gclsim.torch.dry.hollow import HollowExecutor
from gclsim.torch.dry.moving import DryMover
from gclsim.torch.dry.unknowns import UnknownValues, ValueNeeded
from gclsim.torch.launch.rendezvous import meet_only_at
from gclsim.torch.recording.operators import Traits
from gclsim.torch.recording.recorder import StreamRecorder
from gclsim.torch.recording.watching import EnoughSteps, Executor, OperatorWatcher
from gclsim_core.errors import GclSimError
from gclsim_core.ranks.faults import ReplicaError
from gclsim_core.units import format_size
from replicas.shared_memory.budget import free_memory

__all__ = ["DRY_ADVICE", "JobSpec", "RankFailure", "RankSpec", "rank_main", "run_as_main"]

DRY_ADVICE = "use fewer ranks or more machines, or --dry, which times the job without data"
_LARGE_ELEMENTS = 2**26  # A new tensor of fewer is not worth a look at the free memory.


class JobSpec(NamedTuple):
    """The checked arguments of `run_script`, which every rank is given."""

    script: str
    arguments: tuple[str, ...]
    is_module: bool
    size: int
    settings: CallSettings
    dry: bool
    all_run: bool
    assume: bool | None
    steps: int | None
    folder: str


class RankSpec(NamedTuple):
    job: JobSpec
    rank: int
    variables: dict[str, str]
    address: str
    """The IP address of its machine."""


class RankFailure(NamedTuple):
    message: str
    is_consequence: bool = False
    """Whether it only followed from what another rank did."""


def run_as_main(script: str, arguments: Sequence[str], is_module: bool = False) -> None:
    """Run a script as `python SCRIPT ARGS` would."""
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(script)))
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(script, run_name="__main__")


def rank_main(spec: RankSpec, driver: Connection, stdout: Connection, stderr: Connection) -> None:
    _become_own_process(spec, stdout, stderr)
    job = spec.job
    recorder = StreamRecorder(spec.rank, job.settings)
    vars(THIS_PROCESS).update(settings=job.settings, recorder=recorder, host=spec.address, size=job.size)
    replace_every_backend(recorder.created.add)
    meet_only_at(spec.variables["MASTER_ADDR"], int(spec.variables["MASTER_PORT"]))
    execute: Executor = _run_if_it_fits
    if job.dry:
        execute = HollowExecutor(UnknownValues(recorder.notes, job.assume))
        SkippedCheckpoints(recorder.notes)
        world = tuple(range(job.size))
        THIS_PROCESS.mover = DryMover(spec.rank, world, _DriverExchange(driver), job.all_run)
    try:
        with OperatorWatcher(recorder, execute, job.steps):
            _run_to_the_end(job)
    except BaseException as error:
        driver.send(("failed", _failure_of(error, spec.rank, job.dry)))
        signal.pause()  # Until the driver ends them all. If this one left first, the others would blame it.
    driver.send(("finished", recorder.record()))


def _become_own_process(spec: RankSpec, stdout: Connection, stderr: Connection) -> None:
    """Leave behind what was inherited from the driver, and arrange never to outlive it."""
    os.setsid()
    threading.Thread(target=_end_with_driver, name="gcl driver watch", daemon=True).start()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    atexit._clear()
    gc.freeze()
    multiprocessing.set_start_method(None, force=True)
    for name, pipe, descriptor in (("stdout", stdout, 1), ("stderr", stderr, 2)):
        os.dup2(pipe.fileno(), descriptor)
        stream = open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
    faulthandler.enable()
    os.chdir(spec.job.folder)
    os.environ.update(spec.variables)
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"].partition(",")[0]))
    torch.seed()  # A fork would otherwise give every rank the same random numbers.
    sys.modules["numpy"].random.seed()
    torch.compiler.set_stance("force_eager")


def _end_with_driver() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.killpg(0, signal.SIGKILL)


def _run_to_the_end(job: JobSpec) -> None:
    try:
        run_as_main(job.script, job.arguments, job.is_module)
    except EnoughSteps:
        pass
    except SystemExit as exit_request:
        if exit_request.code not in (None, 0):
            raise
    atexit._run_exitfuncs()  # multiprocessing ends a process without these two.
    gc.collect()
    if dist.is_initialized():
        dist.destroy_process_group()


def _run_if_it_fits(operator: Any, traits: Traits, tensors: list[Any], args: Any, kwargs: Any) -> Any:
    """The `Executor` of a real run. It refuses to make a tensor that is larger than the free memory."""
    is_factory = not tensors and args and isinstance(args[0], list)
    if is_factory and (elements := prod(args[0])) > _LARGE_ELEMENTS:
        nbytes = elements * (kwargs.get("dtype") or torch.get_default_dtype()).itemsize
        if nbytes > (room := free_memory()):
            raise MemoryError(f"a tensor needs {format_size(nbytes)}, and {format_size(room)} is free")
    return operator(*args, **kwargs)


def _failure_of(error: BaseException, rank: int, dry: bool) -> RankFailure:
    if needed := ValueNeeded.behind(error):
        return RankFailure(f"on rank {rank}, {needed}")
    if isinstance(error, SystemExit):
        return RankFailure(f"rank {rank} called sys.exit({error.code!r})")
    if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
        return RankFailure(f"rank {rank} does not fit in this machine's memory ({error}); {DRY_ADVICE}")
    report = traceback.TracebackException.from_exception(error)
    ours = (os.path.dirname(os.path.dirname(__file__)), "<frozen runpy>")
    while report.stack and report.stack[0].filename.startswith(ours):
        del report.stack[0]
    text = "".join(report.format()).rstrip()
    if dry and FileNotFoundError.__name__ in text:  # PyTorch's checkpoints wrap it in an error of their own.
        text += "\nA dry run writes no checkpoints. If that file is one, end the run sooner with --steps."
    headline = f"rank {rank} failed" + (f": {error}" if isinstance(error, GclSimError) else ":")
    return RankFailure(f"{headline}\n{text}", isinstance(error, ReplicaError))


class _DriverExchange:
    """The `ValueExchange` of a dry run. `RunningRanks` is the other end."""

    def __init__(self, driver: Connection) -> None:
        self._driver = driver
        self._needed: set[int] = set()

    def post(self, key: Hashable, value: Any) -> None:
        self._driver.send(("post", (key, value)))

    def need(self, ranks: tuple[int, ...]) -> None:
        if not self._needed.issuperset(ranks):
            self._needed.update(ranks)
            self._driver.send(("need", ranks))

    def fetch(self, rank: int, key: Hashable) -> Any:
        self.need((rank,))
        self._driver.send(("fetch", (rank, key)))
        return self._driver.recv()
