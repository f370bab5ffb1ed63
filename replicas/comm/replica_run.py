"""What all of one replica's communicators share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gcl.groups.placement import Placement, SystemLike
from gclsim_core.limits import check_limit
from gclsim_core.ranks.context import RankContext
from replicas.comm.record import RankRecord, RecordKeeper
from replicas.shared_memory.budget import check_memory, total_memory
from topology import System

if TYPE_CHECKING:
    from replicas.comm.work import Work

__all__ = ["MAX_REPLICAS", "ReplicaRun", "fit_replicas"]

MAX_REPLICAS = 4096
"""Each has a thread."""
_LARGE_BYTES = 2**28  # on one machine: anything smaller fits


def fit_replicas(system: SystemLike, replicas: int | None, ipus_per_replica: int) -> tuple[System, int]:
    """A job's system and size. What gcl would refuse at its first collective is refused now."""
    placement = Placement.of(system, replicas, ipus_per_replica)
    advice = "`gclsim predict` times any number without data"
    check_limit(placement.replicas, MAX_REPLICAS, "replicas", advice)
    return placement.system, placement.replicas


class ReplicaRun:
    """One replica during one run: its rank, its record, and the work that it has yet to wait for."""

    def __init__(
        self, context: RankContext, system: System, ipus_per_replica: int = 1, ranks_per_node: int = 1
    ) -> None:
        self.context, self.system, self.ipus_per_replica = context, system, ipus_per_replica
        context.overlap = system.overlap
        self.keeper = RecordKeeper()
        self.unawaited: dict[Work, None] = {}
        """In the order in which they were started."""
        self.on_close: Callable[[], None] = lambda: None
        self._ranks_per_node = ranks_per_node

    @property
    def record(self) -> RankRecord:
        return self.keeper.record(self.ipus_per_replica)

    def wait_for_all(self) -> None:
        for work in list(self.unawaited):
            work.wait()

    def check_room(self, nbytes: int, what: str) -> None:
        """Refuse to take `nbytes` if the node could not give each of its replicas as much."""
        ranks = self._ranks_per_node
        if nbytes * ranks > _LARGE_BYTES:
            check_memory(nbytes * ranks, f"{what} on {ranks} replicas", total_memory())
