"""One description of a call, for all of torch.distributed's forms of each collective."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from gcl.calls.options import method_from, serves
from gcl.collectives.declarations import Collective
from topology import System

__all__ = [
    "CallSettings",
    "GroupCall",
    "Mover",
    "Operand",
    "Pending",
    "elements_of",
    "takes_rows",
    "tensors_in",
]

Operand = Tensor | list[Tensor]
"""A whole tensor, or the piece for each member of the group."""

# A tensor of fewer elements is usually a loss or a count, which a wire format would only misreport.
_FEWEST_COMPRESSED = 16


class GroupCall(NamedTuple):
    """One member's part in a collective. Several operands of one type travel as one."""

    collective: Collective
    inputs: list[Operand]
    """Empty on a member of a scatter that is not the root."""
    outputs: list[Operand]
    """Empty on a member that gets nothing."""
    op: str | None = None
    """Of a reduction, by torch's name, such as "SUM"."""
    root: int = 0
    uneven: bool = False
    """Whether the members' pieces may differ in size."""

    @property
    def dtype(self) -> torch.dtype:
        first = (self.inputs or self.outputs)[0]
        return (first if isinstance(first, Tensor) else first[0]).dtype


class Pending(NamedTuple):
    """A call whose values are on their way."""

    finish: Callable[[], int | None]
    """Waits, and fills the outputs. For a receive, it returns the sender."""
    is_ready: Callable[[], bool] = lambda: True


class Mover(Protocol):
    """What moves one group's values, in a real run or a dry one. A call that has finished returns None."""

    def subgroup(self, ranks: tuple[int, ...], name: str) -> "Mover": ...
    def collective(self, call: GroupCall, blocking: bool) -> Pending | None: ...
    def barrier(self, blocking: bool) -> Pending | None: ...
    def send(self, tensor: Tensor, receiver: int, tag: int) -> None: ...
    def receive(self, tensor: Tensor, sender: int | None, tag: int) -> Pending: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class CallSettings:
    """What the user chose for all of a job's collectives."""

    system: System | str | None = None
    method: str | None = None
    wire: str | None = None

    def method_for(self, collective: Collective) -> str | None:
        """The method that the user chose, or None if there is none or it cannot do this collective."""
        return self.method if self.method and serves(self._method, collective) else None

    def wire_for(self, call: GroupCall) -> str | None:
        """The call's wire format. Only sums are compressed, so that parameters are still copied exactly."""
        if not (self.wire and call.op in ("SUM", "AVG") and call.dtype.is_floating_point):
            return None
        worth_it = call.dtype.itemsize > 1 and sum(map(elements_of, call.inputs)) >= _FEWEST_COMPRESSED
        return self.wire if worth_it else None

    @cached_property
    def _method(self) -> Any:
        return method_from(self.method)


def takes_rows(collective: Collective) -> bool:
    """Whether `comm` wants the input with a row for each member, as for a scatter or an all-to-all."""
    return not collective.reduces and (collective.scatters or collective.transposes)


def tensors_in(operands: list[Operand]) -> list[Tensor]:
    return [
        piece for operand in operands for piece in ([operand] if isinstance(operand, Tensor) else operand)
    ]


def elements_of(operand: Operand) -> int:
    return operand.numel() if isinstance(operand, Tensor) else sum(piece.numel() for piece in operand)
