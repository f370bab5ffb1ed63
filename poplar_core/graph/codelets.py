"""Adding codelets, compute sets and vertices to a graph."""

import os
import re
import runpy
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from itertools import takewhile
from math import inf
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from gclsim_core.names import letters, suggestion
from poplar_core.debug import Context, debug_name
from poplar_core.errors import (
    GraphConnectionError,
    LinkError,
    MissingPerfEstimate,
    PoplarTypeError,
    UnknownVertexType,
)
from poplar_core.graph.tiles import Tiles
from poplar_core.target import Target
from poplar_core.types import Type
from poplar_core.values import type_limits
from poplar_core.vertices import ComputeSet, FieldEntry, FieldRef, MultiVertex, Vertex, VertexRef

__all__ = ["CodeletFileType", "Codelets", "template_vertex"]


class CodeletFileType(Enum):
    """What Poplar is told of a file of codelets. Here they are always Python, so it has no effect."""

    Auto = "auto"
    CppSource = "cpp_source"
    Object = "object"
    PreprocessedAsmSource = "preprocessed_asm_source"


def _is_for_the_compiler(argument: object) -> bool:
    is_flags = isinstance(argument, str) and argument.lstrip()[:1] in ("-", "")
    return is_flags or isinstance(argument, CodeletFileType)


def template_vertex(name: str, *arguments: Any) -> str:
    """The name of a vertex template with these arguments, which are types, bools, integers or text.

    Examples
    --------
    >>> from poplar_core import FLOAT
    >>> template_vertex("Scale", FLOAT, True, 4)
    'Scale<float,true,4>'
    """
    words = [str(one).lower() if isinstance(one, bool) else str(one) for one in arguments]
    return f"{name}<{','.join(words)}>" if words else name


def _is_codelet(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Vertex) and value not in (Vertex, MultiVertex)


def _codelets_in(source: Any) -> list[type[Vertex]]:
    if _is_codelet(source):
        return [source]
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.suffix.lower() != ".py" or not path.is_file():
            raise LinkError(
                f"cannot add codelets from {path}: it must be a Python file that exists. "
                "C++ is not compiled here, so write its vertices as Vertex classes"
            )
        return list(filter(_is_codelet, runpy.run_path(str(path)).values()))
    if isinstance(source, ModuleType):
        return list(filter(_is_codelet, vars(source).values()))
    if isinstance(source, Iterable):
        return [codelet for one in source for codelet in _codelets_in(one)]
    raise LinkError(f"codelets are Vertex classes, or modules or Python files of them, not {source!r}")


def _template_argument(spelling: str) -> Any:
    """A type, a bool or an integer, as C++ writes them. Anything else, such as an enum, stays text."""
    known = {letters(kind): kind for kind in Type} | {"unsigned": Type.UNSIGNED_INT}
    known_values: dict[str, Any] = {**known, "true": True, "false": False}
    word = spelling.strip()
    return int(word.rstrip("u")) if re.fullmatch(r"-?\d+u?", word) else known_values.get(letters(word), word)


def _estimate(vertex: VertexRef, cycles: Any, flops: Any = 0) -> tuple[int, int]:
    if not all(isinstance(figure, Real) and 0 <= float(figure) < inf for figure in (cycles, flops)):
        raise PoplarTypeError(f"the estimate of {vertex} must be counts from 0 up, not {cycles!r}, {flops!r}")
    return cycles, flops


class Codelets(Tiles):
    """The part of a `Graph` that holds vertices."""

    def add_codelets(self, *sources: Any) -> None:
        """Make kinds of vertex known to the graph by name.

        Parameters
        ----------
        sources
            Vertex classes, or the modules or Python files that define them, or lists of these. A
            CodeletFileType and compiler flags such as "-O3" may follow, and have no effect.

        Raises
        ------
        LinkError
            If a file is not Python, or two different classes have one name.
        """
        first, rest = sources[:1], takewhile(lambda one: not _is_for_the_compiler(one), sources[1:])
        for codelet in _codelets_in([*first, *rest]):
            known = self.contents.codelets.setdefault(codelet.__name__, codelet)
            if known.compute.__code__ != codelet.compute.__code__:
                raise LinkError(f"the graph already has another codelet called {codelet.__name__}")

    def has_codelet(self, name: str) -> bool:
        return name.partition("<")[0] in self.contents.codelets

    def add_library(self, library: str) -> None:
        """What a library's `add_codelets` calls."""
        self.contents.libraries.add(library)

    def require_library(self, library: str, operation: str) -> None:
        if library not in self.contents.libraries:
            raise UnknownVertexType(
                f"{operation} needs the codelets of {library}; call {library}.add_codelets(graph) first"
            )

    def add_compute_set(self, debug_context: Context = None) -> ComputeSet:
        """An empty set of vertices, which `Execute` will run at the same time."""
        sets = self.contents.compute_sets
        sets.append(ComputeSet(debug_name(debug_context) or f"compute set {len(sets)}", len(sets)))
        return sets[-1]

    def _codelet(self, codelet: str | type[Vertex]) -> type[Vertex]:
        """By its class, its name, or a template's name and arguments."""
        if not isinstance(codelet, str):
            self.add_codelets(codelet)
        codelets = self.contents.codelets
        if isinstance(codelet, str) and codelet in codelets and not codelets[codelet]._template:
            return codelets[codelet]
        spelling = codelet if isinstance(codelet, str) else codelet.__name__
        name, _, listed = spelling.partition("<")
        if name not in codelets:
            advice = suggestion(name, sorted(codelets), "graph's") if codelets else "the graph has none"
            raise UnknownVertexType(
                f"unknown vertex type {name!r}; add it with graph.add_codelets ({advice})"
            )
        found = codelets[name] if isinstance(codelet, str) else codelet
        if not listed and not found._template:
            return found
        arguments = [_template_argument(word) for word in listed.removesuffix(">").split(",") if word.strip()]
        if len(arguments) != len(found._template):
            form = f"{name}<{', '.join(found._template)}>" if found._template else f"{name}, with no template"
            raise UnknownVertexType(f"unknown vertex type {spelling!r}; it is declared as {form}")
        full = template_vertex(name, *arguments)
        if full not in codelets:
            codelets[full] = found.specialised(full, arguments)
        return codelets[full]

    def add_vertex(
        self, compute_set: ComputeSet, codelet: str | type[Vertex], fields: Mapping[str, Any] | None = None
    ) -> VertexRef:
        """Add one vertex to a compute set. It needs a tile, and every field connected or set.

        Parameters
        ----------
        codelet
            Its class or its name, with the arguments if it is a template: "Fill<float>".
        fields
            Tensors to connect at once, by the names of their fields.

        Returns
        -------
        A handle for `set_tile_mapping`. `vertex["name"]` is a field, for `connect` and `set_initial_value`.
        """
        if not isinstance(compute_set, ComputeSet):
            raise GraphConnectionError(f"add_vertex needs what add_compute_set gave, not {compute_set!r}")
        vertex = VertexRef(self._codelet(codelet), compute_set.name, len(compute_set.vertices))
        for name, tensor in dict(fields or {}).items():
            self.connect(vertex[name], tensor)
        compute_set.vertices.append(vertex)
        return vertex

    def connect(self, field: FieldRef | FieldEntry, tensor: Any) -> None:
        """Connect a vertex's field to a tensor.

        A VectorList takes a list of tensors, or a matrix for its rows. An Input also takes plain values.
        """
        if not isinstance(field, FieldRef | FieldEntry):
            raise GraphConnectionError(f'connect needs a field first, such as vertex["out"], not {field!r}')
        field.connect(tensor)

    def set_field_size(self, field: FieldRef, size: int) -> None:
        """Give a vector of edges so many entries, to be connected one at a time: `vertex["name"][i]`."""
        field.set_size(size)

    def get_num_vertices(self) -> int:
        return sum(len(one.vertices) for one in self.contents.compute_sets)

    def set_perf_estimate(self, vertex: VertexRef, cycles: int, flops: int = 0) -> None:
        """Say how many of one worker's cycles the vertex takes. Without this, it takes one an element."""
        if not isinstance(vertex, VertexRef):
            raise PoplarTypeError(f"set_perf_estimate needs what add_vertex gave, not {vertex!r}")
        vertex.estimate = _estimate(vertex, cycles, flops)

    set_cycle_estimate = set_perf_estimate  # Its name in early Poplar, which public programs still use.

    def register_perf_estimator(
        self, codelet: str | type[Vertex], estimator: Callable[[VertexRef, Target], Any]
    ) -> None:
        """`estimator(vertex, target)` gives cycles, or cycles and FLOPs, for those that have no estimate."""
        self.contents.estimators[self._codelet(codelet).__name__] = estimator

    def get_perf_estimate(self, vertex: VertexRef) -> tuple[int, int]:
        """A vertex's cycles and FLOPs: those that were set, or else what its codelet's estimator gives."""
        if vertex.estimate is not None:
            return vertex.estimate
        if (estimator := self.contents.estimators.get(vertex.codelet.__name__)) is None:
            raise MissingPerfEstimate(f"{vertex} has no estimate; call graph.set_perf_estimate")
        estimate = estimator(vertex, self.target)
        return _estimate(vertex, *estimate) if isinstance(estimate, tuple) else _estimate(vertex, estimate)

    def get_max_vertex_field_value(self, codelet: str | type[Vertex], field: str) -> Any:
        """The greatest value that a codelet's field can hold."""
        return type_limits(VertexRef(self._codelet(codelet), "", 0)[field].field.type)[1]
