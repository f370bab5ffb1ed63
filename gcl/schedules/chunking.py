"""How a tensor is cut into a schedule's chunks."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from gclsim_core.units import ceil_div

if TYPE_CHECKING:  # Each actor imports this module as it starts, and needs no system until its first run.
    from topology import System

__all__ = ["Chunking"]

GRAIN_BYTES = 8
"""An IPU's data path is 64 bits wide, so it splits a shard only at multiples of that."""


@dataclass(frozen=True)
class Chunking:
    """The tensor is padded to `shards` shards of `shard` elements, and each is cut into `parts` chunks.

    Time counts every chunk in full, padding included, because every replica runs the same copies.
    """

    elements: int
    shard: int
    shards: int
    parts: int
    grain: int = 1

    @classmethod
    def of(cls, elements: int, shard: int, itemsize: int, chunks: int, ranks: int, system: "System") -> Self:
        """`shard` is the elements of one rank's shard. A schedule with no shards cuts the whole array."""
        grain = max(GRAIN_BYTES // itemsize, 1) if system.ladder else 1
        if chunks % ranks:
            return cls(elements, elements, 1, chunks, grain)
        return cls(elements, shard, ranks, chunks // ranks, grain)

    @property
    def chunk(self) -> int:
        return min(self.shard, ceil_div(self.shard, self.parts * self.grain) * self.grain)

    @cached_property
    def edges(self) -> np.ndarray:
        """Chunk c is the elements from edges[c] to edges[c + 1]."""
        within = np.minimum(np.arange(self.parts) * self.chunk, self.shard)
        starts = np.add.outer(np.arange(self.shards) * self.shard, within)
        edges = np.minimum(np.append(starts, self.elements), self.elements)
        edges.setflags(write=False)
        return edges
