"""Poplar's calls that join tensors."""

from collections.abc import Iterable
from typing import Any

from poplar_core.tensors.joining import joined
from poplar_core.tensors.tensor import Tensor, as_tensor

__all__ = ["append", "concat"]


def concat(tensors: Iterable[Tensor] | Tensor, *rest: Any, dimension: int = 0) -> Tensor:
    """`concat([a, b, ...], dimension)` or `concat(a, b, dimension)`: a view that spans them all."""
    is_list = isinstance(tensors, Iterable) and not isinstance(tensors, Tensor)
    given: list[Any] = list(tensors) if is_list else [tensors]
    given += rest
    if rest and not isinstance(rest[-1], Tensor):
        dimension = given.pop()
    return joined([as_tensor(part, "concat") for part in given], dimension)


def append(first: Tensor, second: Tensor, dimension: int = 0) -> Tensor:
    """`second`, which has one dimension fewer, as one more slice of `first`."""
    return concat([first, as_tensor(second, "append").expand([dimension])], dimension)
