"""The collectives, each declared once by what the ranks hold before it and after it.

A collective works on one *whole array*, which is cut into a *shard* for each rank. Everything else that
depends on the collective is derived here: shapes, the traffic across a cut, and the bus factor. So code
elsewhere asks what a collective is like, and never which one it is.
"""

import enum
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gclsim_core.errors import InputError
from gclsim_core.names import find_named
from gclsim_core.units import ceil_div

__all__ = [
    "ALL_GATHER",
    "ALL_REDUCE",
    "ALL_TO_ALL",
    "BROADCAST",
    "COLLECTIVES",
    "GATHER",
    "REDUCE",
    "REDUCE_SCATTER",
    "SCATTER",
    "Collective",
    "Holding",
    "Shape",
    "collective_named",
]

Shape = tuple[int, ...]


class Holding(enum.Enum):
    """Which shards each rank has, before a collective or after it."""

    WHOLE = "every rank has the whole array"
    OWN_SHARD = "each rank has its own shard"
    AT_ROOT = "the root has the whole array, and the others nothing"

    def includes(self, rank: Any, shard: Any, root: int) -> Any:
        """Whether a rank has a shard. Both may be arrays."""
        if self is Holding.OWN_SHARD:
            return rank == shard
        return rank == root if self is Holding.AT_ROOT else True

    def fraction(self, share_of_ranks: Any, has_root: Any) -> Any:
        """How much of the whole array some of the ranks have between them."""
        if self is Holding.OWN_SHARD:
            return share_of_ranks
        return np.where(has_root, 1.0, 0.0) if self is Holding.AT_ROOT else np.ones_like(share_of_ranks)


@dataclass(frozen=True, repr=False)
class Collective:
    """What a collective does, as data.

    Parameters
    ----------
    name
        In lower case, with underscores.
    before, after
        Which shards each rank holds. A shard that several ranks hold before is reduced over them.
    transposes
        Whether each rank's array is instead its own, with a shard meant for each rank.

    Examples
    --------
    >>> GATHER.output_shape((3,), ranks=4)
    (4, 3)
    >>> ALL_REDUCE.bus_factor(ranks=4)
    1.5
    """

    name: str
    before: Holding = field(hash=False)
    after: Holding = field(hash=False)
    transposes: bool = field(default=False, hash=False)

    def __repr__(self) -> str:
        return f"<collective {self.label}>"

    @property
    def label(self) -> str:
        return self.name.replace("_", "-")

    @property
    def reduces(self) -> bool:
        """Whether the ranks' values are combined, rather than only copied."""
        return self.before is Holding.WHOLE and not self.transposes

    @property
    def sums_for_all(self) -> bool:
        """Whether every rank gets the whole of a reduction, as in an all-reduce."""
        return self.reduces and self.after is Holding.WHOLE

    @property
    def rooted(self) -> bool:
        """Whether one rank, the root, is the only one to give or the only one to get."""
        return Holding.AT_ROOT in (self.before, self.after)

    @property
    def gathers(self) -> bool:
        """Whether a rank gives only its own shard."""
        return self.before is Holding.OWN_SHARD

    @property
    def scatters(self) -> bool:
        """Whether a rank gets only its own shard."""
        return self.after is Holding.OWN_SHARD

    @property
    def sharded(self) -> bool:
        """Whether it matters where one shard ends and the next begins."""
        return self.gathers or self.scatters or self.transposes

    def holds(self, rank: Any, shard: Any, root: int) -> Any:
        """Whether a rank has a shard at the start."""
        return self.before.includes(rank, shard, root)

    def wants(self, rank: Any, shard: Any, root: int) -> Any:
        """Whether a rank must have a shard at the end."""
        return self.after.includes(rank, shard, root)

    def origin(self, rank: Any, shard: Any, root: int) -> tuple[Any, Any]:
        """Where nothing is reduced, the (rank, shard) of which a rank's wanted shard is a copy."""
        if self.transposes:
            return shard, rank
        return (shard if self.gathers else root), shard

    def gives(self, rank: int, root: int) -> bool:
        """Whether a rank's input is read."""
        return self.before is not Holding.AT_ROOT or rank == root

    def gets(self, rank: int, root: int) -> bool:
        """Whether a rank has a result."""
        return self.after is not Holding.AT_ROOT or rank == root

    def input_shape(self, elements: int, ranks: int) -> Shape:
        """The shape of one rank's input, for a flat whole array of at least so many elements."""
        if self.gathers:
            return (ceil_div(elements, ranks),)
        return (ranks, ceil_div(elements, ranks)) if self._takes_rows else (elements,)

    def output_shape(self, shape: Shape, ranks: int) -> Shape:
        """The shape of a rank's result, given the shape of its input."""
        if self._takes_rows and shape[:1] != (ranks,):
            raise InputError(
                f"{self.label} takes a row for each of the group's {ranks} ranks, "
                f"so the shape must start with {ranks}, not be {shape}"
            )
        if self.gathers:
            return (ranks, *shape)
        if not self.scatters:
            return shape
        if self._takes_rows:
            return shape[1:]
        rows, *rest = shape or (1,)
        return (ceil_div(rows, ranks), *rest)

    @property
    def _takes_rows(self) -> bool:
        """A copy's shards are the rows of its input. A reduction pads the first axis to equal shards."""
        return self.transposes or (self.scatters and not self.reduces)

    def cut_traffic(self, inside: Any, has_root: Any, ranks: int) -> tuple[Any, Any]:
        """What must leave, and what must enter, a part of the system with `inside` of the ranks.

        Both are multiples of the whole array. The arguments may be arrays, with an entry for each part.
        """
        within, beyond = inside / ranks, 1 - inside / ranks
        if self.transposes:
            return inside * beyond, inside * beyond
        root_beyond = np.logical_not(has_root)
        leaves = self.before.fraction(within, has_root) * self.after.fraction(beyond, root_beyond)
        enters = self.before.fraction(beyond, root_beyond) * self.after.fraction(within, has_root)
        return leaves, enters

    def total_traffic(self, inside: np.ndarray, has_root: np.ndarray, ranks: int, groups: int = 1) -> float:
        """What must cross between the parts in all, where each entry is one group's ranks in one part."""
        if self.sums_for_all:
            # An element that all of p parts give and all want takes 2(p - 1) messages: the gossip problem.
            return 2.0 * (len(inside) - groups)
        return float(max(each.sum() for each in self.cut_traffic(inside, has_root, ranks)))

    def bus_factor(self, ranks: int) -> float:
        """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it: the busiest rank's traffic."""
        alone, is_root = np.ones(ranks), np.arange(ranks) == 0
        busiest = np.max(self.cut_traffic(alone, is_root, ranks)) if ranks > 1 else 0.0
        return float(max(busiest, self.total_traffic(alone, is_root, ranks) / ranks))


ALL_REDUCE = Collective("all_reduce", before=Holding.WHOLE, after=Holding.WHOLE)
REDUCE_SCATTER = Collective("reduce_scatter", before=Holding.WHOLE, after=Holding.OWN_SHARD)
ALL_GATHER = Collective("all_gather", before=Holding.OWN_SHARD, after=Holding.WHOLE)
ALL_TO_ALL = Collective("all_to_all", before=Holding.WHOLE, after=Holding.WHOLE, transposes=True)
BROADCAST = Collective("broadcast", before=Holding.AT_ROOT, after=Holding.WHOLE)
REDUCE = Collective("reduce", before=Holding.WHOLE, after=Holding.AT_ROOT)
GATHER = Collective("gather", before=Holding.OWN_SHARD, after=Holding.AT_ROOT)
SCATTER = Collective("scatter", before=Holding.AT_ROOT, after=Holding.OWN_SHARD)

COLLECTIVES = {
    each.name: each
    for each in (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL, BROADCAST, REDUCE, GATHER, SCATTER)
}
_BY_LABEL = {each.label: each for each in COLLECTIVES.values()}


def collective_named(name: str | Collective) -> Collective:
    """The collective of this name, in any letter case, with or without hyphens or underscores."""
    return name if isinstance(name, Collective) else find_named(name, _BY_LABEL, "collective")
