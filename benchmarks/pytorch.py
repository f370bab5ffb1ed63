"""Our torch.distributed back end beside Gloo, in one job under torchrun, and a dry run of a large model."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import GLOO_ON_LOOPBACK, Row, gclsim_command, seconds_per_call
from gclsim_core.units import format_size

RANKS = 4
ROUNDS = 5
CALLS = {2**10: 100, 2**20: 20, 25 * 2**20: 3}
"""By the bytes of the whole array, how many calls are timed together."""
ALL_REDUCE_TARGETS = dict(zip(CALLS, (10, 5, 2), strict=True))
LLAMA = Path(__file__).parents[1] / "examples" / "torch_llama.py"


def calls_on(group: Any, nbytes: int) -> dict[str, Callable[[], object]]:
    import torch
    import torch.distributed as dist

    rank = dist.get_rank()
    whole, other = torch.zeros(nbytes // 4), torch.zeros(nbytes // 4)
    shard, pieces = torch.zeros(len(whole) // RANKS), list(whole.chunk(RANKS))
    on_root = pieces if rank == 0 else None
    splits = [len(whole) // 16 * (1, 3, 5, 7)[(rank + peer) % RANKS] for peer in range(RANKS)]

    def exchange() -> None:
        for work in [dist.irecv(other, rank ^ 1, group), dist.isend(whole, rank ^ 1, group)]:
            work.wait()  # type: ignore[union-attr]

    calls = {
        "all_reduce": lambda: dist.all_reduce(whole, group=group),
        "all_reduce, asynchronous": lambda: dist.all_reduce(whole, group=group, async_op=True).wait(),
        "broadcast": lambda: dist.broadcast(whole, 0, group),
        "reduce": lambda: dist.reduce(whole, 0, group=group),
        "all_gather_single": lambda: dist.all_gather_single(whole, shard, group),
        "all_gather": lambda: dist.all_gather(pieces, shard, group),
        "reduce_scatter_single": lambda: dist.reduce_scatter_single(shard, whole, group=group),
        "reduce_scatter": lambda: dist.reduce_scatter(shard, pieces, group=group),
        "all_to_all_single": lambda: dist.all_to_all_single(other, whole, group=group),
        "all_to_all_single, uneven": lambda: dist.all_to_all_single(other, whole, splits, splits, group),
        "gather": lambda: dist.gather(shard, on_root, 0, group),
        "scatter": lambda: dist.scatter(shard, on_root, 0, group),
        "isend and irecv": exchange,
    }
    return calls | ({"barrier": lambda: dist.barrier(group)} if nbytes == min(CALLS) else {})


def time_as_a_rank() -> None:
    import torch.distributed as dist

    import gclsim.torch  # noqa: F401

    dist.init_process_group("gcl")
    gloo = dist.new_group(backend="gloo")
    for nbytes, count in CALLS.items():
        ours, theirs = calls_on(None, nbytes), calls_on(gloo, nbytes)
        for name in ours:
            # Our barrier, the quicker one, closes both back ends' calls.
            rounds = [
                [seconds_per_call(calls[name], dist.barrier, count) for calls in (ours, theirs)]
                for _ in range(ROUNDS)
            ]
            if dist.get_rank() == 0:
                print(json.dumps([name, nbytes, *map(statistics.median, zip(*rounds, strict=True))]))
    dist.destroy_process_group()


def collectives() -> Iterator[Row]:
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    command += ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command += ["--rdzv-conf=is_host=1", "-m", "benchmarks.pytorch"]
    settings = GLOO_ON_LOOPBACK | {"OMP_NUM_THREADS": "1"}
    for line in subprocess.check_output(command, env=os.environ | settings, text=True).splitlines():
        name, nbytes, ours, theirs = json.loads(line)
        size = "" if name == "barrier" else f", {format_size(nbytes)}"
        target = ALL_REDUCE_TARGETS[nbytes] if name == "all_reduce" else 1
        yield Row(f"PyTorch's {name} on {RANKS} ranks{size}", ours, "Gloo", theirs, target)


def dry_run() -> Row:
    command = gclsim_command("torchrun --system=dgx-h100 --nodes=128 --dry")
    command += [str(LLAMA), "--size=17b", "--tensor=8", "--steps=1"]
    peak = 0
    start = time.perf_counter()
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        try:
            processes = [driver, *driver.children(recursive=True)]
            sizes = [each.memory_full_info() for each in processes]
            # The driver's whole resident size, and what the rank that it forked does not share with it.
            peak = max(peak, sizes[0].rss + sum(size.uss for size in sizes[1:]))
        except psutil.Error:
            pass  # It has just ended.
        time.sleep(0.1)
    seconds = time.perf_counter() - start
    if driver.returncode:
        raise subprocess.CalledProcessError(driver.returncode, command)
    work = "Dry run of a 17-billion-parameter FSDP x tensor-parallel step on 1,024 GPUs, whole process"
    return Row(work, seconds, note=f"{format_size(peak)} at most; the target is 1 GiB", limit=15)


def measure() -> Iterator[Row]:
    yield from collectives()
    yield dry_run()


if __name__ == "__main__":
    time_as_a_rank()
