"""ASTRA-sim's algorithms within one dimension, as rounds of messages between the places on a line."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gcl.collectives.declarations import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER, Collective
from gclsim_core.errors import InputError

__all__ = ["ALGORITHMS", "HALVES", "RING", "AstraAlgorithm", "AstraRound"]

HALVES = {ALL_REDUCE: (REDUCE_SCATTER, ALL_GATHER)}
"""The two collectives that make up another."""


class AstraRound(NamedTuple):
    """Messages that start together, `repeats` times over."""

    senders: np.ndarray
    receivers: np.ndarray
    share: float
    """The size of each message, as a multiple of a rank's input."""
    reduces: bool
    repeats: int = 1


@dataclass(frozen=True)
class AstraAlgorithm:
    """One entry in a list of implementations."""

    name: str
    flat: bool = False
    """Whether it spans all the dimensions as one."""
    window: int | None = None
    """How many messages of `direct` a rank has in flight."""

    def serves(self, collective: Collective) -> bool:
        _, done = ALGORITHMS[self.name]
        return collective in done or (collective in HALVES and set(HALVES[collective]) <= set(done))

    def rounds(self, collective: Collective, size: int) -> Iterator[AstraRound]:
        """Its messages on a line of `size` ranks."""
        if not self.serves(collective):
            raise InputError(f"{self.name} does no {collective.label}; ring and direct do")
        rounds_of, done = ALGORITHMS[self.name]
        if collective in done:
            yield from rounds_of(collective, size, self.window)
            return
        scatter, gather = HALVES[collective]
        yield from self.rounds(scatter, size)
        yield from (each._replace(share=each.share / size) for each in self.rounds(gather, size))


def _shard(collective: Collective, size: int) -> float:
    """As a multiple of a rank's input."""
    return 1 if collective.gathers else 1 / size


def _ring(collective: Collective, size: int, window: int | None) -> Iterator[AstraRound]:
    """An all-to-all's shards are passed on one hop at a time, each as far as its own rank."""
    places = np.arange(size)
    steps = size * (size - 1) // 2 if collective.transposes else size - 1
    yield AstraRound(places, (places + 1) % size, _shard(collective, size), collective.reduces, steps)


def _direct(collective: Collective, size: int, window: int | None) -> Iterator[AstraRound]:
    places = np.arange(size)
    at_once = window or size
    for first in range(1, size, at_once):
        shifts = np.arange(first, min(first + at_once, size))
        receivers = ((places[:, None] + shifts) % size).ravel()
        yield AstraRound(places.repeat(len(shifts)), receivers, _shard(collective, size), collective.reduces)


def _halving_or_doubling(collective: Collective, size: int, window: int | None) -> Iterator[AstraRound]:
    if size.bit_count() > 1:
        raise InputError(f"halvingDoubling needs a power of two ranks in a dimension, not {size}")
    places = np.arange(size)
    distances = [1 << power for power in range(size.bit_length() - 1)]
    for distance in reversed(distances) if collective.gathers else distances:
        share = size / (2 * distance) * _shard(collective, size)
        yield AstraRound(places, places ^ distance, share, collective.reduces)


def _tree(collective: Collective, size: int, window: int | None) -> Iterator[AstraRound]:
    """The whole input goes up an in-order binary tree under place 0, a level at a time, and then down."""
    children = np.arange(1, size)
    heights = children & -children
    onward = np.where(children & (2 * heights), children - heights, children + heights)
    parents = np.where(onward < size, onward, children - heights)
    levels = [heights == height for height in np.unique(heights)]
    yield from (AstraRound(children[level], parents[level], 1.0, reduces=True) for level in levels)
    yield from (AstraRound(parents[level], children[level], 1.0, reduces=False) for level in reversed(levels))


ALGORITHMS = {
    "ring": (_ring, (REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL)),
    "direct": (_direct, (REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL)),
    "halvingDoubling": (_halving_or_doubling, (REDUCE_SCATTER, ALL_GATHER)),
    "doubleBinaryTree": (_tree, (ALL_REDUCE,)),
}
"""By ASTRA-sim's names, the function that gives the rounds, and the collectives that it does in one piece."""

RING = AstraAlgorithm("ring")
