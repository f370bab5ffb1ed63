"""A tensor and its views, which alias and never copy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from math import prod
from operator import index as as_index
from typing import Any

import numpy as np

from poplar_core.errors import PoplarIndexError, PoplarTypeError, TensorCreationError, TensorMetadataError
from poplar_core.options import enum_member
from poplar_core.tensors import joining, regions
from poplar_core.tensors.bases import Joined, Variable
from poplar_core.tensors.windows import Window, dense
from poplar_core.types import Type, as_type

__all__ = ["Tensor", "UpsampleMethod", "as_shape", "as_tensor"]


class UpsampleMethod(Enum):
    REPEAT = "repeat"


def as_shape(shape: Any, what: str, least: int = 0) -> tuple[int, ...]:
    """A list of sizes, or one alone, as a tuple. `what` names its owner in the error."""
    try:
        sizes = tuple(map(as_index, shape)) if isinstance(shape, Iterable) else (as_index(shape),)
    except TypeError:
        sizes = (least - 1,)
    if sizes and min(sizes) < least:
        raise TensorCreationError(f"{what} cannot have shape {shape!r}; sizes are whole numbers from 0 up")
    return sizes


def as_tensor(given: Any, user: str) -> Tensor:
    if not isinstance(given, Tensor):
        raise PoplarTypeError(f"{user} needs a Tensor, not {type(given).__name__}")
    return given


class Tensor:
    """Elements of variables, arranged in a shape. It has values only in a loaded engine."""

    __slots__ = ("base", "shape", "size", "type", "window")

    def __init__(self, type: Type, base: Variable | Joined, window: Window) -> None:
        self.type = type
        self.base = base
        self.window = window
        self.shape = window.shape
        self.size: int = prod(window.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def nbytes(self) -> int:
        return self.size * self.type.size

    @property
    def name(self) -> str:
        names = [variable.name for variable in self.base.variables[:4]]
        if len(names) > 3:
            names[3] = "..."
        return names[0] if len(names) == 1 else f"concat({', '.join(names)})"

    def __repr__(self) -> str:
        return f"'{self.name}' ({self.type} {list(self.shape)})"

    def num_elements(self) -> int:
        return self.size

    def element_type(self) -> Type:
        return self.type

    def valid(self) -> bool:
        """Always true. Where C++ has a tensor that refers to nothing, use None."""
        return True

    def dim(self, dimension: int) -> int:
        """The size of one dimension."""
        return self.shape[self._dimension(dimension)]

    def is_contiguous(self) -> bool:
        """Whether its elements lie side by side, in order, in one variable."""
        return isinstance(self.base, Variable) and self.window.is_contiguous()

    def contains_aliases(self) -> bool:
        """Whether it holds any element twice, as a broadcast does."""
        return regions.has_aliases(self)

    def contains_constant(self) -> bool:
        if not any(variable.is_constant for variable in self.base.variables):
            return False
        return any(region.variable.is_constant for region in regions.regions(self))

    def is_parallel_writeable(self) -> bool:
        """Whether it can be written: it holds no constant, and no element twice."""
        return not self.contains_constant() and not self.contains_aliases()

    def intersects_with(self, other: Tensor) -> bool:
        """Whether the two have an element in common."""
        return regions.intersect(self, other)

    def has_metadata(self) -> bool:
        return self.type.requires_metadata

    def get_metadata(self) -> Tensor:
        """The tensor that holds a QUARTER tensor's FP8 format and scale."""
        if not self.has_metadata():
            raise TensorMetadataError(f"{self} has no metadata; only quarter tensors do")
        first, *others = (variable.metadata for variable in self.base.variables)
        assert first is not None
        if not all(other is not None and regions.same_values(first, other) for other in others):
            raise TensorMetadataError(
                f"{self} joins variables that do not share one metadata tensor; Copy it into one variable"
            )
        return first

    def _whole(self, number: Any) -> int:
        try:
            return as_index(number)
        except TypeError:
            hint = "; C++'s integer division is //" if isinstance(number, float) else ""
            raise PoplarIndexError(f"a view of {self} takes integers, not {number!r}{hint}") from None

    def _wholes(self, numbers: Any) -> list[int]:
        """A list of integers, or one alone."""
        return [self._whole(n) for n in (numbers if isinstance(numbers, Iterable) else [numbers])]

    def _dimension(self, dimension: int, extra: int = 0) -> int:
        if not -self.rank - extra <= self._whole(dimension) < self.rank + extra:
            raise PoplarIndexError(f"{self} has no dimension {dimension}; its rank is {self.rank}")
        return dimension % (self.rank + extra)

    def _dimensions(self, dimensions: Iterable[int]) -> list[int]:
        found = [self._dimension(dimension) for dimension in self._wholes(dimensions)]
        if len(set(found)) < len(found):
            raise PoplarIndexError(f"dimensions {found} of {self} name one dimension twice")
        return found

    def _view(self, offset: int, dims: Sequence[tuple[int, int]]) -> Tensor:
        shape, strides = zip(*dims, strict=True) if dims else ((), ())
        view = Tensor(self.type, self.base, Window(offset, shape, strides))
        return view if isinstance(self.base, Variable) else joining.narrowed(view)

    def _dims(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.window.strides, strict=True))

    def __len__(self) -> int:
        return self.dim(0)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise PoplarTypeError(f"{self} has no values on the host; use create_host_read and read_tensor")

    def __getitem__(self, key: Any) -> Tensor:
        """Integers, slices, None and ... as in numpy."""
        if type(key) is int and self.shape and 0 <= key < self.shape[0]:  # A row, the commonest by far.
            return self._view(self.window.offset + key * self.window.strides[0], self._dims()[1:])
        keys = list(key) if isinstance(key, tuple) else [key]
        spare = self.rank - sum(k is not None and k is not ... for k in keys)
        if spare < 0:
            raise PoplarIndexError(f"{self} takes at most {self.rank} indices, not {self.rank - spare}")
        offset = self.window.offset
        old = iter(self._dims())
        dims = []
        for k in keys:
            if k is None:
                dims.append((1, 1))
            elif k is ...:
                dims += [next(old) for _ in range(spare)]
                spare = 0
            else:
                size, stride = next(old)
                try:
                    chosen = range(size)[k]
                except (IndexError, TypeError, ValueError):
                    raise PoplarIndexError(f"{k!r} cannot index a dimension of {size} in {self}") from None
                if isinstance(chosen, range):
                    dims.append((len(chosen), stride * chosen.step))
                offset += stride * (chosen.start if isinstance(chosen, range) else chosen)
        return self._view(offset, [*dims, *old])

    def index(self, indices: Sequence[int]) -> Tensor:
        """The view with its first dimensions fixed at these indices."""
        return self[tuple(self._wholes(indices))]

    def slice(self, begin: Any, end: Any = None, dimension: int = 0) -> Tensor:
        """`(begin, end, [dimension])`, `((begin, end), [dimension])`, or lists of begins and of ends."""
        if isinstance(begin, tuple | list) and len(begin) == 2 and not isinstance(end, Iterable):
            (begin, end), dimension = begin, dimension if end is None else end
        lows, highs = self._wholes(begin), self._wholes(end)
        if len(lows) != len(highs) or (isinstance(begin, Iterable) and len(lows) > self.rank):
            raise PoplarIndexError(f"cannot slice {self} from {begin} to {end}: give one of each a dimension")
        sliced = range(len(lows)) if isinstance(begin, Iterable) else [self._dimension(dimension)]
        offset = self.window.offset
        dims = self._dims()
        for d, low, high in zip(sliced, lows, highs, strict=True):
            if not 0 <= low <= high <= self.shape[d]:
                raise PoplarIndexError(f"slice [{low}, {high}) is outside dimension {d} of {self}")
            offset += low * dims[d][1]
            dims[d] = (high - low, dims[d][1])
        return self._view(offset, dims)

    def slices(self, intervals: Iterable[Any], dimension: int = 0) -> list[Tensor]:
        """A slice for each (begin, end). For a list of intervals in its place, their slices are joined."""
        return [
            joining.joined(self.slices(one, dimension), dimension)
            if np.ndim(one) == 2
            else self.slice(one, dimension=dimension)
            for one in intervals
        ]

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in another shape. One size may be -1, as in numpy."""
        sizes = as_shape(shape[0] if len(shape) == 1 else shape, repr(self), least=-1)
        product: int = prod(sizes)
        if sizes.count(-1) == 1 and product:
            sizes = tuple(self.size // -product if size == -1 else size for size in sizes)
        if prod(sizes) != self.size or -1 in sizes:
            raise TensorCreationError(f"cannot reshape {self}, of {self.size} elements, to {list(sizes)}")
        if sizes == self.shape:
            return self
        if (window := self.window.reshaped(sizes)) is not None:
            return Tensor(self.type, self.base, window)
        base = Joined((self,), rows=1, size=self.size, depth=self.base.depth + 1)
        return Tensor(self.type, base, dense(sizes))

    def reshape_partial(self, begin: int, end: int, sizes: Sequence[int]) -> Tensor:
        """The view with dimensions [begin, end) reshaped to these sizes."""
        if not 0 <= self._whole(begin) <= self._whole(end) <= self.rank:
            raise PoplarIndexError(f"dimensions [{begin}, {end}) are outside {self}")
        return self.reshape([*self.shape[:begin], *sizes, *self.shape[end:]])

    def flatten(self, begin: int = 0, end: int | None = None) -> Tensor:
        """The view with dimensions [begin, end) made one. By default, all of them."""
        begin, end = self._wholes([begin, self.rank if end is None else end])
        return self.reshape_partial(begin, end, [prod(self.shape[begin:end])])

    def expand(self, indices: Sequence[int]) -> Tensor:
        """The view with a new dimension of size 1 before each of these. The rank means after the last."""
        dims = self._dims()
        for d in sorted((self._dimension(d, extra=1) for d in self._wholes(indices)), reverse=True):
            dims.insert(d, (1, 1))
        return self._view(self.window.offset, dims)

    def squeeze(self, indices: Sequence[int]) -> Tensor:
        """The view without these dimensions, each of which must have size 1."""
        gone = self._dimensions(indices)
        if wide := [d for d in gone if self.shape[d] != 1]:
            raise PoplarIndexError(f"cannot squeeze dimension {wide[0]} of {self}: its size is not 1")
        return self.reshape([size for d, size in enumerate(self.shape) if d not in gone])

    def dim_shuffle(self, permutation: Sequence[int]) -> Tensor:
        """Dimension i of the result is dimension `permutation[i]`, as in np.transpose."""
        order = self._dimensions(permutation)
        dims = self._dims()
        if len(order) != self.rank:
            raise PoplarIndexError(f"{order} does not order the {self.rank} dimensions of {self}")
        return self._view(self.window.offset, [dims[d] for d in order])

    def dim_shuffle_partial(self, source: Sequence[int], destination: Sequence[int]) -> Tensor:
        """The view with each source dimension moved to its destination, as in np.moveaxis."""
        if len(source) != len(destination):
            raise PoplarIndexError(f"cannot move dimensions {source} of {self} to {destination}")
        moved = dict(zip(self._dimensions(destination), self._dimensions(source), strict=True))
        rest = (d for d in range(self.rank) if d not in moved.values())
        return self.dim_shuffle([moved[d] if d in moved else next(rest) for d in range(self.rank)])

    def dim_roll(self, dimension: int, new_index: int = 0) -> Tensor:
        """The view with one dimension moved, by default to the front."""
        return self.dim_shuffle_partial([dimension], [new_index])

    def transpose(self) -> Tensor:
        """A matrix's transpose."""
        if self.rank != 2:
            raise PoplarIndexError(f"only a matrix can be transposed, not {self}; use dim_shuffle")
        return self.dim_shuffle([1, 0])

    def reverse(self, dimension: int) -> Tensor:
        """The view with one dimension in the opposite order."""
        return self[(*[np.s_[:]] * self._dimension(dimension), np.s_[::-1])]

    def sub_sample(self, stride: int, dimension: int) -> Tensor:
        """Every `stride`-th element of one dimension."""
        if self._whole(stride) < 1:
            raise PoplarIndexError(f"cannot sub-sample {self} with stride {stride}; it must be at least 1")
        return self[(*[np.s_[:]] * self._dimension(dimension), np.s_[::stride])]

    def _repeated(self, times: int, dimension: int, inside: bool) -> Tensor:
        d = self._dimension(dimension)
        dims = self._dims()
        dims.insert(d + 1 if inside else d, (as_shape([times], f"a repeat of {self}")[0], 0))
        return self._view(self.window.offset, dims).flatten(d, d + 2)

    def broadcast(self, times: int, dimension: int) -> Tensor:
        """The view with a whole dimension repeated so many times, as in np.tile."""
        return self._repeated(times, dimension, inside=False)

    def upsample(self, scale: int, dimension: int, method: UpsampleMethod | str = "repeat") -> Tensor:
        """The view with each element of a dimension repeated `scale` times, as in np.repeat."""
        enum_member(UpsampleMethod, method)
        return self._repeated(scale, dimension, inside=True)

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        """The view repeated to fill a shape, by numpy's rules of broadcasting."""
        sizes = as_shape(shape, repr(self))
        if sizes == self.shape:
            return self
        pairs = list(zip([(1, 0)] * (len(sizes) - self.rank) + self._dims(), sizes, strict=False))
        if self.rank > len(sizes) or any(old not in (1, new) for (old, _), new in pairs):
            raise TensorCreationError(f"cannot broadcast {self} to {list(sizes)}")
        return self._view(
            self.window.offset, [(new, stride if old == new else 0) for (old, stride), new in pairs]
        )

    def reinterpret(self, type: Any) -> Tensor:
        """The same bits as another type of the same size."""
        type = as_type(type)
        if type.size != self.type.size:
            raise PoplarTypeError(f"cannot reinterpret {self} as {type}: their elements differ in size")
        if type.requires_metadata and not self.type.requires_metadata:
            raise TensorMetadataError(
                f"cannot reinterpret {self} as quarter, which needs metadata; "
                "clone it as quarter and copy into the clone's reinterpret(UNSIGNED_CHAR)"
            )
        return Tensor(type, self.base, self.window)
