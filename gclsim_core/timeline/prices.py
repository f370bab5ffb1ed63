"""What the simulator asks of a system, and of the descriptions of compute and communication."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

__all__ = [
    "BARRIER",
    "SIGNAL",
    "Communication",
    "FixedTime",
    "Hardware",
    "LinkPattern",
    "Members",
    "Price",
    "Stage",
    "Workable",
    "late_ranks",
]

Members = tuple[tuple[int, ...], ...]
"""The ranks of each group of a collective, or the (source, destination) pairs of a transfer."""


class LinkTable(Protocol):
    @property
    def rate(self) -> np.ndarray: ...

    def name(self, link: int) -> str: ...


class Hardware(Protocol):
    """The little that the simulator itself reads of a system."""

    @property
    def name(self) -> str: ...

    @property
    def links(self) -> LinkTable: ...

    @property
    def overlap(self) -> bool: ...

    @property
    def late(self) -> Mapping[int, float]: ...


def late_ranks(system: Hardware, devices_per_rank: int, ranks: int) -> dict[int, float]:
    """The seconds by which some of the first `ranks` ranks are late. Each is as late as its latest device."""
    late: dict[int, float] = {}
    for device, delay in system.late.items():
        if (rank := device // devices_per_rank) < ranks:
            late[rank] = max(delay, late.get(rank, 0.0))
    return late


@dataclass(frozen=True, eq=False)
class LinkPattern:
    """Some distinct link ids and the bytes on each. Stages that differ only in size can share one."""

    links: np.ndarray
    nbytes: np.ndarray
    message_bytes: float = math.inf
    """The bytes of one message from each step, added up.

    A link that carries k times as much has k messages on it at a time, and so gets k shares of a full link.
    """


class Stage(NamedTuple):
    """A stretch of a communication over which it loads its links evenly, with `scale` times `pattern`."""

    seconds: float
    pattern: LinkPattern | None = None
    scale: float = 1.0


@dataclass(eq=False, slots=True)  # It never changes, but a frozen class is three times slower to make.
class Price:
    """What a communication takes when it has the links to itself."""

    seconds: float
    stages: tuple[Stage, ...] = ()
    method: str = ""
    waits_for_late: bool = False
    """Whether a device that the system calls late starts its part of it late."""


class Communication(Protocol):
    """A frozen, hashable description of a collective or a transfer, which holds for any system."""

    @property
    def collective(self) -> str:
        """Its kind, such as "all_reduce" or "send"."""

    @property
    def nbytes(self) -> int:
        """One rank's input."""

    def price(self, system: Any, groups: Members) -> Price:
        """What it takes when all of `groups` start together."""


class Workable(Protocol):
    """A frozen, hashable description of compute whose time depends on the device."""

    def seconds_on(self, system: Any) -> float: ...


@dataclass(frozen=True)
class FixedTime:
    """A communication that takes the same time everywhere and loads no link, such as a barrier."""

    seconds: float = 0.0
    collective: str = "barrier"
    nbytes: int = 0

    def price(self, system: Any, groups: Members) -> Price:
        return Price(self.seconds)


BARRIER = FixedTime()
"""As a collective, it only has its members wait for each other."""

SIGNAL = FixedTime(0.0, "signal")
"""As a transfer, it only says that its sender has got so far. It takes no time and no stream."""
