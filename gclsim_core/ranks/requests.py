"""Calls that a rank has started and that may not have finished: MPI's requests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from queue import SimpleQueue

    from gclsim_core.ranks.communicator import Communicator
    from gclsim_core.ranks.protocol import CollectiveOperation

__all__ = ["CollectiveRequest", "ReceiveRequest", "Request", "SentMessage"]


class Request:
    """A call of one rank. A send is a plain `Request`, since it is done as soon as it starts."""

    rank: int
    communicator: Communicator
    sequence: int
    """Counts the rank's collectives on this communicator, or else its receives."""
    done = False
    """Whether its values have arrived."""
    start: float | None = None
    """In simulated time, once it is done. None for one that takes no part in simulated time."""
    seconds = 0.0
    computed_before: float | None = None
    """The rank's seconds of compute when it started this. None if the rank is not busy with it."""
    on_done: Callable[[], None] | None = None
    """Called just before it is done, or when the run fails, by whichever thread finds that out."""
    wakeup: SimpleQueue[list[Request]] | None = None
    """What the rank sleeps on. It gives the other requests whose ranks are still to be woken."""


class CollectiveRequest(Request):
    """One member's call of a collective. `arrival` is the simulated time at which it made it."""

    operation: CollectiveOperation | None = None
    """None while it depends on the outcome of the request before."""
    inputs: Sequence[np.ndarray] = ()
    outputs: Sequence[np.ndarray] = ()
    """A flat, contiguous array per move. Only in an all-reduce or a broadcast may it be the input."""
    note: Any = None
    """A small value for the other members. Either all of them give one or none does."""
    notes: Sequence[Any] | None = None
    """Every member's, once it is done."""
    passed = False
    """Whether the rank's clock has gone past it."""

    def __init__(
        self,
        rank: int,
        communicator: Communicator,
        member: int,
        sequence: int,
        arrival: float,
        computed: float,
    ) -> None:
        self.rank = rank
        self.communicator = communicator
        self.member = member
        self.sequence = sequence
        self.arrival = arrival
        self.computed_before = computed

    @property
    def signature(self) -> str | None:
        return self.operation.signature if self.operation else None


class ReceiveRequest(Request):
    """A `recv`, with its message once that has come."""

    message: SentMessage | None = None

    def __init__(
        self, rank: int, communicator: Communicator, sequence: int, source: int | None, tag: int
    ) -> None:
        self.rank = rank
        self.communicator = communicator
        self.sequence = sequence
        self.source = source
        """A rank of the job, or None for any member."""
        self.tag = tag

    @property
    def signature(self) -> str:
        source = "any" if self.source is None else self.communicator.member_of[self.source]
        return f"recv(from={source}, tag={self.tag})" if self.tag else f"recv(from={source})"


@dataclass
class SentMessage:
    """What one `send` carries."""

    source: int
    destination: int
    channel: tuple[int, int]
    """The communicator's key and the tag."""
    start: float
    seconds: float
    data: np.ndarray
    release: Callable[[], None] | None = None
    """Given if `data` is only lent by its sender. The receiver copies it, and then calls this."""
