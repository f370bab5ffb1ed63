"""Padding. The result is a view, so there is no step, and nothing is computed or stored for each element."""

import math
from collections.abc import Callable
from collections.abc import Sequence as Many
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from poplar_core import Graph, Tensor, concat
from poplar_core.options import enum_member
from poplar_core.overloads import alternative, is_a, optional_argument
from poplibs_core.popops.padding import MappingMethod, PaddingType
from poplibs_core.poputil.call import MOVABLE, Call, PoplibsError

__all__ = ["pad"]

F = TypeVar("F", bound=Callable[..., Any])
_Border = Callable[[Tensor, int, int, bool], Tensor]
"""`border(t, dimension, width, is_lower)` gives what goes on one side of a tensor."""


def _amounts(t: Tensor, lower: Any, upper: Any, dim: int | None) -> dict[int, tuple[int, int]]:
    if dim is not None:
        t.dim(dim)
        lower = [lower]
        upper = [upper]
        dims = [dim % t.rank]
    else:
        dims = list(range(t.rank))
    amounts = np.array([lower, upper] if np.shape(lower) == np.shape(upper) else [], ndmin=2)
    if amounts.shape != (2, len(dims)) or (amounts.size and amounts.dtype.kind not in "iu"):
        raise PoplibsError(
            f"popops.pad: the padding is {lower!r} and {upper!r}; give an integer for each dimension of {t}, "
            "or one for each side and then the dimension"
        )
    return {d: (int(low), int(high)) for d, low, high in zip(dims, *amounts, strict=True)}


def _padded(t: Tensor, amounts: dict[int, tuple[int, int]], border: _Border) -> Tensor:
    for d, (lower, upper) in amounts.items():
        length = t.dim(d) + lower + upper
        if length < 0:
            raise PoplibsError(f"popops.pad: {lower} and {upper} truncate more than dimension {d} of {t} has")
        before = [border(t, d, lower, True)] if lower > 0 else []
        after = [border(t, d, upper, False)] if upper > 0 else []
        start = max(-lower, 0)
        t = concat([*before, t, *after], d).slice(start, start + length, d)
    return t


def _edge(t: Tensor, d: int, is_lower: bool) -> Tensor:
    if not t.dim(d):
        raise PoplibsError(f"popops.pad: {t} is empty in dimension {d}, so it has no edge")
    return t.slice(0, 1, d) if is_lower else t.slice(t.dim(d) - 1, t.dim(d), d)


@optional_argument(3, "dim", is_a(Integral))
def _pad_from_itself(
    t: Tensor, padding_lower: Any, padding_upper: Any, type: PaddingType | str, *, dim: int | None = None
) -> Tensor:
    def repeated(t: Tensor, d: int, width: int, is_lower: bool) -> Tensor:
        return _edge(t, d, is_lower).broadcast(width, d)

    def reflected(t: Tensor, d: int, width: int, is_lower: bool) -> Tensor:
        if width >= t.dim(d):
            raise PoplibsError(f"popops.pad: dimension {d} of {t} is too short to reflect {width} elements")
        start = 1 if is_lower else t.dim(d) - 1 - width
        return t.slice(start, start + width, d).reverse(d)

    border = repeated if enum_member(PaddingType, type) is PaddingType.EDGE else reflected
    return _padded(t, _amounts(t, padding_lower, padding_upper, dim), border)


def _takes_dimension(function: F) -> F:
    """After single numbers, and not lists, comes the dimension that they are for."""

    def one_dimension(graph: Graph, t: Tensor, lower: int, upper: int, *rest: Any, **keywords: Any) -> Any:
        if "dim" not in keywords:
            keywords["dim"] = rest[0]
            rest = rest[1:]
        return function(graph, t, lower, upper, *rest, **keywords)

    return alternative(3, lambda rest: len(rest) > 1 and isinstance(rest[0], Integral), one_dimension)(
        function
    )


@alternative(0, is_a(Tensor), _pad_from_itself)
@_takes_dimension
def pad(
    graph: Graph,
    t: Tensor,
    padding_lower: int | Many[int],
    padding_upper: int | Many[int],
    val: float | Tensor = 0,
    mapping_method: MappingMethod | str = MappingMethod.ZERO,
    *,
    dim: int | None = None,
) -> Tensor:
    """A view of a tensor with a constant all round it.

    Without a graph, `pad(t, padding_lower, padding_upper, [dim,] type)` repeats the tensor's edges or
    reflects it about them, as `popops.padding.Type` says.

    Parameters
    ----------
    padding_lower, padding_upper
        How many elements go before and after each dimension. A negative number takes elements away.
    val
        A number, or a tensor of one element.
    mapping_method
        Which tile holds the number.
    dim
        The one dimension to pad. Each padding is then one number, and `dim` may come straight after them.

    Examples
    --------
    >>> from poplar_core import FLOAT, Graph, Target
    >>> graph = Graph(Target.create_ipu_target())
    >>> pad(graph, graph.add_variable(FLOAT, [2, 3]), [1, 0], [1, -1]).shape
    (4, 2)
    """
    call = Call(graph, "popops.pad", needs_codelets=False)
    call.tensor("t", t, MOVABLE)
    method = call.member("mapping_method", MappingMethod, mapping_method)

    def constant(t: Tensor, d: int, width: int, is_lower: bool) -> Tensor:
        shape = [width if axis == d else size for axis, size in enumerate(t.shape)]
        if isinstance(val, Tensor):
            return call.scalar("val", val, [t.type]).broadcast_to(shape)
        value = graph.add_constant(
            t.type, [], val, "padding", metadata=t.get_metadata() if t.has_metadata() else None
        )
        if method is MappingMethod.EDGE and t.size:
            graph.top_level.set_tile_mapping(value, int(graph.layout(_edge(t, d, is_lower)).tiles[0]))
        elif method is not MappingMethod.NONE or not math.prod(shape):
            graph.set_tile_mapping(value, 0)
        return value.broadcast_to(shape)

    return _padded(t, _amounts(t, padding_lower, padding_upper, dim), constant)
