"""Vertices written in Python, their fields, and the handles by which a graph connects them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gclsim_core.names import suggestion
from poplar_core.errors import ApplicationRuntimeError, GraphConnectionError, PoplarTypeError, UnknownField
from poplar_core.tensors.concatenation import concat
from poplar_core.tensors.layout import UNMAPPED
from poplar_core.tensors.tensor import Tensor
from poplar_core.types import Type, as_type
from poplar_core.values import device_values, type_limits

if TYPE_CHECKING:
    from poplar_core.programs.protocol import Program

__all__ = [
    "ComputeSet",
    "Field",
    "FieldEntry",
    "FieldRef",
    "InOut",
    "Input",
    "MultiVertex",
    "Output",
    "Vector",
    "VectorList",
    "Vertex",
    "VertexRef",
]


@dataclass(frozen=True)
class Vector:
    """In `compute`, a one-dimensional array."""

    type: Any


@dataclass(frozen=True)
class VectorList:
    """In `compute`, a list of one-dimensional arrays, which may differ in length."""

    type: Any


class Field:
    """A vertex's own state, set by `graph.set_initial_value`. It lasts from one execution to the next."""

    is_read: ClassVar[bool] = False
    is_written: ClassVar[bool] = False

    def __init__(self, kind: Any) -> None:
        self.rank = {Vector: 1, VectorList: 2}.get(type(kind), 0)
        self.declared = kind.type if self.rank else kind
        """Its type, or the name of the template parameter that will give it one."""

    @cached_property
    def type(self) -> Type:
        return as_type(self.declared)

    @property
    def is_edge(self) -> bool:
        """Whether it is connected to tensors, rather than being state."""
        return self.is_read or self.is_written

    def __set_name__(self, owner: object, name: str) -> None:
        self.name = name

    def __get__(self, vertex: Vertex | None, owner: object = None) -> Any:
        if vertex is None:
            return self
        value = vertex._arrays[self.name]
        return value if self.rank or (self.is_written and not self.is_read) else value[()]

    def __set__(self, vertex: Vertex, value: Any) -> None:
        """Assignment writes the tensor, as in C++; it does not rebind the name."""
        array = vertex._arrays[self.name]
        if self.is_read and not self.is_written:
            raise ApplicationRuntimeError(f"{vertex.__class__.__name__} wrote to its Input {self.name!r}")
        for out, values in zip(array, value, strict=True) if self.rank == 2 else [(array, value)]:
            if self.type.requires_metadata and np.asarray(values).dtype.kind == "f":
                raise PoplarTypeError(f"{self.name!r} is quarter, which a vertex sees as uint8 codes")
            if values is not out:
                vertex._store(values, out)


class Input(Field):
    """A field that a vertex only reads."""

    is_read = True


class Output(Field):
    """A field that a vertex must write in full."""

    is_written = True


class InOut(Field):
    """A field that a vertex reads and writes."""

    is_read = is_written = True


class Vertex:
    """A small program that runs on one tile.

    Declare its fields as class attributes, such as `values = Input(Vector(FLOAT))`, and define `compute`.

    `class Fill(Vertex, template=["T"])` is a template. Its fields may have the type "T", the graph knows it
    by names such as "Fill<float>", and `compute` finds the argument in `self.T`.
    """

    _arrays: dict[str, Any]
    _store: Any
    _fields: ClassVar[dict[str, Field]] = {}
    _template: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, template: Sequence[str] | None = None) -> None:
        if template is not None:
            cls._template = (template,) if isinstance(template, str) else tuple(template)
        members = {name: value for owner in reversed(cls.__mro__) for name, value in vars(owner).items()}
        cls._fields = {name: value for name, value in members.items() if isinstance(value, Field)}
        for declared in (one.declared for one in cls._fields.values()):
            if not (isinstance(declared, str) and declared in cls._template):
                as_type(declared)

    @classmethod
    def specialised(cls, name: str, arguments: Sequence[Any]) -> type[Vertex]:
        """The template with these arguments, as a vertex called `name`."""
        bound = dict(zip(cls._template, arguments, strict=True))
        fields = {key: copy.copy(one) for key, one in cls._fields.items()}
        for one in fields.values():
            one.type = one.declared = as_type(bound.get(one.declared, one.declared))
        return type(name, (cls,), bound | fields, template=())

    def __setattr__(self, name: str, value: Any) -> None:
        """A misspelt name would otherwise become a new attribute, and leave its Output unwritten."""
        if name not in self._fields and not name.startswith("_"):
            raise UnknownField(
                f"{type(self).__name__} has no field {name!r}; it has: {', '.join(self._fields)}"
            )
        super().__setattr__(name, value)

    def compute(self, *worker: Any) -> bool | None:
        """Returning False stops the program with an error."""
        raise ApplicationRuntimeError(f"{type(self).__name__} defines no compute method")


class MultiVertex(Vertex):
    """Its `compute(worker_id)` runs once on each of the tile's workers."""

    _workers: int

    def num_workers(self) -> int:
        return self._workers


@dataclass(eq=False, repr=False)
class VertexRef:
    """A vertex that was added to a graph. `vertex["name"]` is one of its fields."""

    codelet: type[Vertex]
    compute_set: str
    index: int
    tile: int = UNMAPPED
    estimate: tuple[int, int] | None = None
    edges: dict[str, list[Tensor]] = field(default_factory=dict)
    values: dict[str, np.ndarray] = field(default_factory=dict)
    entries: dict[str, list[Tensor | None]] = field(default_factory=dict)
    """The fields that are being connected an entry at a time."""

    def __repr__(self) -> str:
        return f"vertex {self.index} ({self.codelet.__name__}) of '{self.compute_set}'"

    @property
    def fields(self) -> dict[str, Field]:
        return self.codelet._fields

    def __getitem__(self, name: str) -> FieldRef:
        fields = self.fields
        if name not in fields:
            advice = suggestion(str(name), fields, "fields")
            raise UnknownField(f"{self.codelet.__name__} has no field {name!r}; {advice}")
        return FieldRef(self, fields[name])


@dataclass(frozen=True, repr=False)
class FieldRef:
    """`vertex["name"]`: one field of one vertex."""

    vertex: VertexRef
    field: Field

    def __repr__(self) -> str:
        return f"field {self.field.name!r} of {self.vertex}"

    def __getitem__(self, index: int) -> FieldEntry:
        entries = self.vertex.entries.get(self.field.name)
        if entries is None:
            raise GraphConnectionError(
                f"{self} has no entries yet; call graph.set_field_size, or connect a list of tensors at once"
            )
        if index not in range(len(entries)):
            raise GraphConnectionError(f"{self} has no entry {index!r}; its size is {len(entries)}")
        return FieldEntry(self, index)

    def set_size(self, size: int) -> None:
        if not self.field.rank or not self.field.is_edge:
            raise GraphConnectionError(f"{self} is not a vector of edges, so it has no size to set")
        if not isinstance(size, Integral) or size < 0:
            raise GraphConnectionError(f"the size of {self} must be a whole number from 0 up, not {size!r}")
        self.vertex.entries[self.field.name] = [None] * size
        if not size and self.field.rank == 2:
            self.connect([])

    @property
    def size(self) -> int:
        """The elements that it is connected to."""
        name, vertex = self.field.name, self.vertex
        return vertex.values[name].size if name in vertex.values else sum(t.size for t in vertex.edges[name])

    def connect(self, given: Any) -> None:
        field, vertex = self.field, self.vertex
        if not field.is_edge:
            raise GraphConnectionError(f"{self} is state, not an edge; use graph.set_initial_value")
        if field.name in vertex.edges or field.name in vertex.values:
            raise GraphConnectionError(f"{self} is connected already")
        listed = field.rank == 2 and (isinstance(given, list | tuple) or getattr(given, "rank", 0) == 2)
        tensors = list(given) if listed else [given]
        if not all(isinstance(tensor, Tensor) for tensor in tensors):
            if field.is_written:
                raise GraphConnectionError(f"{self} is written, so it needs a tensor, not {given!r}")
            self._set(device_values(given, field.type, repr(self), copy=True))
            return
        for tensor in tensors:
            if tensor.type is not field.type:
                raise PoplarTypeError(f"{self} is {field.type}, and cannot be connected to {tensor}")
            if not field.rank and tensor.size != 1:
                raise GraphConnectionError(f"{self} is a scalar, unlike {tensor}; declare it as a Vector")
            if field.rank and tensor.rank != 1:
                raise GraphConnectionError(f"{self} takes vectors, unlike {tensor}; flatten it")
        vertex.edges[field.name] = tensors if field.rank else [tensors[0].reshape([])]

    def set_initial_value(self, value: Any) -> None:
        if self.field.is_edge:
            raise GraphConnectionError(f"{self} is an edge, not state; use graph.connect")
        if self.field.type.is_integer:
            low, high = type_limits(self.field.type)
            value = np.array(np.clip(np.array(value, object), low, high), object).tolist()
        self._set(device_values(value, self.field.type, repr(self), copy=True))

    def _set(self, array: np.ndarray) -> None:
        if array.ndim != self.field.rank:
            raise GraphConnectionError(f"{self} has rank {self.field.rank}, but the value has {array.ndim}")
        self.vertex.values[self.field.name] = array


@dataclass(frozen=True)
class FieldEntry:
    """`vertex["field"][index]`. The field is connected once its last entry is."""

    whole: FieldRef
    index: int

    def connect(self, tensor: Tensor) -> None:
        entries = self.whole.vertex.entries[self.whole.field.name]
        is_scalar = self.whole.field.rank == 1
        if entries[self.index] is not None:
            raise GraphConnectionError(f"entry {self.index} of {self.whole} is connected already")
        if not isinstance(tensor, Tensor) or (is_scalar and tensor.size != 1):
            wanted = "a tensor of one element" if is_scalar else "a tensor"
            raise GraphConnectionError(f"entry {self.index} of {self.whole} needs {wanted}, not {tensor!r}")
        entries[self.index] = tensor
        if entries[-1] is not None and None not in entries:  # Quick whether they come in order or reversed.
            tensors = list(filter(None, entries))
            self.whole.connect(concat([one.flatten() for one in tensors]) if is_scalar else tensors)


@dataclass(eq=False)
class ComputeSet:
    """Vertices that run at the same time."""

    name: str
    number: int
    vertices: list[VertexRef] = field(default_factory=list, repr=False)
    kernels: list[Program] = field(default_factory=list, repr=False)
    """What library calls put here, in place of the vertices that they would add on an IPU."""
