"""What slices, gathers and scatters share: the rules for indices, and reading and updating by index."""

from collections.abc import Callable
from collections.abc import Sequence as Many
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from poplar_core import ApplicationRuntimeError, Sequence, Tensor, TensorMetadataError
from poplar_core.engine.replica import Replica
from poplar_core.numbers import is_narrow, widen
from poplar_core.options import Option, Options, boolean, choice, decimal, text, without_effect
from poplibs_core.poputil.call import Call

__all__ = ["SLICE_OPTIONS", "IndexRules", "check_same_metadata", "output_for_slices", "take", "update_at"]


SLICE_OPTIONS = {
    "paddingIndexUsed": Option(boolean, False),
    "remapOutOfBoundIndices": Option(boolean, False),
    "validateIndices": Option(boolean),
    # The rest steer PopLibs' planner.
    **without_effect(
        boolean, "indicesAreSorted internal.alwaysIncludeBaseRearrangementCost usedForSlice usedForUpdate"
    ),
    "availableMemoryProportion": Option(decimal(0, 1)),
    "indicesDistribution": Option(choice("uniform", "onePoint")),
    "operationForUpdate": Option(choice("none", "add", "max", "mul")),
    "partialType": Option(choice("half", "float")),
    "planConstraints": Option(text),
    "planMinimisationTarget": Option(choice("memory", "cycles")),
}


@dataclass(frozen=True)
class IndexRules:
    """What a call does with an index that is out of range, as its options say."""

    subject: str
    """The operation and the argument, for errors."""
    padding: bool
    """Whether an index equal to the dimension's size is allowed, and left out."""
    remap: bool
    """Whether any other index out of range becomes 0."""
    validate: bool
    """Whether one that is not remapped stops the program. Otherwise it is left out."""

    @classmethod
    def of(cls, call: Call, argument: str, options: Options, validate: bool = True) -> Self:
        given = call.options(SLICE_OPTIONS, options)
        validate = validate if given["validateIndices"] is None else given["validateIndices"]
        return cls(
            f"{call.title}: {argument}", given["paddingIndexUsed"], given["remapOutOfBoundIndices"], validate
        )

    def screen(self, indices: np.ndarray, sizes: Many[int]) -> tuple[np.ndarray, np.ndarray | None]:
        """Apply the rules to rows of indices, whose columns index dimensions of these sizes.

        It gives the indices with each bad one made 0, and a mask of the rows to leave out, which is None if
        every index was in range.
        """
        safe = indices.astype(np.int64)
        limits = np.array(sizes, np.uint64)
        outside = safe.view(np.uint64) >= limits  # A negative index reads as a huge one.
        if not outside.any():
            return safe, None
        padding = (safe.view(np.uint64) == limits) & self.padding
        bad = outside & ~padding
        if self.validate and not self.remap and bad.any():
            row, column = np.argwhere(bad)[0]
            raise ApplicationRuntimeError(
                f"{self.subject} holds {indices[row, column]} (at position {row}), outside a dimension "
                f"of size {sizes[column]}; to allow it, see the options paddingIndexUsed, "
                "remapOutOfBoundIndices and validateIndices"
            )
        safe[outside] = 0
        can_remap = self.remap and all(sizes)  # An empty dimension has no index 0.
        dropped = padding if can_remap else outside
        return safe, np.asarray(dropped.any(axis=1))


def output_for_slices(call: Call, t: Tensor, shape: Many[int], prog: Sequence) -> Tensor:
    """A new tensor for elements taken from t, which carries t's metadata along."""
    metadata = call.snapshot(t.get_metadata(), prog) if t.has_metadata() else None
    return call.output(t.type, shape, metadata=metadata)


def check_same_metadata(call: Call, argument: str, t: Tensor, update: Tensor) -> Callable[[Replica], None]:
    """A check for run time: FP8 codes can be put among others only if they mean the same."""
    title = call.title

    def check(replica: Replica) -> None:
        if t.has_metadata() and (ours := replica.metadata(t)) != (theirs := replica.metadata(update)):
            raise TensorMetadataError(f"{title}: {argument} has {theirs}, but {t} has {ours}; cast it first")

    return check


def take(rules: IndexRules, table: np.ndarray, indices: np.ndarray, axis: int, out: np.ndarray) -> None:
    """As np.take, with zeros for the indices that are left out."""
    safe, dropped = rules.screen(indices.reshape(-1, 1), [table.shape[axis]])
    if table.size:
        np.take(table, safe.reshape(indices.shape), axis, out, mode="clip")  # "raise" would buffer `out`.
    if dropped is not None:
        np.copyto(out, 0, "unsafe", dropped.reshape(indices.shape + (1,) * (table.ndim - axis - 1)))


def update_at(
    replica: Replica,
    target: np.ndarray,
    axes: int,
    rows: np.ndarray,
    values: np.ndarray,
    combine: np.ufunc | None,
) -> None:
    """Overwrite rows, or combine values into them with a ufunc, in order.

    Rows are numbered across the first `axes` axes of `target`. Those of a narrow type are rounded once.
    """
    if not values.size:
        return
    if combine is None:
        if axes:
            target[np.unravel_index(rows, target.shape[:axes])] = values
        else:  # The whole target is one row.
            target[...] = values[-1]
    elif is_narrow(target.dtype) or not target.flags.c_contiguous:
        touched, rows = np.unique(rows, return_inverse=True)
        where = np.unravel_index(touched, target.shape[:axes]) if axes else None
        stored = np.ascontiguousarray(target[where])
        wide = widen(stored)
        update_at(replica, wide, 1, rows, values, combine)
        replica.store(wide, stored)
        target[where] = stored
    else:  # ufunc.at is several times faster in one dimension.
        width = prod(target.shape[axes:])
        elements = rows if width == 1 else np.add.outer(rows * width, np.arange(width)).ravel()
        combine.at(target.reshape(-1), elements, widen(values).reshape(-1))
