"""What collectives and messages give in a dry run.

Floats come out hollow. Integers that have values keep some, since libraries send shapes and objects that way.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from gclsim.torch.backend.calls import GroupCall, Operand, Pending, tensors_in
from gclsim.torch.backend.operands import BITWISE, fill, flattened, integer_mean, is_integral
from gclsim.torch.dry.marks import is_hollow, make_hollow
from gclsim.torch.dry.unknowns import ValueNeeded

__all__ = ["DryMover", "ValueExchange"]

_REDUCTIONS = {"SUM": np.add, "PRODUCT": np.multiply, "MIN": np.minimum, "MAX": np.maximum, **BITWISE}


class ValueExchange(Protocol):
    """How the ranks of a dry run pass small values to each other, by way of the driver."""

    def post(self, key: Hashable, value: Any) -> None: ...

    def need(self, ranks: tuple[int, ...]) -> None:
        """Have these ranks run, since no other can stand for them."""

    def fetch(self, rank: int, key: Hashable) -> Any:
        """Wait for what that rank posts under `key`. The rank is started if it is not running."""


class DryMover:
    """The `Mover` of a dry run. `all_run` says whether every rank of the job has a process."""

    def __init__(
        self, rank: int, ranks: tuple[int, ...], exchange: ValueExchange, all_run: bool, name: str = ""
    ) -> None:
        self._rank = rank
        self._ranks = ranks
        self._member = ranks.index(rank)
        self._exchange = exchange
        self._all_run = all_run
        self._name = name
        self._turns: Counter[Hashable] = Counter()

    def subgroup(self, ranks: tuple[int, ...], name: str) -> "DryMover":
        return DryMover(self._rank, ranks, self._exchange, self._all_run, name)

    def close(self) -> None:
        pass

    def barrier(self, blocking: bool) -> None:
        pass

    def send(self, tensor: Tensor, receiver: int, tag: int) -> None:
        self._exchange.need((self._ranks[receiver],))
        self._exchange.post(self._next_key(self._member, receiver, tag), _values_of([tensor]))

    def receive(self, tensor: Tensor, sender: int | None, tag: int) -> Pending:
        if sender is None:
            raise ValueNeeded.at("the sender of the message")
        key = self._next_key(sender, self._member, tag)

        def finish() -> int:
            _deliver([tensor], self._exchange.fetch(self._ranks[sender], key))
            return sender

        return Pending(finish)

    def collective(self, call: GroupCall, blocking: bool) -> Pending | None:
        collective, key = call.collective, self._next_key()
        sizes = {piece.numel() for piece in tensors_in(call.inputs + call.outputs)}
        if call.uneven and collective.transposes and len(sizes) > 1:
            self._exchange.need(self._ranks)  # Each knows only its own row of the sizes.
        if not is_integral(call.dtype):
            _deliver(call.outputs, None)
            return None
        own = [_values_of(tensors_in([operand])) for operand in call.inputs]
        self._exchange.post(key, own)
        if None in own or not call.outputs:
            _deliver(call.outputs, None)
            return None

        def given_by(member: int) -> Any:
            return own if member == self._member else self._exchange.fetch(self._ranks[member], key)

        pending = Pending(lambda: self._combine(call, given_by))
        if not blocking:
            return pending
        pending.finish()
        return None

    def _combine(self, call: GroupCall, given_by: Callable[[int], Any]) -> None:
        """In sums and gathers, other ranks are taken to hold what this one does, unless all of them run."""
        collective, size = call.collective, len(self._ranks)
        if collective.rooted and not (collective.reduces or collective.gathers):
            givers = [given_by(call.root)]
        elif self._all_run or call.uneven or collective.transposes:
            self._exchange.need(self._ranks)
            givers = [given_by(member) for member in range(size)]
        else:
            givers = [given_by(self._member)] * size
        for index, output in enumerate(call.outputs):
            given = [giver[index] for giver in givers]
            if None in given:
                _deliver([output], None)
                continue
            if collective.scatters or collective.transposes:
                given = [pieces if len(pieces) == size else np.split(pieces[0], size) for pieces in given]
            values = [pieces[self._member if len(pieces) > 1 else 0] for pieces in given]
            if call.op:
                values = [_reduced(call.op, values)]
            _deliver([output], values if isinstance(output, list) else [np.concatenate(values)])

    def _next_key(self, *channel: int) -> Hashable:
        """A name that all members give to the next collective, or to a sender, receiver and tag's message."""
        self._turns[channel] += 1
        return self._name, channel, self._turns[channel]


def _reduced(op: str, values: list[np.ndarray]) -> np.ndarray:
    """What a real run gives: sums wrap round in the operands' own type, and a mean of bools is their or."""
    total = _REDUCTIONS.get(op, np.add).reduce(values, dtype=values[0].dtype)
    return integer_mean(total, len(values)) if op == "AVG" and total.dtype != bool else total


def _values_of(tensors: list[Tensor]) -> list[np.ndarray] | None:
    """The tensors' values, or None unless a dry run keeps those of all of them."""
    if any(is_hollow(tensor) or tensor.is_floating_point() for tensor in tensors):
        return None
    return [flattened(tensor) for tensor in tensors]


def _deliver(outputs: list[Operand], values: list[np.ndarray] | None) -> None:
    """Fill each output tensor with its values, or make it hollow if there are none."""
    for index, tensor in enumerate(tensors_in(outputs)):
        if values is None or is_hollow(tensor):
            make_hollow(tensor)
        else:
            fill(tensor, values[index])
