"""Symbolic values: which inputs went into a chunk, and in what order they were combined."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

__all__ = ["ReductionOrder", "SumTree", "Sums", "trees_of"]

_OPERAND_SENT, _SUM_SENT = 1, 2


@dataclass(frozen=True)
class SumTree:
    """The order in which operands 0 to n - 1 are combined. Each partial sum covers consecutive operands."""

    sums: tuple[tuple[int, int], ...]
    """In turn, for each (a, b): the value at a becomes that at a combined with that at b."""
    sent_operands: frozenset[int] = frozenset()
    sent_sums: frozenset[int] = frozenset()
    """The operands, and the sums by their b, that cross a link, where a wire format would round them."""


@dataclass(frozen=True, eq=False)
class ReductionOrder:
    """Chunk c is `trees[tree_of[c]]` over the inputs of the ranks `operands[c]`."""

    operands: np.ndarray
    trees: tuple[SumTree, ...]
    tree_of: np.ndarray
    by_rank: tuple["ReductionOrder", ...] = ()
    """Each rank's own order, if they are not all the same."""

    def __post_init__(self) -> None:
        self.operands.setflags(write=False)
        self.tree_of.setflags(write=False)

    @property
    def nbytes(self) -> int:
        """About how much memory it takes. A sum is a pair of Python integers, and perhaps in a set."""
        own = self.operands.nbytes + 200 * sum(len(tree.sums) for tree in self.trees)
        return own + sum(order.nbytes for order in self.by_rank)

    @cached_property
    def first_with_same_sums(self) -> np.ndarray:
        """For each tree, the first with the same sums. Those give the same bits unless a wire rounds them."""
        firsts: dict[object, int] = {}
        return np.array([firsts.setdefault(tree.sums, index) for index, tree in enumerate(self.trees)])

    def expression(self, chunk: int) -> str:
        """For example `((2 + 3) + 1) + 0`, where each number stands for that rank's input."""
        terms = [str(rank) for rank in self.operands[chunk]]
        sums = self.trees[self.tree_of[chunk]].sums
        for a, b in sums:
            terms[a] = f"({terms[a]} + {terms[b]})"
        return terms[0][1:-1] if sums else terms[0]


class Sums:
    """Every value that a schedule makes, by number. Replica r's input chunk c is r * chunks + c.

    Operators commute, so a sum keeps its larger side first, and equal sums made together are one value.
    The arrays have an entry for each value: its `chunk`, the `count` of inputs in it and the `lowest` of
    their replicas, and whether it is ever `sent` over a link. A sum also has the `left` and `right` values
    that it joins, and the `step` that made it.
    """

    _COLUMNS = ("chunk", "lowest", "count", "left", "right", "step", "sent")

    def __init__(self, replicas: int, chunks: int) -> None:
        self.inputs = self.size = replicas * chunks
        self.lowest, self.chunk = np.divmod(np.arange(self.size, dtype=np.int32), chunks)
        self.count = np.ones(self.size, np.int32)
        self.left, self.right, self.step = (np.zeros(self.size, np.int32) for _ in range(3))
        self.sent = np.zeros(self.size, bool)
        self._too_many = replicas + 1  # Counts stop here, since a wrong schedule can double them for ever.

    def add(self, a: np.ndarray, b: np.ndarray, step: int) -> np.ndarray:
        """The numbers of the sums of these values, pair by pair."""
        a_count, b_count = self.count[a], self.count[b]
        swap = np.where(a_count == b_count, self.lowest[a] > self.lowest[b], a_count < b_count)
        packed = np.where(swap, b, a).astype(np.int64) << 32 | np.where(swap, a, b)
        pairs, which = np.unique(packed, return_inverse=True)
        left, right = pairs >> 32, pairs & 0xFFFFFFFF
        new = slice(self.size, self.size + len(pairs))
        if new.stop > len(self.count):
            for name in self._COLUMNS:
                setattr(self, name, np.pad(getattr(self, name), (0, new.stop)))
        self.left[new], self.right[new], self.step[new] = left, right, step
        self.chunk[new] = self.chunk[left]
        self.lowest[new] = np.minimum(self.lowest[left], self.lowest[right])
        self.count[new] = np.minimum(self.count[left] + self.count[right], self._too_many)
        self.size = new.stop
        return new.start + which

    def flatten(self, roots: np.ndarray, ranks: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Lay out sums of `ranks` inputs each, a row per root.

        Returns three tables with a column for each operand. The first has the operands' replicas, from left
        to right. Each column b but the first starts the right side of exactly one sum, and the second table
        has the column a at which that sum's left side starts. The third has flags for what crosses a link.
        """
        replicas, firsts = np.zeros((2, len(roots), ranks), np.int32)
        sent = np.zeros((len(roots), ranks), np.int8)
        values, rows, starts = roots, np.arange(len(roots)), np.zeros(len(roots), int)
        while len(values):
            leaf = values < self.inputs
            replicas[rows[leaf], starts[leaf]] = self.lowest[values[leaf]]
            sent[rows[leaf], starts[leaf]] += np.where(self.sent[values[leaf]], _OPERAND_SENT, 0)
            values, rows, starts = values[~leaf], rows[~leaf], starts[~leaf]
            gaps = starts + self.count[self.left[values]]
            firsts[rows, gaps] = starts
            sent[rows, gaps] += np.where(self.sent[values], _SUM_SENT, 0)
            values = np.concatenate([self.left[values], self.right[values]])
            rows, starts = np.tile(rows, 2), np.concatenate([starts, gaps])
        return replicas, firsts, sent

    def contributors(self, root: int) -> tuple[set[int], tuple[int, int] | None]:
        """The replicas in a value, and the first (replica, step) at which one was counted twice."""
        reached, pending = {root}, [root]
        while pending:
            if (value := pending.pop()) >= self.inputs:
                sides = {int(self.left[value]), int(self.right[value])} - reached
                reached |= sides
                pending += sides
        bits: dict[int, int] = {}
        twice = None
        for value in sorted(reached):
            if value < self.inputs:
                bits[value] = 1 << int(self.lowest[value])
                continue
            left, right = bits[int(self.left[value])], bits[int(self.right[value])]
            if left & right and twice is None:
                twice = (left & right).bit_length() - 1, int(self.step[value])
            bits[value] = left | right
        return {replica for replica in range(bits[root].bit_length()) if bits[root] >> replica & 1}, twice


def trees_of(firsts: np.ndarray, sent: np.ndarray) -> tuple[tuple[SumTree, ...], np.ndarray]:
    """The distinct trees among rows that `Sums.flatten` gave, and which of them each row is."""
    numbers: dict[bytes, int] = {}
    trees: list[SumTree] = []
    tree_of = []
    for first, flags in zip(firsts, sent, strict=True):
        tree_of.append(numbers.setdefault(first.tobytes() + flags.tobytes(), len(numbers)))
        if len(numbers) > len(trees):
            # Subtrees to the right come first, so that each sum finds both of its sides complete.
            gaps = 1 + np.argsort(-first[1:], kind="stable")
            sums = tuple(zip(first[gaps].tolist(), gaps.tolist(), strict=True))
            sent_operands = frozenset(np.flatnonzero(flags & _OPERAND_SENT).tolist())
            sent_sums = frozenset(np.flatnonzero(flags & _SUM_SENT).tolist())
            trees.append(SumTree(sums, sent_operands, sent_sums))
    return tuple(trees), np.array(tree_of)
