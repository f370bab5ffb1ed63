"""Flags that go together, as dataclasses that `takes` fills in. Each field is named after its flag."""

import re
from dataclasses import dataclass
from typing import Any

import gcl.analysis
import topology
from gcl.calls.options import ENVIRONMENT, OPTIONS
from gclsim.cli.flags import DEFAULT_SYSTEM
from gclsim.cli.paths import declare_inputs
from gclsim_core.errors import InputError
from poplar_core.options import given_options
from topology import System

__all__ = ["BackendFlags", "CollectiveFlags", "PlacementFlags", "SizeFlags", "SystemFlags", "WhatIfFlags"]


@dataclass(frozen=True)
class WhatIfFlags:
    """Changes to a system's parameters, links and devices."""

    parameters: dict[str, str]
    slow_links: tuple[tuple[str, str, float], ...]
    failed_links: tuple[tuple[str, str], ...]
    late: tuple[tuple[str, str], ...]

    def applied_to(self, system: System) -> System:
        if self.parameters:
            values = {key.lower().replace("-", "_"): value for key, value in self.parameters.items()}
            system = system.with_parameters(**values)
        for slow in self.slow_links:
            system = system.with_slow_link(*slow)
        for failed in self.failed_links:
            system = system.with_failed_link(*failed)
        for late in self.late:
            system = system.with_late(*late)
        declare_inputs(system.default_method, given_as=f"the default method of {system.name}")
        return system


@dataclass(frozen=True)
class SystemFlags(WhatIfFlags):
    """The what-ifs, and a new size for a cluster."""

    nodes: int | None

    def applied_to(self, system: System) -> System:
        return super().applied_to(system if self.nodes is None else system.with_nodes(self.nodes))

    def system(self, name: str | None, devices: int | None = None) -> System:
        """With no name, it is the smallest POD that has so many `devices`, or else the default system."""
        if name is None and devices:
            return self.applied_to(topology.smallest_pod(devices))
        return self.applied_to(topology.system(DEFAULT_SYSTEM if name is None else name))


@dataclass(frozen=True)
class PlacementFlags(SystemFlags):
    """How replicas lie on a system."""

    replicas: int | None
    ipus_per_replica: int

    def system_for_replicas(self, name: str | None, rows: int | None = None) -> System:
        """With no name, it is the smallest POD for --replicas, or else for the `rows` of the user's data."""
        replicas = self.replicas or rows or 0
        # A count below 1 is left for the call to refuse, in its own words.
        return self.system(name, max(replicas, 0) * max(self.ipus_per_replica, 0))

    def keywords(self) -> dict[str, Any]:
        return {"replicas": self.replicas, "ipus_per_replica": self.ipus_per_replica}


@dataclass(frozen=True)
class CollectiveFlags:
    """What a collective does to its data."""

    dtype: str | None
    op: str
    group: str | None
    root: int
    wire: str | None
    options: dict[str, str]

    def type_name(self) -> str:
        return self.dtype or ("bool" if self.op.lower().startswith("logical") else "float32")

    def keywords(self) -> dict[str, Any]:
        """The flags as `gcl.predict` takes them, without `dtype`: real data has a type of its own."""
        environment = given_options(OPTIONS, None, owner="GCL", environment=ENVIRONMENT)
        declare_inputs(environment.get("method", ""), given_as=ENVIRONMENT)
        return {name: value for name, value in vars(self).items() if name != "dtype"}


@dataclass(frozen=True)
class SizeFlags:
    """A list of sizes, or a range as nccl-tests takes it."""

    size: str | None
    least: str | None
    most: str | None
    factor: float | None
    increment: str | None

    def listed(self, least: str, most: str, factor: float) -> list[int]:
        """The sizes in bytes. The arguments are the command's own default range."""
        if self.size is not None:
            if any(each is not None for each in (self.least, self.most, self.factor, self.increment)):
                raise InputError("give --size, or a range with -b, -e, -f and -i, but not both")
            if re.search(r"\d,0\d|^\d{1,3}(,\d{3})+$", self.size):
                raise InputError(
                    f"--size {self.size} could be one size or several; write 1000000, or a list as 100B,200B"
                )
            return [topology.parse_size(size) for size in self.size.split(",")]
        first, last = (topology.parse_size(size) for size in (self.least or least, self.most or most))
        if self.least is None:  # A default end gives way to the end that was asked for.
            first = min(first, last)
        if self.most is None:
            last = max(first, last)
        if self.factor is None and self.increment is None:
            return gcl.analysis.sizes_between(first, last, factor)
        return gcl.analysis.sizes_between(first, last, self.factor, self.increment)


@dataclass(frozen=True)
class BackendFlags:
    """Where the replicas run."""

    backend: str
    address: str | None
    actors: int | None
