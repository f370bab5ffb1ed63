"""What each method and number format does to an all-reduce, measured against the exact sum."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gcl.analysis.precisions import Precision
from gcl.analysis.rounding_study import AccuracyRow, Difference, RoundingStudy
from gcl.analysis.samples import drawn_inputs
from gcl.calls.call import Call
from gcl.calls.operands import as_array
from gcl.calls.options import MethodLike, settings_from
from gcl.collectives.operators import CollectiveOperator
from gcl.groups.comm_group import CommGroup
from gcl.groups.placement import SystemLike
from gcl.methods import methods_for
from gcl.methods.registry import split_outside_brackets
from gcl.performing import Arrays
from gcl.wires import WireLike
from gclsim_core.errors import InputError
from gclsim_core.tables import Displayed, Table
from gclsim_core.units import ceil_div, format_seconds, parse_size
from poplar_core.numbers import widen
from poplar_core.options import Options

__all__ = ["DEFAULT_FORMATS", "DEFAULT_SIZE", "Accuracy", "accuracy"]

DEFAULT_FORMATS = (
    *("float32", "half", "bfloat16", "f143", "f152"),
    *("f143(seed=0)", "f143(block=tensor)", "f143(block=none)", "int8"),
)
DEFAULT_REPLICAS = 16
DEFAULT_SIZE = "64KiB"


@dataclass(frozen=True, repr=False)
class Accuracy(Displayed):
    """The errors that `accuracy` measured, with a row for each format and method."""

    system: str
    op: str
    replicas: int
    elements: int
    """Results in all: the length of an array, times the number of groups."""
    ignored: int
    """Results that are left out of the errors because the exact one is NaN or infinite."""
    rows: tuple[AccuracyRow, ...]
    differences: tuple[Difference, ...]
    """For every pair of methods in every format."""

    def tables(self) -> Sequence[Table]:
        """The `ranking`. Where that is long, only each format's most and least accurate method."""
        by_format: dict[str, list[AccuracyRow]] = {}
        for row in sorted(self.rows, key=_rank):
            by_format.setdefault(row.format, []).append(row)
        if len(by_format) == 1 or len(self.rows) <= _MOST_ROWS:
            return [self.ranking()]
        shown = []
        for best, *others in by_format.values():
            shown += [best, *others[-1:]]
        return [self._table(shown)]

    def ranking(self) -> Table:
        """Every row, with the fewest overflows first, and among those the least relative error."""
        return self._table(sorted(self.rows, key=_rank))

    def _table(self, rows: Sequence[AccuracyRow]) -> Table:
        cells = [[*(getattr(row, field) for field in _COLUMNS), format_seconds(row.seconds)] for row in rows]
        title = (
            f"All-reduce ({self.op}) on {self.replicas} replicas of {self.system}: {self.elements:,} results"
        )
        note = f"Errors are against the exact result; 'differing' is against {self.rows[0].method}."
        if self.ignored:
            note += f" {self.ignored:,} results with NaN or infinite inputs are left out."
        if len(rows) < len(self.rows):
            note += (
                f"\nOf {len(self.rows):,} rows, these are each format's most and least accurate method. "
                "Ask for one format to see every method."
            )
        return Table([*_COLUMNS.values(), "simulated time"], cells, title, note)


def _rank(row: AccuracyRow) -> tuple[int, float]:
    return row.overflows, row.relative_error


_MOST_ROWS = 40
_COLUMNS = {
    "format": "format",
    "method": "method",
    "relative_error": "relative error",
    "bias": "bias",
    "input_error": "from inputs",
    "overflows": "overflows",
    "flushes": "flushes",
    "flushed_inputs": "flushed inputs",
    "median_ulps": "median ULPs",
    "max_ulps": "max ULPs",
    "differing": "differing",
}


def accuracy(
    arrays: Arrays | None = None,
    op: CollectiveOperator | str = "add",
    *,
    formats: Sequence[Any] | str = DEFAULT_FORMATS,
    methods: Sequence[MethodLike] | str | None = None,
    scale: float = 1.0,
    replicas: int | None = None,
    size: int | str | None = None,
    distribution: str | None = None,
    seed: int | None = None,
    wire: WireLike = None,
    accumulator: DTypeLike | None = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    group: CommGroup | str | None = None,
    options: Options = None,
) -> Accuracy:
    """All-reduce the same data in each format by each method, and measure the errors.

    Parameters
    ----------
    arrays
        One for each replica. With none, the data is drawn at random.
    op
        "add" or "mean".
    formats
        Each is `TYPE[:WIRE[:ACCUMULATOR]]`, such as "half:f143". A `Wire` alone, or the name of an 8-bit
        format, is a float32 tensor on that wire.
    methods
        All that can run, unless given.
    scale
        Multiplies the data first, as loss scaling does.
    replicas, size, distribution, seed
        These describe the data that is drawn. Unless given, 16 replicas (or all of `system`) get
        64 KiB of float32 each, from a "normal" distribution with seed 0. The other distributions are
        "uniform" and "lognormal".
    wire, accumulator
        For the formats that name none of their own.
    system, ipus_per_replica, group, options
        As for `run`.

    Returns
    -------
    The `rows`, by format and then by method. It prints as a table, with the most accurate first. A long
    table is cut to two methods for each format, and `ranking()` has them all.

    Raises
    ------
    InputError
        If an argument is unknown or does not suit the others, as `size` does not suit `arrays`.

    Examples
    --------
    >>> ring, two_shot = gcl.accuracy(formats="f143", methods=["clockwise_ring", "two_shot"]).rows
    >>> f"{ring.relative_error:.0%} and {two_shot.relative_error:.0%}"
    '8% and 4%'
    """
    data = None if arrays is None else _stacked(arrays)
    if data is not None:
        for name, given in {"size": size, "distribution": distribution, "seed": seed}.items():
            if given is not None:
                raise InputError(f"{name} is for generated data, so it cannot go with arrays")
        if replicas not in (None, len(data)):
            raise InputError(f"replicas is {replicas}, but there are arrays for {len(data)}")
        replicas = len(data)
    elif replicas is None and system is None:
        replicas = DEFAULT_REPLICAS
    call = Call.of(
        "all_reduce",
        system=system,
        replicas=replicas,
        ipus_per_replica=ipus_per_replica,
        group=group,
        op=op,
        options=options,
    )
    if call.op not in (CollectiveOperator.ADD, CollectiveOperator.MEAN):
        raise InputError(f"accuracy is measured against an exact sum, so op is add or mean, not {op!r}")
    precisions = dict.fromkeys(Precision.of(each, wire, accumulator) for each in _listed("formats", formats))
    wanted = _listed("methods", methods_for("all_reduce") if methods is None else methods)
    settings = [settings_from(method, options, call.system, call.collective) for method in wanted]
    if data is None:
        elements = ceil_div(parse_size(DEFAULT_SIZE if size is None else size), 4)
        data = drawn_inputs(call.placement.replicas, elements, distribution or "normal", seed or 0)
    with np.errstate(all="ignore"):
        finest = max(each.dtype.itemsize for each in precisions)
        study = RoundingStudy(_scaled(data, scale, in_place=arrays is None), call, finest)
        found = [study.measure(precision, settings, optional=methods is None) for precision in precisions]
    return Accuracy(
        call.system.name,
        call.op.name.lower(),
        len(data),
        study.exact.values.size,
        study.exact.ignored,
        tuple(row for rows, _ in found for row in rows),
        tuple(difference for _, differences in found for difference in differences),
    )


def _scaled(data: np.ndarray, scale: float, in_place: bool) -> np.ndarray:
    if scale == 1:
        return data
    finite = np.count_nonzero(np.isfinite(data))
    scaled = np.multiply(data, float(scale), out=data if in_place else None)
    if np.count_nonzero(np.isfinite(scaled)) < finite:
        raise InputError(f"a scale of {scale:g} takes the data past the range of {scaled.dtype}")
    return scaled


def _listed(what: str, given: Any) -> list[Any]:
    if isinstance(given, str):
        given = [name.strip() for name in split_outside_brackets(given, ",") if name.strip()]
    items = list(given) if isinstance(given, Sequence) else [given]
    if not items:
        raise InputError(f"{what} is empty; name at least one")
    return items


def _stacked(arrays: Arrays) -> np.ndarray:
    data = widen(as_array(arrays))
    if data.dtype.kind not in "iuf" or not data.ndim or not data.size:
        raise InputError(
            f"accuracy needs an array of real numbers for each replica, not {data.dtype}{list(data.shape)}"
        )
    return np.ascontiguousarray(data).reshape(len(data), -1)
