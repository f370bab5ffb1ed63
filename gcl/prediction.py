"""Predicting the time of a collective, with no data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gcl.calls.call import Call
from gcl.calls.options import MethodLike
from gcl.collectives.declarations import Collective, collective_named
from gcl.collectives.operators import CollectiveOperator
from gcl.groups.comm_group import CommGroup
from gcl.groups.placement import SystemLike
from gcl.planning.announcing import announce
from gcl.planning.planner import PLANNER
from gcl.planning.spelling import checked_call
from gcl.timing.timing import Timing
from gcl.wires import WireLike
from gclsim_core.errors import InputError
from gclsim_core.units import ceil_div, parse_size
from poplar_core.numbers import as_dtype
from poplar_core.options import Options

__all__ = ["Size", "predict", "sized_call"]

Size = int | str | Sequence[int | str] | Sequence[Sequence[int | str]] | np.ndarray
"""The bytes of a whole array, of each uneven shard, or of what each rank sends to each in an all-to-all."""


def predict(
    collective: Collective | str,
    size: Size,
    system: SystemLike = None,
    *,
    method: MethodLike = None,
    dtype: DTypeLike = "float32",
    op: CollectiveOperator | str | None = None,
    group: CommGroup | str | None = None,
    root: int = 0,
    replicas: int | None = None,
    ipus_per_replica: int = 1,
    ranks: Sequence[int] | None = None,
    options: Options = None,
    wire: WireLike = None,
    accumulator: DTypeLike | None = None,
) -> Timing:
    """How long a collective takes, with no data.

    Parameters
    ----------
    collective
        Such as "all_reduce". With uneven sizes, "all_gather_v" and "all_to_all_v" are names too.
    size
        Bytes, as 4096 or "64MiB". As in nccl-tests it is the whole array: an all-gather's output, a
        reduce-scatter's input. For uneven shards give a list with each rank's, or for an all-to-all a row
        for each sender with what it sends to each rank.
    system
        A name, a file or a `System`. The smallest POD for `replicas`, unless given.
    dtype
        The type of the elements.
    replicas
        How many there are, on the system's first IPUs. As many as fit, unless given.
    ranks
        The replicas that take part, in the order of their ranks. All, unless given.
    method, op, group, root, ipus_per_replica, options, wire, accumulator
        As for `run`.

    Returns
    -------
    The simulated `seconds`, with the `method`, `steps`, `phases` and `link_bytes` behind them.

    Raises
    ------
    InputError
        If an argument does not suit the collective or the system.
    TooLargeError
        If the schedule would be too large to plan.

    Examples
    --------
    >>> gcl.predict("all_reduce", "64MiB", "pod16")
    <all-reduce of 64 MiB on pod16 (one group of 16): 2.479 ms in 23 steps by bidirectional_ring_pair+...>
    """
    timing = PLANNER.time(sized_call(**locals()))
    announce(timing)
    return timing


def sized_call(collective: Collective | str, size: Size, dtype: DTypeLike, **keywords: Any) -> Call:
    """The call that `predict` times. The keywords are those of `Call.of`."""
    evenly_named, is_uneven = collective, False
    if isinstance(collective, str) and collective.rstrip().endswith(("v", "V")):
        evenly_named, is_uneven = collective.rstrip()[:-1].rstrip("_-"), True
    if isinstance(size, np.ndarray):
        size = size.tolist()
    if not isinstance(size, list | tuple):
        if is_uneven:
            label = collective_named(evenly_named).label
            raise InputError(f"{label}-v has uneven shards, so give a list of sizes and not {size!r}")
        return checked_call(collective, **keywords).with_size(size, dtype)  # type: ignore[arg-type]
    if keywords.get("replicas") is None and keywords.get("ranks") is None:
        keywords["replicas"] = len(size)
    if len({len(row) if isinstance(row, list | tuple | np.ndarray) else None for row in size}) > 1:
        raise InputError("the rows of sizes differ in length; each sender's row has a size for every rank")
    nbytes = np.frompyfunc(parse_size, 1, 1)(np.array(size, object)).astype(np.int64)
    counts = ceil_div(nbytes, as_dtype(dtype).itemsize)
    return checked_call(evenly_named, **keywords).with_counts(counts, dtype)
