"""Writing down what a rank does, on the streams where a device would do it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from gclsim.torch.backend.calls import CallSettings, GroupCall, elements_of, tensors_in
from gclsim.torch.backend.operands import is_fp8, operator_for
from gclsim.torch.recording.record import CallSpec, KernelBatch, RecordedGroup, RecordedStep, TorchRecord
from gclsim.workloads.roofline import Roofline
from gclsim_core.timeline.operations import COLLECTIVE, COMPUTE, MAIN_STREAM, TRANSFER, WAIT

__all__ = ["StreamRecorder", "StreamState"]

_AWAITS = "gcl_awaits"  # An attribute of a tensor's storage: the step that its next user waits for.
_BARRIER = CallSpec("barrier")


@dataclass(eq=False)
class StreamState:
    name: str
    last: tuple[int, ...] = ()
    """The step that the stream's next one follows, if any."""
    kernels: Counter[Roofline] = field(default_factory=Counter)
    """The operators that have run since that step. Together they become the next one."""
    phase: str = ""


class StreamRecorder:
    """Makes one rank's record, which is a list of steps that are known by their numbers.

    Each stream keeps its order. A call that communicates is on its group's stream, as in NCCL.
    """

    def __init__(self, rank: int, settings: CallSettings) -> None:
        self.stream = self.main = StreamState(MAIN_STREAM)
        self.notes: dict[str, None] = {}
        self.created: set[tuple[int, ...]] = set()
        self._rank = rank
        self._settings = settings
        self._callbacks = StreamState("callbacks")
        self._streams = [self.main, self._callbacks]
        self._steps: list[RecordedStep] = []
        self._groups: list[RecordedGroup] = []
        self._members: list[int] = []
        self._last_collective: dict[int, tuple[int, ...]] = {}
        self._awaited_storages = 0
        self._costs: dict[Any, Any] = {}
        """Equal costs are one object, so that a long run takes little memory."""

    def record(self) -> TorchRecord:
        for stream in self._streams:
            self.flush(stream)
        return TorchRecord(self._steps, self._groups, frozenset(self.created), list(self.notes))

    def new_stream(self) -> StreamState:
        self._streams.append(StreamState(f"stream {len(self._streams) - 1}"))
        return self._streams[-1]

    def add_group(self, ranks: tuple[int, ...]) -> int:
        self._groups.append(RecordedGroup(ranks, ""))
        self._members.append(ranks.index(self._rank))
        return len(self._groups) - 1

    def describe_group(self, group: int, description: str) -> None:
        self._groups[group] = self._groups[group]._replace(description=description)

    def compute(self, kernel: Roofline, phase: str) -> None:
        stream = self.stream
        if phase != stream.phase:
            self.flush(stream)
            stream.phase = phase
        stream.kernels[kernel] += 1

    def collective(self, group: int, call: GroupCall | None, blocking: bool) -> int | None:
        """Record a collective, or with no `call` a barrier. Return its step, if that is yet to be awaited."""
        size = len(self._groups[group].ranks)
        if size == 1:
            return None
        if call and self._awaited_storages:
            self.use(tensors_in(call.inputs))
        spec = self._spec_of(call, size) if call else _BARRIER
        after = self.flush(self.stream) + self._last_collective.get(group, ())
        step = self._add(RecordedStep(COLLECTIVE, self._costs.setdefault(spec, spec), after, group=group))
        self._last_collective[group] = (step,)
        if not blocking:
            return step
        self.stream.last = (step,)
        return None

    def send(self, group: int, tensor: Tensor, receiver: int, tag: int) -> int:
        self.use([tensor])
        peer, after = receiver - self._members[group], self.flush(self.stream)
        return self._add(RecordedStep(TRANSFER, tensor.nbytes, after, group=group, peer=peer, tag=tag))

    def receive(self, group: int, sender: int | None, tag: int) -> int:
        peer = None if sender is None else sender - self._members[group]
        return self._add(RecordedStep(WAIT, None, self.flush(self.stream), group=group, peer=peer, tag=tag))

    def name_sender(self, step: int, sender: int) -> None:
        receive = self._steps[step]
        assert receive.group is not None
        self._steps[step] = receive._replace(peer=sender - self._members[receive.group])

    def wait_for(self, step: int, stream: StreamState | None = None) -> None:
        stream = stream or self.stream
        if (step,) != (last := self.flush(stream)):
            stream.last = (self._add(RecordedStep(WAIT, None, (*last, step))),)

    def wait_at_first_use(self, value: Any, step: int) -> None:
        for tensor in tree_leaves(value):
            if isinstance(tensor, Tensor) and tensor.layout == torch.strided:
                marks = vars(tensor.untyped_storage())
                self._awaited_storages += _AWAITS not in marks
                marks[_AWAITS] = step

    def use(self, tensors: Iterable[Tensor]) -> None:
        """Wait for the futures that these tensors came from."""
        if not self._awaited_storages:
            return
        for tensor in tensors:
            if tensor.layout == torch.strided and _AWAITS in (marks := vars(tensor.untyped_storage())):
                self._awaited_storages -= 1
                self.wait_for(marks.pop(_AWAITS))

    @contextmanager
    def after_future(self, step: int) -> Iterator[None]:
        """Record a future's callback on the stream of callbacks, after the future's own step."""
        outer, self.stream = self.stream, self._callbacks
        self.wait_for(step)
        try:
            yield
        finally:
            self.stream = outer

    def last_step(self) -> int:
        return self.flush(self.stream)[0]

    def flush(self, stream: StreamState, name: str = "") -> tuple[int, ...]:
        """Make a step of a stream's kernels, and return its `last`. With a `name` it may be an empty one."""
        if stream.kernels or name:
            batch = KernelBatch(tuple(stream.kernels.items()))
            batch = self._costs.setdefault(batch, batch)
            stream.kernels.clear()
            step = RecordedStep(COMPUTE, batch, stream.last, stream.name, name or stream.phase)
            stream.last = (self._add(step),)
        return stream.last

    def _add(self, step: RecordedStep) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def _spec_of(self, call: GroupCall, size: int) -> CallSpec:
        collective, dtype = call.collective, call.dtype
        elements = [elements_of(each) for each in call.inputs] or [size * elements_of(call.outputs[0])]
        counts = None
        if call.uneven:
            pieces = tensors_in(call.outputs if collective.gathers else call.inputs)
            lengths = tuple(piece.numel() for piece in pieces)
            if collective.reduces:  # It is padded to equal shards.
                elements = [size * max(lengths)]
            else:
                elements, counts = [], lengths
        op = call.op and operator_for(call.op, dtype)
        name = str(dtype).removeprefix("torch.")
        if dtype.is_complex:  # It travels as pairs of reals.
            name = f"float{4 * dtype.itemsize}"
            elements = [2 * count for count in elements]
            counts = counts and tuple(2 * count for count in counts)
        elif is_fp8(dtype):  # Only its bytes matter, and GCL sums no FP8.
            name, op = "uint8", op and "add"
        wire = self._settings.wire_for(call)
        return CallSpec(collective.name, tuple(elements), name, op, call.root, wire, counts)
