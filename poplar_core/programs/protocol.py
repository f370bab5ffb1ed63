"""What a program is. Libraries add their own kinds of step by deriving from Program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gclsim_core.limits import check_limit
from poplar_core.debug import DebugContext
from poplar_core.errors import ControlProgramError
from poplar_core.programs.exchanges import JointWork, OffTileTime

if TYPE_CHECKING:
    from poplar_core.engine.replica import Replica
    from poplar_core.graph import Graph
    from poplar_core.tensors.tensor import Tensor
    from topology.copy_maps import CopyMap

__all__ = ["Cost", "PerTile", "Program", "Sequence"]

MAX_NESTING = 200
"""Loops, branches and calls, one inside another. Compiling and running them recurses, on Python's stack."""
_INSTEAD_OF_NESTING = "use one Switch in place of a chain of Ifs"

PerTile = np.ndarray | float
"""A figure for each of the top-level graph's tiles. A single one holds for every tile of the IPUs that the
step's tensors lie on, or of all IPUs if it has no tensors."""


@dataclass(frozen=True, eq=False, slots=True)
class Cost:
    """On each IPU, a step takes a sync, then the busiest tile's exchange, then the busiest tile's cycles.

    A step that says what crosses between IPUs, by `fetched` or `stored`, joins only the IPUs that send
    each other something. Otherwise all that work in it or hold its tensors start it and end it together.
    """

    cycles: PerTile = 0
    exchange_bytes: PerTile = 0
    """What each tile sends or receives, whichever is more."""
    temporary_bytes: PerTile = 0
    flops: float = 0
    phases: tuple[OffTileTime, ...] = ()
    """Fixed times that follow the work on the tiles, such as a copy to the host."""
    syncs: int | None = None
    """None is one if the tiles do anything, and otherwise none."""
    fetched: np.ndarray | None = None
    """The bytes that cross links before the tiles work, by [sending IPU, receiving IPU] of a replica."""
    stored: np.ndarray | None = None
    """The same, after they work."""
    joint: JointWork | None = None
    """A collective, or any other communication that prices itself. It follows the work on the tiles."""


class Program:
    """A step of a program, which says what it reads and writes, how it runs and what it costs.

    A step never changes once made, and holds nothing of any one replica: all of them share it.
    """

    name: str = ""
    reads: tuple[Tensor, ...] = ()
    writes: tuple[Tensor, ...] = ()
    """Every element of these is overwritten. A tensor that is updated is listed in `reads` as well."""
    is_collective: bool = False
    """Whether it calls `replica.collective`. Its cost's `joint` then describes that call."""
    needs: tuple[Any, ...] = ()
    """The streams, remote buffers and host functions that it uses."""
    bodies: tuple[Sequence, ...] = ()
    """Programs that it is sure to run, in this order."""
    branches: tuple[Sequence, ...] = ()
    """Programs that it may run, after its bodies."""
    decides: tuple[Sequence, ...] = ()
    """Programs whose running depends on what it reads. Their IPUs wait for its answer."""
    loops: bool = False
    """Whether it may run its bodies and branches more than once."""
    added: list[Program] | None = None
    """For a program with an `add` method, what it has been given so far."""

    def run(self, replica: Replica) -> None:
        """Do the step's work on one replica."""

    def cost(self, graph: Graph) -> Cost:
        """Asked when compiling, with the top-level graph, once the tile mappings are final."""
        return Cost()

    def copy_maps(self, graph: Graph) -> Iterable[CopyMap]:
        """The patterns of its copies between replicas, for pictures."""
        return ()

    def lower(self, graph: Graph) -> Program:
        """Check the step against the graph when compiling, and give the step that runs in its place."""
        return self

    def steps(self) -> Iterable[Program]:
        """What a Sequence keeps when it is given this program."""
        return (self,)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>".replace(" >", ">")


class Sequence(Program):
    """Steps that run in order. It is taken by value: adding to it leaves earlier uses as they were."""

    added: list[Program]

    def __init__(self, *programs: Program | Iterable[Program] | DebugContext | str) -> None:
        """A debug context may follow the programs, as in Poplar. Steps keep their own names."""
        self.added = []
        self._depth = 0  # How many levels of loops, branches and calls it has.
        self._taken: list[tuple[list[Program], int]] = []  # Each copied program's list, and its length then.
        named = bool(programs) and isinstance(programs[-1], DebugContext | str)
        for program in programs[:-1] if named else programs:
            for one in program if isinstance(program, list | tuple) else [program]:
                self.add(one)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_taken": []}  # Replicas have no use for it.

    def add(self, program: Any) -> None:
        """Append a program, as it is now."""
        if not isinstance(program, Program):
            raise ControlProgramError(f"a Sequence holds programs, such as Copy and Execute, not {program!r}")
        steps = tuple(program.steps())
        if isinstance(program, Sequence):
            self._taken += program._taken
            self._depth = max(self._depth, program._depth)
        elif depths := [inner._depth for step in steps for inner in (*step.bodies, *step.branches)]:
            check_limit(max(depths) + 1, MAX_NESTING, "levels of nested programs", _INSTEAD_OF_NESTING)
            self._depth = max(self._depth, max(depths) + 1)
        if program.added is not None:
            self._taken.append((program.added, len(program.added)))
        self.added.extend(steps)

    def steps(self) -> Iterable[Program]:
        return tuple(self.added)

    def missed(self) -> list[Program]:
        """For each program that grew after this one took its copy, the first addition that came too late."""
        return [added[length] for added, length in self._taken if len(added) > length]

    def is_empty(self) -> bool:
        return not self.added

    def __iter__(self) -> Iterator[Program]:
        return iter(self.added)

    def __repr__(self) -> str:
        return f"<Sequence of {len(self.added)} steps>"
