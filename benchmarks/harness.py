"""Timing ours and a peer's side by side."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

__all__ = [
    "GLOO_ON_LOOPBACK",
    "ProcessRun",
    "Row",
    "gclsim_command",
    "peer_path",
    "seconds_of",
    "seconds_per_call",
    "side_by_side",
    "whole_process",
]

GLOO_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


@dataclass(frozen=True)
class Row:
    """One line of the printed table."""

    work: str
    ours: float
    """Seconds of wall time."""
    peer: str = ""
    theirs: float | None = None
    target: float | None = None
    """The least speed-up wanted: 10 for ten times faster, 1 / 1.5 for within one and a half times."""
    note: str = ""
    limit: float | None = None
    """The most seconds wanted, whatever a peer takes."""


class ProcessRun(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: int
    printed: str

    @property
    def usage(self) -> str:
        return f"{self.cpu_seconds:.2f} CPU s, {self.peak_mib} MiB"


def peer_path(variable: str) -> Path | None:
    """Where an environment variable says that the user's copy of a peer is, or None if it is not set."""
    if not (given := os.environ.get(variable)):
        return None
    path = Path(given).expanduser().absolute()
    if not path.exists():
        raise SystemExit(f"{variable} is {given}, which does not exist; see docs/benchmarks.md")
    return path


# A process's peak memory starts at its parent's, so a small process stands between.
_STARTER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}", end="")
sys.exit(os.waitstatus_to_exitcode(status))
"""


def whole_process(command: Sequence[str | Path], folder: Path | None = None, rounds: int = 1) -> ProcessRun:
    """The median run of a command from start to exit, by default in an empty folder."""
    runs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as empty:
            output = subprocess.check_output(
                [sys.executable, "-S", "-c", _STARTER, *command], cwd=folder or empty, text=True
            )
        printed, _, figures = output.rpartition("\n")
        seconds, cpu_seconds, peak_kib = figures.split()
        runs.append(ProcessRun(float(seconds), float(cpu_seconds), int(peak_kib) // 1024, printed))
    return sorted(runs)[rounds // 2]


def gclsim_command(line: str) -> list[str]:
    return [sys.executable, "-m", "gclsim", *line.split()]


def seconds_of(work: Callable[[], object]) -> float:
    """The wall time of one call, without the time to free its result."""
    start = time.perf_counter()
    _result = work()
    return time.perf_counter() - start


def side_by_side(*works: Callable[[], object], seconds: float = 1.0, rounds: int = 3) -> list[float]:
    """The median time of each, warmed up and then run in turn, so that all meet the same noise."""
    for work in works:
        work()
    times: list[list[float]] = [[] for _ in works]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < rounds or time.perf_counter() < deadline:
        for work, record in zip(works, times, strict=True):
            start = time.perf_counter()
            work()
            record.append(time.perf_counter() - start)
    return [statistics.median(record) for record in times]


def seconds_per_call(call: Callable[[], object], barrier: Callable[[], object], calls: int) -> float:
    """The mean time of a collective that every rank calls: warmed up, and then between two barriers."""
    call()
    barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    barrier()
    seconds = time.perf_counter() - start
    barrier()  # Or a rank that went on to other work would keep the rest from reading their clocks.
    return seconds / calls
