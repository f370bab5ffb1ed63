"""Moving real tensors through a `comm`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gclsim.torch.backend.calls import CallSettings, GroupCall, Operand, Pending, takes_rows, tensors_in
from gclsim.torch.backend.operands import (
    BITWISE,
    array_view,
    fill,
    flattened,
    integer_mean,
    is_fp8,
    operator_for,
)
from replicas import Comm

__all__ = ["CommMover"]


class _CommCall(NamedTuple):
    start: Callable[..., Any]
    """A collective of `comm`, with all of its arguments but `async_op`."""
    deliver: Callable[[Any], None] = lambda result: None
    """Copies that collective's result into the output tensors, unless it was written straight to them."""


class CommMover:
    """The `Mover` of a real run."""

    def __init__(self, comm: Comm, settings: CallSettings) -> None:
        self._comm = comm
        self._settings = settings

    def subgroup(self, ranks: tuple[int, ...], name: str) -> "CommMover":
        return CommMover(self._comm.subgroup(ranks, name), self._settings)

    def close(self) -> None:
        self._comm.close()

    def barrier(self, blocking: bool) -> Pending | None:
        work = self._comm.barrier(async_op=not blocking)
        return Pending(work.wait, work.is_completed) if work else None

    def send(self, tensor: Tensor, receiver: int, tag: int) -> None:
        self._comm.send(array_view(tensor), receiver, tag)

    def receive(self, tensor: Tensor, sender: int | None, tag: int) -> Pending:
        work = self._comm.recv(sender, tag, out=array_view(tensor), async_op=True)

        def finish() -> int | None:
            work.wait()
            return work.source

        return Pending(finish, work.is_completed)

    def collective(self, call: GroupCall, blocking: bool) -> Pending | None:
        if call.op in BITWISE:
            start, deliver = self._bitwise(call)
        elif call.uneven and not call.collective.reduces:
            start, deliver = self._uneven(call)
        else:
            start, deliver = self._even(call)
        if blocking:
            deliver(start())
            return None
        work = start(async_op=True)
        return Pending(lambda: deliver(work.wait()), work.is_completed)

    def _even(self, call: GroupCall) -> _CommCall:
        """A collective whose pieces have one size, or are padded to it."""
        collective, size = call.collective, self._comm.size
        inputs, keywords = self._inputs_of(call), self._keywords_of(call)
        widens = collective.reduces and is_fp8(call.dtype)
        if widens:  # GCL has no FP8 arithmetic, so the result is rounded once, as it is delivered.
            inputs = [array.astype(np.float32) for array in inputs]
        divides = call.op == "AVG" and keywords["op"] == "add"
        is_list = len(inputs) > 1
        start = partial(getattr(self._comm, collective.name), inputs if is_list else inputs[0], **keywords)
        if not call.outputs:
            return _CommCall(start)

        output = call.outputs[0]
        needs_converting = widens or divides or call.uneven
        if isinstance(output, Tensor) and output.is_contiguous() and not (is_list or needs_converting):
            is_in_place = bool(call.inputs) and output is call.inputs[0]
            out = inputs[0] if is_in_place else array_view(output)
            shape = collective.output_shape(inputs[0].shape, size)
            return _CommCall(partial(start, out=out if out.shape == shape else out.reshape(shape)))

        def deliver(result: Any) -> None:
            for operand, values in zip(call.outputs, result if is_list else [result], strict=True):
                fill(operand, integer_mean(values, size) if divides else values)

        return _CommCall(start, deliver)

    def _inputs_of(self, call: GroupCall) -> list[np.ndarray]:
        """An array for each operand: flat, or with a row for each member where `comm` wants that."""
        collective, size = call.collective, self._comm.size
        if call.inputs:
            inputs = [self._joined(operand) for operand in call.inputs]
        else:  # Only the root of a scatter has values. The others give the shape and the type.
            inputs = [
                self._comm.empty(size * like.size, like.dtype) for like in map(self._joined, call.outputs)
            ]
        if takes_rows(collective):
            return [array.reshape(size, array.size // size) for array in inputs]
        return inputs

    def _keywords_of(self, call: GroupCall) -> dict[str, Any]:
        collective = call.collective
        keywords: dict[str, Any] = {"method": self._settings.method_for(collective)}
        if collective.rooted:
            keywords["root"] = call.root
            if collective.scatters:
                keywords["all_shaped"] = True
        if call.op:
            keywords["op"] = operator_for(call.op, call.dtype)
            keywords["wire"] = self._settings.wire_for(call)
        return keywords

    def _uneven(self, call: GroupCall) -> _CommCall:
        """An all-gather or an all-to-all whose pieces may differ in size."""

        def deliver(pieces: list[np.ndarray]) -> None:
            targets = map(array_view, tensors_in(call.outputs))
            for member, (target, values) in enumerate(zip(targets, pieces, strict=True)):
                if target.size != values.size:
                    raise RuntimeError(
                        f"rank {member} sent {values.size} elements in an uneven {call.collective.label}, "
                        f"and rank {self._comm.rank} has room for {target.size}"
                    )
                target[...] = values.reshape(target.shape)

        pieces = [flattened(piece) for piece in tensors_in(call.inputs)]
        keywords = self._keywords_of(call)
        if call.collective.transposes:
            return _CommCall(partial(self._comm.all_to_all_v, pieces, **keywords), deliver)
        return _CommCall(partial(self._comm.all_gather_v, pieces[0], **keywords), deliver)

    def _bitwise(self, call: GroupCall) -> _CommCall:
        """Bitwise operators are exact in any order, so each member gathers everything and reduces it."""
        comm = self._comm

        def deliver(gathered: list[np.ndarray]) -> None:
            for operand, rows in zip(call.outputs, gathered, strict=False):
                values = BITWISE[str(call.op)].reduce(rows, axis=0)
                fill(operand, np.split(values, comm.size)[comm.rank] if call.collective.scatters else values)

        return _CommCall(
            partial(comm.all_gather, [self._joined(operand) for operand in call.inputs]), deliver
        )

    def _joined(self, operand: Operand) -> np.ndarray:
        """One flat array. Pieces go end to end in shared memory, each padded with zeros to the longest."""
        if isinstance(operand, Tensor):
            return flattened(operand)
        pieces = [flattened(piece) for piece in operand]
        longest = max(map(len, pieces))
        rows = self._comm.empty((len(pieces), longest), pieces[0].dtype)
        for row, piece in zip(rows, pieces, strict=True):
            row[: len(piece)] = piece
            if len(piece) < longest:
                row[len(piece) :] = 0
        return rows.ravel()
