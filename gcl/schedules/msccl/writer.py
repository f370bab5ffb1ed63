"""From a schedule to MSCCL XML.

A rank has a thread block for each peer that it sends to, one for each that it receives from, and one for its
own copies. A full one is carried on by another, on the next channel. Each step of the schedule becomes its
sends and then its receives, and a step waits for exactly those earlier ones that touch the same chunks.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

import numpy as np

from gcl.schedules.msccl.program import ACTIONS, NOBODY, Instruction, ThreadBlock
from gcl.schedules.schedule import Schedule, Transfers, occurrence

__all__ = ["to_xml"]

# The least that any of the runtimes allows: Microsoft's MSCCL, Azure's, and AMD's RCCL.
_MOST_STEPS = 64
_MOST_THREAD_BLOCKS = 64
_MOST_CHANNELS = 32
_MOST_CHUNKS_IN_A_STEP = 71
_MOST_ELEMENTS = 4096

_Lane = tuple[int, int, int]
"""A rank, the peer that it sends to, and the one that it receives from."""


class _SlotRun(NamedTuple):
    """Transfers of consecutive slots between the same two ranks."""

    sender: int
    source: int
    receiver: int
    target: int
    reduce: int
    chunks: int


@dataclass(eq=False, slots=True)
class _PendingInstruction:
    """An instruction, with those that it must follow. It has no thread block until they are dealt out."""

    lane: _Lane
    instruction: Instruction
    after: list["_PendingInstruction"] = field(default_factory=list)
    receive: "_PendingInstruction | None" = None
    """For a send, the other end."""
    block: ThreadBlock | None = None
    step: int = 0


def to_xml(schedule: Schedule) -> tuple[str, list[str]]:
    """The text, and a phrase for each of the runtimes' limits that it exceeds."""
    operations = _InstructionList(schedule)
    for step, transfers in enumerate(schedule.expand()):
        operations.add_step(step, transfers)
    blocks = _in_thread_blocks(operations.listed, schedule.ranks)
    channels = 1 + max((block.channel for own in blocks for block in own), default=0)
    text = "\n".join(_lines(schedule, blocks, channels, operations.scratch)) + "\n"
    return text, _limits_exceeded(blocks, channels)


def _limits_exceeded(blocks: list[list[ThreadBlock]], channels: int) -> list[str]:
    longest = max((len(block.steps) for own in blocks for block in own), default=0)
    elements = 1 + len(blocks) + max(sum(1 + len(block.steps) for block in own) for own in blocks)
    counts = [
        (longest, "steps in a thread block", _MOST_STEPS),
        (max(map(len, blocks)), "thread blocks on a rank", _MOST_THREAD_BLOCKS),
        (channels, "channels", _MOST_CHANNELS),
        (elements, "XML elements for a rank", _MOST_ELEMENTS),
    ]
    return [f"{count:,} {what}, where they allow {most:,}" for count, what, most in counts if count > most]


class _InstructionList:
    """A schedule's instructions, listed in an order in which they could run."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.scratch = schedule, schedule.scratch
        self.listed: list[_PendingInstruction] = []
        self.written: dict[tuple[int, int], _PendingInstruction] = {}
        self.read: dict[tuple[int, int], list[_PendingInstruction]] = {}

    def add_step(self, step: int, transfers: Transfers) -> None:
        """A step reads all that it sends before it writes, so a rank sets aside what it would overwrite."""
        overwritten = set(zip(transfers.receiver.tolist(), transfers.target.tolist(), strict=True))
        set_aside: Counter[int] = Counter()
        landings: list[tuple[_SlotRun, _PendingInstruction | None]] = []
        for run in self._runs(transfers):
            rank, send = run.sender, None
            if rank != run.receiver:
                send = self._add((rank, run.receiver, NOBODY), "s", run, at=step)
            elif any((rank, run.source + each) in overwritten for each in range(run.chunks)):
                spare = self.schedule.slots + set_aside[rank]
                self._add((rank, NOBODY, NOBODY), "cpy", run._replace(target=spare))
                run = run._replace(source=spare)
                set_aside[rank] += run.chunks
            landings.append((run, send))
        self.scratch = max(self.scratch, self.schedule.scratch + max(set_aside.values(), default=0))
        for run, send in landings:
            if send is None:
                self._add((run.sender, NOBODY, NOBODY), "re" if run.reduce else "cpy", run)
            elif run.reduce:
                send.receive = self._add(
                    (run.receiver, NOBODY, run.sender), "rrc", run._replace(source=run.target)
                )
            else:
                send.receive = self._add((run.receiver, NOBODY, run.sender), "r", run)

    def _runs(self, transfers: Transfers) -> Iterator[_SlotRun]:
        """Join a step's transfers into runs of consecutive slots. Writes to one slot keep their order."""
        sender, source, receiver, target, reduce = transfers
        turn = occurrence(receiver * self.schedule.slots + target)
        order = np.lexsort((target, reduce, receiver, sender, turn))
        table = np.array([sender, source, receiver, target, reduce, turn])[:, order]
        starts_a_buffer = np.isin(table[[1, 3], 1:], [self.schedule.chunks, self.schedule.first_scratch])
        # A run goes on while only its two slots change, each by one.
        goes_on = (np.diff(table).T == [0, 1, 0, 1, 0, 0]).all(axis=1) & ~starts_a_buffer.any(axis=0)
        starts = np.flatnonzero(np.append(len(order) > 0, ~goes_on))
        for start, length in zip(starts.tolist(), np.diff(starts, append=len(order)).tolist(), strict=True):
            for done in range(0, length, _MOST_CHUNKS_IN_A_STEP):
                chunks = min(length - done, _MOST_CHUNKS_IN_A_STEP)
                yield _SlotRun._make([*table[:5, start + done].tolist(), chunks])

    def _add(self, lane: _Lane, kind: str, run: _SlotRun, at: int = 0) -> _PendingInstruction:
        action, rank = ACTIONS[kind], lane[0]
        instruction = Instruction(kind, self._place(run.source), self._place(run.target), run.chunks, at=at)
        operation = _PendingInstruction(lane, instruction)
        after: list[_PendingInstruction | None] = []
        if action.reads_source:
            for slot in range(run.source, run.source + run.chunks):
                after.append(self.written.get((rank, slot)))
                self.read.setdefault((rank, slot), []).append(operation)
        if action.stores:
            for slot in range(run.target, run.target + run.chunks):
                readers = [each for each in self.read.pop((rank, slot), ()) if each is not operation]
                after += readers or [self.written.get((rank, slot))]  # Readers have waited for the writer.
                self.written[rank, slot] = operation
        operation.after = [each for each in dict.fromkeys(after) if each]
        self.listed.append(operation)
        return operation

    def _place(self, slot: int) -> tuple[str, int]:
        """A slot's buffer and offset. All but an all-to-all work in the buffer that is the whole array."""
        schedule = self.schedule
        if slot >= schedule.first_scratch:
            return "s", slot - schedule.first_scratch
        if slot >= schedule.chunks:
            return "o", slot - schedule.chunks
        return "o" if schedule.collective.gathers else "i", slot


def _in_thread_blocks(operations: list[_PendingInstruction], ranks: int) -> list[list[ThreadBlock]]:
    """Deal operations out to each rank's thread blocks. A connection's two ends change channel together."""
    blocks: list[list[ThreadBlock]] = [[] for _ in range(ranks)]
    current: dict[_Lane, ThreadBlock] = {}
    promised: Counter[ThreadBlock] = Counter()  # Steps for receives whose sends have been placed.
    waited: dict[tuple[ThreadBlock, ThreadBlock], int] = {}
    for operation in operations:
        if operation.block is None:
            ends = [operation, operation.receive] if operation.receive else [operation]
            if any(_is_full(current.get(end.lane), end, promised) for end in ends):
                old = current.get(operation.lane)
                channel = old.channel + 1 if old and operation.receive else 0
                for rank, sends_to, receives_from in (end.lane for end in ends):
                    blocks[rank].append(
                        ThreadBlock(rank, len(blocks[rank]), sends_to, receives_from, channel)
                    )
                    current[rank, sends_to, receives_from] = blocks[rank][-1]
            for end in ends:
                end.block = current[end.lane]
                promised[end.block] += _most_steps_for(end)
        block = operation.block
        assert block is not None
        promised[block] -= _most_steps_for(operation)
        _append(operation, block, waited)
    return blocks


def _most_steps_for(operation: _PendingInstruction) -> int:
    return max(len({each.lane for each in operation.after}), 1)


def _is_full(
    block: ThreadBlock | None, operation: _PendingInstruction, promised: Counter[ThreadBlock]
) -> bool:
    """A lane that was itself carried on needs a wait for each of its thread blocks, so some room is kept."""
    return block is None or len(block.steps) + promised[block] + _most_steps_for(operation) > _MOST_STEPS - 4


def _append(
    operation: _PendingInstruction, block: ThreadBlock, waited: dict[tuple[ThreadBlock, ThreadBlock], int]
) -> None:
    """A step can wait for one other, so any more waits go on steps that do nothing, just before it."""
    waits = []
    for earlier in sorted(operation.after, key=lambda each: -each.step):
        other, step = earlier.block, earlier.step
        if other and other is not block and waited.get((block, other), -1) < step:
            waited[block, other] = step
            other.steps[step] = other.steps[step]._replace(signals=True)
            waits.append((other.id, step))
    block.steps += [Instruction("nop", waits_for=wait) for wait in waits[:-1]]
    operation.step = len(block.steps)
    block.steps.append(operation.instruction._replace(waits_for=waits[-1] if waits else None))


def _lines(schedule: Schedule, blocks: list[list[ThreadBlock]], channels: int, scratch: int) -> Iterator[str]:
    """The file's lines. The runtimes' own parser wants double quotes, spaces and no XML declaration."""
    collective, chunks = schedule.collective, schedule.chunks
    name = escape("".join(letter if letter.isprintable() else " " for letter in schedule.name))
    in_place = not collective.transposes
    root = f' root="{schedule.root}"' if collective.rooted else ""
    yield (
        f'<algo name="{name}" proto="Simple" nchannels="{channels}" nchunksperloop="{chunks}" '
        f'ngpus="{schedule.ranks}" coll="{collective.name.replace("_", "")}" inplace="{in_place:d}" '
        f'outofplace="{not in_place:d}" minBytes="0" maxBytes="{2**40}"{root}>'
    )
    inputs, outputs = (0, chunks) if collective.gathers else (chunks, 0 if in_place else chunks)
    for rank, own in enumerate(blocks):
        yield f'  <gpu id="{rank}" i_chunks="{inputs}" o_chunks="{outputs}" s_chunks="{scratch}">'
        for block in own:
            peers = f'send="{block.sends_to}" recv="{block.receives_from}"'
            yield f'    <tb id="{block.id}" {peers} chan="{block.channel}">'
            for number, (kind, source, target, count, waits_for, signals, at) in enumerate(block.steps):
                other, other_step = waits_for or (NOBODY, NOBODY)
                when = f' at="{at}"' if at else ""
                yield (
                    f'      <step s="{number}" type="{kind}" srcbuf="{source[0]}" srcoff="{source[1]}" '
                    f'dstbuf="{target[0]}" dstoff="{target[1]}" cnt="{count}" depid="{other}" '
                    f'deps="{other_step}" hasdep="{signals:d}"{when}/>'
                )
            yield "    </tb>"
        yield "  </gpu>"
    yield "</algo>"
