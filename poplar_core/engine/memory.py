"""How much memory each tile needs at its fullest."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gclsim_core.units import format_size
from poplar_core.engine.liveness import Liveness
from poplar_core.programs.protocol import PerTile
from poplar_core.tensors.bases import Variable

if TYPE_CHECKING:
    from poplar_core.graph import Graph

__all__ = ["MemoryAccount"]


class _FullestTile(NamedTuple):
    nbytes: float
    tile: int
    position: int
    """Of the step, in the program's order. It is -1 before any step."""
    unused: list[Variable]
    """A variable that no program uses, if that is what fills the tile."""


class MemoryAccount:
    """Follows the steps in order. Code, stacks and alignment are not counted."""

    def __init__(self, graph: Graph, liveness: Liveness) -> None:
        self._mappings = graph.contents.mappings
        self._liveness = liveness
        self._limit = graph.target.bytes_per_tile
        self._live = np.zeros(graph.target.num_tiles)
        self._born: dict[int, list[Variable]] = defaultdict(list)
        self._dying: dict[int, list[Variable]] = defaultdict(list)
        for variable, ranges in liveness.ranges.items():
            for start, end in ranges:
                self._born[start].append(variable)
                self._dying[end].append(variable)
        for variable in liveness.lasting:
            self._count(variable, 1)
        self.lasting = self._live.astype(np.int64)
        """The bytes on each tile that are always live."""
        self._peak = self._live.copy()
        self._fullest: _FullestTile | None = None
        """The worst case so far, if any tile has been too full."""
        self._note(self._live, -1, [])
        # What no program uses would be dropped, so each need only fit on its own.
        for variable in self._mappings.variables:
            if variable not in liveness.lasting and variable not in liveness.ranges:
                self._count(variable, 1)
                self._note(self._live, -1, [variable])
                self._count(variable, -1)

    @property
    def peak(self) -> np.ndarray:
        return np.ceil(self._peak).astype(np.int64)

    def _count(self, variable: Variable, sign: int) -> None:
        layout = self._mappings.of_variable(variable)
        self._live[layout.tiles] += layout.elements * (sign * variable.type.size)

    def _note(self, used: np.ndarray, position: int, unused: list[Variable]) -> None:
        np.maximum(self._peak, used, out=self._peak)
        tile = int(used.argmax())
        if used[tile] > (self._fullest.nbytes if self._fullest else self._limit):
            self._fullest = _FullestTile(used[tile], tile, position, unused)

    def step(self, position: int, temporary_bytes: PerTile) -> None:
        """Count the step at this position of the program's order. Call it for each, in that order."""
        for variable in self._born.get(position, ()):
            self._count(variable, 1)
        self._note(self._live + temporary_bytes, position, [])
        for variable in self._dying.get(position, ()):
            self._count(variable, -1)

    def shortage(self) -> str | None:
        """What is wrong with the fullest tile, if it is too full."""
        if self._fullest is None:
            return None
        used, tile, position, unused = self._fullest
        ranges = self._liveness.ranges
        tiles = len(self._live)
        live = [v for v, lives in ranges.items() if any(start <= position <= end for start, end in lives)]
        shares = [
            (int(self._mappings.of_variable(v).counts(tiles)[tile]) * v.type.size, f"'{v.name}'")
            for v in (*self._liveness.lasting, *live, *unused)
        ]
        shares.append((int(used) - sum(nbytes for nbytes, _ in shares), "the step's own temporaries"))
        largest = ", ".join(f"{name} ({format_size(n)})" for n, name in sorted(shares, reverse=True)[:5] if n)
        during = f" during {self._liveness.order[position].name}" if position >= 0 else ""
        others = int((self._peak > self._limit).sum()) - 1
        also = f" {others} other tiles are too full as well." if others else ""
        return (
            f"Out of memory on tile {tile}: {int(np.ceil(used))} bytes used but tiles only have "
            f"{self._limit} bytes of memory. The largest there{during}: {largest}.{also}"
        )
