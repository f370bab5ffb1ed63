"""A group that spans levels runs in phases: one method within each rack or node, and another between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from gcl.groups.layout import Layout
from gcl.methods.grid import GridMethod
from gcl.methods.method import Method
from gclsim_core.errors import InputError

__all__ = ["TwoLevel", "level_by_level"]


@dataclass(frozen=True)
class TwoLevel(GridMethod):
    """It is spelt `within/across`. On a POD, one method's name stands for that method in both phases."""

    name = "two_level"
    per_level = False

    @classmethod
    def of(cls, inner: Method, outer: Method) -> Self:
        return cls(inner, outer, shares=inner.has_halves)

    def split(self, layout: Layout) -> tuple[Layout, Layout]:
        if layout.per_rack:
            return layout.by_rack
        if len(layout.axes) > 1:
            return layout.split(layout.axes[0].size)
        parts = "racks" if layout.placement.system.ladder else "nodes"
        raise InputError(
            f"method {self} has a phase within {parts} and one across them, "
            f"so it needs groups that take the same places in several {parts}"
        )

    def labels(self, layout: Layout) -> tuple[str, str]:
        part = layout.axes[0].name if layout.axes else "rack"
        if layout.axes and layout.axes[0].is_dimension:
            within, across = part, layout.axes[1].name if len(layout.axes) == 2 else "other dimensions"
        else:
            within, across = f"in-{part}", f"cross-{part}"
        return within, "" if isinstance(self.outer, TwoLevel) else across

    def spelt_in_full(self) -> Method:
        """The same method, spelt with a name for every level. Off a POD, one name would mean no phases."""
        if type(self) is not TwoLevel or self != TwoLevel.of(self.inner, self.outer):
            return self
        outer = self.outer.spelt_in_full() if isinstance(self.outer, TwoLevel) else self.outer
        return _EveryLevelNamed.of(self.inner, outer)

    def __str__(self) -> str:
        if self != TwoLevel.of(self.inner, self.outer):
            return super().__str__()
        return str(self.inner) if self.inner == self.outer else f"{self.inner}/{self.outer}"


class _EveryLevelNamed(TwoLevel):
    name = TwoLevel.name

    def __str__(self) -> str:
        return f"{self.inner}/{self.outer}"


def level_by_level(methods: Sequence[Method]) -> Method:
    """A method for each level, innermost first. The last serves all the levels that are left."""
    return methods[0] if len(methods) == 1 else TwoLevel.of(methods[0], level_by_level(methods[1:]))
