"""Replicas placed on a system, and which of them can reach which."""

import os
from dataclasses import dataclass
from typing import Self

import numpy as np

import topology
from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from topology import System

__all__ = ["Placement", "SystemLike"]

SystemLike = System | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Placement:
    """Replica r has the `ipus_per_replica` IPUs from r * ipus_per_replica on."""

    system: System
    replicas: int
    ipus_per_replica: int = 1

    @classmethod
    def of(cls, system: SystemLike, replicas: int | None, ipus_per_replica: int = 1) -> Self:
        """With no `replicas`, the whole system is used. With no system, the smallest POD that fits."""
        width = whole_number("ipus_per_replica", ipus_per_replica)
        if replicas is None:
            if system is None:
                raise InputError("give a system, a number of replicas, or both")
            found = topology.system(system)
            return cls(found, max(found.num_ipus // width, 1), width)
        count = whole_number("the number of replicas", replicas)
        found = topology.smallest_pod(count * width) if system is None else topology.system(system)
        return cls(found, count, width)

    def __post_init__(self) -> None:
        system, width = self.system, self.ipus_per_replica
        if system.ladder and system.ladder.racks > 1 and system.ladder.domain_size % width:
            raise InputError(
                f"replicas of {width} IPUs do not fill the {system.ladder.domain_size}-IPU racks of "
                f"{system.name}; use a power of two up to {system.ladder.domain_size}"
            )
        if system.ladder and width & (width - 1):
            raise InputError(f"a replica on a POD has 1, 2, 4, 8, 16 ... IPUs, not {width}")
        word, room = system.device.word, system.num_ipus
        if width > room:
            raise InputError(f"a replica of {width} {word}s does not fit {system.name}, which has {room}")
        if self.replicas * width > room:
            raise InputError(
                f"{self.replicas} replicas need {self.replicas * width} {word}s but {system.name} has "
                f"{room}; use at most {room // width} replicas, or a larger system"
            )

    @property
    def per_rack(self) -> int:
        """The replicas that one IPU-Link domain has room for."""
        ladder = self.system.ladder
        return (ladder.domain_size if ladder else self.system.num_ipus) // self.ipus_per_replica

    def ipus(self, replicas: np.ndarray) -> np.ndarray:
        """All the IPUs of each of these replicas, in turn."""
        if self.ipus_per_replica == 1:
            return replicas
        return (replicas[:, None] * self.ipus_per_replica + np.arange(self.ipus_per_replica)).ravel()

    def next_hop(self, senders: np.ndarray, receivers: np.ndarray) -> np.ndarray:
        """Each receiver if it is within its sender's reach, and otherwise a replica on the way to it."""
        return self.system.next_hop(senders, receivers, self.replicas, self.ipus_per_replica)
