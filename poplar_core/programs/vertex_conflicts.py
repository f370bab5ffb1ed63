"""The check that the vertices of a compute set, which run at the same time, keep off each other's data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from poplar_core.errors import GraphConnectionError
from poplar_core.tensors.bases import Variable
from poplar_core.tensors.regions import Region, intervals, regions
from poplar_core.vertices import VertexRef

__all__ = ["check_conflicts"]

Uses = list[tuple[int, Region]]
"""Regions of one variable, each with the number of the vertex that uses it."""


class _UsedSpans(NamedTuple):
    """Runs of a variable's elements, in the order of their starts, and the vertex that uses each."""

    starts: np.ndarray
    ends: np.ndarray
    users: np.ndarray

    @classmethod
    def of(cls, uses: Uses) -> _UsedSpans:
        starts, ends, which = intervals([region for _, region in uses])
        return cls(starts, ends, np.array([number for number, _ in uses])[which])


def check_conflicts(vertices: list[VertexRef]) -> None:
    """Refuse a compute set in which one vertex reads or writes what another writes."""

    def conflict(variable: Variable, element: int, writer: int, verb: str, other: int) -> Exception:
        return GraphConnectionError(
            f"{vertices[writer]} writes element {element} of '{variable.name}', which "
            f"{vertices[other]} {verb} at the same time; put them in separate compute sets"
        )

    reads, writes = _uses(vertices)
    for variable, written in writes.items():
        starts, ends, writers = _UsedSpans.of(written)
        for i in np.flatnonzero(starts[1:] < ends[:-1]):
            raise conflict(variable, starts[i + 1], writers[i], "writes", writers[i + 1])
        if variable not in reads:
            continue
        read = _UsedSpans.of(reads[variable])
        # The first and the last of the written spans that each read meets.
        first = np.searchsorted(ends, read.starts, "right")
        last = np.searchsorted(starts, read.ends) - 1
        # They are all the reader's own if the first is, and the writer does not change up to the last.
        changes = np.cumsum(np.diff(writers, prepend=0) != 0)
        at = np.minimum(first, last)
        foreign = (first <= last) & ((writers[at] != read.users) | (changes[at] != changes[last]))
        for i in np.flatnonzero(foreign):
            j = next(j for j in range(first[i], last[i] + 1) if writers[j] != read.users[i])
            raise conflict(variable, max(starts[j], read.starts[i]), writers[j], "reads", read.users[i])


def _uses(vertices: list[VertexRef]) -> tuple[dict[Variable, Uses], dict[Variable, Uses]]:
    """What is read and what is written, by variable.

    A tile's workers share its memory, and programs use this to have each work on its own part of one buffer.
    So where vertices on one tile have the same tensor as an InOut, only the first of them counts.
    """
    reads: dict[Variable, Uses] = defaultdict(list)
    writes: dict[Variable, Uses] = defaultdict(list)
    first_to_update: dict[Hashable, int] = {}
    for number, vertex in enumerate(vertices):
        for name, tensors in vertex.edges.items():
            field = vertex.fields[name]
            for tensor in tensors:
                if field.is_read and field.is_written:
                    buffer = vertex.tile, tensor.base, tensor.window
                    if first_to_update.setdefault(buffer, number) != number:
                        continue
                for region in regions(tensor):
                    if field.is_read:
                        reads[region.variable].append((number, region))
                    if field.is_written:
                        writes[region.variable].append((number, region))
    return reads, writes
