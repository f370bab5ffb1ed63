"""Timings as nccl-tests prints them, so that scripts which parse its logs parse ours."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from gcl.analysis.explanation import asked_method, changes_of
from gcl.calls.call import Call
from gcl.collectives.operators import NCCL_NAMES
from gcl.timing.timing import Timing
from gclsim_core.names import abridged, slug
from topology import ClusterWiring

__all__ = ["WrongCounts", "nccl_size", "nccl_table"]

_SHARD_ALIGNMENT = 16  # Bytes, to which nccl-tests rounds each shard down.
_DECIMALS = ((1e4, 0), (100, 1))  # From so many microseconds up, nccl-tests prints so many decimal places.
_TYPE_NAMES = {"float16": "half", "float32": "float", "float64": "double"}

WrongCounts = tuple[int | None, int | None]
"""The wrong elements out of place and in place. None where no data was moved."""


def nccl_size(size: int, call: Call, dtype: np.dtype) -> int:
    """The size that nccl-tests runs when it is asked for this one."""
    unit = call.groups.size * _SHARD_ALIGNMENT if call.collective.sharded else dtype.itemsize
    return size // unit * unit


def nccl_table(timings: Sequence[Timing], wrong: Sequence[WrongCounts], doubts: Sequence[str | None]) -> str:
    call = timings[0].call
    checked = wrong[0][0] is not None
    sizes = [timing.size for timing in timings]
    changes = "".join(f"{name}: {value}, " for name, value in changes_of(call).items())
    total_wrong = sum(count or 0 for counts in wrong for count in counts)
    names = f"{'time':>9}{'algbw':>8}{'busbw':>8}{'#wrong':>7}"
    units = f"{'(us)':>9}{'(GB/s)':>8}{'(GB/s)':>8}{'':7}"
    lines = [
        f"# nThread 1 nGpus 1 minBytes {min(sizes)} maxBytes {max(sizes)} validation: {checked:d}",
        f"# gcl-sim: simulated {call.collective.label}, {call.groups}, {changes}"
        f"method: {asked_method(timings[0])}",
        "#",
        "# Using devices",
        *(
            f"#  Rank {rank:2} Group  0 Pid      0 on {_host(call, replica):>10} "
            f"device {replica:2} [0x00] simulated"
            for rank, replica in enumerate(call.membership.replicas[0].tolist())
        ),
        "#",
        f"#{'out-of-place':>74}{'in-place':>31}",
        f"#{'size':>11}{'count':>14}{'type':>10}{'redop':>8}{'root':>8}{names * 2}",
        f"#{'(B)':>11}{'(elements)':>14}{'':26}{units * 2}".rstrip(),
        *(_row(timing, misses) for timing, misses in zip(timings, wrong, strict=True)),
        *_doubt_lines(sizes, doubts),
        f"# Out of bounds values : {total_wrong} {'FAILED' if total_wrong else 'OK'}",
        f"# Avg bus bandwidth    : {fmean(timing.busbw for timing in timings):g}",
        "#",
    ]
    return "\n".join(lines)


def _host(call: Call, replica: int) -> str:
    """A cluster's nodes have names of their own, from which calibration learns how the ranks lay."""
    wiring = call.system.wiring
    if isinstance(wiring, ClusterWiring):
        return f"node{replica * call.placement.ipus_per_replica // wiring.devices_per_node}"
    return slug(call.system.name) or "system"


def _doubt_lines(sizes: Sequence[int], doubts: Sequence[str | None]) -> list[str]:
    doubted: dict[str, list[str]] = {}
    for size, doubt in zip(sizes, doubts, strict=True):
        if doubt:
            doubted.setdefault(doubt, []).append(str(size))
    return [f"# gcl-sim: the check cannot tell at {abridged(at)} bytes: {why}" for why, at in doubted.items()]


def _row(timing: Timing, wrong: WrongCounts) -> str:
    call = timing.call
    micro = timing.seconds * 1e6
    dtype = call.tensors[0].dtype
    op = NCCL_NAMES.get(call.op, call.op.name.lower()) if call.op else "none"
    names = f"{_TYPE_NAMES.get(dtype.name, dtype.name):>8}  {op:>6}"
    decimals = next((places for least, places in _DECIMALS if micro >= least), 2)
    time = f"{micro:7.{decimals}f}"
    halves = "".join(
        f"  {time}  {timing.algbw:6.2f}  {timing.busbw:6.2f}  {'N/A' if count is None else count:>5}"
        for count in wrong
    )
    root = call.root if call.collective.rooted else -1
    count = timing.size // dtype.itemsize // (call.groups.size if call.collective.sharded else 1)
    return f"{timing.size:12}  {count:12}  {names}  {root:6}{halves}"
