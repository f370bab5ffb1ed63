"""What a tensor is a window on: one variable, or other tensors joined together."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from poplar_core.errors import TensorCreationError
from poplar_core.types import Type

if TYPE_CHECKING:
    from poplar_core.tensors.tensor import Tensor

__all__ = ["Joined", "Variable"]

_DEEPEST = 64  # Joins within joins. Reading and pickling them recurse, and must stay inside Python's limit.


@dataclass(eq=False, slots=True)
class Variable:
    """Storage that every replica has its own copy of. Its tiles are its graph's to know."""

    name: str
    type: Type
    size: int
    metadata: Tensor | None = None
    constant: np.ndarray | None = field(default=None, repr=False)
    is_replica_index: bool = False
    depth: ClassVar[int] = 0

    @property
    def nbytes(self) -> int:
        return self.size * self.type.size

    @property
    def is_constant(self) -> bool:
        return self.constant is not None or self.is_replica_index

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self,)


class Joined:
    """Tensors side by side, each cut into the same number of rows. With one row, they follow one another.

    Making one does not look at every part, because programs build a concat up by one part at a time.
    """

    def __init__(self, parts: tuple[Tensor, ...], rows: int, size: int, depth: int) -> None:
        """`size` is the parts' elements in all, and `depth` one more than the deepest of their bases'."""
        if depth > _DEEPEST:
            raise TensorCreationError(
                f"a view of {parts[0]} nests more than {_DEEPEST} concats or reshapes that strides cannot "
                "show; Copy it into a variable on the way"
            )
        self.parts = parts
        self.rows = rows
        self.size = size
        self.depth = depth
        self.width = size // rows

    @cached_property
    def edges(self) -> tuple[int, ...]:
        """The column at which each part starts, and at which the last ends."""
        return (0, *accumulate(part.size // self.rows for part in self.parts))

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for part in self.parts for variable in part.base.variables))

    def columns(self) -> list[tuple[Tensor, int, int]]:
        """Each part, with the columns at which it starts and ends."""
        return list(zip(self.parts, self.edges, self.edges[1:], strict=False))
