"""From a collective's arguments to its request: the planner gives the work, and this gives the buffers."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gcl.calls.call import Tensors
from gcl.calls.operands import (
    check_apart,
    destinations_of,
    fill,
    is_list_form,
    is_plain,
    tensors_of,
    works_in_place,
)
from gcl.calls.options import ENVIRONMENT, is_schedule_path
from gcl.collectives.declarations import Collective, Shape
from gcl.communications import collective_of
from gcl.groups.comm_group import CommGroup
from gcl.planning.announcing import announce
from gcl.planning.preparation import prepare
from gcl.planning.prepared import Prepared
from gcl.timing.timing import Timing
from gclsim_core.ranks.communicator import Communicator
from gclsim_core.ranks.protocol import CollectiveOperation
from gclsim_core.timeline.prices import Communication, FixedTime, Members
from replicas.comm.replica_run import ReplicaRun
from replicas.comm.tensors import as_arrays, as_tensors
from replicas.comm.work import Work

__all__ = ["CollectiveCaller", "Keywords", "Resolved"]

_BARRIER = CollectiveOperation("barrier()")
_NO_TIME = FixedTime()
_RECENT_CALLS = 512
_PLAIN = str | int | CommGroup | None


class Keywords(NamedTuple):
    """The keywords of `gcl.prepare` that differ from call to call."""

    group: Any = None
    method: Any = None
    options: Any = None
    wire: Any = None
    accumulator: Any = None
    op: Any = None
    root: int = 0


@dataclass(frozen=True)
class LaidOut:
    """What one member works out from a prepared call."""

    operation: CollectiveOperation
    timing: Timing
    shapes: tuple[Shape, ...] | None
    """Of its results. None if it gets nothing."""
    lengths: tuple[int, ...]
    """Of its flat outputs."""
    in_place: bool
    """Whether an output may be its own input."""
    communication: Communication
    groups: Members
    """What the rank's record keeps of the call, to time it afterwards."""


Resolved = tuple[Prepared, list[np.ndarray], Callable[[list[np.ndarray]], Any]]
"""A call whose sizes are now known, its flat inputs, and what makes a result of its outputs."""


class CollectiveCaller:
    """Makes one replica's collective calls on one communicator."""

    def __init__(self, run: ReplicaRun, communicator: Communicator) -> None:
        self.run, self.communicator = run, communicator
        self.member = communicator.member_of[run.context.rank]
        self.timing: Timing | None = None
        whole_job = communicator == run.context.world
        self.placing: dict[str, Any] = {
            "system": run.system,
            "replicas": run.context.size,
            "ipus_per_replica": run.ipus_per_replica,
            "ranks": None if whole_job else communicator.ranks,
        }
        self._record = partial(
            run.keeper.recorder.collective,
            tag=communicator.key,
            stream="collectives" if whole_job else str(communicator).removeprefix("the "),
        )
        self._recent: dict[object, LaidOut] = {}

    def call(self, collective: Collective, data: Any, out: Any, async_op: bool, how: Keywords) -> Any:
        if type(data) is not np.ndarray or async_op or not data.dtype.isnative:
            return self._call_in_general(collective, data, out, async_op, how)
        # The usual calls of an inner loop, where every microsecond is paid once for each replica.
        laid_out = self._lay_out_call(collective, ((data.shape, data.dtype),), how)
        inputs = [data.ravel()]
        if out is data and laid_out.in_place and is_plain(data):
            self._perform(laid_out, inputs, inputs)
        elif out is None and laid_out.shapes:
            out = self.run.context.empty(laid_out.lengths[0], data.dtype)
            self._perform(laid_out, inputs, [out])
            return out.reshape(laid_out.shapes[0])
        elif _is_apart_and_fits(out, data, laid_out.shapes):
            self._perform(laid_out, inputs, [out.ravel()])
        else:
            return self._call_in_general(collective, data, out, async_op, how)
        return out

    def _call_in_general(
        self, collective: Collective, data: Any, out: Any, async_op: bool, how: Keywords
    ) -> Any:
        given = as_arrays(data)
        if given is not data and type(given) is np.ndarray and not async_op:  # One torch tensor.
            result = self.call(collective, given, given if out is data else as_arrays(out), False, how)
            return as_tensors(result) if out is None or result is None else out
        arrays = tensors_of(given)
        laid_out = self._lay_out_call(collective, tuple([(each.shape, each.dtype) for each in arrays]), how)
        if out is not None and laid_out.shapes and not async_op:
            inputs = [array.ravel() for array in arrays]
            targets = destinations_of(as_arrays(out), arrays, laid_out.shapes)
            fill(
                targets,
                laid_out.timing.call,
                inputs,
                partial(self._perform, laid_out, inputs),
                self.run.context.empty,
            )
            return out
        deliver = self.deliverer(laid_out.shapes, arrays, out, is_list_form(given), given is not data)
        if async_op:
            return self._start(laid_out, arrays, deliver)
        inputs = [array.ravel() for array in arrays]
        outputs = self._outputs(laid_out, inputs)
        self._perform(laid_out, inputs, outputs)
        return deliver(outputs)

    def barrier(self, async_op: bool) -> Work | None:
        context, groups = self.run.context, (self.communicator.ranks,)
        if not async_op:
            context.collective(_BARRIER, (), (), self.communicator)
            self.run.keeper.add(self._record, _NO_TIME, groups)
            return None
        return self._start_operation(_BARRIER, [], [], lambda: None, _NO_TIME, groups)

    def exchange_notes(self, signature: str, note: Any) -> Sequence[Any]:
        """Every member's small value. It takes no part in simulated time."""
        context = self.run.context
        with context.calling():
            request = context.reserve(self.communicator)
            request.note = note
            context.start(request, CollectiveOperation(signature))
            context.wait(request)
        assert request.notes
        return request.notes

    def call_after_notes(
        self, signature: str, note: Any, resolve: Callable[[Any], Resolved], async_op: bool
    ) -> Any:
        """A collective whose sizes no member knows alone. They exchange notes, and then it starts itself."""
        context = self.run.context
        found: dict[str, Any] = {}

        def start_second() -> None:
            if first.notes:
                prepared, inputs, finish = resolve(first.notes)
                laid_out = found["laid_out"] = self._lay_out(prepared)
                outputs = self._outputs(laid_out, inputs)
                found["collect"] = partial(finish, outputs)
                self.timing = prepared.timing
                context.start(second, prepared.operation, inputs, outputs)
                context.rendezvous.progress_in_background()

        def write() -> Any:
            return self._record(
                found["laid_out"].communication, found["laid_out"].groups, blocking=not async_op
            )

        with context.calling():
            first, second = context.reserve(self.communicator), context.reserve(self.communicator)
            first.note = note
            work = Work(self.run, second, lambda: found.pop("collect")())
            context.rendezvous.watch(first, start_second)
            context.start(first, CollectiveOperation(signature))
            work.record_start(write, once_done=first)
        return work.detach() if async_op else work.wait()

    def deliverer(
        self, shapes: Sequence[Shape] | None, like: list[np.ndarray], out: Any, as_list: bool, torch: bool
    ) -> Callable[[list[np.ndarray]], Any]:
        """Check `out` now, and return what makes the call's result from its flat outputs."""
        if shapes is None:
            return lambda outputs: None
        targets = None if out is None else destinations_of(as_arrays(out), like, shapes)

        def deliver(outputs: list[np.ndarray]) -> Any:
            results = [output.reshape(shape) for output, shape in zip(outputs, shapes, strict=True)]
            if targets is None:
                result = results if as_list else results[0]
                return as_tensors(result) if torch else result
            for target, values in zip(targets, results, strict=True):
                target[...] = values
            return out

        if targets:
            check_apart(targets)
        return deliver

    def copy_of(self, array: np.ndarray) -> np.ndarray:
        """A flat copy in shared memory, which a collective can use where it lies."""
        copy = self.run.context.empty(array.size, array.dtype)
        copy.reshape(array.shape)[...] = array
        return copy

    def _perform(self, laid_out: LaidOut, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        self.run.context.collective(laid_out.operation, inputs, outputs, self.communicator)
        self.run.keeper.add(self._record, laid_out.communication, laid_out.groups)
        self.timing = laid_out.timing

    def _start(
        self, laid_out: LaidOut, arrays: list[np.ndarray], deliver: Callable[[list[np.ndarray]], Any]
    ) -> Work:
        inputs = [self.copy_of(array) for array in arrays]
        outputs = inputs if laid_out.in_place else self._outputs(laid_out, inputs)
        self.timing = laid_out.timing
        collect = partial(deliver, outputs)
        return self._start_operation(
            laid_out.operation, inputs, outputs, collect, laid_out.communication, laid_out.groups
        )

    def _start_operation(
        self,
        operation: CollectiveOperation,
        inputs: list[np.ndarray],
        outputs: list[np.ndarray],
        collect: Callable[[], Any],
        communication: Communication,
        groups: Members,
    ) -> Work:
        context = self.run.context
        with context.calling():
            request = context.reserve(self.communicator)
            work = Work(self.run, request, collect)
            context.start(request, operation, inputs, outputs)
            work.record_start(partial(self._record, communication, groups, blocking=False))
        return work.detach()

    def _outputs(self, laid_out: LaidOut, inputs: list[np.ndarray]) -> list[np.ndarray]:
        empty = self.run.context.empty
        return [empty(length, array.dtype) for length, array in zip(laid_out.lengths, inputs, strict=True)]

    def _lay_out_call(self, collective: Collective, tensors: Tensors, how: Keywords) -> LaidOut:
        """Prepare a call, or recognise one that was made before from its arguments as they were written.

        Even a hit in the planner's cache would add a third to a small collective's time. Only plain names and
        numbers are recognised, since a file or an object may mean something else the next time.
        """
        spelling = collective.name, tensors, how, os.environ.get(ENVIRONMENT)
        try:
            return self._recent[spelling]
        except (KeyError, TypeError):
            pass
        laid_out = self._lay_out(prepare(collective, tensors, **self.placing, **how._asdict()))
        plain = all(isinstance(each, _PLAIN) and not is_schedule_path(each) for each in how)
        if plain and spelling[-1] is None:
            self._recent[spelling] = laid_out
        return laid_out

    def _lay_out(self, prepared: Prepared) -> LaidOut:
        if laid_out := self._recent.get(prepared):
            return laid_out
        call, shapes = prepared.timing.call, prepared.shapes_of(self.member)
        lengths = tuple(map(prod, shapes)) if shapes else (0,) * len(call.tensors)
        sizes = zip(call.tensors, lengths, strict=True)
        nbytes = sum((prod(tensor.shape) + length) * tensor.dtype.itemsize for tensor, length in sizes)
        self.run.check_room(nbytes, f"this {call.collective.label}")
        if self.member == 0:
            announce(prepared.timing)
        communication, groups = collective_of(call)
        if len(groups) > 1:
            self.run.keeper.concurrent = True
        in_place = shapes is not None and works_in_place(call)
        if len(self._recent) >= _RECENT_CALLS:
            self._recent.clear()
        laid_out = LaidOut(
            prepared.operation, prepared.timing, shapes, lengths, in_place, communication, groups
        )
        self._recent[prepared] = laid_out
        return laid_out


def _is_apart_and_fits(out: Any, data: np.ndarray, shapes: tuple[Shape, ...] | None) -> bool:
    """Whether a collective on one array can write its result straight to `out`."""
    return (
        type(out) is np.ndarray
        and (out.shape,) == shapes
        and out.dtype == data.dtype
        and is_plain(out)
        and not np.may_share_memory(out, data)
    )
