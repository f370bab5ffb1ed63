"""One collective between processes. Each process's part is a generator, so that many can be under way.

On each node, the process of the communicator's first member leads. The others tell it what they called and
where their arrays lie in shared memory. It moves the data, with a follower's help on each spare core, and
tells them when that is done. So most of them sleep only once. Between nodes, only the leaders talk.

A large reduction is relayed instead (see relay.py), unless all of its arrays are in shared memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gclsim_core.ranks.protocol import CollectiveOperation, Move
from gclsim_core.ranks.requests import CollectiveRequest
from replicas.shared_memory.node import Address, NodeMemory
from replicas.shared_memory.staging import Staging
from replicas.transport.between_nodes import Rounds, exchange_between_nodes, rounds_between_nodes
from replicas.transport.layout import NOBODY, Channel, MemberLayout, Steps
from replicas.transport.relay import Relay, can_relay
from replicas.transport.sockets import SocketMesh

__all__ = ["CollectiveTask", "ProcessTools"]

_SHARE_BYTES = 2**20  # With less than this to read and write, waking a follower costs more than it saves.
_RECENT_TABLES = 256
_RELAY = "relay"  # A follower's job is this, or else a share of a table.

Arrival = tuple[int, float, Any]
"""A member, when it started the call in simulated time, and its note."""
Row = tuple[int, int, Address, Address | None]
"""A member, a move's index, and the addresses of its input and its output."""
Table = tuple[Row, ...]
Column = list[np.ndarray | None]


class _Buffers(NamedTuple):
    """A table's arrays, as this process sees them."""

    columns: list[tuple[Move, Column, Column]]
    """Each move, with its inputs and outputs by member."""
    nbytes: int
    private: bool
    """Whether some output has no address. Only a move that just copies leaves one so."""


@dataclass(frozen=True)
class ProcessTools:
    """What a process gives each of its collectives to work with."""

    memory: NodeMemory
    mesh: SocketMesh
    cores: int
    recent: dict[tuple[CollectiveOperation, Table], _Buffers]
    """A loop's calls use the same addresses time after time."""


class CollectiveTask:
    """One process's part. `lead` and `follow` each return the members' start times and their notes."""

    def __init__(self, requests: list[CollectiveRequest], layout: MemberLayout, tools: ProcessTools) -> None:
        first = requests[0]
        operation = first.operation
        assert operation
        self.requests = requests
        self.channel = Channel(tools.mesh, (first.communicator.key, first.sequence))
        self._operation, self._layout, self._tools = operation, layout, tools
        self._staging: Staging | None = None
        self._arrivals: list[Arrival] = [(each.member, each.arrival, each.note) for each in requests]
        self._table = self._locate_arrays()

    def follow(self) -> Steps:
        leader = self._layout.leader
        self.channel.send((leader,), (self._operation.signature, self._arrivals, self._table))
        (job, outcome), _ = yield leader
        if job:
            if job == _RELAY:
                relay = Relay(self.requests, self._layout, self.channel, self._tools.memory)
                yield from relay.run(self._operation.moves)
            else:
                self._work(*job)
            self.channel.send((leader,), None)
            (_, outcome), _ = yield leader
        if self._staging:
            self._staging.copy_back()
        return outcome

    def lead(self) -> Steps:
        operation, followers = self._operation, self._layout.followers
        arrivals, table = self._arrivals, self._table
        for follower in followers:
            (signature, their_arrivals, their_table), _ = yield follower
            if signature != operation.signature:
                yield NOBODY
            arrivals += their_arrivals
            table = None if table is None or their_table is None else table + their_table
        several_nodes = len(self._layout.leaders) > 1
        if several_nodes and self._can_relay():
            # If one node needs a relay, all take part. This round also checks that their calls agree.
            needs_relay = yield from self._exchange([table is None])
            table = None if any(needs_relay) else table
        if table is None:
            arrivals += yield from self._lead_relay(arrivals)
        elif several_nodes:
            arrivals += yield from self._exchange(arrivals, self._rounds_between_nodes(table))
        elif (buffers := self._buffers(table)).private:
            yield from self._share_out(table, followers)
        elif buffers.nbytes >= 2 * _SHARE_BYTES:
            shares = min(self._tools.cores, buffers.nbytes // _SHARE_BYTES)
            yield from self._share_out(table, followers[: shares - 1])
        else:
            for move, sources, targets in buffers.columns:
                move.perform(sources, targets)
        _, times, notes = zip(*sorted(arrivals), strict=True)
        outcome = operation.start_times(times), None if notes[0] is None else notes
        self.channel.send(followers, (None, outcome))
        if self._staging:
            self._staging.copy_back()
        return outcome

    def _locate_arrays(self) -> Table | None:
        """Where this process's arrays are in shared memory, once they are there. None asks for a relay."""
        address = self._tools.memory.address
        rows: list[Row] = []
        for request in self.requests:
            for index, source in enumerate(request.inputs):
                target = request.outputs[index]
                target_at = address(target)
                source_at = target_at if source is target else address(source)
                if not (source_at and target_at):
                    if self._staging is None:
                        if self._can_relay():
                            return None
                        one_node = len(self._layout.leaders) == 1
                        self._staging = Staging(self._tools.memory, one_node)
                    move = self._operation.moves[index]
                    source_at, target_at = self._staging.add(
                        move, request.member, source, target, source_at, target_at
                    )
                rows.append((request.member, index, source_at, target_at))
        return tuple(rows)

    def _can_relay(self) -> bool:
        moves = self._operation.moves
        return bool(moves) and all(can_relay(move, self._layout) for move in moves)

    def _lead_relay(self, arrivals: list[Arrival]) -> Steps:
        """Return the other nodes' arrivals. They come last, when everything that was lent has been read."""
        followers = self._layout.followers
        self.channel.send(followers, (_RELAY, None))
        relay = Relay(self.requests, self._layout, self.channel, self._tools.memory)
        yield from relay.run(self._operation.moves)
        yield from _wait_for(followers)
        return (yield from self._exchange(arrivals))

    def _share_out(self, table: Table, helpers: list[int]) -> Steps:
        shares = len(helpers) + 1
        for share, helper in enumerate(helpers, 1):
            self.channel.send((helper,), ((table, share, shares), None))
        self._work(table, 0, shares)
        yield from _wait_for(helpers)

    def _work(self, table: Table, share: int, shares: int) -> None:
        """Do this process's share. If some outputs are private, that is to fill its own members'."""
        buffers = self._buffers(table)
        for index, (move, sources, targets) in enumerate(buffers.columns):
            if buffers.private:
                own: Column = [None] * len(targets)
                for request in self.requests:
                    shared = targets[request.member]
                    own[request.member] = request.outputs[index] if shared is None else shared
                move.perform(sources, own)
            else:
                move.perform(sources, targets, share, shares)

    def _exchange(self, news: list[Any], moves: Sequence[Rounds] = ()) -> Steps:
        return exchange_between_nodes(self.channel, self._layout, self._operation.signature, news, moves)

    def _rounds_between_nodes(self, table: Table) -> list[Rounds]:
        layout, allocate = self._layout, self._tools.memory.arena.empty
        here = layout.leaders.index(layout.leader)
        return [
            rounds_between_nodes(move, sources, targets, layout.node_of, here, allocate)
            for move, sources, targets in self._buffers(table).columns
        ]

    def _buffers(self, table: Table) -> _Buffers:
        recent = self._tools.recent
        if buffers := recent.get((self._operation, table)):
            return buffers
        size, view = len(self._layout.node_of), self._tools.memory.view
        columns: list[Any] = [(move, [None] * size, [None] * size) for move in self._operation.moves]
        for member, index, source, target in table:
            _, sources, targets = columns[index]
            dtype = self.requests[0].inputs[index].dtype
            sources[member] = view(source, dtype)
            targets[member] = target and view(target, dtype)
        nbytes = sum(
            array.nbytes
            for _, sources, targets in columns
            for array in sources + targets
            if array is not None
        )
        private = any(target is None for _, _, _, target in table)
        if len(recent) >= _RECENT_TABLES:
            recent.clear()
        buffers = recent[self._operation, table] = _Buffers(columns, nbytes, private)
        return buffers


def _wait_for(processes: list[int]) -> Steps:
    """Until each has said that its job is done."""
    for process in processes:
        _ = yield process
