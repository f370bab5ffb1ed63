"""Evenly spaced constants, and grids of coordinates."""

from typing import Any

import numpy as np

from poplar_core import Graph, Tensor
from poplar_core.debug import Context
from poplibs_core.poputil import PoplibsError, map_tensor_linearly
from poplibs_core.poputil.call import Call

__all__ = ["linspace", "meshgrid2d"]


def linspace(
    graph: Graph, type: Any, left: float, right: float, count: int, debug_context: Context = None
) -> Tensor:
    """A constant of `count` evenly spaced values, from `left` to `right` inclusive."""
    call = Call(graph, "poplin.linspace", debug_context, needs_codelets=False)
    count = call.whole_number("count", count)
    left, right = call.number("left", left), call.number("right", right)
    values = graph.add_constant(type, [count], np.linspace(left, right, count), debug_context)
    map_tensor_linearly(graph, values)
    return values


def meshgrid2d(graph: Graph, x: Tensor, y: Tensor) -> list[Tensor]:
    """Two views of shape [len(y), len(x)], in which every row is `x` and every column is `y`."""
    if x.rank != 1 or y.rank != 1:
        raise PoplibsError(f"poplin.meshgrid2d takes two vectors, not {x} and {y}")
    shape = [y.size, x.size]
    return [x.broadcast_to(shape), y[:, None].broadcast_to(shape)]
