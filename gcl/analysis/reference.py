"""A host reference for any collective, in plain numpy and with no schedule."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gcl.calls.operands import as_array
from gcl.collectives.declarations import Collective, Holding, collective_named
from gcl.collectives.operators import CollectiveOperator as Op
from gcl.collectives.operators import check_operand, family_of, operator_named
from gcl.groups.comm_group import CommGroup, Groups
from gclsim_core.errors import InputError
from poplar_core.numbers import widen

__all__ = ["UFUNCS", "exact_reduction", "reference", "results_of_group", "same_values", "stacked"]

UFUNCS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.MEAN: np.add,
    Op.SQUARE_ADD: np.add,
    Op.MUL: np.multiply,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.LOGICAL_AND: np.logical_and,
    Op.LOGICAL_OR: np.logical_or,
}


def reference(
    collective: Collective | str,
    arrays: ArrayLike,
    *,
    op: Op | str = "add",
    group: CommGroup | str | None = None,
    root: int = 0,
) -> Any:
    """What each replica should end with, by plain numpy and with no schedule.

    Parameters
    ----------
    collective, arrays, op, group, root
        As for `run`, with one array for each replica.

    Returns
    -------
    An array with a row for each replica; or a list, with None for those that get nothing. Floats are
    reduced in float64, and stay so.

    Raises
    ------
    InputError
        If the arrays differ, or an argument does not suit them.

    Examples
    --------
    >>> gcl.reference("reduce_scatter", [[1, 2], [10, 20]]).tolist()
    [[11], [22]]
    """
    kind, data = collective_named(collective), stacked(arrays, "arrays")
    groups = CommGroup.of(group).over(len(data))
    getters, results = _reference(kind, data, operator_named(op), groups, groups.checked_root(root))
    if len(getters) == len(data):
        return results
    by_replica = dict(zip(getters, results, strict=True))
    return [by_replica.get(replica) for replica in range(len(data))]


def _reference(
    collective: Collective, data: np.ndarray, op: Op, groups: Groups, root: int
) -> tuple[list[int], np.ndarray]:
    """The replicas that get a result, and a row for each of them."""
    if collective.reduces:
        check_operand(op, data.dtype.newbyteorder("="))
    rows = groups.members
    results = [results_of_group(collective, data if len(rows) == 1 else data[row], op, root) for row in rows]
    getters = rows[:, [rank for rank in range(groups.size) if collective.gets(rank, root)]].ravel()
    joined = results[0] if len(rows) == 1 else np.concatenate(results)[np.argsort(getters)]
    return sorted(getters.tolist()), joined


def stacked(arrays: ArrayLike, what: str) -> np.ndarray:
    data = as_array(arrays)
    if not data.ndim or not len(data):
        raise InputError(f"{what} holds one array for each replica, all of one shape; check lists one by one")
    return data


def same_values(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Element by element, whether they are equal or both NaN."""
    a, b = widen(a), widen(b)
    return (a == b) | ((a != a) & (b != b))


def results_of_group(collective: Collective, data: np.ndarray, op: Op, root: int) -> np.ndarray:
    """A row for each rank that gets a result, worked out from the declaration."""
    ranks = len(data)
    shape = collective.output_shape(data.shape[1:], ranks)
    if collective.transposes:
        return data.swapaxes(0, 1)
    if op is Op.LOCAL and collective.reduces:
        wholes = data
    else:
        if collective.reduces:
            whole = exact_reduction(data, op)
        else:
            whole = data if collective.gathers else data[root]
        wholes = np.broadcast_to(whole, (ranks, *np.shape(whole)))
    if not collective.scatters:
        return wholes[root : root + 1] if collective.after is Holding.AT_ROOT else wholes
    shards = np.zeros((ranks, prod(shape)), wholes.dtype)
    for rank, shard in enumerate(shards):
        own = wholes[rank].ravel()[rank * len(shard) : (rank + 1) * len(shard)]
        shard[: len(own)] = own
    return shards.reshape(ranks, *shape)


def exact_reduction(data: np.ndarray, op: Op) -> np.ndarray:
    """Reduce over the first axis. Floats are reduced in float64."""
    dtype = np.float64 if family_of(data.dtype) == "float" else data.dtype
    total: Any = None
    with np.errstate(all="ignore"):
        for row in data:
            term = np.asarray(row).astype(dtype)
            if op is Op.SQUARE_ADD:
                term = term * term
            elif op is Op.MEAN:
                term = term / len(data)
            total = term if total is None else UFUNCS[op](total, term)
    return total
