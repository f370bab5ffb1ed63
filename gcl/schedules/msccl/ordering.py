"""An order in which a program's steps can run, and which steps are sure to come before which.

Only three things order steps: their places in a thread block, a declared dependency, and a message. Each
thread block keeps a vector clock, with how many steps of every other it knows to be done. A send does not
wait for its receiver.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from gcl.errors import ScheduleError
from gcl.schedules.msccl.program import ACTIONS, NOBODY, MscclProgram, ThreadBlock
from gclsim_core.limits import check_limit

__all__ = ["Connection", "Turn", "incoming", "outgoing", "turns"]

Connection = tuple[int, int, int]
"""A sender, a receiver and a channel."""

_MOST_CLOCK_ENTRIES = 2**29


class Turn(NamedTuple):
    """One step, as it runs."""

    block: ThreadBlock
    step: int
    thread: int
    """The thread block's place in a clock."""
    clock: np.ndarray

    def follows(self, thread: int, step: int) -> bool:
        """Whether this step is sure to come after one that has already run."""
        return thread == self.thread or self.clock[thread] > step


def outgoing(block: ThreadBlock) -> Connection:
    return block.rank, block.sends_to, block.channel


def incoming(block: ThreadBlock) -> Connection:
    return block.receives_from, block.rank, block.channel


def turns(program: MscclProgram) -> Iterator[Turn]:
    """Every step, after all that it waits for. Raises at a deadlock, or if a message is never received."""
    blocks = list(program.blocks.values())
    _check_connections(blocks)
    waiters = _count_waiters(program)
    done = [0] * len(blocks)
    clocks = [np.zeros(len(blocks), np.int32)] * len(blocks)  # A clock never changes, so they can be shared.
    signals: dict[tuple[int, int, int], Turn] = {}
    messages: defaultdict[Connection, deque[Turn]] = defaultdict(deque)
    asleep: defaultdict[object, list[int]] = defaultdict(list)
    awake = deque(range(len(blocks)))
    in_flight = 0
    while awake:
        thread = awake.popleft()
        block, step = blocks[thread], done[thread]
        if step == len(block.steps):
            continue
        instruction, action = block.steps[step], ACTIONS[block.steps[step].type]
        awaited = instruction.waits_for and (block.rank, *instruction.waits_for)
        if awaited and awaited not in signals:
            asleep["signal", awaited].append(thread)
            continue
        if action.receives and not messages[incoming(block)]:
            asleep["message", incoming(block)].append(thread)
            continue
        if awaited:
            waiters[awaited] -= 1
            clocks[thread] = _after(clocks[thread], signals[awaited])
            if not waiters[awaited]:
                del signals[awaited]
        if action.receives:
            clocks[thread] = _after(clocks[thread], messages[incoming(block)].popleft())
        turn = Turn(block, step, thread, clocks[thread])
        yield turn
        if waiters[signal := (block.rank, block.id, step)]:
            signals[signal] = turn
            awake += asleep.pop(("signal", signal), ())
        if action.sends:
            messages[outgoing(block)].append(turn)
            awake += asleep.pop(("message", outgoing(block)), ())
        in_flight += action.sends - action.receives
        held = (len(signals) + in_flight) * len(blocks)
        check_limit(held, _MOST_CLOCK_ENTRIES, "clock entries to find races", "use fewer thread blocks")
        done[thread] += 1
        awake.append(thread)
    if stuck := {block: step for block, step in zip(blocks, done, strict=True) if step < len(block.steps)}:
        _explain_deadlock(program, stuck)
    if sent := next((queue[0] for queue in messages.values() if queue), None):
        raise ScheduleError(
            f"{sent.block.where(sent.step)} sends what rank {sent.block.sends_to} never receives"
        )


def _after(clock: np.ndarray, turn: Turn) -> np.ndarray:
    """A clock, once its thread block has learnt that this turn is done."""
    merged = np.maximum(clock, turn.clock)
    merged[turn.thread] = max(merged[turn.thread], turn.step + 1)
    return merged


def _check_connections(blocks: list[ThreadBlock]) -> None:
    for end, verb in ((outgoing, "send to"), (incoming, "receive from")):
        users: dict[Connection, ThreadBlock] = {}
        for block in blocks:
            if NOBODY not in end(block) and (other := users.setdefault(end(block), block)) is not block:
                peer = block.sends_to if end is outgoing else block.receives_from
                raise ScheduleError(
                    f"a race: thread blocks {other.id} and {block.id} of rank {block.rank} both {verb} "
                    f"rank {peer} on channel {block.channel}"
                )


def _count_waiters(program: MscclProgram) -> Counter[tuple[int, int, int]]:
    """How many steps wait for each (rank, thread block, step)."""
    waiters: Counter[tuple[int, int, int]] = Counter()
    for block in program.blocks.values():
        for step, instruction in enumerate(block.steps):
            if instruction.waits_for is None:
                continue
            other_id, other_step = instruction.waits_for
            other = program.blocks.get((block.rank, other_id))
            waiting = f"a deadlock: {block.where(step)} waits for thread block {other_id}, step {other_step}"
            if other is None or other_step >= len(other.steps):
                raise ScheduleError(f"{waiting}, which does not exist")
            if not other.steps[other_step].signals:
                raise ScheduleError(f'{waiting}, which never signals, since it lacks hasdep="1"')
            waiters[block.rank, other_id, other_step] += 1
    return waiters


def _explain_deadlock(program: MscclProgram, stuck: dict[ThreadBlock, int]) -> NoReturn:
    """Follow who waits for whom, to a circle or to a message that nobody sends."""
    senders = {outgoing(block): block for block in stuck}
    block = next(iter(stuck))
    chain: dict[ThreadBlock, int] = {}  # Each with its place in the chain.
    while block not in chain:
        chain[block] = len(chain)
        awaited = block.steps[stuck[block]].waits_for
        if (
            awaited
            and (other := program.blocks[block.rank, awaited[0]]) in stuck
            and stuck[other] <= awaited[1]
        ):
            block = other
        elif incoming(block) in senders:
            block = senders[incoming(block)]
        else:
            raise ScheduleError(
                f"a deadlock: {block.where(stuck[block])} waits for a message that rank "
                f"{block.receives_from} never sends on channel {block.channel}"
            )
    circle = list(chain)[chain[block] :]
    others = "".join(f"{each.where(stuck[each])}, which waits for " for each in circle[1:4])
    end = "the first again" if len(circle) <= 4 else f"{len(circle) - 4} more in a circle"
    raise ScheduleError(
        f"a deadlock: {block.where(stuck[block])} waits for {others}{end if others else 'itself'}"
    )
