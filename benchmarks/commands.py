"""The command line as a whole process, and the time to draw and sweep the largest PODs."""

import statistics
import sys
from collections.abc import Iterator

from benchmarks.harness import Row, gclsim_command, whole_process

IMPORTS = "import numpy, networkx"
LARGE = [
    "predict all-reduce --size 64MiB --method fastest",
    "predict all-reduce --size 64MiB --graphs maps",
    "predict all-reduce --size 64MiB --report report.html",
    "sweep all-reduce",
    "compare all-reduce",
]


def beside_imports(line: str, rounds: int, target: float | None = None) -> Row:
    commands = gclsim_command(line), [sys.executable, "-c", IMPORTS]
    times = [[whole_process(command).seconds for command in commands] for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    return Row(f"`gclsim {line}`", ours, f"`{IMPORTS}`", theirs, target)


def measure() -> Iterator[Row]:
    for line in ("--help", "predict all-reduce --system pod256 --size 64MiB"):
        yield beside_imports(line, rounds=9, target=1 / 2)
    for system in ("pod256", "bow-pod1024"):
        for line in LARGE:
            yield beside_imports(f"{line} --system {system}", rounds=3)
