"""Each kind of call on `comm`, locally and on Ray, beside an all-gather that delivers as many bytes."""

from collections.abc import Callable, Iterator

import numpy as np

import replicas
from benchmarks.harness import Row, seconds_per_call
from gclsim_core.units import format_size

CLUSTERS = (("local", 3), ("local", 24), ("ray", 6))
ELEMENTS = (7, 30_011, 1_500_007)
"""In each rank's piece of an array that has a piece for every rank."""
MOST_BYTES = 2**28
"""Of all ranks' arrays together."""
BASELINE = "all-gather"


def calls_on(comm: replicas.Comm, elements: int) -> dict[str, Callable[[], object]]:
    rank, size = comm.rank, comm.size
    rows = np.ones((size, elements), np.float32)
    whole = rows.ravel()
    uneven = [rows[peer, : elements - (rank + peer) % 5] for peer in range(size)]
    third = comm.subgroup(list(range(rank % 3, size, 3)))

    def pass_on() -> None:
        comm.send(whole, (rank + 1) % size)
        comm.recv((rank - 1) % size)

    def pass_on_from_any() -> None:
        arriving = comm.recv(async_op=True)
        comm.send(whole, (rank + 1) % size, async_op=True).wait()
        arriving.wait()

    return {
        BASELINE: lambda: comm.all_gather(rows[0]),
        "all-reduce": lambda: comm.all_reduce(whole),
        "asynchronous all-reduce": lambda: comm.all_reduce(whole, async_op=True).wait(),
        "all-reduce in subgroups": lambda: third.all_reduce(whole),
        "all-reduce of a list": lambda: comm.all_reduce(list(rows)),
        "reduce": lambda: comm.reduce(whole),
        "gather": lambda: comm.gather(rows[0]),
        "scatter": lambda: comm.scatter(rows),
        "uneven all-gather": lambda: comm.all_gather_v(uneven[0]),
        "uneven all-to-all": lambda: comm.all_to_all_v(uneven),
        "send and receive": pass_on,
        "asynchronous send and receive from any rank": pass_on_from_any,
    }


def time_every_call(comm: replicas.Comm, elements: int, count: int) -> dict[str, float]:
    calls = calls_on(comm, elements)
    return {name: seconds_per_call(call, comm.barrier, count) for name, call in calls.items()}


def measure() -> Iterator[Row]:
    for backend, size in CLUSTERS:
        with replicas.launch(replicas=size, backend=backend) as cluster:
            for elements in ELEMENTS:
                nbytes = size * elements * 4
                if size * nbytes > MOST_BYTES:
                    continue
                count = min(30, max(2, MOST_BYTES // (8 * size * nbytes)))
                seconds = cluster.run(time_every_call, elements, count)[0]
                baseline = seconds.pop(BASELINE)
                for name, ours in seconds.items():
                    work = f"{backend} comm: {name}, {format_size(nbytes)} on {size}"
                    yield Row(work, ours, f"our {BASELINE}", baseline)
