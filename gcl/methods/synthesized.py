"""The name of a schedule that is searched for. The search itself is in `gcl.synthesis`."""

from dataclasses import dataclass, replace
from math import log2
from typing import Self

from gcl.methods.method import Method
from gclsim_core.limits import check_limit, whole_number
from gclsim_core.units import format_size, parse_size

__all__ = ["ByteCount", "Synthesized"]

_MOST_EFFORT = 64


class ByteCount(int):
    """A size that is read and spelt like 256MiB."""

    def __new__(cls, size: int | str) -> Self:
        return super().__new__(cls, parse_size(size if isinstance(size, str) else int(size)))

    def __str__(self) -> str:
        short = format_size(self).replace(" ", "")
        return short if parse_size(short) == self else str(int(self))


@dataclass(frozen=True)
class Synthesized(Method):
    """The same system, groups and tuning always give the same schedule, so its spelling stands for it.

    It lists no collectives, since it cannot be a phase of another method. The planner makes its schedules.

    Parameters
    ----------
    size
        The bytes for which the schedule is made. It runs at any size.
    effort
        How much work the search may do. Each unit takes about a second or less.
    """

    name = "synthesized"
    per_level = False

    size: ByteCount = ByteCount(0)  # noqa: RUF009 (an int cannot change)
    effort: int = 1

    def __post_init__(self) -> None:
        check_limit(whole_number("effort", self.effort), _MOST_EFFORT, "units of effort", "ask for less")

    def for_size(self, size: int) -> Self:
        """With no size of its own, it takes the nearest power of 16, so that a sweep needs few searches."""
        return self if self.size else replace(self, size=ByteCount(16 ** int(log2(max(size, 1)) / 4 + 0.5)))
