"""A prepared collective as a Poplar graph needs it, whether between replicas or within one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gcl.calls.call import Call
from gcl.collectives.operators import CollectiveOperator
from gcl.execution.copies import GroupedMove
from gcl.planning.announcing import announce
from gcl.planning.planner import PLANNER
from gcl.planning.prepared import Prepared
from gcl.timing.timing import Timing
from gclsim_core.ranks.protocol import Move
from poplar_core import F143, Graph, OffTileTime, PoplarTypeError, Tensor
from poplar_core import Sequence as Prog
from poplar_core.numbers import is_narrow

if TYPE_CHECKING:
    from poplar_core.engine.replica import Replica

__all__ = [
    "check_graph_and_prog",
    "phases_of",
    "prepare_both",
    "rounding_key",
    "rounds_to_narrow",
    "stochastic",
]


def check_graph_and_prog(name: str, graph: object, prog: object) -> None:
    for what, given, kind in (("graph", graph, Graph), ("prog", prog, Prog)):
        if not isinstance(given, kind):
            raise PoplarTypeError(f"{name} takes a {kind.__name__} as its {what}, not {type(given).__name__}")


def prepare_both(call: Call, tensors: Sequence[tuple[tuple[int, ...], Tensor]]) -> dict[bool, Prepared]:
    """Prepare a call for both values of `nanoo`, the tiles' setting for NaN on overflow.

    A program can change that setting as it runs, unless the call's option of that name overrides it.
    `tensors` has the shape of each input, and a tensor of its type.
    """
    typed = tuple((shape, F143.dtype if like.has_metadata() else like.dtype) for shape, like in tensors)
    call = call.with_tensors(typed)
    prepared = clamping = PLANNER.prepare(call)
    announce(prepared.timing)
    if call.settings.nanoo is None and rounds_to_narrow(call):
        clamping = PLANNER.prepare(replace(call, settings=replace(call.settings, nanoo=False)))
    return {True: prepared, False: clamping}


def rounds_to_narrow(call: Call) -> bool:
    """Whether a call may round to 8 or 16 bits, so that the tiles' floating-point settings matter."""
    if call.op is CollectiveOperator.LOCAL:
        return False
    sums_narrow = call.op is not None and any(is_narrow(tensor.dtype) for tensor in call.tensors)
    return sums_narrow or call.wire is not None


def rounding_key(replica: "Replica") -> int | None:
    """A fresh 64-bit seed for one collective, or None if the replica's tiles now round to nearest."""
    seed = replica.rounding_seed()
    return None if seed is None else int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


def stochastic(move: Move, key: int) -> Move:
    """One of a prepared call's moves, rounding stochastically."""
    assert isinstance(move, GroupedMove)
    return move.stochastic(key)


def phases_of(name: str, timing: Timing) -> tuple[OffTileTime, ...]:
    return tuple(OffTileTime(f"{name}/{phase.name}", phase.seconds) for phase in timing.phases)
