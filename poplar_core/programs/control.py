"""Loops, branches, calls, barriers and aborts."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from numbers import Integral
from typing import TYPE_CHECKING, Any

from gclsim_core.ranks.protocol import CollectiveOperation
from gclsim_core.timeline.prices import FixedTime
from poplar_core.debug import Context, debug_name
from poplar_core.errors import ApplicationRuntimeError, ControlProgramError, PoplarTypeError
from poplar_core.options import enum_member
from poplar_core.overloads import alternative, is_a
from poplar_core.programs.exchanges import JointWork
from poplar_core.programs.host_copies import HostCall
from poplar_core.programs.protocol import Cost, Program, Sequence
from poplar_core.streams import HostFunction
from poplar_core.tensors.tensor import Tensor, as_tensor
from poplar_core.types import INT, UNSIGNED_INT

if TYPE_CHECKING:
    from poplar_core.engine.replica import Replica
    from poplar_core.graph import Graph

__all__ = [
    "Abort",
    "AbortOnCondition",
    "Call",
    "Function",
    "If",
    "Loop",
    "Repeat",
    "RepeatWhileFalse",
    "RepeatWhileTrue",
    "Switch",
    "Sync",
    "SyncType",
    "WriteUndef",
]


class _Test(Program):
    """Sends a scalar to every tile that the branches use, so that all take the same one."""

    def __init__(self, scalar: Tensor, name: str) -> None:
        if not isinstance(scalar, Tensor) or scalar.size != 1:
            raise ControlProgramError(f"{name} needs a tensor of one element to decide by, not {scalar!r}")
        if scalar.type.requires_metadata:
            raise PoplarTypeError(f"{name} cannot decide by {scalar}; cast it first")
        self.name = name
        self.reads = (scalar,)

    def value(self, replica: Replica) -> Any:
        return replica.read(self.reads[0]).item()

    def cost(self, graph: Graph) -> Cost:
        return Cost(exchange_bytes=self.reads[0].nbytes)


class Repeat(Program):
    """Runs `body` a number of times that is known when the graph is built."""

    loops = True

    def __init__(self, count: int, body: Program, debug_context: Context = None) -> None:
        if not isinstance(count, Integral) or count < 0:
            raise ControlProgramError(f"Repeat needs a whole number of times from 0 up, not {count!r}")
        self.name = debug_name(debug_context, "Repeat")
        self.count: int = int(count)
        self.body: Sequence = Sequence(body)
        self.bodies, self.branches = ((self.body,), ()) if count else ((), (self.body,))

    def run(self, replica: Replica) -> None:
        replica.run(self.body, self.count)


class Loop(Program):
    """Runs `body` until an Abort, or an exception in a stream's callback, stops the program."""

    loops = True

    def __init__(self, body: Program, debug_context: Context = None) -> None:
        self.name = debug_name(debug_context, "Loop")
        self.bodies = (Sequence(body),)

    def run(self, replica: Replica) -> None:
        while True:
            replica.run(self.bodies[0])


class RepeatWhileTrue(Program):
    """Runs `condition`, and then, for as long as `predicate` is not zero, `body` and `condition` again."""

    loops = True
    _goes_on = True

    def __init__(
        self, condition: Program, predicate: Tensor, body: Program, debug_context: Context = None
    ) -> None:
        self.name = debug_name(debug_context, type(self).__name__)
        self._test = _Test(predicate, self.name)
        self.bodies = (Sequence(condition, self._test),)
        self.branches = (Sequence(body),)
        self._test.decides = (*self.bodies, *self.branches)

    def run(self, replica: Replica) -> None:
        replica.run(self.bodies[0])
        while bool(self._test.value(replica)) == self._goes_on:
            replica.run(self.branches[0])
            replica.run(self.bodies[0])


class RepeatWhileFalse(RepeatWhileTrue):
    """Like `RepeatWhileTrue`, but it goes on while the predicate is zero."""

    _goes_on = False


class If(_Test):
    """Runs `then` if the scalar `predicate` is not zero, and otherwise `otherwise`."""

    def __init__(
        self,
        predicate: Tensor,
        then: Program,
        otherwise: Program | None = None,
        debug_context: Context = None,
    ) -> None:
        super().__init__(predicate, debug_name(debug_context, "If"))
        self.branches = self.decides = (Sequence(then), Sequence(otherwise or ()))

    def run(self, replica: Replica) -> None:
        replica.run(self.branches[0 if self.value(replica) else 1])


class Switch(_Test):
    """Runs the case that the integer scalar `control` names, or else `default`."""

    added: list[Program]

    def __init__(
        self,
        control: Tensor,
        cases: Mapping[int, Program] | Iterable[tuple[int, Program]] = (),
        default: Program | None = None,
        debug_context: Context = None,
    ) -> None:
        super().__init__(control, debug_name(debug_context, "Switch"))
        if control.type not in (INT, UNSIGNED_INT):
            raise PoplarTypeError(f"{self.name} needs an int or unsigned int to decide by, not {control}")
        self._cases: dict[int, Sequence] = {}
        self._bounded = False
        self.added = []
        self.branches = (Sequence(default or ()),)
        wanted = f"the cases of {self.name} are a dict of programs by value, or (value, program) pairs"
        if not isinstance(cases, Iterable):
            raise ControlProgramError(f"{wanted}, not {cases!r}")
        for case in cases.items() if isinstance(cases, Mapping) else cases:
            if not isinstance(case, tuple | list) or len(case) != 2:
                raise ControlProgramError(f"{wanted}; {case!r} is not a pair")
            self.add(*case)

    @classmethod
    def switch_with_bounds_checking(
        cls, control: Tensor, cases: Any = (), debug_context: Context = None
    ) -> Switch:
        """A Switch with no default, for which a value that has no case is an error."""
        switch = cls(control, cases, None, debug_context)
        switch._bounded = True
        return switch

    def add(self, value: int, body: Program) -> Switch:
        if not isinstance(value, Integral) or not -(2**31) <= value < 2**31:
            raise ControlProgramError(f"a case of {self.name} must be a 32-bit integer, not {value!r}")
        if value in self._cases:
            raise ControlProgramError(f"{self.name} on {self.reads[0]} has case {value} already")
        self._cases[value] = Sequence(body)
        self.added.append(self._cases[value])
        return self

    def steps(self) -> Iterable[Program]:
        frozen = copy.copy(self)
        frozen._cases = dict(self._cases)
        frozen.branches = frozen.decides = (self.branches[0], *self._cases.values())
        frozen.added = list(self.added)
        return (frozen,)

    def run(self, replica: Replica) -> None:
        value = self.value(replica)
        if self._bounded and value not in self._cases:
            raise ApplicationRuntimeError(
                f"{self.name} has no case {value} for {self.reads[0]}; it has {sorted(self._cases)}"
            )
        replica.run(self._cases.get(value, self.branches[0]))


@dataclass(frozen=True, eq=False)
class Function:
    """A program that is stored once and run by `Call`. `Graph.add_function` makes one."""

    body: Sequence


class _FunctionCall(Program):
    def __init__(self, function: Function, debug_context: Context = None) -> None:
        self.name = debug_name(debug_context, "Call")
        self.bodies = (function.body,)

    def run(self, replica: Replica) -> None:
        replica.run(self.bodies[0])


@alternative(0, is_a(HostFunction), HostCall)
def Call(function: Function, debug_context: Context = None) -> Program:
    """Runs a function of the graph; or, as `Call(host_function, inputs, outputs)`, of the host."""
    if not isinstance(function, Function):
        raise ControlProgramError(f"Call needs what add_function or add_host_function gave, not {function!r}")
    return _FunctionCall(function, debug_context)


class SyncType(Enum):
    INTERNAL = "internal"
    """The tiles of each IPU."""
    EXTERNAL = "external"
    """Every IPU of the device, so every replica must reach it."""
    GLOBAL = "global"


class Sync(Program):
    """A barrier, among the tiles or the IPUs that its type names."""

    def __init__(self, type: SyncType | str = SyncType.INTERNAL, debug_context: Context = None) -> None:
        type = enum_member(SyncType, type)
        self.name = debug_name(debug_context, f"Sync({type.name})")
        self.is_collective = type is not SyncType.INTERNAL

    def cost(self, graph: Graph) -> Cost:
        if not self.is_collective:
            return Cost(syncs=1)
        ipus = graph.target.num_ipus
        everyone = tuple(range(ipus * graph.replication_factor))
        barrier = JointWork(self.name, FixedTime(), everyone[:ipus], groups=(everyone,))
        return Cost(graph.target.global_sync_cycles, syncs=0, joint=barrier)

    def run(self, replica: Replica) -> None:
        if self.is_collective:
            replica.collective(CollectiveOperation(self.name), (), ())


class Abort(Program):
    """Stops the program with an error."""

    def __init__(self, message: str = "", debug_context: Context = None) -> None:
        self.name = debug_name(debug_context, "Abort")
        self.message = message

    def run(self, replica: Replica) -> None:
        raise ApplicationRuntimeError(": ".join(filter(None, ("the program aborted", self.message))))


class AbortOnCondition(_Test):
    """Stops the program with an error if a scalar is not zero."""

    def __init__(self, predicate: Tensor, message: str = "", debug_context: Context = None) -> None:
        super().__init__(predicate, debug_name(debug_context, "AbortOnCondition"))
        self._abort = Abort(message or f"{predicate} is true")

    def run(self, replica: Replica) -> None:
        if self.value(replica):
            self._abort.run(replica)


class WriteUndef(Program):
    """Says that the values are no longer needed, so that their memory is free until this point."""

    def __init__(self, tensor: Tensor, debug_context: Context = None) -> None:
        self.name = debug_name(debug_context, "WriteUndef")
        self.writes = (as_tensor(tensor, "WriteUndef"),)
