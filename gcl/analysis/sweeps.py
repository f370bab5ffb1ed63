"""One collective over a range of sizes, printed as nccl-tests prints it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from gcl.analysis.checking import check_results
from gcl.analysis.explanation import asked_method, headline
from gcl.analysis.nccl_table import WrongCounts, nccl_size, nccl_table
from gcl.analysis.samples import sample_inputs
from gcl.calls.call import Call
from gcl.calls.operands import works_in_place
from gcl.calls.options import MethodLike
from gcl.collectives.declarations import Collective
from gcl.collectives.operators import CollectiveOperator
from gcl.groups.comm_group import CommGroup
from gcl.groups.placement import SystemLike
from gcl.performing import perform, replica_inputs
from gcl.planning.announcing import announce
from gcl.planning.planner import PLANNER
from gcl.timing.timing import Timing
from gcl.wires import WireLike
from gclsim_core.errors import InputError
from gclsim_core.limits import check_limit
from gclsim_core.tables import Table
from gclsim_core.units import parse_size
from poplar_core.numbers import as_dtype
from poplar_core.options import Options

if TYPE_CHECKING:
    from viz import Plot, Series

__all__ = ["Mover", "Sweep", "series_of", "sizes_between", "sweep"]

MAX_SIZES = 100_000

Mover = Callable[[np.ndarray, bool], Any]
"""Runs the collective on a row of data per replica, in place if told, and returns a row per replica."""


def sizes_between(
    least: int | str = 8,
    most: int | str = "128M",
    factor: float | None = None,
    increment: int | str | None = None,
) -> list[int]:
    """As nccl-tests' -b, -e, -f and -i: a factor above 1 beats an increment. With neither, sizes double."""
    size, last = parse_size(least), parse_size(most)
    step = parse_size("1M" if increment is None else increment)
    factor = (2 if increment is None else 1) if factor is None else factor
    if size > last:
        raise InputError(f"the first size, {size:,} bytes, is above the last, {last:,}")
    if not 1 <= factor < np.inf or (factor == 1 and not step):
        raise InputError(
            f"sizes must grow, by a factor above 1 or an increment above 0, not by {factor:g} and {step}"
        )
    sizes = []
    while size <= last:
        sizes.append(size)
        check_limit(len(sizes), MAX_SIZES, "sizes or more", "give a larger factor or increment")
        size = max(int(min(size * factor, 2.0 * last + 1)), size + 1) if factor > 1 else size + step
    return sizes


def series_of(name: str, timings: Sequence[Timing]) -> "Series":
    from viz import Series

    return Series(name, [t.size for t in timings], [t.seconds for t in timings], [t.busbw for t in timings])


@dataclass(frozen=True, repr=False)
class Sweep:
    """What `sweep` returns. It prints as nccl-tests' table, and in a notebook shows its plot too."""

    timings: tuple[Timing, ...]
    wrong: tuple[WrongCounts, ...]
    doubts: tuple[str | None, ...]
    """For each size, why its check could have missed a fault."""

    @property
    def total_wrong(self) -> int:
        return sum(count or 0 for counts in self.wrong for count in counts)

    def rows(self) -> list[dict[str, Any]]:
        """Plain data: the main figures at each size."""
        return [
            headline(timing) | {"wrong": None if apart is None else apart + (in_place or 0), "doubt": doubt}
            for timing, (apart, in_place), doubt in zip(self.timings, self.wrong, self.doubts, strict=True)
        ]

    def as_dict(self) -> dict[str, Any]:
        """The last size's figures, then every size's."""
        rows = self.rows()
        return rows[-1] | {"wrong": None if rows[-1]["wrong"] is None else self.total_wrong, "rows": rows}

    def table(self) -> Table:
        """`rows` as a table, which has `csv()`."""
        return Table.of_records(self.rows())

    def plot(self) -> "Plot":
        """Time and bus bandwidth against size."""
        from viz import Plot

        first = self.timings[0]
        methods = {timing.method for timing in self.timings}
        name = methods.pop() if len(methods) == 1 else asked_method(first)
        return Plot(f"{first.call.collective.label} on {first.system.name}", [series_of(name, self.timings)])

    def __repr__(self) -> str:
        return nccl_table(self.timings, self.wrong, self.doubts)

    def _repr_html_(self) -> str:
        return self.plot().svg() + self.table()._repr_html_()


def sweep(
    collective: Collective | str,
    sizes: Iterable[int | str] | None = None,
    system: SystemLike = None,
    *,
    check: bool | Mover = False,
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
) -> Sweep:
    """Predict a range of sizes, as nccl-tests measures them.

    Parameters
    ----------
    sizes
        8 B to 128 MiB, unless given. As in nccl-tests, each is rounded down to whole elements, or to shards
        of a multiple of 16 bytes.
    check
        Whether to move real data too and count the wrong elements: in this process, or by a function given.
    collective, system, method, dtype, op, group, root, replicas, ipus_per_replica, ranks, options, wire
    accumulator
        As for `predict`, whose errors it raises.

    Returns
    -------
    The `timings`. It prints as nccl-tests' table.

    Examples
    --------
    >>> [timing.size for timing in gcl.sweep("all_gather", ["1M"], replicas=6).timings]
    [1048512]
    """
    call = Call.of(
        collective,
        system=system,
        replicas=replicas,
        ipus_per_replica=ipus_per_replica,
        ranks=ranks,
        group=group,
        op=op,
        root=root,
        method=method,
        options=options,
        wire=wire,
        accumulator=accumulator,
    )
    if sizes is None:
        sizes = sizes_between()
    kind = as_dtype(dtype)
    timings, checks = [], []
    for size in [sizes] if isinstance(sizes, int | str) else sizes:
        sized = call.with_size(nccl_size(parse_size(size), call, kind), kind)
        timings.append(PLANNER.time(sized))
        announce(timings[-1])
        checks.append(_checked(sized, check) if check else ((None, None), None))
    if not timings:
        raise InputError("a sweep needs at least one size")
    wrong, doubts = zip(*checks, strict=True)
    return Sweep(tuple(timings), wrong, doubts)


def _checked(call: Call, check: bool | Mover) -> tuple[WrongCounts, str | None]:
    def move_here(inputs: np.ndarray, in_place: bool) -> Any:
        return perform(PLANNER.prepare(call), replica_inputs(inputs), out=inputs if in_place else None)

    move = check if callable(check) else move_here
    inputs = sample_inputs(call)
    apart = check_results(call, inputs, move(inputs, False))
    in_place = None
    if call.collective.reduces and works_in_place(call):
        in_place = check_results(call, inputs, move(inputs.copy(), True)).wrong
    return (apart.wrong, in_place), apart.doubt
