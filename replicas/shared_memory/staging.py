"""Making one process's arrays visible to its neighbours for the length of a collective."""

import numpy as np

from gcl.execution.copies import Copying
from gcl.execution.mixed_orders import ReductionByRank
from gcl.execution.reduction import Reduction
from gclsim_core.ranks.protocol import Move
from replicas.shared_memory.node import Address, NodeMemory

__all__ = ["Staging"]

FETCH_BYTES = 2**18
"""From this size, a second wake-up costs less than a second copy."""


def _only_copies(move: Move) -> bool:
    """Whether each member's process can fill that member's output by itself."""
    return not isinstance(move, Reduction | ReductionByRank)


def _has_one_result(move: Move) -> bool:
    """Whether it is a reduction whose result is the same for all in a group that get one."""
    return isinstance(move, Reduction) and not move.scatter


def _is_read(move: Move, member: int) -> bool:
    """In a broadcast or a scatter, only the root's input is."""
    return not isinstance(move, Copying) or move.collective.gives(move.groups.locate(member)[1], move.root)


class Staging:
    """Buffers in the arena, for those of a collective's arrays that lie elsewhere."""

    def __init__(self, memory: NodeMemory, one_node: bool) -> None:
        self._memory = memory
        self._one_node = one_node
        self._buffers: list[tuple[np.ndarray, np.ndarray | None]] = []
        """Each with the output that it is to be copied to, if any."""

    def add(
        self,
        move: Move,
        member: int,
        source: np.ndarray,
        target: np.ndarray,
        source_at: Address | None,
        target_at: Address | None,
    ) -> tuple[Address, Address | None]:
        """Give addresses to an input and an output. A large output may get none: its owner then fills it."""
        if target_at is None and not self._is_fetched(move, target):
            staged, target_at = self._memory.empty(len(target), target.dtype)
            self._buffers.append((staged, target))
            target = staged
        if source_at is None and target_at and _has_one_result(move) and len(target) == len(source):
            target[:] = source  # An all-reduce can work in place.
            source_at = target_at
        if source_at is None:
            if not _is_read(move, member):
                return self._memory.nowhere, target_at
            staged, source_at = self._memory.empty(len(source), source.dtype)
            staged[:] = source
            self._buffers.append((staged, None))
        return source_at, target_at

    def copy_back(self) -> None:
        for staged, output in self._buffers:
            if output is not None:
                output[:] = staged

    def _is_fetched(self, move: Move, target: np.ndarray) -> bool:
        """Its owner can do its own copying if every input is in sight."""
        return self._one_node and target.nbytes >= FETCH_BYTES and _only_copies(move)
