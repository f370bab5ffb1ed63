"""Joining tensors, and taking a slice of the join back to the tensors that it came from."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from math import prod
from typing import TYPE_CHECKING

from poplar_core.errors import PoplarTypeError, TensorCreationError
from poplar_core.tensors.bases import Joined, Variable
from poplar_core.tensors.windows import Window, dense

if TYPE_CHECKING:
    from poplar_core.tensors.tensor import Tensor

__all__ = ["joined", "narrowed"]


def joined(parts: list[Tensor], dimension: int) -> Tensor:
    """A view that spans the parts, one after another in this dimension."""
    if not parts:
        raise TensorCreationError("concat needs at least one tensor")
    first = parts[0]
    first.dim(dimension)
    d = dimension % first.rank
    before, after = first.shape[:d], first.shape[d + 1 :]
    for part in parts:
        if part.type is not first.type:
            raise PoplarTypeError(f"cannot concatenate {first} and {part}: their types differ")
        if part.rank != first.rank or (part.shape[:d], part.shape[d + 1 :]) != (before, after):
            raise TensorCreationError(f"cannot concatenate {first} and {part} in dimension {d}")
    return _join(first, parts, prod(before), (*before, sum(part.shape[d] for part in parts), *after))


def _like(tensor: Tensor, base: Variable | Joined, window: Window) -> Tensor:
    return type(tensor)(tensor.type, base, window)


def _follows(part: Tensor, last: Tensor) -> bool:
    """Whether the two are one run of consecutive elements, with `last` first."""
    adjacent = last.base is part.base and last.window.offset + last.size == part.window.offset
    return adjacent and last.window.is_contiguous() and part.window.is_contiguous()


def _join(like: Tensor, tensors: list[Tensor], rows: int, shape: tuple[int, ...]) -> Tensor:
    parts: list[Tensor] = []
    depth = 1
    for part in tensors:
        if not part.size:
            continue
        base = part.base
        is_whole = base.size == part.size and part.window.is_contiguous()
        if isinstance(base, Joined) and is_whole and base.rows == rows:
            parts += base.parts  # A join of joins gets no deeper.
            depth = max(depth, base.depth)
        elif rows == 1 and parts and _follows(part, last := parts[-1]):
            parts[-1] = _like(last, base, dense((last.size + part.size,), last.window.offset))
        else:
            parts.append(part)
            depth = max(depth, base.depth + 1)
    if not parts:
        return _like(like, like.base.variables[0], dense(shape))
    if len(parts) == 1:
        return _like(like, parts[0].base, parts[0].window).reshape(shape)
    return _like(like, Joined(tuple(parts), rows, prod(shape), depth), dense(shape))


def _run(tensor: Tensor, begin: int, end: int) -> list[Tensor]:
    """The few views that hold elements [begin, end) of the flattened tensor."""
    if end - begin in (0, tensor.size):
        return [tensor] if end > begin else []
    if (flat := tensor.window.reshaped((tensor.size,))) is not None:
        return [_like(tensor, tensor.base, flat).slice(begin, end)]
    row = tensor.size // tensor.shape[0]
    (top, left), (bottom, right) = divmod(begin, row), divmod(end, row)
    if top == bottom:
        return _run(tensor[top], left, right)
    head = _run(tensor[top], left, row) if left else []
    tail = _run(tensor[bottom], 0, right) if right else []
    return [*head, tensor.slice(top + 1 if left else top, bottom), *tail]


def narrowed(view: Tensor) -> Tensor:
    """A view of a join as a join of only what it needs, where it is a box of the join's rows and columns."""
    base = view.base
    assert isinstance(base, Joined)
    if not view.size:
        return _like(view, base.variables[0], dense(view.shape))
    if view.size == base.size:
        return view
    top, left = divmod(view.window.offset, base.width)
    dims = view.window.merged()
    columns = dims.pop()[0] if dims and dims[-1][1] == 1 else 1
    rows = dims.pop()[0] if dims and dims[-1][1] == base.width else 1
    if rows == 1 and not left and not columns % base.width:
        rows, columns = columns // base.width, base.width
    if dims or left + columns > base.width:
        return view
    parts = []
    for i in range(bisect_right(base.edges, left) - 1, bisect_left(base.edges, left + columns)):
        part, edge, width = base.parts[i], base.edges[i], base.edges[i + 1] - base.edges[i]
        begin = max(left - edge, 0)
        end = min(left + columns - edge, width)
        if rows == 1:
            parts += _run(part, top * width + begin, top * width + end)
        elif (matrix := part.window.reshaped((base.rows, width))) is not None:
            parts.append(_like(part, part.base, matrix)[top : top + rows, begin:end])
        else:
            return view
    return _join(view, parts, rows, view.shape)
