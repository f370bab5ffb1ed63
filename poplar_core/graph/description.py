"""Writing out what a graph holds, for people and for other tools. Neither form can be loaded as a graph."""

import json
from collections.abc import Iterable
from enum import Enum
from typing import Any

from poplar_core.files import File, write
from poplar_core.graph.tiles import Tiles
from poplar_core.options import enum_member
from poplar_core.overloads import is_a, optional_argument
from poplar_core.programs.protocol import Program, Sequence
from poplar_core.tensors.bases import Variable
from poplar_core.vertices import VertexRef

__all__ = ["Description", "SerializationFormat"]

_FORMAT, _VERSION = "gcl-sim graph description", 1


class SerializationFormat(Enum):
    Binary = "binary"
    JSON = "json"


def _variables_of(vertex: VertexRef, field: str) -> list[Variable]:
    return list(dict.fromkeys(v for tensor in vertex.edges[field] for v in tensor.base.variables))


def _outline(program: Program) -> list[Any]:
    """The names of its steps. One that runs others comes with theirs."""
    outline: list[Any] = []
    for step in Sequence(program):
        inner = [_outline(body) for body in (*step.bodies, *step.branches)]
        outline.append({"step": step.name, "runs": inner} if inner else step.name)
    return outline


class Description(Tiles):
    """The part of a `Graph` that writes it out."""

    @optional_argument(2, "programs", is_a(list | tuple))
    def serialize(
        self,
        out: File,
        format: SerializationFormat | str = SerializationFormat.JSON,
        *,
        programs: Iterable[Program] = (),
    ) -> None:
        """Describe the variables with their tiles, the compute sets and the programs' steps.

        The description holds no values and no code, and is JSON in either format.

        Parameters
        ----------
        out
            A path, or an open file.
        programs
            Those to describe too. They may also come straight after `out`.
        """
        enum_member(SerializationFormat, format)
        contents = self.contents
        numbers = {variable: number for number, variable in enumerate(contents.mappings.variables)}

        def describe_variable(variable: Variable) -> dict[str, Any]:
            layout = contents.mappings.of_variable(variable)
            return {
                "name": variable.name,
                "type": str(variable.type),
                "size": variable.size,
                "constant": variable.is_constant,
                "tiles": layout.tiles.tolist(),
                "elements_on_each": layout.elements.tolist(),
            }

        def describe_vertex(vertex: VertexRef) -> dict[str, Any]:
            edges = {field: [numbers[v] for v in _variables_of(vertex, field)] for field in vertex.edges}
            return {"codelet": vertex.codelet.__name__, "tile": vertex.tile, "variables": edges}

        description = {
            "format": _FORMAT,
            "version": _VERSION,
            "target": json.loads(contents.target.serialize()),
            "replicas": contents.replicas,
            "variables": [describe_variable(variable) for variable in numbers],
            "compute_sets": [
                {"name": one.name, "vertices": [describe_vertex(vertex) for vertex in one.vertices]}
                for one in contents.compute_sets
            ],
            "programs": [_outline(program) for program in programs],
        }
        write(out, json.dumps(description))

    def output_vertex_graph(self, out: File, programs: Iterable[Program] = ()) -> None:
        """Write GraphViz text that shows each vertex, in its compute set, with the variables that it uses.

        Every compute set is shown, whatever `programs` holds. Library calls have no vertices here.
        """
        import graphviz

        picture = graphviz.Digraph("vertices", graph_attr={"rankdir": "LR"})
        names = {variable: f"t{number}" for number, variable in enumerate(self.contents.mappings.variables)}
        shown: dict[Variable, None] = {}
        for compute_set in self.contents.compute_sets:
            box = graphviz.Digraph(f"cluster{compute_set.number}")
            box.attr(label=graphviz.escape(compute_set.name))
            for vertex in compute_set.vertices:
                node = f"v{compute_set.number}_{vertex.index}"
                box.node(node, graphviz.escape(f"{vertex.codelet.__name__} on tile {vertex.tile}"))
                for field in vertex.edges:
                    for variable in _variables_of(vertex, field):
                        shown[variable] = None
                        if vertex.fields[field].is_read:
                            picture.edge(names[variable], node, field)
                        if vertex.fields[field].is_written:
                            picture.edge(node, names[variable], field)
            picture.subgraph(box)
        for variable in shown:
            picture.node(names[variable], graphviz.escape(variable.name), shape="box")
        write(out, picture.source)
