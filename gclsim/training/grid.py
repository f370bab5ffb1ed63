"""Which device does what, and a layout's collectives as the timeline takes them."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from gcl.collectives.declarations import collective_named
from gcl.communications import CollectiveCall
from gcl.graph.ipu_collective import IpuCollective
from gcl.planning.planner import PLANNER
from gcl.prediction import sized_call
from gclsim.training.job import TrainingJob
from gclsim.training.kernels import RankAxis
from gclsim_core.timeline.prices import Members, Price, Stage
from gclsim_core.units import ceil_div
from topology import System

__all__ = ["CollectiveSeries", "DeviceGrid"]


@dataclass(frozen=True)
class DeviceGrid:
    """A rank is a device, and those of a tensor group are neighbours.

    On a POD each replica is a run of IPUs, as Poplar places it. Elsewhere each stage is, as in Megatron-LM.
    """

    job: TrainingJob
    tensor: int
    pipeline: int

    @cached_property
    def ranks(self) -> np.ndarray:
        """By [stage, replica, place in the tensor group]."""
        devices = np.arange(self.job.system.num_ipus)
        if self.job.on_ipus:
            return devices.reshape(-1, self.pipeline, self.tensor).swapaxes(0, 1)
        return devices.reshape(self.pipeline, -1, self.tensor)

    def groups(self, axis: RankAxis, stage: int) -> Members:
        ranks = self.ranks[stage]
        if axis.kind != "tensor":
            ranks = ranks.reshape(-1, axis.size, axis.stride * self.tensor).swapaxes(1, 2)
        return _members(ranks.reshape(-1, axis.size))

    def pairs(self, source: int, destination: int) -> Members:
        """Each device of one stage, with its opposite number in another."""
        return _members(np.column_stack([self.ranks[source].ravel(), self.ranks[destination].ravel()]))

    def replicas(self) -> Members:
        return _members(self.ranks.swapaxes(0, 1).reshape(-1, self.pipeline * self.tensor))

    def communication(self, axis: RankAxis, collective: str, nbytes: int) -> CollectiveCall:
        """On a POD, a collective between replicas goes as GCL takes it between replicas of that size."""
        between_replicas = self.job.on_ipus and axis.kind in ("data", "expert")
        width = self.tensor * self.pipeline if between_replicas else 1
        if collective_named(collective).sharded:  # Shards are padded to one size.
            grain = axis.size * self.job.item_bytes
            nbytes = ceil_div(nbytes, grain) * grain
        return _call(self.job, collective, nbytes, axis.size, width)

    def settled(self, axis: RankAxis, communication: CollectiveCall) -> CollectiveCall:
        """The call with the method that the first stage gets, if all stages lie alike.

        That saves choosing a method again for each stage.
        """
        system = self.job.system
        if self.job.on_ipus or self.pipeline == 1 or system.fit or system.slowed or system.failed_links:
            return communication
        timing = PLANNER.time(communication.placed(system, self.groups(axis, 0)))
        return communication.by(timing.algorithm) or communication


def _members(rows: np.ndarray) -> Members:
    return tuple(map(tuple, rows.tolist()))


@lru_cache(maxsize=4096)
def _call(job: TrainingJob, collective: str, nbytes: int, members: int, width: int) -> CollectiveCall:
    call = sized_call(
        collective, nbytes * width, job.dtype, system=job.system, ipus_per_replica=width, ranks=range(members)
    )
    described = IpuCollective(call, (1 / width,) * width) if width > 1 else CollectiveCall(call)
    return described if job.method is None else described.by(job.method) or described


@dataclass(frozen=True, eq=False)
class CollectiveSeries:
    """Blocking collectives among the same devices, as one operation. It takes the sum of their times."""

    calls: tuple[tuple[CollectiveCall, int], ...]
    """Each with its count."""
    collective: str = "collectives"

    @property
    def nbytes(self) -> int:
        return sum(call.nbytes * count for call, count in self.calls)

    def price(self, system: System, groups: Members) -> Price:
        prices = [(call.price(system, groups), count) for call, count in self.calls]
        stages = [
            Stage(seconds * count, pattern, scale * count)
            for price, count in prices
            for seconds, pattern, scale in price.stages
        ]
        longest, _ = max(prices, key=lambda paid: paid[0].seconds * paid[1])
        return Price(sum(price.seconds * count for price, count in prices), tuple(stages), longest.method)
