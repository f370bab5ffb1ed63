"""What a method is: a pure function from a group's layout to a schedule."""

from collections.abc import Iterable
from dataclasses import MISSING, dataclass, fields
from typing import ClassVar

from gcl.collectives.declarations import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    BROADCAST,
    GATHER,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
    Collective,
)
from gcl.groups.layout import Layout
from gcl.schedules.compose import cut_alike, in_sequence, mirrored
from gcl.schedules.schedule import Schedule
from poplar_core.errors import InvalidOption

__all__ = ["EVERY_COLLECTIVE", "GeneralMethod", "Method", "SplitAllReduce", "in_turn"]

EVERY_COLLECTIVE = (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL, BROADCAST, REDUCE, GATHER, SCATTER)
"""The collectives for which `Method` has a function."""


@dataclass(frozen=True)
class Method:
    """An algorithm for groups of any size. It knows nothing of data, time or pictures.

    A subclass lists its `collectives`, and has a function named after each, which takes the layout and,
    if the collective has one, the root. Four come free: an all-gather is a reduce-scatter backwards, an
    all-reduce is those two in turn, a reduce is a broadcast backwards, and a gather a scatter backwards.

    A subclass that can be tuned is a frozen dataclass whose fields are its tuning. `str` spells them out,
    and that text can be given as `method=`.

    Examples
    --------
    >>> from gcl.methods import Tree
    >>> print(Tree(pieces=16))
    tree(radix=2,pieces=16)
    """

    name: ClassVar[str] = "Method"
    collectives: ClassVar[tuple[Collective, ...]] = ()
    per_level: ClassVar[bool] = True
    """Whether a group that spans racks runs it within each rack and then across them, or just once."""
    pins_routes: ClassVar[bool] = False
    """Whether its schedules name links, so that each group needs one of its own."""

    def __init_subclass__(cls) -> None:
        # A subclass is another method, so it must not pass for its parent.
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def serves(self, collective: Collective) -> bool:
        """Whether this method, as it is tuned, can do a collective."""
        return collective in self.collectives

    @classmethod
    def suits(cls, collective: Collective, layout: Layout) -> bool:
        """False where it would only repeat another method's schedule, so that a search can leave it out."""
        return True

    def worth_trying(self, collective: Collective, layout: Layout) -> bool:
        """False where it would take too long to plan, so that a search leaves it out and says so."""
        return True

    @classmethod
    def variants(cls, collective: Collective, layout: Layout) -> Iterable["Method"]:
        """The tunings worth trying. Asked for by its bare name, a method takes the quickest of them."""
        if missing := cls.required_settings():
            raise InvalidOption(f"method {cls.name} needs its {' and '.join(missing)}; give an instance")
        return [cls()]

    @classmethod
    def required_settings(cls) -> list[str]:
        """The fields without which it cannot be made, such as the phases of a method made of others."""
        return [each.name for each in fields(cls) if each.default is each.default_factory is MISSING]

    @classmethod
    def unwritten(cls, function: str) -> InvalidOption:
        """The error for a function that is left to subclasses, and that this class does not have."""
        return InvalidOption(f"method {cls.name} is abstract; give a subclass that defines {function}()")

    @property
    def has_halves(self) -> bool:
        """Whether its all-reduce is a reduce-scatter and an all-gather, between which more can be done."""
        return self.serves(REDUCE_SCATTER)

    def schedule(self, collective: Collective, layout: Layout, root: int = 0) -> Schedule:
        """Its schedule for one group, from the function that is named after the collective."""
        make = getattr(self, collective.name)
        return make(layout, root) if collective.rooted else make(layout)

    def reduce_scatter(self, layout: Layout) -> Schedule:
        raise self.unwritten("reduce_scatter")

    def all_to_all(self, layout: Layout) -> Schedule:
        raise self.unwritten("all_to_all")

    def broadcast(self, layout: Layout, root: int) -> Schedule:
        raise self.unwritten("broadcast")

    def scatter(self, layout: Layout, root: int) -> Schedule:
        raise self.unwritten("scatter")

    def all_gather(self, layout: Layout) -> Schedule:
        return mirrored(self.reduce_scatter(layout), ALL_GATHER)

    def reduce(self, layout: Layout, root: int) -> Schedule:
        return mirrored(self.broadcast(layout, root), REDUCE)

    def gather(self, layout: Layout, root: int) -> Schedule:
        return mirrored(self.scatter(layout, root), GATHER)

    def all_reduce(self, layout: Layout) -> Schedule:
        scatter, gather = self.halves(layout)
        return in_turn(ALL_REDUCE, scatter, gather)

    def halves(self, layout: Layout) -> tuple[Schedule, ...]:
        """The reduce-scatter and the all-gather, cut into the same chunks."""
        return cut_alike(self.reduce_scatter(layout), self.all_gather(layout))

    def __str__(self) -> str:
        """Numbers are always spelt out, and other settings where they are not the default."""
        settings = [each for each in fields(self) if each.init]
        spelt = []
        for setting in settings:
            value = getattr(self, setting.name)
            default = setting.default if setting.default_factory is MISSING else setting.default_factory()
            if type(value) is int or value != default:
                spelt.append(f"{setting.name}={str(value).lower() if type(value) is bool else value}")
        return f"{self.name}({','.join(spelt)})" if settings else self.name


def in_turn(collective: Collective, first: Schedule, second: Schedule, root: int = 0) -> Schedule:
    """A collective made of two others, one after the other, which are cut into the same chunks."""
    flows = in_sequence(first.flows, second.flows)
    return Schedule(collective, first.ranks, first.chunks, flows, max(first.scratch, second.scratch), root)


class GeneralMethod(Method):
    """A method with one function, `schedule`, for all its collectives.

    The functions here only call that one, so that the method can also be a phase of another.
    """

    def schedule(self, collective: Collective, layout: Layout, root: int = 0) -> Schedule:
        raise self.unwritten("schedule")

    def all_reduce(self, layout: Layout) -> Schedule:
        return self.schedule(ALL_REDUCE, layout)

    def reduce_scatter(self, layout: Layout) -> Schedule:
        return self.schedule(REDUCE_SCATTER, layout)

    def all_gather(self, layout: Layout) -> Schedule:
        return self.schedule(ALL_GATHER, layout)

    def all_to_all(self, layout: Layout) -> Schedule:
        return self.schedule(ALL_TO_ALL, layout)

    def broadcast(self, layout: Layout, root: int) -> Schedule:
        return self.schedule(BROADCAST, layout, root)

    def scatter(self, layout: Layout, root: int) -> Schedule:
        return self.schedule(SCATTER, layout, root)


@dataclass(frozen=True)
class SplitAllReduce(Method):
    """An all-reduce whose reduce-scatter and all-gather each have a method of their own: `first+second`."""

    name = "split_all_reduce"
    collectives = (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER)

    first: Method
    second: Method

    def serves(self, collective: Collective) -> bool:
        return super().serves(collective) and self.first.has_halves and self.second.serves(ALL_GATHER)

    def reduce_scatter(self, layout: Layout) -> Schedule:
        return self.first.reduce_scatter(layout)

    def all_gather(self, layout: Layout) -> Schedule:
        return self.second.all_gather(layout)

    def __str__(self) -> str:
        return f"{self.first}+{self.second}"
