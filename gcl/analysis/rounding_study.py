"""All-reducing one set of data in one format by several methods, and measuring each result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from gcl.analysis.exact_sums import ExactSums
from gcl.analysis.precisions import Precision
from gcl.analysis.reference import same_values
from gcl.analysis.replay import marking_overflows
from gcl.calls.call import Call
from gcl.calls.options import Settings
from gcl.collectives.operators import CollectiveOperator
from gcl.planning.planner import PLANNER
from gcl.timing.timing import Timing
from gclsim_core.errors import InputError
from poplar_core.numbers import widen

__all__ = ["AccuracyRow", "Difference", "RoundingStudy"]


@dataclass(frozen=True)
class AccuracyRow:
    """One method in one format. The errors are over the results that did not become NaN or infinite."""

    format: str
    method: str
    median_ulps: float
    max_ulps: float
    relative_error: float
    """The norm of the error over the norm of the exact result."""
    bias: float
    """How much too large the results' magnitudes are on average, as a share of the exact ones."""
    input_error: float
    """The relative error of an exact sum of the inputs in the tensor's type, which no method can mend."""
    overflows: int
    flushes: int
    """Results that are zero although the exact one is not."""
    flushed_inputs: int
    differing: int
    """Results that are not those of the format's first method."""
    seconds: float


@dataclass(frozen=True)
class Difference:
    """How many results differ between two methods in one format."""

    format: str
    first: str
    second: str
    elements: int


class RoundingStudy:
    """One set of inputs and their exact result."""

    def __init__(self, data: np.ndarray, call: Call, itemsize: int) -> None:
        """`itemsize` is the bytes in an element of the widest format that will be measured."""
        self.data = data
        self.call = call
        self.nanoo = call.settings.nanoo is not False
        mean = call.op is CollectiveOperator.MEAN
        self.exact = ExactSums(data, call.groups.members, mean, beyond_float64=itemsize >= 8)

    def measure(
        self, precision: Precision, methods: Sequence[Settings], optional: bool
    ) -> tuple[list[AccuracyRow], list[Difference]]:
        """A row for each method. With `optional`, one that cannot run here is left out, unless none can."""
        inputs = precision.cast(self.data, self.nanoo)
        input_error = self.exact.error_of_summing(inputs)
        flushed_inputs = int(np.count_nonzero(self.data)) - sum(map(_count_nonzero, inputs))
        call = replace(self.call, wire=precision.wire, accumulator=precision.accumulator)
        call = call.with_tensors([(inputs.shape[1:], inputs.dtype)])
        rows: list[AccuracyRow] = []
        results: list[np.ndarray] = []
        for settings in methods:
            by_method = replace(call, settings=settings)
            try:
                values, timing = _all_reduce(by_method, inputs)
            except InputError:
                if optional and (rows or settings is not methods[-1]):
                    continue
                raise
            marked = values
            if not self.nanoo:
                marked, _ = _all_reduce(marking_overflows(by_method), precision.cast(self.data, nanoo=True))
            # Methods often agree, and then share one array.
            results.append(next((each for each in results if _same_bits(each, values)), values))
            rule = settings.method
            rows.append(
                AccuracyRow(
                    format=str(precision),
                    method=f"{rule} ({timing.method})" if isinstance(rule, str) else timing.method,
                    **self.exact.errors_of(values, marked, precision.ulp)._asdict(),
                    input_error=input_error,
                    flushed_inputs=flushed_inputs,
                    differing=_differing(results[-1], results[0]),
                    seconds=timing.seconds,
                )
            )
        pairs = combinations(zip(rows, results, strict=True), 2)
        return rows, [Difference(a.format, a.method, b.method, _differing(x, y)) for (a, x), (b, y) in pairs]


def _all_reduce(call: Call, inputs: np.ndarray) -> tuple[np.ndarray, Timing]:
    """A row for each group. All its members get the same, so only the first is given an output."""
    prepared, firsts = PLANNER.prepare(call), call.groups.members[:, 0].tolist()
    results = np.empty((len(firsts), inputs.shape[1]), inputs.dtype)
    outputs = dict(zip(firsts, results, strict=True))
    prepared.operation.moves[0].perform(list(inputs), [outputs.get(each) for each in range(len(inputs))])
    return results, prepared.timing


def _count_nonzero(row: np.ndarray) -> int:
    return int(np.count_nonzero(widen(row)))


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))


def _differing(a: np.ndarray, b: np.ndarray) -> int:
    return 0 if a is b else int(np.count_nonzero(~same_values(a, b)))
