"""What a rank is doing, in a form that can be sent to the supervisor."""

import os
from collections.abc import Mapping
from types import FrameType
from typing import NamedTuple

from gclsim_core.garbage import without_garbage_collection
from gclsim_core.ranks.communicator import Communicator

__all__ = ["DIED", "RETURNED", "RUNNING", "PendingCall", "RankStatus", "user_line"]

RUNNING = "running"
RETURNED = "returned"
DIED = "died"

_LIBRARIES = {"gcl", "gclsim", "gclsim_core", "poplar_core", "ray", "replicas", "threading", "torch"}


class PendingCall(NamedTuple):
    """A collective or a receive that has started and is not done."""

    communicator: Communicator
    sequence: int
    signature: str
    senders: tuple[int, ...] | None = None
    """The ranks that could satisfy a receive. None for a collective."""
    line: str | None = None
    """Given if the rank is blocked on this call: where in the user's code, or "" if that is unknown."""


class RankStatus(NamedTuple):
    state: str = RUNNING
    pending: tuple[PendingCall, ...] = ()
    started: Mapping[int, int] = {}
    """How many collectives it has started, by communicator's key."""
    sent: Mapping[int, int] = {}
    arrived: Mapping[int, int] = {}
    received: Mapping[int, int] = {}
    """Each counts messages, by the rank at the other end."""

    @property
    def blocked_on(self) -> PendingCall | None:
        return next((call for call in self.pending if call.line is not None), None)


def user_line(frame: FrameType | None) -> str:
    """The innermost line of a stack that is the user's own, such as "train.py:12"."""
    # In Python 3.11, reading f_back may collect garbage, and the stack's thread could unwind it meanwhile.
    with without_garbage_collection():
        while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
            frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
