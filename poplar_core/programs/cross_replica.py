"""Steps in which replicas exchange data."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING
from zlib import crc32

import numpy as np

from gclsim_core.ranks.protocol import Buffers, CollectiveOperation
from poplar_core.debug import Context, debug_name
from poplar_core.errors import ApplicationRuntimeError, GraphReplicationError
from poplar_core.programs.exchanges import IpuExchange, JointWork, OffTileTime
from poplar_core.programs.operands import check_copy
from poplar_core.programs.protocol import Cost, Program
from poplar_core.tensors.regions import same_values
from poplar_core.tensors.tensor import Tensor, as_tensor
from topology.copy_maps import CopyMap

if TYPE_CHECKING:
    from poplar_core.engine.replica import Replica
    from poplar_core.graph import Graph

__all__ = ["AssumeEqualAcrossReplicas", "CrossReplicaCopy"]


@dataclass(frozen=True)
class _Fetch:
    """Each replica's output is one other's input."""

    senders: tuple[int, ...]

    def sources(self, replica: int) -> tuple[int]:
        return (self.senders[replica],)

    def perform(self, inputs: Buffers, outputs: Buffers, share: int = 0, shares: int = 1) -> None:
        for output, sender in zip(outputs, self.senders, strict=True):
            if output is not None:
                source = inputs[sender]
                assert source is not None
                part = slice(len(output) * share // shares, len(output) * (share + 1) // shares)
                output[part] = source[part]


class CrossReplicaCopy(Program):
    """Copies `source` on each replica to `destination` on another. All are read before any is written.

    `replica_map` is {sender: receiver}. Each replica must send once and receive once, and none to itself.
    """

    is_collective = True

    def __init__(
        self,
        source: Tensor,
        destination: Tensor,
        replica_map: Mapping[int, int],
        debug_context: Context = None,
    ) -> None:
        check_copy(as_tensor(source, "CrossReplicaCopy"), as_tensor(destination, "CrossReplicaCopy"))
        if not isinstance(replica_map, Mapping) and np.shape(replica_map)[1:] != (2,):
            raise GraphReplicationError(f"CrossReplicaCopy needs {{sender: receiver}}, not {replica_map!r}")
        self.name = debug_name(debug_context, "CrossReplicaCopy")
        self._map = dict(replica_map)
        self.reads, self.writes = (source,), (destination,)
        if source.has_metadata():
            ours, theirs = source.get_metadata(), destination.get_metadata()
            if not (theirs.contains_constant() and same_values(ours, theirs)):
                self.reads, self.writes = (source, ours), (destination, theirs)
        self._operation = CollectiveOperation(self.name)
        self._joint: JointWork | None = None

    def _check(self, replicas: int) -> None:
        rule = f"each of the {replicas} replicas must send once and receive once, and none to itself"
        for role, named in (("send", list(self._map)), ("receive", list(self._map.values()))):
            for replica in named:
                if replica not in range(replicas):
                    raise GraphReplicationError(f"{self.name} names replica {replica!r}; {rule}")
            if idle := set(range(replicas)) - set(named):
                raise GraphReplicationError(f"in {self.name}, replica {min(idle)} does not {role}; {rule}")
        for sender, receiver in self._map.items():
            if sender == receiver:
                raise GraphReplicationError(f"in {self.name}, replica {sender} sends to itself; {rule}")

    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        senders, receivers = np.array(sorted(self._map.items()), np.int64).T
        return senders, receivers

    def lower(self, graph: Graph) -> Program:
        self._check(graph.replication_factor)
        _, receivers = self._pairs()
        lowered = copy.copy(self)
        lowered._joint = joint = self._exchange(graph)
        moves = (_Fetch(tuple(np.argsort(receivers).tolist())),) * len(self.reads)
        signature = f"{self.name} of {self.reads[0]} with map {crc32(receivers.tobytes()):08x}"
        lowered._operation = CollectiveOperation(signature, moves, joint.seconds)
        return lowered

    def _exchange(self, graph: Graph) -> JointWork:
        """It joins the IPUs that hold either tensor, in all the replicas."""
        source, replicas = self.reads[0], graph.replication_factor
        width, tiles = graph.target.num_ipus, graph.target.tiles_per_ipu
        routes, nbytes = np.zeros(1, np.int64), np.array([float(source.nbytes)])
        if width > 1 and source.size:
            start, end, lengths = graph.layout(source).transfers(graph.layout(self.writes[0]))
            routes, which = np.unique(start // tiles * width + end // tiles, return_inverse=True)
            nbytes = np.bincount(which, lengths * source.type.size)
        within = list(
            zip((routes // width).tolist(), (routes % width).tolist(), nbytes.tolist(), strict=True)
        )
        transfers = [
            (int(sender) * width + start_ipu, int(receiver) * width + end_ipu, size)
            for sender, receiver in sorted(self._map.items())
            for start_ipu, end_ipu, size in within
        ]
        exchange = IpuExchange(tuple(transfers), replicas, width)
        ipus = tuple(np.union1d(*divmod(routes, width)).tolist())
        groups = (tuple(replica * width + ipu for replica in range(replicas) for ipu in ipus),)
        phase = OffTileTime(self.name, exchange.price(graph.target.system, groups).seconds)
        return JointWork(self.name, exchange, ipus, (phase,), groups)

    def cost(self, graph: Graph) -> Cost:
        return Cost(joint=self._joint)

    def copy_maps(self, graph: Graph) -> Iterable[CopyMap]:
        replicas, ipus = graph.replication_factor, graph.target.num_ipus
        return [CopyMap("cross_replica_copy", "copy", self.name, *self._pairs(), replicas, ipus)]

    def run(self, replica: Replica) -> None:
        replica.collective(self._operation, self.reads, self.writes)


class AssumeEqualAcrossReplicas(Program):
    """Says that a tensor is the same on every replica.

    Poplar takes that on trust. Here it is checked against replica 0, which takes no simulated time.
    """

    is_collective = True

    def __init__(self, tensor: Tensor, debug_context: Context = None) -> None:
        self.name = debug_name(debug_context, "AssumeEqualAcrossReplicas")
        self.reads = (as_tensor(tensor, self.name),)

    def run(self, replica: Replica) -> None:
        (tensor,) = self.reads
        ours = np.frombuffer(replica.read(tensor).tobytes(), np.uint8)
        first = np.empty_like(ours)
        alone = np.arange(replica.count)[:, None]
        operation = CollectiveOperation(
            f"{self.name} of {tensor}", (_Fetch((0,) * replica.count),), groups=alone
        )
        replica.collective_on_arrays(operation, [ours], [first])
        if not np.array_equal(ours, first):
            raise ApplicationRuntimeError(f"{tensor} was assumed equal across replicas, but differs from 0's")
