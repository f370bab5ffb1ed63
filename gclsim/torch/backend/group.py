"""The process group. Its method names are the ones that torch.distributed calls."""

# PyTorch's stubs overload each method, and name its arguments in many ways.
# mypy: disable-error-code="assignment, override"

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gcl.collectives.declarations import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    BROADCAST,
    GATHER,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
    Collective,
)
from gclsim.torch.backend.calls import GroupCall, Mover, Pending, elements_of, tensors_in
from gclsim.torch.backend.checks import check_call, split_rows
from gclsim.torch.backend.work import GroupWork
from gclsim.torch.recording.recorder import StreamRecorder

__all__ = ["BACKEND", "GclProcessGroup"]

BACKEND = "gcl"


class GclProcessGroup(dist.ProcessGroup):
    """Each call is given to a mover, for its values, and to the recorder, if there is one, for its time."""

    def __init__(
        self, member: int, ranks: tuple[int, ...], name: str, mover: Mover, recorder: StreamRecorder | None
    ) -> None:
        super().__init__(member, len(ranks))  # type: ignore[call-arg]
        self.mover = mover
        self._recorder = recorder
        self._member = member
        self._size = len(ranks)
        self._name = self._description = name
        self._number = recorder.add_group(ranks) if recorder else 0
        self._coalesced: list[GroupWork] | None = None

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
        if self._recorder:
            self._recorder.describe_group(self._number, description)

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def shutdown(self) -> None:
        self.mover.close()

    def allreduce(self, tensors: Any, options: Any = None) -> GroupWork:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        if tensors and tensors[0].is_sparse:
            dense = [tensor.to_dense() for tensor in tensors]
            self._run(ALL_REDUCE, dense, dense, options).wait()
            for tensor, values in zip(tensors, dense, strict=True):
                tensor.copy_(values.to_sparse(tensor.sparse_dim()))
            return GroupWork(tensors, None)
        return self._run(ALL_REDUCE, tensors, tensors, options)

    allreduce_coalesced = allreduce

    def broadcast(self, tensors: list[Tensor], options: Any = None) -> GroupWork:
        return self._run(BROADCAST, tensors, tensors, options)

    def reduce(self, tensors: list[Tensor], options: Any = None) -> GroupWork:
        is_root = self._member == getattr(options, "rootRank", 0)
        return self._run(REDUCE, tensors, tensors if is_root else [], options)

    def allgather(self, outputs: Any, inputs: Any, options: Any = None) -> GroupWork:
        if isinstance(inputs, Tensor):
            outputs, inputs = [outputs], [inputs]
        return self._run(ALL_GATHER, inputs, outputs, options, _is_uneven(outputs))

    def allgather_coalesced(self, by_member: Any, inputs: Any, options: Any = None) -> GroupWork:
        return self._run(ALL_GATHER, inputs, [list(each) for each in zip(*by_member, strict=True)], options)

    def all_gather_single(self, output: Tensor, input: Tensor, options: Any = None) -> GroupWork:
        return self._run(ALL_GATHER, [input], [output], options)

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, options: Any = None) -> GroupWork:
        return self._run(ALL_GATHER, inputs, outputs, options)

    def reduce_scatter(self, outputs: Any, inputs: Any, options: Any = None) -> GroupWork:
        return self._run(REDUCE_SCATTER, inputs, outputs, options, _is_uneven(inputs))

    def reduce_scatter_single(self, output: Tensor, input: Tensor, options: Any = None) -> GroupWork:
        return self._run(REDUCE_SCATTER, [input], [output], options)

    def reduce_scatter_single_coalesced(self, outputs: Any, inputs: Any, options: Any = None) -> GroupWork:
        return self._run(REDUCE_SCATTER, inputs, outputs, options)

    def gather(self, outputs: Any, inputs: Any, options: Any = None) -> GroupWork:
        return self._run(GATHER, inputs, outputs, options)

    def scatter(self, outputs: Any, inputs: Any, options: Any = None) -> GroupWork:
        return self._run(SCATTER, inputs, outputs, options)

    def alltoall(self, outputs: Any, inputs: Any, options: Any = None) -> GroupWork:
        return self._run(ALL_TO_ALL, [inputs], [outputs], options, uneven=True)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_splits: Sequence[int],
        input_splits: Sequence[int],
        options: Any = None,
    ) -> GroupWork:
        if not output_splits and not input_splits:
            return self._run(ALL_TO_ALL, [input], [output], options)
        with torch._C._DisableTorchDispatch():
            outputs = split_rows(output, output_splits, self._size)
            inputs = split_rows(input, input_splits, self._size)
        work = self.alltoall(outputs, inputs, options)
        work.results = [output]
        return work

    # The older names, which the base class still has and libraries still call.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None) -> GroupWork:
        blocking = not getattr(opts, "asyncOp", True)
        pending = self.mover.barrier(blocking)
        step = self._recorder.collective(self._number, None, blocking) if self._recorder else None
        return GroupWork([], pending, self._recorder, step)

    def send(self, tensors: list[Tensor], receiver: int, tag: int) -> GroupWork:
        (tensor,) = tensors
        with torch._C._DisableTorchDispatch():
            self.mover.send(tensor, receiver, tag)
        step = self._recorder.send(self._number, tensor, receiver, tag) if self._recorder else None
        return GroupWork(tensors, None, self._recorder, step)

    def recv(self, tensors: list[Tensor], sender: int | None, tag: int) -> GroupWork:
        (tensor,) = tensors
        with torch._C._DisableTorchDispatch():
            pending = self.mover.receive(tensor, sender, tag)
        step = self._recorder.receive(self._number, sender, tag) if self._recorder else None
        return GroupWork(tensors, pending, self._recorder, step)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> GroupWork:
        return self.recv(tensors, None, tag)

    def _start_coalescing(self, device: torch.device) -> None:
        """torch.distributed collects the calls itself, and makes one `_coalesced` call of them."""
        self._coalesced = []

    def _end_coalescing(self, device: torch.device) -> GroupWork:
        works, self._coalesced = self._coalesced or [], None
        return _all_of(works)

    def _run(
        self,
        collective: Collective,
        inputs: list[Any],
        outputs: list[Any],
        options: Any,
        uneven: bool = False,
    ) -> GroupWork:
        op = None
        if collective.reduces:
            op, inputs = _operator(options, inputs)
        root = getattr(options, "rootRank", 0) if collective.rooted else 0
        call = GroupCall(collective, inputs, outputs, op, root, uneven)
        blocking = not getattr(options, "asyncOp", True)
        if len(inputs) == 1 or len(outputs) == 1:
            work = self._start(call, blocking)
        else:
            work = _all_of([self._start(part, blocking) for part in _by_type(call)])
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def _start(self, call: GroupCall, blocking: bool) -> GroupWork:
        check_call(call, self._member, self._size)
        with torch._C._DisableTorchDispatch():
            pending = self.mover.collective(call, blocking)
        step = self._recorder.collective(self._number, call, blocking) if self._recorder else None
        return GroupWork(tensors_in(call.outputs or call.inputs), pending, self._recorder, step)


def _is_uneven(lists: list[list[Tensor]]) -> bool:
    """Whether the call has a single list of pieces, and they differ in size."""
    return len(lists) == 1 and len(set(map(elements_of, lists[0]))) > 1


def _operator(options: Any, inputs: list[Any]) -> tuple[str, list[Any]]:
    """The operator's name, and the inputs times its factor if it has one. `options` may be the operator."""
    op: Any = getattr(options, "reduceOp", options) or dist.ReduceOp.SUM
    name = getattr(op, "op", op).name
    if name != "PREMUL_SUM":
        return name, inputs
    factor = op.factor
    return "SUM", [
        each * factor if isinstance(each, Tensor) else [piece * factor for piece in each] for each in inputs
    ]


def _by_type(call: GroupCall) -> list[GroupCall]:
    """Split a coalesced call into one for each type of tensor."""
    parts: dict[torch.dtype, GroupCall] = {}
    for index, operand in enumerate(call.inputs):
        part = parts.setdefault(tensors_in([operand])[0].dtype, call._replace(inputs=[], outputs=[]))
        part.inputs.append(operand)
        part.outputs.extend(call.outputs[index : index + 1])
    return list(parts.values())


def _all_of(works: list[GroupWork]) -> GroupWork:
    """One handle that waits for all of these."""
    if len(works) == 1:
        return works[0]

    def finish() -> None:
        for work in works:
            work.wait()

    results = [tensor for work in works for tensor in work.results]
    return GroupWork(results, Pending(finish, lambda: all(work.is_completed() for work in works)))
