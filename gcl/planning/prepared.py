"""A call that is ready for real data: what its ranks must agree on, and the work that gives its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from zlib import crc32

import numpy as np

from gcl.calls.call import Call
from gcl.collectives.declarations import Shape
from gcl.collectives.operators import CollectiveOperator, family_of
from gcl.errors import ScheduleError
from gcl.execution.arithmetic import Arithmetic
from gcl.execution.copies import Copying, CopyingOnAWire, LocalCopy
from gcl.execution.mixed_orders import ReductionByRank
from gcl.execution.reduction import Reduction
from gcl.methods.custom import CustomSchedule
from gcl.schedules.chunking import Chunking
from gcl.schedules.sums import ReductionOrder
from gcl.timing.timing import Timing
from gclsim_core.ranks.protocol import CollectiveOperation, Move

__all__ = ["Prepared", "prepared_from"]


@dataclass(frozen=True, eq=False)
class Prepared:
    """A call that has been planned, proved and timed, and is ready for data."""

    operation: CollectiveOperation
    """It has a move for each tensor, whose buffers go by rank in the call's communicator."""
    timing: Timing
    nbytes: int
    """About how much memory it keeps alive."""

    def shapes_of(self, rank: int) -> tuple[Shape, ...] | None:
        """The shapes of the results of a rank in the communicator. None if it gets nothing."""
        call = self.timing.call
        _, rank_in_group = call.groups.locate(rank)
        if not call.collective.gets(rank_in_group, call.root):
            return None
        if call.counts is not None and isinstance(move := self.operation.moves[0], Copying):
            return ((move.output_length(rank_in_group),),)
        return call.output_shapes


def prepared_from(timing: Timing, orders: Sequence[ReductionOrder | None]) -> Prepared:
    """`orders` is the proof of each of the plan's group schedules."""
    call, plan = timing.call, timing.plan
    proven = [order for order in orders if order]
    of_groups = tuple(proven[index] for index in plan.schedule_of_group) if proven else ()
    firsts = accumulate((tensor.elements for tensor in call.tensors), initial=0)
    moves = tuple(
        _move(call, of_groups, chunking, tensor.dtype, first)
        for chunking, tensor, first in zip(call.chunkings(plan.chunks), call.tensors, firsts, strict=False)
    )
    groups = call.groups.members if call.groups.size < call.groups.replicas else None
    delays = tuple(call.delays.items()) if timing.steps else ()
    operation = CollectiveOperation(_signature(timing), moves, timing.busy_seconds, groups, delays)
    return Prepared(operation, timing, plan.nbytes + sum(order.nbytes for order in proven))


def _move(
    call: Call, orders: tuple[ReductionOrder, ...], chunking: Chunking, dtype: np.dtype, first: int
) -> Move:
    """The work for one tensor, which comes after `first` elements of the call's other tensors."""
    collective, groups = call.collective, call.groups
    nanoo = call.settings.nanoo is not False
    if call.op is None:
        if call.wire is None or groups.size == 1:
            return Copying(groups, collective, call.root, call.counts)
        return CopyingOnAWire(
            groups, collective, call.root, call.counts, wire=call.wire, nanoo=nanoo, first=first
        )
    if call.op is CollectiveOperator.LOCAL:
        return LocalCopy(groups, collective.scatters)
    arithmetic = Arithmetic(call.op, dtype, groups.size, call.wire, call.accumulator, nanoo)
    reduction = Reduction(groups, orders, chunking, arithmetic, collective.scatters, first)
    only_picks = call.op in (CollectiveOperator.MIN, CollectiveOperator.MAX) and call.wire is None
    if only_picks or family_of(dtype) != "float" or not any(order.by_rank for order in orders):
        return reduction
    if not call.settings.mixed_orders:
        raise ScheduleError(
            f"the ranks of this schedule sum in different orders, so their {dtype} results would differ; "
            "to run it even so, set the option allowMixedOrders to true"
        )
    return ReductionByRank.of(reduction)


def _signature(timing: Timing) -> str:
    """Everything that replicas must agree on for their results to agree."""
    call, method = timing.call, timing.method
    if isinstance(timing.algorithm, CustomSchedule):
        method += f" {timing.plan.group_schedule.digest}"
    details = {
        "sizes": None if call.counts is None else f"{crc32(repr(call.counts).encode()):08x}",
        "op": call.op and call.op.name,
        "root": call.root if call.collective.rooted else None,
        "group": call.groups,
        "method": method,
        "topology": None if call.settings.ring_layout == "auto" else call.settings.ring_layout,
        "wire": call.wire,
        "accumulator": call.accumulator,
        "nanoo": False if call.settings.nanoo is False else None,
    }
    arguments = [f"{tensor.dtype}{list(tensor.shape)}" for tensor in call.tensors]
    arguments += [f"{name}={value}" for name, value in details.items() if value is not None]
    return f"{call.collective.name}({', '.join(arguments)})"
