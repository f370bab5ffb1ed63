"""The ranks' processes on one machine. They are forked once PyTorch is imported, which saves seconds each."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import socket
from collections.abc import Container
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import psutil
import torch.distributed as dist

from gclsim.torch.launch.rank_process import DRY_ADVICE, RankFailure, RankSpec, rank_main
from gclsim_core.units import counted, format_size
from replicas.shared_memory.budget import NotEnoughMemoryError, free_memory
from replicas.transport.resources import allow_open_files

__all__ = ["RankEvent", "RankHost"]

_PRELOADED = [
    "gclsim.torch",
    "replicas.own_processes",
    "torch._dynamo",  # Every optimiser imports it.
    "torch.distributed.checkpoint",  # It brings DTensor and FSDP, and every dry run needs it.
]
_PROCESS_BYTES = 100 * 2**20  # what a rank that trains a tiny model does not share with the others
_READ_BYTES = 2**16
_FILES_A_RANK = 8


class RankEvent(NamedTuple):
    rank: int
    kind: str
    """Either "stdout" or "stderr", or "ended", or the kind of a message from the rank."""
    body: Any


class RankHost:
    """Starts the ranks of one machine, and collects what they print and send."""

    def __init__(self, start_method: str, address: str = "127.0.0.1") -> None:
        self._context: Any = multiprocessing.get_context(start_method)
        self._address = address
        self._processes: dict[int, Any] = {}
        self._connections: dict[int, Connection] = {}
        self._sources: dict[Connection, tuple[int, str]] = {}
        self._unfinished_lines: dict[Connection, bytes] = {}
        self._store: dist.TCPStore | None = None
        self._is_dry = False
        if start_method == "forkserver":
            self._context.set_forkserver_preload(_PRELOADED)
        else:
            for module in _PRELOADED:
                importlib.import_module(module)
            gc.freeze()  # Or each child's collector would copy every page of the modules.

    def describe(self) -> tuple[str, int]:
        """This machine's address and cores."""
        return self._address, psutil.cpu_count() or 1

    def serve_store(self) -> int:
        """Start the ranks' store, and return its port. Left to itself, it would listen on every address."""
        listener = socket.create_server((self._address, 0))
        port = listener.getsockname()[1]
        self._store = dist.TCPStore(
            self._address, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return port

    def start(self, specs: list[RankSpec]) -> None:
        self._is_dry = specs[0].job.dry
        if (nbytes := len(specs) * _PROCESS_BYTES) > (room := free_memory()):
            advice = (
                "its ranks differ too much for a few to stand for the rest" if self._is_dry else DRY_ADVICE
            )
            raise NotEnoughMemoryError(
                f"{counted(len(specs), 'rank')} need at least {format_size(nbytes)} of memory, and this "
                f"machine has {format_size(room)} for them; {advice}"
            )
        allow_open_files(_FILES_A_RANK * (len(self._processes) + len(specs)))
        for spec in specs:
            spec = spec._replace(variables=os.environ | spec.variables)  # A fork server's may be out of date.
            pipes = {
                kind: self._context.Pipe(kind == "messages") for kind in ("messages", "stdout", "stderr")
            }
            process = self._context.Process(
                target=rank_main, args=(spec, *(end for _, end in pipes.values()))
            )
            process.start()
            self._processes[spec.rank] = process
            self._connections[spec.rank] = pipes["messages"][0]
            for kind, (ours, theirs) in pipes.items():
                theirs.close()
                self._sources[ours] = spec.rank, kind

    def answer(self, rank: int, value: Any) -> None:
        with contextlib.suppress(OSError):  # If it has died, `poll` says so.
            self._connections[rank].send(value)

    def poll(self, seconds: float) -> list[RankEvent]:
        """What has happened since the last call. It waits up to `seconds` for something to."""
        wait([*self._sources, *(process.sentinel for process in self._processes.values())], seconds)
        ended = {rank: each.exitcode for rank, each in self._processes.items() if each.exitcode is not None}
        for rank in ended:
            self._end(rank)
        events = self._read()
        while ended and (more := self._read(ended)):
            events += more
        events += [RankEvent(rank, "ended", status) for rank, status in ended.items()]
        if self._processes and not self._is_dry and not free_memory():
            failure = RankFailure(f"the job does not fit in this machine's memory; {DRY_ADVICE}")
            events.append(RankEvent(min(self._processes), "failed", failure))
            self.stop()
        return events

    def stop(self) -> None:
        for rank in list(self._processes):
            self._end(rank)
        self._store = None

    def _end(self, rank: int) -> None:
        """Kill a rank and everything that it started, such as a DataLoader's workers."""
        process = self._processes.pop(rank)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()

    def _read(self, ranks: Container[int] | None = None) -> list[RankEvent]:
        events = []
        chosen = [source for source, (rank, _) in self._sources.items() if ranks is None or rank in ranks]
        ready: list[Any] = wait(chosen, 0)
        for source in ready:
            rank, kind = self._sources[source]
            if kind != "messages":
                events.append(RankEvent(rank, kind, self._whole_lines(source)))
                continue
            try:
                events.append(RankEvent(rank, *source.recv()))
            except (EOFError, OSError):
                del self._sources[source]
        return events

    def _whole_lines(self, source: Connection) -> str:
        """Read a rank's output, and keep back any unfinished line so that the ranks' lines do not mix.

        A carriage return ends a line too, for progress bars.
        """
        fresh = os.read(source.fileno(), _READ_BYTES)
        data = self._unfinished_lines.pop(source, b"") + fresh
        if not fresh:
            del self._sources[source]
            return data.decode(errors="replace")
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._unfinished_lines[source] = data[end:]
        return data[:end].decode(errors="replace")
