"""Synthesising an all-gather on a torus, as whole processes, beside TACOS on the same links.

TACOS is a library with no command line. To time it too, set TACOS to a program of yours that calls it, as
docs/benchmarks.md describes.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import topology
from benchmarks.harness import Row, gclsim_command, peer_path, whole_process
from gclsim_core.units import counted

SIZE = 256 * 2**20
BANDWIDTH = 50e9  # bytes a second
LATENCY = 500e-9  # seconds


def compare(side: int, tacos: Path | None, *, chunks: int = 1, target: float | None = None) -> Row:
    """TACOS cuts each shard into `chunks`. One is quickest, and more can give a better schedule."""
    work = f"Synthesize all_gather on torus {side} x {side}, whole process"
    with tempfile.TemporaryDirectory() as folder:
        topology.save(topology.torus([side, side], BANDWIDTH, LATENCY), Path(folder, "torus.toml"))
        command = gclsim_command(f"synthesize all-gather --size {SIZE} --system torus.toml --json")
        ours = whole_process(command, Path(folder), rounds=3)
    answer = json.loads(ours.printed)

    def quality(seconds: float) -> str:
        return f"a schedule of {seconds * 1e6:,.0f} us, {seconds / answer['lower_bound']:.3f} of the bound"

    note = f"ours: {ours.usage}, {quality(answer['seconds'])}"
    if not tacos:
        return Row(work, ours.seconds, note=note)
    chunk_bytes = SIZE // (side * side * chunks)
    arguments = [side, side, BANDWIDTH / 2**30, LATENCY * 1e6, chunks, chunk_bytes]
    theirs = whole_process([tacos, *map(str, arguments)])
    (microseconds,) = re.findall(r"Collective Time: ([\d.]+) us", theirs.printed)
    note += f"; theirs: {theirs.usage}, {quality(float(microseconds) / 1e6)}"
    return Row(work, ours.seconds, f"TACOS, {counted(chunks, 'chunk')} a shard", theirs.seconds, target, note)


def measure() -> Iterator[Row]:
    tacos = peer_path("TACOS")
    yield compare(8, tacos)
    yield compare(8, tacos, chunks=4)
    yield compare(16, tacos)
    yield compare(32, tacos, target=10)
