"""One replica while it runs: what a step can reach, and the running of its programs."""

from __future__ import annotations

from collections.abc import Iterator
from collections.abc import Sequence as Many
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gclsim_core.ranks.context import RankContext
from gclsim_core.ranks.protocol import CollectiveOperation
from poplar_core.engine.blocks import Block, runs_others
from poplar_core.engine.buffers import SharedBuffer
from poplar_core.engine.clocks import IpuClocks, SingleClock
from poplar_core.engine.record import BlockRecorder, Record
from poplar_core.engine.storage import Storage
from poplar_core.errors import ApplicationRuntimeError
from poplar_core.numbers import QuarterMetadata, decode, encode, is_narrow

if TYPE_CHECKING:
    from poplar_core.floating_point import FloatingPointBehaviour
    from poplar_core.programs.protocol import Sequence
    from poplar_core.tensors.bases import Variable
    from poplar_core.tensors.tensor import Tensor

__all__ = ["Image", "Replica"]


@dataclass(frozen=True, eq=False)
class Image:
    """The part of an executable that a replica needs in order to run. It is what a device is sent."""

    programs: tuple[Sequence, ...]
    blocks: dict[Sequence, tuple[Block, ...]]
    ipus: int
    """Of each replica."""
    buffers: list[SharedBuffer]
    initial_values: list[tuple[Tensor, np.ndarray]]
    floating_point: FloatingPointBehaviour
    seed: int


Staged = list[tuple["Tensor", np.ndarray]]
"""Tensors that a collective cannot use where they lie, each with the staging buffer that stands for it."""


class _CollectiveArrays(NamedTuple):
    """The flat arrays that a collective reads and writes."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    staged_inputs: Staged
    staged_outputs: Staged


class Replica(Storage):
    """One replica's values while its programs run."""

    def __init__(self, image: Image, context: RankContext) -> None:
        buffers = {}
        for nbytes, in_collectives, variables in image.buffers:
            buffer = context.empty(nbytes, np.uint8) if in_collectives else np.zeros(nbytes, np.uint8)
            if in_collectives:
                buffer[...] = 0
            buffers.update({variable: buffer[: variable.nbytes] for variable in variables})
        super().__init__(context.rank, buffers)
        self.count = context.size
        self.floating_point = image.floating_point
        self.state: dict[Any, Any] = {}
        """For steps to keep things in, from one run to the next."""
        self.seed(image.seed)
        self._image = image
        self._context: Any = None
        self._clocks: Any = None
        self._recorder = BlockRecorder()
        self._running_ipus: tuple[int, ...] = ()
        """Those of the step that ends the running block."""
        for tensor, values in image.initial_values:
            self.write(tensor, values)

    @property
    def nanoo(self) -> bool:
        return self.floating_point.nanoo

    def now(self, ipu: int) -> float:
        """Simulated seconds on one IPU's clock. Exact in a step with bodies, which ends its block."""
        return self._clocks.now(ipu)

    def set_floating_point(self, behaviour: FloatingPointBehaviour) -> None:
        self.floating_point = behaviour
        np.seterr(
            invalid="raise" if behaviour.inv else "ignore",
            divide="raise" if behaviour.div0 else "ignore",
            over="raise" if behaviour.oflo else "ignore",
            under="ignore",
        )

    def seed(self, *words: int) -> None:
        """Restart stochastic rounding. Equal seeds give equal bits, on any replica."""
        self.seed_words = words
        self._draws = 0

    def rounding_seed(self) -> tuple[int, ...] | None:
        """A fresh seed for `numbers.encode` while stochastic rounding is on, and otherwise None."""
        if not self.floating_point.esr:
            return None
        self._draws += 1
        return (*self.seed_words, self._draws)

    def store(self, values: Any, out: np.ndarray, metadata: QuarterMetadata | None = None) -> None:
        """Put results in `out`, rounded as the tiles now round. Give `metadata` if `out` is FP8 codes."""
        if metadata is None and not is_narrow(out.dtype):
            out[...] = values
            return
        behaviour = self.floating_point
        values = np.broadcast_to(values, out.shape)
        format, scale = (out.dtype, 0) if metadata is None else (metadata.format, metadata.scale)
        if behaviour.oflo or (behaviour.inv and behaviour.nanoo):
            rounded = encode(values, format, scale=scale)
            if (np.isfinite(values) & ~np.isfinite(rounded)).any():
                raise FloatingPointError(f"overflow in rounding to {rounded.dtype}")
        codes = out if metadata is None else out.view(metadata.format.dtype)
        encode(values, format, nanoo=behaviour.nanoo, out=codes, scale=scale, seed=self.rounding_seed())

    def round_in_place(self, values: np.ndarray, dtype: DTypeLike = np.float16) -> None:
        """Leave float32 values as they would be if they were stored in this narrow type and loaded again."""
        self.store(values, stored := np.empty(values.shape, dtype))
        decode(stored, values)

    def ask_host(self, action: str, *arguments: Any) -> Any:
        """Have the host do one of the actions of `HostIO.serve`, and wait for its answer."""
        return self._context.ask_host((action, self.index, *arguments))

    def collective(
        self,
        operation: CollectiveOperation,
        inputs: Many[Tensor],
        outputs: Many[Tensor],
        *,
        in_place: bool = False,
    ) -> None:
        """Join the other replicas in a collective, with an input and an output for each of its moves.

        The tensors may have any shape. Contiguous ones are used where they lie, and others are copied.
        `in_place` says that a move may write over its own input, as an all-reduce may.
        """
        key = (operation, *inputs, *outputs)
        arrays = self.state.get(key)
        if arrays is None:
            arrays = self.state[key] = self._arrays_for(inputs, outputs, in_place)
        for tensor, array in arrays.staged_inputs:
            array[...] = self.read(tensor)
        self.collective_on_arrays(operation, arrays.inputs, arrays.outputs)
        for tensor, array in arrays.staged_outputs:
            self.write(tensor, array)

    def collective_on_arrays(
        self, operation: CollectiveOperation, inputs: Many[np.ndarray], outputs: Many[np.ndarray]
    ) -> None:
        """As `collective`, on flat and contiguous arrays."""
        ipus = self._running_ipus
        self._clocks.give_to_rank(ipus)
        self._context.collective(operation, inputs, outputs)
        self._clocks.take_from_rank(ipus)

    def _arrays_for(self, inputs: Many[Tensor], outputs: Many[Tensor], in_place: bool) -> _CollectiveArrays:
        written: dict[Variable, list[tuple[int, Tensor]]] = {}
        for move, tensor in enumerate(outputs):
            if tensor.is_contiguous():
                written.setdefault(tensor.base.variables[0], []).append((move, tensor))

        def is_safe(move: int, source: Tensor) -> bool:
            """Whether no output would write over this input before it is read."""
            begin, end = source.window.offset, source.window.offset + source.size
            return all(
                not (begin < other.window.offset + other.size and other.window.offset < end)
                or (in_place and (at, other.window.offset, other.size) == (move, begin, source.size))
                for at, other in written.get(source.base.variables[0], ())
            )

        def place(tensor: Tensor, direct: bool, staged: Staged) -> np.ndarray:
            if direct:
                return self.read(tensor).reshape(-1)
            # Collectives take turns, so all of them share their staging buffers.
            capacity = 1 << tensor.nbytes.bit_length()
            key = ("staging", len(staged_in) + len(staged_out), capacity)
            if key not in self.state:
                self.state[key] = self._context.empty(capacity, np.uint8)
            array = self.state[key][: tensor.nbytes].view(tensor.dtype)
            staged.append((tensor, array.reshape(tensor.shape)))
            return array

        staged_in: Staged = []
        staged_out: Staged = []
        sources = [place(t, t.is_contiguous() and is_safe(i, t), staged_in) for i, t in enumerate(inputs)]
        destinations = [place(t, t.is_contiguous(), staged_out) for t in outputs]
        return _CollectiveArrays(sources, destinations, staged_in, staged_out)

    def run(self, body: Sequence, times: int = 1) -> None:
        """Run one of the running step's bodies or branches, so many times."""
        blocks = self._image.blocks[body]
        recorder = self._recorder
        if times == 1:
            self._run_blocks(blocks, recorder)
        elif times and any(runs_others(block.steps[-1]) for block in blocks):
            for record, alike in groupby(self._recorded_passes(blocks, times)):
                recorder.add_loop(sum(1 for _ in alike), record)
        elif times and blocks:  # Every pass is the same, so it is recorded once.
            recorder.add_loop(times, tuple([block.number for block in blocks]))
            only, *others = blocks
            if not others and not only.steps[-1].is_collective and only.advance is not None:
                self._clocks.advance_repeatedly(only.advance, times)
                blocks = (only._replace(advance=None),)
            for _ in range(times):
                self._run_blocks(blocks, None)

    def _recorded_passes(self, blocks: tuple[Block, ...], times: int) -> Iterator[Record]:
        outer = self._recorder
        self._recorder = one_pass = BlockRecorder()
        for _ in range(times):
            self._run_blocks(blocks, one_pass)
            yield one_pass.take()
        self._recorder = outer

    def _run_blocks(self, blocks: tuple[Block, ...], recorder: BlockRecorder | None) -> None:
        try:
            for number, steps, advance, ipus in blocks:
                self._running_ipus = ipus
                if recorder is not None:
                    recorder.add(number)
                if advance is not None:
                    self._clocks.advance(advance)
                for step in steps:
                    step.run(self)
        except FloatingPointError as trap:
            raise ApplicationRuntimeError(f"floating-point exception in {step.name}: {trap}") from None

    def run_program(self, context: RankContext, index: int) -> Record:
        """Run one of the image's programs, and give the record of which blocks ran."""
        self._context = context
        self._recorder = BlockRecorder()
        ipus = self._image.ipus
        try:
            if self.count > 1:  # Replicas start together, whatever earlier runs left on their clocks.
                context.collective(CollectiveOperation("the start of a program"), (), ())
            self._clocks = SingleClock(context) if ipus == 1 else IpuClocks(context, ipus)
            with np.errstate():
                self.set_floating_point(self.floating_point)
                self.run(self._image.programs[index])
            self._clocks.give_to_rank(range(ipus))
            return self._recorder.take()
        finally:
            self._context = self._clocks = None
