"""Checking a collective's results on the host."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gcl.analysis.margins import Margins, columns_of
from gcl.analysis.reference import exact_reduction, results_of_group, same_values, stacked
from gcl.analysis.replay import marking_overflows, replay_copies, replay_sums
from gcl.calls.call import Call
from gcl.calls.operands import as_array
from gcl.calls.options import MethodLike, method_from
from gcl.collectives.declarations import Collective
from gcl.collectives.operators import CollectiveOperator as Op
from gcl.collectives.operators import family_of
from gcl.execution.mixed_orders import ReductionByRank
from gcl.execution.reduction import Reduction
from gcl.groups.comm_group import CommGroup
from gcl.groups.placement import SystemLike
from gcl.methods import methods_for
from gcl.planning.planner import PLANNER
from gcl.schedules.sums import ReductionOrder
from gcl.wires import WireLike
from gclsim_core.errors import InputError
from poplar_core.numbers import is_narrow, widen
from poplar_core.options import Options

__all__ = ["InconclusiveWarning", "Verdict", "check_results", "count_wrong"]

SAME_ORDER = 0.1
"""Results that differ from a method's in at most this share of elements are taken to be that method's."""


class InconclusiveWarning(UserWarning):
    """Rounding may explain the results, and so may a fault. Telling which needs the order of the sums."""


@dataclass
class Verdict:
    """What a check found. The counts are of elements, over the results of all replicas."""

    elements: int = 0
    differing: int = 0
    """Those whose bits differ from the replay's."""
    overflows: int = 0
    """Those that match the replay, but overflowed in both."""
    flushes: int = 0
    """Those that match the replay, but are zero although the exact result is not."""
    informative: int = 0
    """Those for which the replay gives neither zero nor NaN."""
    doubt: str | None = None
    """Why a fault could have gone unseen on this data."""

    @property
    def wrong(self) -> int:
        """An overflow is wrong even where the hardware would overflow too. So is flushing every result."""
        return self.differing + self.overflows + (0 if self.informative else self.flushes)


class _Expected(NamedTuple):
    """What a result should be, and where that has overflowed or been flushed to zero."""

    values: np.ndarray
    overflowed: np.ndarray
    flushed: np.ndarray


def count_wrong(
    collective: Collective | str,
    arrays: ArrayLike,
    outputs: ArrayLike,
    *,
    op: Op | str = "add",
    group: CommGroup | str | None = None,
    root: int = 0,
    wire: WireLike = None,
    accumulator: DTypeLike | None = None,
    method: MethodLike = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    options: Options = None,
) -> int:
    """Count the elements of a collective's results that are wrong.

    Copies and integers must match to the bit. So must a float reduction if you give its `method`, which
    settles the order of the sums. Without one, any order passes, provided that the results are so near to
    exact that no rank can have been lost. Where rounding is too coarse for that, as with FP8 on dozens of
    ranks, it looks for the method on `system` that gives their bits. An overflow counts as wrong.

    Parameters
    ----------
    collective, arrays
        As for `run`, with one array for each replica.
    outputs
        The results by replica. Those of replicas that get nothing may be None, or left out.
    op, group, root, wire, accumulator, method, system, ipus_per_replica, options
        As the collective was called.

    Returns
    -------
    The wrong elements, over all replicas. A result of the wrong shape is wrong in every element.

    Raises
    ------
    InputError
        If the arrays differ, or an argument does not suit them.

    Warns
    -----
    InconclusiveWarning
        If it cannot tell, for want of the `method` and the `system`. It then counts nothing as wrong.

    Examples
    --------
    >>> data = np.random.default_rng(0).normal(size=(16, 100)).astype(np.float32)
    >>> outputs = gcl.all_reduce(data, wire="f143").outputs
    >>> gcl.count_wrong("all_reduce", data, outputs, wire="f143")
    0
    >>> outputs[3, :5] = 0
    >>> gcl.count_wrong("all_reduce", data, outputs, wire="f143", method="auto")
    5
    """
    inputs = stacked(arrays, "arrays")
    call = Call.of(
        collective,
        [(inputs.shape[1:], inputs.dtype)],
        system=system,
        replicas=len(inputs),
        ipus_per_replica=ipus_per_replica,
        group=group,
        op=op,
        root=root,
        method=method,
        options=options,
        wire=wire,
        accumulator=accumulator,
    )
    results = _by_replica(call, outputs)
    if method is None and _order_matters(call) and results is not None:
        return _count_in_any_order(call, inputs, outputs, results)
    return check_results(call, inputs, outputs).wrong


def _count_in_any_order(call: Call, inputs: np.ndarray, outputs: Any, results: dict[int, np.ndarray]) -> int:
    """Judge floats by their distance from the exact result, or failing that, by the method that fits."""
    margins = Margins(call)
    padding = 0
    for given, found in _by_group(call, inputs, results):
        versions, stray = _whole_results(call, found)
        margins.add(_flat(given), versions)
        padding += stray
    if margins.tight:
        return margins.outside + padding
    mostly_outside = margins.outside > SAME_ORDER * sum(each.size for each in results.values())
    if mostly_outside or not any(widen(each).any() for each in results.values()):
        return max(check_results(call, inputs, outputs).wrong, margins.outside)  # No order would do better.
    verdicts = []
    for name in ("auto", *methods_for(call.collective), "fastest"):
        with suppress(InputError):  # Not every method can run on every group.
            verdicts.append(check_results(call.by(method_from(name)), inputs, outputs))
            if verdicts[-1].differing <= SAME_ORDER * verdicts[-1].elements:
                return verdicts[-1].wrong
    if margins.outside or margins.lacks_a_rank:
        return min((each.wrong for each in verdicts), default=max(margins.outside, 1))
    warnings.warn(
        f"cannot tell: no method on {call.system.name} gives these results, but on {call.groups.size} ranks "
        "rounding in another order could; give count_wrong the method and the system that made them",
        InconclusiveWarning,
        stacklevel=3,
    )
    return 0


def check_results(call: Call, inputs: np.ndarray, outputs: Any) -> Verdict:
    """Compare the results of a call on one tensor with an independent replay of it, bit for bit."""
    if (results := _by_replica(call, outputs)) is None:
        elements = len(call.getters) * prod(call.output_shapes[0])
        return Verdict(elements, differing=max(elements, 1))
    verdict = Verdict(sum(each.size for each in results.values()))
    for group, (given, found) in enumerate(_by_group(call, inputs, results)):
        if _order_matters(call):
            versions, stray = _whole_results(call, found)
            verdict.differing += stray
            orders = _orders(call, group)
            sharing = [versions] if len(orders) == 1 else [[version] for version in versions]
            for order, alike in zip(orders, sharing, strict=True):
                _compare(verdict, alike, _replayed(call, order, _flat(given)), by_value=True)
        else:
            for result, due in zip(found, _copied_or_exact(call, given), strict=True):
                _compare(verdict, [result.ravel()], due, by_value=False)
    verdict.doubt = _doubt(call, verdict)
    return verdict


def _doubt(call: Call, verdict: Verdict) -> str | None:
    (tensor,) = call.tensors
    if not verdict.informative:
        return "no right result is anything but zero or NaN, so a fault would not show"
    picks = call.op in (Op.MIN, Op.MAX, Op.LOGICAL_AND, Op.LOGICAL_OR)
    coarse = _order_matters(call) and (call.wire is not None or is_narrow(tensor.dtype))
    if (picks or coarse) and tensor.elements < call.groups.size:
        return "with fewer elements than ranks, a lost rank need not change any result"
    return None


def _order_matters(call: Call) -> bool:
    return call.op not in (None, Op.LOCAL) and family_of(call.tensors[0].dtype) == "float"


def _by_replica(call: Call, outputs: Any) -> dict[int, np.ndarray] | None:
    """The result of each replica that gets one. None if they are too many, too few or of another shape."""
    if not isinstance(outputs, Sequence) and not np.ndim(outputs):
        raise InputError("outputs holds one array for each replica")
    getters = call.getters
    if len(outputs) == call.groups.replicas:
        outputs = [outputs[replica] for replica in getters]
    results = [None if each is None else as_array(each) for each in outputs]
    found = [each for each in results if each is not None and each.shape == call.output_shapes[0]]
    return dict(zip(getters, found, strict=True)) if len(getters) == len(results) == len(found) else None


def _by_group(
    call: Call, inputs: np.ndarray, results: dict[int, np.ndarray]
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Each group's inputs and results, in rank order."""
    rows = call.groups.members.tolist()
    for row in rows:
        given = inputs if len(rows) == 1 else inputs[row]
        yield given, [results[replica] for replica in row if replica in results]


def _flat(inputs: np.ndarray) -> np.ndarray:
    return inputs.reshape(len(inputs), inputs[0].size)


def _whole_results(call: Call, found: list[np.ndarray]) -> tuple[list[np.ndarray], int]:
    """Each version of a reduction's whole result, and how much of the shards' padding is not zero."""
    if not call.collective.scatters:
        return [each.ravel() for each in found], 0
    whole, padding = np.split(np.concatenate([each.ravel() for each in found]), [call.tensors[0].elements])
    return [whole], int(np.count_nonzero(padding))


def _orders(call: Call, group: int) -> list[ReductionOrder]:
    """The order in which a group sums, or each rank's if they differ."""
    (move,) = PLANNER.prepare(call).operation.moves
    assert isinstance(move, Reduction | ReductionByRank)
    return [each.orders[group] for each in (move.reductions if isinstance(move, ReductionByRank) else [move])]


def _replayed(call: Call, order: ReductionOrder, inputs: np.ndarray) -> _Expected:
    assert call.op
    values = marked = replay_sums(call, order, inputs)
    if call.settings.nanoo is False:
        marked = replay_sums(marking_overflows(call), order, inputs)
    overflowed, flushed = np.empty((2, len(values)), bool)
    for columns in columns_of(inputs):
        exact = exact_reduction(widen(inputs[:, columns]), call.op)
        overflowed[columns], flushed[columns] = _losses(exact, values[columns], marked[columns])
    return _Expected(values, overflowed, flushed)


def _copied_or_exact(call: Call, inputs: np.ndarray) -> Iterator[_Expected]:
    """What is due to each rank that gets a result, where the order of the sums does not matter."""

    def results(values: np.ndarray) -> np.ndarray:
        return results_of_group(call.collective, values, call.op or Op.ADD, call.root)

    if call.wire is None or call.op:
        for exact in results(inputs):
            nowhere = np.broadcast_to(False, np.size(exact))
            yield _Expected(np.ravel(exact), nowhere, nowhere)
        return
    values = marked = replay_copies(call, inputs)
    if call.settings.nanoo is False:
        marked = replay_copies(marking_overflows(call), inputs)
    for due in zip(*map(results, (values, *_losses(inputs, values, marked))), strict=True):
        yield _Expected(*map(np.ravel, due))


def _losses(exact: np.ndarray, values: np.ndarray, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where finite values overflowed, and where others than zero were flushed to it."""
    with np.errstate(all="ignore"):
        finite = np.isfinite(exact)
        return finite & ~np.isfinite(marked), finite & (exact != 0) & (values == 0)


def _compare(verdict: Verdict, versions: list[np.ndarray], due: _Expected, by_value: bool) -> None:
    """`by_value` lets the sign of a zero and the payload of a NaN differ, as those are not modelled."""
    for columns in columns_of(due.values[None]):
        values, overflowed, flushed = (each[columns] for each in due)
        wide = widen(values)
        verdict.informative += len(versions) * int(np.count_nonzero((wide != 0) & (wide == wide)))
        for found in (version[columns] for version in versions):
            if found.dtype != values.dtype:  # As a list of numbers is.
                same = same_values(found, values)
            else:
                bits = f"u{values.itemsize}"
                same = found.view(bits) == values.view(bits)
                if by_value and not same.all():
                    same = same_values(found, values)
            verdict.differing += same.size - int(np.count_nonzero(same))
            verdict.overflows += int(np.count_nonzero(same & overflowed))
            verdict.flushes += int(np.count_nonzero(same & flushed))
