"""Which elements of which variables a tensor refers to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from poplar_core.tensors.bases import Variable
from poplar_core.tensors.windows import Window

if TYPE_CHECKING:
    from poplar_core.tensors.tensor import Tensor

__all__ = ["Region", "covered", "has_aliases", "intersect", "intervals", "locate", "regions", "same_values"]


class Region(NamedTuple):
    """Distinct elements of one variable: a window on it or, for the rare view that has none, a list."""

    variable: Variable
    count: int  # type: ignore[assignment]
    where: Window | np.ndarray


def locate(tensor: Tensor, positions: np.ndarray) -> Iterator[tuple[Variable, np.ndarray, np.ndarray]]:
    """For each variable in turn: which of these flat positions lie in it, and at which of its elements."""
    base = tensor.base
    offsets = tensor.window.offsets(positions)
    if isinstance(base, Variable):
        yield base, np.arange(len(positions)), offsets
        return
    rows, columns = np.divmod(offsets, base.width)
    order = np.argsort(columns, kind="stable")
    cuts = np.searchsorted(columns[order], base.edges)
    for i in np.flatnonzero(np.diff(cuts)):
        chosen, left, right = order[cuts[i] : cuts[i + 1]], base.edges[i], base.edges[i + 1]
        inside = rows[chosen] * (right - left) + columns[chosen] - left
        for variable, which, elements in locate(base.parts[i], inside):
            yield variable, chosen[which], elements


def regions(tensor: Tensor) -> list[Region]:
    """The elements that a tensor holds, in no particular order. Two regions of one variable may overlap."""
    base = tensor.base
    count = tensor.window.distinct()
    if not count:
        return []
    if isinstance(base, Variable):
        return [Region(base, count, tensor.window)]
    if count == base.size:
        return [region for part in base.parts for region in regions(part)]
    found = [(variable, np.unique(at)) for variable, _, at in locate(tensor, np.arange(tensor.size))]
    return [Region(variable, len(at), at) for variable, at in found]


def intervals(found: Sequence[Region]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The starts and ends of one variable's regions in rising order, and the region that each came from."""
    runs = [r.where.footprint().runs() if isinstance(r.where, Window) else (r.where, 1) for r in found]
    starts = np.concatenate([at for at, _ in runs])
    owners = np.repeat(np.arange(len(runs)), [len(at) for at, _ in runs])
    order = np.argsort(starts, kind="stable")
    starts, owners = starts[order], owners[order]
    return starts, starts + np.array([length for _, length in runs])[owners], owners


def covered(found: Iterable[Region]) -> int:
    """How many different elements these regions hold."""
    by_variable = defaultdict(list)
    for region in found:
        by_variable[region.variable].append(region)
    total = 0
    for variable, group in by_variable.items():
        most = max(region.count for region in group)
        if len(group) > 1 and most < variable.size:
            starts, ends, _ = intervals(group)
            reached = np.maximum.accumulate(ends)
            most = int(reached[0] - starts[0] + (reached[1:] - np.maximum(starts[1:], reached[:-1])).sum())
        total += most
    return total


def has_aliases(tensor: Tensor) -> bool:
    if isinstance(tensor.base, Variable):
        return tensor.window.distinct() < tensor.size
    return covered(regions(tensor)) < tensor.size


def intersect(a: Tensor, b: Tensor) -> bool:
    if set(a.base.variables).isdisjoint(b.base.variables):
        return False
    first, second = regions(a), regions(b)
    return covered(first + second) < covered(first) + covered(second)


def same_values(a: Tensor, b: Tensor) -> bool:
    """Whether two scalars are sure to be equal: they are one element, or equal constants."""
    first, second = a.base, b.base
    if first is second and a.window.offset == b.window.offset:
        return True
    if not isinstance(first, Variable) or not isinstance(second, Variable):
        return False
    if first.constant is None or second.constant is None:
        return False
    return bool(first.constant[a.window.offset] == second.constant[b.window.offset])
