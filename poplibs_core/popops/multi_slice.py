"""Reading and updating many rows of a table at once, as an embedding layer does."""

from collections.abc import Sequence as Many
from typing import Any

import numpy as np

from poplar_core import Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.numbers import widen
from poplar_core.options import Options
from poplar_core.overloads import alternative
from poplibs_core.popops.embedding import SlicePlan
from poplibs_core.popops.indexing import IndexRules, check_same_metadata, output_for_slices, take, update_at
from poplibs_core.poputil import map_tensor_linearly
from poplibs_core.poputil.call import INTEGERS, MOVABLE, NUMBERS, Call
from poplibs_core.poputil.estimate import sweep

__all__ = [
    "grouped_multi_slice",
    "grouped_multi_update",
    "grouped_multi_update_add",
    "grouped_multi_update_max",
    "grouped_multi_update_mul",
    "multi_slice",
    "multi_update",
    "multi_update_add",
    "multi_update_max",
    "multi_update_mul",
]


class _Rows:
    """A call's table and offsets, checked.

    A call without groups is treated as having one group, so that both kinds share their kernels.
    """

    def __init__(
        self,
        call: Call,
        t: Tensor,
        offsets: Tensor,
        dims: Any,
        sizes: Any,
        plan: object,
        options: Options,
        grouped: bool = False,
    ) -> None:
        call.unused("plan", plan)
        call.tensor("t", t, MOVABLE)
        if call.tensor("offsets", offsets, INTEGERS, rank=3 if grouped else 2).shape[-1] != 1:
            form = "[groups, n, 1]" if grouped else "[n, 1]"
            raise call.error("offsets", f"is {offsets}; it must have shape {form}")
        if grouped and t.shape[:1] != offsets.shape[:1]:
            raise call.error("t", f"is {t}; its first dimension must be the {len(offsets)} groups of offsets")
        self._call = call
        self._t = t
        self._grouped = grouped
        self._tables = self._in_groups(t)
        self._offsets = self._in_groups(offsets)
        dims = call.dimensions("dims", dims, self._tables.rank - 1)
        if len(dims) != 1:
            raise call.error("dims", f"is {list(dims)}; it must name one dimension")
        if call.whole_numbers("sizes", sizes) != (1,):
            raise call.error("sizes", f"is {sizes}; each slice is one row, so it must be [1]")
        self._axis = dims[0]
        one_slice = [1 if d == self._axis else size for d, size in enumerate(self._tables.shape[1:])]
        self._shape = [*offsets.shape[:-1], *one_slice]
        self._rules = IndexRules.of(call, "offsets", options)

    def _in_groups(self, tensor: Tensor) -> Tensor:
        return tensor if self._grouped else tensor.expand([0])

    def read(self, prog: Sequence) -> Tensor:
        out = output_for_slices(self._call, self._t, self._shape, prog)
        rules = self._rules
        axis = self._axis

        def kernel(_: Replica, *groups: np.ndarray) -> None:
            for table, offsets, out in zip(*groups, strict=True):
                take(rules, table, offsets, axis, np.moveaxis(out, 0, axis) if axis else out)

        inputs = [self._tables, self._offsets]
        self._call.add(prog, kernel, inputs, [self._in_groups(out)], sweep(out, inputs, cycles=2), raw=True)
        return out

    def update(self, s: Tensor, combine: np.ufunc | None, prog: Sequence, scale: Any = None) -> None:
        call = self._call
        t = self._t
        rules = self._rules
        call.tensor("t", t, NUMBERS if combine else MOVABLE, written=True)
        check = check_same_metadata(call, "s", t, call.tensor("s", s, [t.type], shape=self._shape))
        scales = [] if scale is None else [call.scale("scale", scale, t.type)]

        def kernel(
            replica: Replica, all_slices: np.ndarray, all_offsets: np.ndarray, *rest: np.ndarray
        ) -> None:
            *factor, tables = rest
            check(replica)
            for slices, offsets, table in zip(all_slices, all_offsets, tables, strict=True):
                rows, dropped = rules.screen(offsets, [len(table)])
                if dropped is not None:
                    rows, slices = rows[~dropped], slices[~dropped]
                if factor and factor[0] != 1:
                    slices = widen(slices) * widen(factor[0])
                update_at(replica, table, 1, rows[:, 0], slices, combine)

        inputs = [self._in_groups(s).squeeze([self._axis + 2]), self._offsets, *scales]
        cost = sweep(s, [self._offsets], [t], cycles=3)
        rows_first = self._tables.dim_roll(self._axis + 1, 1)
        call.add(prog, kernel, inputs, [rows_first], cost, updates=True, raw=True)


def _constant_offsets(graph: Graph, offsets: Many[int], debug_context: Context) -> Tensor:
    constant = graph.add_constant(Type.UNSIGNED_INT, [len(offsets), 1], offsets, debug_context)
    map_tensor_linearly(graph, constant)
    return constant


def _slice_fixed_rows(
    graph: Graph,
    t: Tensor,
    offsets: Many[int],
    dim: int,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    rows = _constant_offsets(graph, offsets, debug_context)
    return multi_slice(graph, t, rows, [dim], [1], prog, None, options, debug_context)


def _add_to_fixed_rows(
    graph: Graph,
    t: Tensor,
    s: Tensor,
    offsets: Many[int],
    scale: Tensor | float,
    dim: int,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> None:
    rows = _constant_offsets(graph, offsets, debug_context)
    multi_update_add(graph, t, s, rows, scale, [dim], [1], prog, None, options, debug_context)


def _are_fixed(rest: Many[Any]) -> bool:
    """Whether the offsets are plain numbers, and no lists of dimensions and sizes follow them."""
    return isinstance(rest[0], list | tuple | np.ndarray) and not any(isinstance(x, list) for x in rest[1:])


@alternative(2, _are_fixed, _slice_fixed_rows)
def multi_slice(
    graph: Graph,
    t: Tensor,
    offsets: Tensor,
    dims: Many[int],
    sizes: Many[int],
    prog: Sequence,
    plan: SlicePlan | None = None,
    options: Options = None,
    debug_context: Context = None,
) -> Tensor:
    """Look rows up in a table.

    Offsets that are known when the graph is built may be a list: `multi_slice(graph, t, [3, 1], dim, prog)`.

    Parameters
    ----------
    offsets
        [n, 1] integers: the rows.
    dims, sizes
        `[d]` and `[1]`: the rows lie along dimension d.
    plan
        Has no effect.
    options
        paddingIndexUsed, remapOutOfBoundIndices and validateIndices say what an offset out of range does.

    Returns
    -------
    A new tensor with a slice for each offset. A table of [rows, width] gives [n, 1, width].

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> table, rows = box.variable([[0, 1], [10, 11], [20, 21]]), box.variable([[2], [0]], "unsigned int")
    >>> box.read(popops.multi_slice(box.graph, table, rows, [0], [1], box.prog)).tolist()
    [[[20, 21]], [[0, 1]]]
    """
    call = Call(graph, "popops.multi_slice", debug_context)
    return _Rows(call, t, offsets, dims, sizes, plan, options).read(prog)


def grouped_multi_slice(
    graph: Graph,
    t: Tensor,
    offsets: Tensor,
    dims: Many[int],
    sizes: Many[int],
    prog: Sequence,
    plan: SlicePlan | None = None,
    options: Options = None,
    debug_context: Context = None,
) -> Tensor:
    """`multi_slice` in each group: [groups, rows, width] and [groups, n, 1] give [groups, n, 1, width].

    `dims` counts the dimensions of one group's table.
    """
    call = Call(graph, "popops.grouped_multi_slice", debug_context)
    return _Rows(call, t, offsets, dims, sizes, plan, options, grouped=True).read(prog)


@alternative(3, _are_fixed, _add_to_fixed_rows)
def multi_update_add(
    graph: Graph,
    t: Tensor,
    s: Tensor,
    offsets: Tensor,
    scale: Tensor | float,
    dims: Many[int],
    sizes: Many[int],
    prog: Sequence,
    plan: SlicePlan | None = None,
    options: Options = None,
    debug_context: Context = None,
) -> None:
    """Add slices to rows of a table, as an embedding's backward pass does: t[offsets[i]] += scale * s[i].

    Offsets that are known when the graph is built may be a list, followed by `scale, dim, prog`.

    Parameters
    ----------
    s
        Of the shape that `multi_slice` gives for the same `t`, `offsets`, `dims` and `sizes`.
    offsets
        [n, 1] integers. The slices of a repeated offset are all added.
    scale
        A number, or a tensor of one element.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> table, rows = box.variable([[0.0], [0.0]]), box.variable([[1], [1]], "unsigned int")
    >>> slices = box.variable([[[2.0]], [[4.0]]])
    >>> popops.multi_update_add(box.graph, table, slices, rows, 0.5, [0], [1], box.prog)
    >>> box.read(table).tolist()
    [[0.0], [3.0]]
    """
    call = Call(graph, "popops.multi_update_add", debug_context)
    _Rows(call, t, offsets, dims, sizes, plan, options).update(s, np.add, prog, scale)


def grouped_multi_update_add(
    graph: Graph,
    t: Tensor,
    s: Tensor,
    offsets: Tensor,
    scale: Tensor | float,
    dims: Many[int],
    sizes: Many[int],
    prog: Sequence,
    plan: SlicePlan | None = None,
    options: Options = None,
    debug_context: Context = None,
) -> None:
    """`multi_update_add` in each group. The first dimension of t, s and offsets is the group."""
    call = Call(graph, "popops.grouped_multi_update_add", debug_context)
    _Rows(call, t, offsets, dims, sizes, plan, options, grouped=True).update(s, np.add, prog, scale)


def _updater(name: str, combine: np.ufunc | None, effect: str):  # type: ignore[no-untyped-def]
    """Left unannotated, so that editors infer the signature."""
    grouped = name.startswith("grouped")

    def update(
        graph: Graph,
        t: Tensor,
        s: Tensor,
        offsets: Tensor,
        dims: Many[int],
        sizes: Many[int],
        prog: Sequence,
        plan: SlicePlan | None = None,
        options: Options = None,
        debug_context: Context = None,
    ) -> None:
        call = Call(graph, f"popops.{name}", debug_context)
        _Rows(call, t, offsets, dims, sizes, plan, options, grouped).update(s, combine, prog)

    update.__name__ = update.__qualname__ = name
    update.__doc__ = (
        f"{effect}\n\nThe shapes are those of `{'grouped_multi_slice' if grouped else 'multi_slice'}`."
    )
    return update


_OVERWRITES = "t[offsets[i]] = s[i]. Of repeated offsets, the last wins."
_KEEPS_GREATER = "t[offsets[i]] = max(t[offsets[i]], s[i])."
_MULTIPLIES = "t[offsets[i]] *= s[i]."

multi_update = _updater("multi_update", None, _OVERWRITES)
multi_update_max = _updater("multi_update_max", np.maximum, _KEEPS_GREATER)
multi_update_mul = _updater("multi_update_mul", np.multiply, _MULTIPLIES)
grouped_multi_update = _updater("grouped_multi_update", None, _OVERWRITES)
grouped_multi_update_max = _updater("grouped_multi_update_max", np.maximum, _KEEPS_GREATER)
grouped_multi_update_mul = _updater("grouped_multi_update_mul", np.multiply, _MULTIPLIES)
