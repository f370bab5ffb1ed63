"""When each variable holds a value that is still needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from poplar_core.programs.protocol import Program, Sequence
from poplar_core.tensors.bases import Variable
from poplar_core.tensors.regions import Region, covered, regions

__all__ = ["Liveness", "Range"]

Range = tuple[int, int]
"""The first and the last position, in the order that steps are written, with calls inlined."""


@dataclass(slots=True)
class _Scope:
    """A program, a branch or a loop."""

    start: int
    end: int | None = None


@dataclass(slots=True)
class _Lifetime:
    """What a variable holds from one write until its last use."""

    start: int
    end: int
    branch: _Scope
    written: list[Region] | None
    """What has been written so far, while that may not be all of it."""
    loop: _Scope | None = None
    """The outermost loop around its last use that began after it was written. It must outlast that."""


class Liveness:
    """A variable that may be read before it is wholly written keeps its value between runs: it is `lasting`.

    The others are temporaries, and take memory only in their `ranges`.
    """

    def __init__(
        self,
        programs: Iterable[Sequence],
        lowered: Mapping[Sequence, list[Program]],
        lasting: Iterable[Variable],
    ) -> None:
        self.order: list[Program] = []
        self.lasting = set(lasting)
        self._lowered = lowered
        self._values: dict[Variable, list[_Lifetime]] = defaultdict(list)
        self._visible: dict[Variable, list[_Lifetime]] = defaultdict(list)
        self._loops: list[_Scope] = []
        for program in programs:
            self._branch(program)
        self.ranges = {v: _merged(values) for v, values in self._values.items() if v not in self.lasting}

    def _branch(self, body: Sequence) -> None:
        branch = _Scope(len(self.order))
        self._walk(body, branch)
        branch.end = len(self.order) - 1

    def _walk(self, body: Sequence, branch: _Scope) -> None:
        for step in self._lowered[body]:
            self.order.append(step)
            for tensor in step.reads:
                for variable in tensor.base.variables:
                    self._read(variable)
            for tensor in step.writes:
                for region in regions(tensor):
                    self._write(region, branch)
            if step.loops:
                self._loops.append(_Scope(len(self.order)))
            for inner in step.bodies:
                self._walk(inner, branch)
            for inner in step.branches:
                self._branch(inner)
            if step.loops:
                self._loops.pop().end = len(self.order) - 1

    def _use(self, variable: Variable) -> _Lifetime | None:
        """The latest value that was written on every path to here, now needed until here."""
        visible = self._visible[variable]
        while visible and visible[-1].branch.end is not None:
            visible.pop()
        if not visible:
            return None
        value = visible[-1]
        value.end = len(self.order) - 1
        if self._loops:
            value.loop = next((loop for loop in self._loops if loop.start > value.start), None)
        return value

    def _read(self, variable: Variable) -> None:
        if variable in self.lasting:
            return
        value = self._use(variable)
        if value is None or (value.written is not None and covered(value.written) < variable.size):
            self.lasting.add(variable)
        else:
            value.written = None

    def _write(self, region: Region, branch: _Scope) -> None:
        variable = region.variable
        here = len(self.order) - 1
        if variable in self.lasting:
            return
        whole = region.count == variable.size
        value = None if whole else self._use(variable)
        if value is None:
            value = _Lifetime(here, here, branch, None if whole else [region])
            self._values[variable].append(value)
            self._visible[variable].append(value)
        elif value.written is not None and value.branch is branch:
            value.written.append(region)


def _merged(values: list[_Lifetime]) -> list[Range]:
    ranges: list[Range] = []
    for value in values:
        start = value.start
        end = max(value.end, value.loop.end or 0) if value.loop else value.end
        if ranges and start <= ranges[-1][1]:
            start, earlier = ranges.pop()
            end = max(end, earlier)
        ranges.append((start, end))
    return ranges
