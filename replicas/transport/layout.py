"""What a process needs for its part in a collective: where the members are, and a way to reach them."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gclsim_core.ranks.communicator import Communicator
from replicas.transport.placement import ProcessPlacement
from replicas.transport.sockets import SocketMesh

__all__ = ["NOBODY", "Channel", "MemberLayout", "Received", "Steps"]

Received = tuple[Any, Sequence[np.ndarray]]
Steps = Generator[int, Received, Any]
"""A process's part. It yields the process whose next message it needs, and is sent that and its arrays."""
NOBODY = -1
"""A part that finds the members in disagreement waits for this. The supervisor then says who called what."""


@dataclass(frozen=True)
class MemberLayout:
    """Where a communicator's members are, as seen from one process."""

    process: int
    leader: int
    """The process of the first member on this node."""
    followers: list[int]
    """The other processes on this node that have members."""
    leaders: list[int]
    """The leader of each node. Nodes are numbered in the order of their first members."""
    process_of: tuple[int, ...]
    node_of: tuple[int, ...]
    """Both are by member."""

    @classmethod
    def of(cls, communicator: Communicator, placement: ProcessPlacement, process: int) -> "MemberLayout":
        process_of = tuple(placement.process_of[rank] for rank in communicator.ranks)
        by_node: dict[str, list[int]] = {}
        for each in dict.fromkeys(process_of):
            by_node.setdefault(placement.nodes[each], []).append(each)
        numbers = {name: number for number, name in enumerate(by_node)}
        node_of = tuple(numbers[placement.nodes[each]] for each in process_of)
        leader, *followers = by_node[placement.nodes[process]]
        leaders = [processes[0] for processes in by_node.values()]
        return cls(process, leader, followers, leaders, process_of, node_of)


class Channel(NamedTuple):
    """Sends messages that reach the same collective in other processes."""

    mesh: SocketMesh
    key: tuple[int, int]
    """The communicator's key, and the collective's place in its order."""

    def send(
        self, processes: Sequence[int], body: Any, arrays: Sequence[np.ndarray] = (), lent: bool = False
    ) -> None:
        self.mesh.send(processes, (self.key, body), arrays, lent)
