"""The driver's side of a job: it starts ranks, passes on what they print, and finds why one failed."""

import os
import secrets
import signal
import sys
import time
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TextIO

from gclsim.torch.launch.host import RankEvent
from gclsim.torch.launch.rank_process import JobSpec, RankFailure, RankSpec
from gclsim.torch.recording.record import TorchRecord
from gclsim_core.errors import GclSimError
from gclsim_core.timeline.operations import spell_ranks
from gclsim_core.units import ceil_div

__all__ = ["RunningRanks", "ScriptError"]

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2.0  # for the rank that caused a failure to report, after one that only suffered it


class ScriptError(GclSimError):
    """A rank raised an exception, or died. The message has its traceback."""


class RunningRanks:
    """The ranks that have been started, and the records of those that have finished."""

    def __init__(self, job: JobSpec, hosts: Sequence[Any], host_of: Sequence[int], stdout: TextIO) -> None:
        """`hosts` are `RankHost`s or proxies of them. `host_of` has each rank's index there, in order."""
        self.records: dict[int, TorchRecord] = {}
        self._job = job
        self._hosts = hosts
        self._host_of = host_of
        self._stdout = stdout
        self._machines = [host.describe() for host in hosts]
        self._shared_variables = {
            "MASTER_ADDR": self._machines[0][0],
            "MASTER_PORT": str(hosts[0].serve_store()),
            "WORLD_SIZE": str(job.size),
            "ROLE_WORLD_SIZE": str(job.size),
            "ROLE_NAME": "default",
            "TORCHELASTIC_RUN_ID": secrets.token_hex(8),
            "TORCHELASTIC_RESTART_COUNT": "0",
            "TORCHELASTIC_MAX_RESTARTS": "0",
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "CUDA_VISIBLE_DEVICES": "",
        }
        self._started: set[int] = set()
        self._running: set[int] = set()
        self._failures: list[RankFailure] = []
        self._posted: dict[tuple[int, Hashable], Any] = {}
        self._fetching: dict[int, tuple[int, Hashable]] = {}

    def run(self, ranks: Iterable[int]) -> None:
        """Run these ranks to their end, and any others that a dry run turns out to need."""
        self._start(ranks)
        while self._running and not self._failures:
            self._poll()
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._failures and all(each.is_consequence for each in self._failures):
            if time.monotonic() > deadline:
                break
            self._poll()
        if self._failures:
            self._poll()  # For its last lines of output.
            raise ScriptError(min(self._failures, key=lambda failure: failure.is_consequence).message)

    def _start(self, ranks: Iterable[int]) -> None:
        by_host: dict[int, list[RankSpec]] = {}
        for rank in sorted(set(ranks) - self._started):
            host = self._host_of[rank]
            spec = RankSpec(self._job, rank, self._variables_of(rank), self._machines[host][0])
            by_host.setdefault(host, []).append(spec)
            self._started.add(rank)
            self._running.add(rank)
        for host, specs in by_host.items():
            self._hosts[host].start(specs)

    def _variables_of(self, rank: int) -> dict[str, str]:
        """The variables that torchrun sets. Its nodes are the simulated cluster's, or else real machines."""
        host, size = self._host_of[rank], self._job.size
        first = bisect_left(self._host_of, host)
        neighbours = bisect_right(self._host_of, host) - first
        node, nodes = host, len(self._hosts)
        local_rank, local_size = rank - first, neighbours
        wiring = getattr(self._job.settings.system, "wiring", None)
        if per_node := getattr(wiring, "devices_per_node", None):
            node, local_rank = divmod(rank, per_node)
            nodes = ceil_div(size, per_node)
            local_size = min(per_node, size - node * per_node)
        numbers = {
            "RANK": rank,
            "ROLE_RANK": rank,
            "LOCAL_RANK": local_rank,
            "LOCAL_WORLD_SIZE": local_size,
            "GROUP_RANK": node,
            "GROUP_WORLD_SIZE": nodes,
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS")
            or max(1, self._machines[host][1] // neighbours),
        }
        return self._shared_variables | {name: str(number) for name, number in numbers.items()}

    def _poll(self) -> None:
        for host in self._hosts:
            for event in host.poll(_POLL_SECONDS / len(self._hosts)):
                self._handle(event)
        for rank, wanted in list(self._fetching.items()):
            if wanted in self._posted:
                del self._fetching[rank]
                self._hosts[self._host_of[rank]].answer(rank, self._posted[wanted])
        if self._running and self._running == self._fetching.keys():
            senders = spell_ranks({sender for sender, _ in self._fetching.values()})
            message = f"deadlock: {spell_ranks(self._running)} would wait for ever for data from {senders}"
            self._failures.append(RankFailure(message))

    def _handle(self, event: RankEvent) -> None:
        rank, kind, body = event
        if kind in ("stdout", "stderr"):
            print(body, end="", file=self._stdout if kind == "stdout" else sys.stderr, flush=True)
        elif kind == "finished":
            self.records[rank] = body
        elif kind == "failed":
            self._failures.append(body)
        elif kind == "ended":
            self._running.remove(rank)
            if body or rank not in self.records:
                self._failures.append(RankFailure(f"rank {rank} {_ending(body)} before its script ended"))
        elif kind == "need":
            self._start(body)
        elif kind == "post":
            key, value = body
            self._posted[rank, key] = value
        elif kind == "fetch":
            self._fetching[rank] = body


def _ending(status: int) -> str:
    """How a process ended. A negative status is a signal's number, and not every signal has a name."""
    if status >= 0:
        return f"exited with status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
