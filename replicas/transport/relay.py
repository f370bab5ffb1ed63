"""A large reduction in which each process adds its own inputs to partial sums that are handed round.

So no input has to be copied to shared memory first, and every process has a share of the work. Within a node
a partial sum is handed on by its address, and the next process adds to it where it lies.
"""

from collections.abc import Sequence

import numpy as np

from gcl.execution.reduction import Reduction
from gclsim_core.ranks.protocol import Buffers, Move
from gclsim_core.ranks.requests import CollectiveRequest
from replicas.shared_memory.node import Address, NodeMemory
from replicas.transport.layout import Channel, MemberLayout, Steps
from replicas.transport.partial_sums import Batches, PartialSums
from replicas.transport.reduction_plan import plan_relay

__all__ = ["Relay", "can_relay"]

LEAST_BYTES, LEAST_CHUNK_BYTES = 2**22, 2**18
"""Measured: with a smaller tensor, or smaller chunks, the rounds cost more than the copies that they save."""


def can_relay(move: Move, layout: MemberLayout) -> bool:
    """Every process of a collective comes to the same answer."""
    if not isinstance(move, Reduction) or move.reads_whole_tensors:
        return False
    itemsize = move.arithmetic.dtype.itemsize
    if move.chunking.elements * itemsize < LEAST_BYTES or move.chunking.chunk * itemsize < LEAST_CHUNK_BYTES:
        return False
    return plan_relay(move, layout.process_of, layout.node_of, layout.process) is not None


class Relay:
    """One process's part. It lends the others its arrays, so keep it until every process has finished."""

    def __init__(
        self, requests: list[CollectiveRequest], layout: MemberLayout, channel: Channel, memory: NodeMemory
    ) -> None:
        self._requests, self._layout, self._channel, self._memory = requests, layout, channel, memory
        self._shared: dict[int, tuple[np.ndarray, Address]] = {}
        """The values that have passed through shared memory here, by their id."""

    def run(self, moves: Sequence[Move]) -> Steps:
        for index, move in enumerate(moves):
            assert isinstance(move, Reduction)
            inputs: list[np.ndarray | None] = [None] * len(self._layout.process_of)
            outputs = inputs.copy()
            for request in self._requests:
                inputs[request.member] = request.inputs[index]
                outputs[request.member] = request.outputs[index]
            yield from self._reduce(move, inputs, outputs)

    def _reduce(self, move: Reduction, inputs: Buffers, outputs: Buffers) -> Steps:
        layout = self._layout
        plan = plan_relay(move, layout.process_of, layout.node_of, layout.process)
        assert plan
        sums = PartialSums(move, plan, inputs, self._allocate)
        for turn in plan.rounds:
            for process, arrays in sums.work(turn).items():
                self._hand_on(process, arrays)
            batches: Batches = {}
            for process in turn.receives:
                addresses, received = yield process
                batches[process] = [
                    *received,
                    *(self._view(each, move.arithmetic.working) for each in addresses),
                ]
            sums.receive(turn, batches)
        addresses = yield from self._pool({index: self._share(each) for index, each in sums.results.items()})
        dtype = move.arithmetic.dtype
        sums.deliver({index: self._memory.view(each, dtype) for index, each in addresses.items()}, outputs)

    def _pool(self, addresses: dict[int, Address]) -> Steps:
        """Return the addresses of the finished chunks that any process on this node has."""
        layout = self._layout
        if layout.process != layout.leader:
            self._channel.send([layout.leader], addresses)
            pooled, _ = yield layout.leader
            return pooled
        for follower in layout.followers:
            theirs, _ = yield follower
            addresses |= theirs
        self._channel.send(layout.followers, addresses)
        return addresses

    def _hand_on(self, process: int, arrays: list[np.ndarray]) -> None:
        if process in self._memory:
            self._channel.send([process], [self._share(each) for each in arrays])
        else:
            self._channel.send([process], [], arrays, lent=True)

    def _share(self, value: np.ndarray) -> Address:
        """An address for a value, or for a copy of it, to which the neighbours may add."""
        if id(value) in self._shared:
            return self._shared[id(value)][1]
        if value.flags.writeable and (address := self._memory.address(value)):
            self._shared[id(value)] = value, address
            return address
        copy = self._allocate(len(value), value.dtype)
        copy[:] = value
        return self._share(copy)

    def _allocate(self, count: int, dtype: np.dtype) -> np.ndarray:
        value, address = self._memory.empty(count, dtype)
        self._shared[id(value)] = value, address
        return value

    def _view(self, address: Address, dtype: np.dtype) -> np.ndarray:
        value = self._memory.view(address, dtype)
        self._shared[id(value)] = value, address
        return value
