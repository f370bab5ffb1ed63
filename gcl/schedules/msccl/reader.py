"""From an MSCCL program to a schedule.

The program is run on symbols. Every value that it makes gets a slot of its own, and every transfer goes in
the first step in which its value is there to send. A sum is made as its second half arrives, or else in
a step of its own, which uses no link. So the schedule adds in the program's order, and gives the same bits.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from gcl.collectives.declarations import Holding
from gcl.errors import ScheduleError
from gcl.schedules.msccl.ordering import Connection, Turn, incoming, outgoing, turns
from gcl.schedules.msccl.program import ACTIONS, MscclProgram, ThreadBlock, parse_program
from gcl.schedules.schedule import Flow, Schedule, Transfers
from gcl.schedules.verify import prove
from gclsim_core.units import counted

__all__ = ["from_xml"]

_Moment = tuple[int, int]
"""How many steps with transfers have gone, and how many steps of sums since the last of them."""


class _HeldChunk(NamedTuple):
    """A chunk that one rank holds."""

    slot: int
    ready: _Moment
    chunk: int
    contributors: int
    """A bit for each rank whose input is in it."""


class _SentChunk(NamedTuple):
    """A chunk on its way."""

    sender: int
    value: _HeldChunk
    arrives: _Moment


class _Access(NamedTuple):
    """A step that read or wrote a chunk. A `Turn` says the same, but would keep its clock alive."""

    thread: int
    step: int
    block: ThreadBlock


@dataclass(slots=True)
class _BufferChunk:
    """One chunk's room in a buffer."""

    value: _HeldChunk | None = None
    written: _Access | None = None
    read: dict[int, _Access] = field(default_factory=dict)
    """By thread block, since it was last written."""


def from_xml(content: bytes) -> Schedule:
    run = _DataFlow(parse_program(content))
    for turn in turns(run.program):
        run.take(turn)
    return run.conclude()


class _DataFlow:
    """What each buffer holds as a program runs, and the transfers that a schedule needs to do the same."""

    def __init__(self, program: MscclProgram) -> None:
        self.program, self.collective = program, program.collective
        self.shard = program.chunks // program.ranks
        self.blank = Schedule(self.collective, program.ranks, program.chunks, ())
        self.cells: dict[tuple[int, str, int], _BufferChunk] = {}
        self.next_slot = [self.blank.first_scratch] * program.ranks
        self.in_flight: defaultdict[Connection, deque[list[_SentChunk]]] = defaultdict(deque)
        self.transfers: defaultdict[_Moment, list[tuple[int, int, int, int, bool]]] = defaultdict(list)

    def take(self, turn: Turn) -> None:
        block, instruction = turn.block, turn.block.steps[turn.step]
        action, count = ACTIONS[instruction.type], instruction.chunks
        arriving = self.in_flight[incoming(block)].popleft() if action.receives else []
        if action.receives and len(arriving) != count:
            raise ScheduleError(
                f"{block.where(turn.step)} receives {counted(count, 'chunk')}, "
                f"but rank {block.receives_from} sent {len(arriving)}"
            )
        (source, first_read), (target, first_written) = instruction.source, instruction.target
        values = []
        if action.reads_source:
            values = [self._read(turn, source, first_read + each) for each in range(count)]
        if action.receives:
            values = [self._received(turn, *pair) for pair in zip_longest(arriving, values)]
        if action.reads_target:
            held = [self._read(turn, target, first_written + each) for each in range(count)]
            values = [self._added(turn, *pair) for pair in zip(held, values, strict=True)]
        if action.stores:
            for offset, value in enumerate(values, first_written):
                self._write(turn, target, offset, value)
        if action.sends:
            arrives = max([instruction.at, *(value.ready[0] for value in values)]) + 1, 0
            self.in_flight[outgoing(block)].append(
                [_SentChunk(block.rank, value, arrives) for value in values]
            )

    def conclude(self) -> Schedule:
        """The schedule, verified."""
        root = self._root()
        outputs = self._deliver_outputs(root)
        flows: list[Flow] = []
        for step, moment in enumerate(sorted(self.transfers)):
            transfers = Transfers._make(np.array(self.transfers[moment]).T)
            flows.append(transfers.as_flow(self.collective.label, "transfers", step))
        scratch = max(self.next_slot) - self.blank.first_scratch
        schedule = replace(self.blank, flows=tuple(flows), scratch=scratch, root=root, name=self.program.name)

        def last_written(rank: int, chunk: int) -> str:
            write = outputs[rank, chunk].written
            return f"last written by {write.block.where(write.step)}" if write else "written by no step"

        prove(schedule, last_written)
        return schedule

    def _deliver_outputs(self, root: int) -> dict[tuple[int, int], _BufferChunk]:
        """Add a last step, which copies each result to its own slot. Returns them by rank and chunk."""
        outputs = {}
        steps, _ = max(self.transfers, default=(0, 0))
        for rank in range(self.program.ranks):
            if not self.collective.gets(rank, root):
                continue
            for offset in range(self._length(rank, "o")):
                chunk = offset + rank * self.shard if self.collective.scatters else offset
                cell = outputs[rank, chunk] = self._cell(rank, "o", offset)
                if cell.value is None:
                    raise ScheduleError(
                        f"no thread block of rank {rank} has a step that writes output chunk {offset}"
                    )
                if cell.value.slot != (slot := self.blank.first_output + chunk):
                    self.transfers[steps + 1, 0].append((rank, cell.value.slot, rank, slot, False))
        return outputs

    def _root(self) -> int:
        """Where a file does not say, it is the rank whose input is copied, or the one that ends with most."""
        program, ranks = self.program, range(self.program.ranks)
        if program.root is not None or not self.collective.rooted:
            return program.root or 0
        held = [self._contributors_to_outputs(rank) for rank in ranks]
        if self.collective.after is not Holding.AT_ROOT:
            return max(held[0].bit_length() - 1, 0)
        return max(ranks, key=lambda rank: held[rank].bit_count())

    def _contributors_to_outputs(self, rank: int) -> int:
        contributors = 0
        for offset in range(self._length(rank, "o")):
            if value := self._cell(rank, "o", offset).value:
                contributors |= value.contributors
        return contributors

    def _length(self, rank: int, buffer: str) -> int:
        if buffer == "s":
            return self.program.scratch[rank]
        is_one_shard = self.collective.gathers if buffer == "i" else self.collective.scatters
        return self.shard if is_one_shard else self.program.chunks

    def _cell(self, rank: int, buffer: str, offset: int) -> _BufferChunk:
        """In place, the input and the output are parts of one whole array."""
        collective, root = self.collective, self.program.root
        first = rank * self.shard
        if buffer != "s" and self._length(rank, buffer) < self.program.chunks:
            offset += first
        if buffer == "o" and self.program.in_place:
            buffer = "i"
        if (cell := self.cells.get((rank, buffer, offset))) is None:
            cell = self.cells[rank, buffer, offset] = _BufferChunk()
            is_given = first <= offset < first + self.shard if collective.gathers else True
            if buffer == "i" and is_given and (root is None or collective.gives(rank, root)):
                cell.value = _HeldChunk(offset, (0, 0), offset, 1 << rank)
        return cell

    def _used(self, turn: Turn, buffer: str, offset: int, writes: bool) -> _BufferChunk:
        """The cell that a step reads or writes. Raises if another thread block could use it at the time."""
        rank, verb = turn.block.rank, "writes" if writes else "reads"
        if offset >= self._length(rank, buffer):
            raise ScheduleError(
                f"{turn.block.where(turn.step)} {verb} {buffer}[{offset}], "
                f"but that buffer has {self._length(rank, buffer)} chunks"
            )
        cell = self._cell(rank, buffer, offset)
        for other in (cell.written, *(cell.read.values() if writes else ())):
            if other and not turn.follows(other.thread, other.step):
                raise ScheduleError(
                    f"a race: {turn.block.where(turn.step)} {verb} {buffer}[{offset}], and nothing orders "
                    f"that with thread block {other.block.id}, step {other.step}, "
                    f"which {'writes' if other is cell.written else 'reads'} it"
                )
        return cell

    def _read(self, turn: Turn, buffer: str, offset: int) -> _HeldChunk:
        cell = self._used(turn, buffer, offset, writes=False)
        if cell.value is None:
            raise ScheduleError(
                f"{turn.block.where(turn.step)} reads {buffer}[{offset}] before anything is sure to have "
                "written it: that is a race, or a step is missing"
            )
        cell.read[turn.thread] = _Access(turn.thread, turn.step, turn.block)
        return cell.value

    def _write(self, turn: Turn, buffer: str, offset: int, value: _HeldChunk) -> None:
        cell = self._used(turn, buffer, offset, writes=True)
        cell.value, cell.written, cell.read = value, _Access(turn.thread, turn.step, turn.block), {}

    def _sum(self, turn: Turn, a: _HeldChunk, b: _HeldChunk, sender: int, moment: _Moment) -> _HeldChunk:
        """Add the sender's chunk `b` to this rank's chunk `a`, in a new slot."""
        rank, where = turn.block.rank, turn.block.where
        if not self.collective.reduces:
            raise ScheduleError(f"{where(turn.step)} adds, but {self.collective.label} only copies")
        if a.chunk != b.chunk:
            raise ScheduleError(f"{where(turn.step)} adds chunk {a.chunk} to chunk {b.chunk}")
        if twice := a.contributors & b.contributors:
            raise ScheduleError(
                f"{where(turn.step)} counts rank {twice.bit_length() - 1} twice in chunk {a.chunk}"
            )
        slot = self._new_slot(rank)
        self.transfers[moment] += [(rank, a.slot, rank, slot, False), (sender, b.slot, rank, slot, True)]
        return _HeldChunk(slot, moment, a.chunk, a.contributors | b.contributors)

    def _added(self, turn: Turn, a: _HeldChunk, b: _HeldChunk) -> _HeldChunk:
        steps, sums = max(a.ready, b.ready)
        return self._sum(turn, a, b, turn.block.rank, (steps, sums + 1))

    def _received(self, turn: Turn, message: _SentChunk, added_to: _HeldChunk | None) -> _HeldChunk:
        sender, value, arrives = message
        if added_to and added_to.ready < arrives:
            return self._sum(turn, added_to, value, sender, arrives)
        landed = value._replace(slot=self._new_slot(turn.block.rank), ready=arrives)
        self.transfers[arrives].append((sender, value.slot, turn.block.rank, landed.slot, False))
        return self._added(turn, added_to, landed) if added_to else landed

    def _new_slot(self, rank: int) -> int:
        self.next_slot[rank] += 1
        return self.next_slot[rank] - 1
