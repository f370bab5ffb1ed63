"""A collective as one step of a Poplar program, however many steps its schedule has."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gcl.calls.call import Call
from gcl.calls.operands import works_in_place
from gcl.collectives.declarations import ALL_GATHER, BROADCAST
from gcl.execution.copies import Copying
from gcl.graph.ipu_collective import IpuCollective
from gcl.graph.preparing import phases_of, prepare_both, rounding_key, rounds_to_narrow, stochastic
from gcl.groups.comm_group import CommGroup
from gcl.timing.timing import Timing
from gclsim_core.ranks.protocol import CollectiveOperation
from poplar_core import Graph, QuarterMetadata, Tensor
from poplar_core.errors import TensorMetadataError
from poplar_core.programs.exchanges import JointWork
from poplar_core.programs.protocol import Cost, Program
from topology.copy_maps import CopyMap

if TYPE_CHECKING:
    from poplar_core.engine.replica import Replica

__all__ = ["CollectiveStep"]

Shares = tuple[float, ...]
"""The fraction of some tensors' bytes on each IPU of a replica."""


class CollectiveStep(Program):
    is_collective = True

    def __init__(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor], name: str) -> None:
        self.name = name
        self.reads, self.writes = tuple(inputs), tuple(outputs)
        self._call = call
        prepared = prepare_both(call, [(each.shape, each) for each in inputs])
        self.timing = prepared[True].timing
        self._operations = {nanoo: each.operation for nanoo, each in prepared.items()}
        self._rounds = rounds_to_narrow(self.timing.call)
        # The inputs in FP8, which Poplar calls quarter, each with its output.
        self._quarters = [pair for pair in zip(inputs, outputs, strict=True) if pair[0].has_metadata()]

    def lower(self, graph: Graph) -> Program:
        """Each IPU sends its own part of the tensors, so the time depends on their final mapping."""
        lowered = copy.copy(self)
        shares = _shares(graph, self.reads)
        key = "collective", self.name, self.timing, shares
        lowered.timing, lowered._operations = graph.cached(key, lambda: self._as_mapped(graph, shares))
        return lowered

    def _as_mapped(self, graph: Graph, shares: Shares) -> tuple[Timing, dict[bool, CollectiveOperation]]:
        """The timing and the operations, with these shares of the bytes on the IPUs of a replica."""
        system = graph.target.system
        collective = IpuCollective(self.timing.call, shares)
        timing = collective.timing(system, collective.groups)
        delays: dict[int, float] = {}
        for ipu, delay in system.late.items():
            replica, place = divmod(ipu, len(shares))
            if timing.steps and replica < graph.replication_factor and shares[place]:
                delays[replica] = max(delay, delays.get(replica, 0.0))
        operations = {
            nanoo: replace(
                each,
                signature=f"{self.name}: {each.signature}",
                seconds=timing.busy_seconds,
                delays=tuple(delays.items()),
            )
            for nanoo, each in self._operations.items()
        }
        return timing, operations

    def cost(self, graph: Graph) -> Cost:
        shares = _shares(graph, self.reads), _shares(graph, self.writes)
        return graph.cached(
            ("collective", self.name, self.timing, *shares), lambda: self._cost(graph, *shares)
        )

    def _cost(self, graph: Graph, shares: Shares, result_shares: Shares) -> Cost:
        timing, tiles = self.timing, graph.target.tiles_per_ipu
        in_flight = timing.costs.sent.max(initial=0) * timing.chunk_bytes
        # A buffer to receive in, and one to send from unless the input's own layout serves.
        buffers = 1 if self._call.settings.optimised_layout else 2
        on_each_ipu = buffers * in_flight * np.array(shares)
        collective = IpuCollective(timing.call, shares)
        phases = phases_of(self.name, timing)
        # Results that lie on their inputs' IPUs leave the IPUs of a replica free of each other.
        results_stay = np.allclose(shares, result_shares)
        return Cost(
            temporary_bytes=np.repeat(np.ceil(on_each_ipu / tiles), tiles),
            fetched=np.zeros((len(shares),) * 2) if results_stay else None,
            joint=JointWork(self.name, collective, collective.ipus, phases, collective.groups),
        )

    def copy_maps(self, graph: Graph) -> Iterable[CopyMap]:
        return self.timing.plan.copy_maps()

    def run(self, replica: Replica) -> None:
        operation = self._operations[replica.nanoo]
        if self._rounds and (key := rounding_key(replica)) is not None:
            operation = self._stochastic(operation, replica, key)
        replica.collective(operation, self.reads, self.writes, in_place=works_in_place(self._call))
        if self._quarters:
            self._pass_metadata(replica)

    def _stochastic(self, operation: CollectiveOperation, replica: Replica, key: int) -> CollectiveOperation:
        """Any replica may do any part of the work, so all must draw from one seed. They take replica 0's."""
        own = np.array([key], np.uint64)
        shared = np.empty_like(own)
        replica.collective_on_arrays(self._seed_operation, [own], [shared])
        moves = tuple(stochastic(move, int(shared[0])) for move in operation.moves)
        return replace(operation, moves=moves)

    @cached_property
    def _seed_operation(self) -> CollectiveOperation:
        """Broadcasts the seed. The simulated program has no such step, so in its time nobody waits."""
        everyone = CommGroup.of(None).over(self._call.groups.replicas)
        name = f"{self.name}: the seed of stochastic rounding"
        return CollectiveOperation(name, (Copying(everyone, BROADCAST),), groups=everyone.members.T)

    @cached_property
    def _metadata_operation(self) -> CollectiveOperation:
        groups = self._call.groups
        gather = Copying(groups, ALL_GATHER)
        return CollectiveOperation(f"{self.name}: FP8 metadata", (gather,), groups=groups.members)

    def _pass_metadata(self, replica: Replica) -> None:
        """An FP8 tensor has one format and scale, so all that are joined into one must agree on them."""
        call, groups = self._call, self._call.groups
        ours = np.array([replica.metadata(source).get_binary() for source, _ in self._quarters], np.uint8)
        theirs = np.empty((groups.size, len(ours)), np.uint8)
        if call.collective.reduces:  # Only LOCAL, which keeps its own.
            theirs[:] = ours
        else:
            replica.collective_on_arrays(self._metadata_operation, [ours], [theirs.ravel()])
        for (source, destination), codes in zip(self._quarters, theirs.T.tolist(), strict=True):
            found = [QuarterMetadata.from_binary(code) for code in dict.fromkeys(codes)]
            if len(found) > 1 and not call.collective.rooted:
                raise TensorMetadataError(
                    f"{self.name} cannot join {source} from replicas whose metadata differ: "
                    f"{found[0]} and {found[1]}; cast them to one format and scale first"
                )
            replica.set_metadata(destination, QuarterMetadata.from_binary(codes[call.root]))


def _shares(graph: Graph, tensors: Sequence[Tensor]) -> Shares:
    """How these tensors are spread over the IPUs. If they are empty, all IPUs count alike."""
    ipus = graph.target.num_ipus
    if ipus == 1:
        return (1.0,)
    by_tensor = [graph.tile_elements(each).reshape(ipus, -1).sum(axis=1) * each.type.size for each in tensors]
    held = np.sum(by_tensor, axis=0)
    return tuple((held / held.sum()).tolist()) if held.any() else (1 / ipus,) * ipus
