"""Setting every element of a tensor to one value."""

from collections.abc import Sequence as Many
from typing import Any

import numpy as np

from poplar_core import ComputeSet, Graph, Sequence, Tensor, Type, concat
from poplar_core.debug import Context
from poplar_core.overloads import alternative
from poplibs_core.poputil.call import MOVABLE, Call, Steps
from poplibs_core.poputil.estimate import sweep

__all__ = ["fill", "zero"]


def _fill(call: Call, t: Tensor, prog: Steps, fill_value: Any) -> None:
    quarter = call.tensor("t", t, MOVABLE, written=True).has_metadata()
    value = call.value("fill_value", fill_value, Type.FLOAT if quarter else t.type)
    call.add(prog, lambda _, out: np.copyto(out, value), [], [t], sweep(t), raw=not quarter)


def _fill_regions(graph: Graph, t: Tensor, *rest: Any) -> None:
    """After the tensor comes `tile`, `intervals, tile` or a mapping, and then a compute set and the value."""
    *where, compute_set, value = rest
    if isinstance(where[0], list):
        intervals = where[0] if len(where) == 2 else [one for tile in where[0] for one in tile]
        t = concat(t.flatten().slices([(0, 0), *intervals]))
    _fill(Call(graph, "popops.fill"), t, compute_set, value)


def _has_compute_set(rest: Many[Any]) -> bool:
    return any(isinstance(argument, ComputeSet) for argument in rest[1:])


@alternative(2, _has_compute_set, _fill_regions)
def fill(graph: Graph, t: Tensor, prog: Sequence, fill_value: Any, debug_context: Context = None) -> None:
    """Set every element of `t` to the number `fill_value`.

    A QUARTER tensor's value is encoded as its metadata says when the step runs.

    As in PopLibs, a compute set may take the place of `prog`. Before it comes a tile, intervals and a tile,
    or a whole tile mapping. If intervals are named, only they are filled.
    """
    _fill(Call(graph, "popops.fill", debug_context), t, prog, fill_value)


@alternative(2, _has_compute_set, lambda graph, t, *rest: _fill_regions(graph, t, *rest, 0))
def zero(graph: Graph, t: Tensor, prog: Sequence, debug_context: Context = None) -> None:
    """Set every element of `t` to 0. It has the same overloads as `fill`."""
    _fill(Call(graph, "popops.zero", debug_context), t, prog, 0)
