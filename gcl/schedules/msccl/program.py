"""An MSCCL program as its file gives it, and reading one safely."""

from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

from gcl.collectives.declarations import BROADCAST, Collective, collective_named
from gcl.errors import ScheduleError
from gcl.limits import MAX_SLOTS
from gclsim_core.limits import check_limit
from gclsim_core.names import letters

__all__ = ["ACTIONS", "NOBODY", "Action", "Instruction", "MscclProgram", "ThreadBlock", "parse_program"]

NOBODY = -1
MAX_MOVED_CHUNKS = 2**22
_MOST_THREAD_BLOCKS = 2**15
_NESTING = ("algo", "gpu", "tb", "step")


class Action(NamedTuple):
    """What a type of step does. It adds up whatever it takes in."""

    receives: bool = False
    reads_source: bool = False
    reads_target: bool = False
    stores: bool = False
    sends: bool = False


ACTIONS = {
    "s": Action(reads_source=True, sends=True),
    "r": Action(receives=True, stores=True),
    "rcs": Action(receives=True, stores=True, sends=True),
    "rrc": Action(receives=True, reads_source=True, stores=True),
    "rrs": Action(receives=True, reads_source=True, sends=True),
    "rrcs": Action(receives=True, reads_source=True, stores=True, sends=True),
    "cpy": Action(reads_source=True, stores=True),
    "re": Action(reads_source=True, reads_target=True, stores=True),
    "nop": Action(),
}


class Instruction(NamedTuple):
    """A step of a thread block. A place is a buffer's letter and an offset in chunks."""

    type: str
    source: tuple[str, int] = ("i", -1)
    target: tuple[str, int] = ("o", -1)
    chunks: int = 0
    waits_for: tuple[int, int] | None = None
    """A thread block of the same rank, and one of its steps."""
    signals: bool = False
    at: int = 0
    """Our own addition, which runtimes ignore: the step of the schedule that a send was in."""


@dataclass(eq=False)
class ThreadBlock:
    """Steps that one rank runs in order. It sends to at most one peer, and receives from at most one."""

    rank: int
    id: int
    sends_to: int
    receives_from: int
    channel: int
    steps: list[Instruction] = field(default_factory=list)

    def where(self, step: int) -> str:
        return f"rank {self.rank}, thread block {self.id}, step {step}"


@dataclass(eq=False)
class MscclProgram:
    name: str
    collective: Collective
    ranks: int
    chunks: int
    in_place: bool
    root: int | None
    scratch: dict[int, int] = field(default_factory=dict)
    """The chunks of each rank's scratch buffer."""
    blocks: dict[tuple[int, int], ThreadBlock] = field(default_factory=dict)
    """By rank and id."""


def parse_program(content: bytes) -> MscclProgram:
    """The file is read as a stream, and refused at the first thing that the format has no use for."""
    parser, handler = expat.ParserCreate(), _ElementHandler()
    parser.StartElementHandler, parser.EndElementHandler = handler.start, handler.end
    parser.StartDoctypeDeclHandler = _refuse_doctype
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, LookupError) as error:
        raise ScheduleError(f"it is not well-formed XML: {error}") from None
    except ValueError as error:  # Ours are among these, and so is an encoding that expat lacks.
        raise ScheduleError(f"line {parser.CurrentLineNumber}: {error}") from None
    program = handler.program
    if missing := set(range(program.ranks)) - set(program.scratch):
        raise ScheduleError(f"ngpus is {program.ranks}, but there is no <gpu> with id {min(missing)}")
    return program


def _refuse_doctype(*_: object) -> None:
    raise ScheduleError("MSCCL XML has no DOCTYPE, and none is read, since it could declare entities")


class _Attributes:
    """The attributes of one element, in any letter case, each checked as it is asked for."""

    def __init__(self, element: str, given: dict[str, str]) -> None:
        self.element = element
        self.given = {name.lower(): value for name, value in given.items()}

    def text(self, name: str, default: str | None = None) -> str:
        if (value := self.given.get(name, default)) is None:
            raise ScheduleError(f"{self.element} has no {name}")
        return value.strip()

    def number(self, name: str, least: int = 0, below: int = 2**31, default: str | None = None) -> int:
        text = self.text(name, default)
        if not (len(text) < 20 and text.removeprefix("-").isdecimal() and least <= int(text) < below):
            raise ScheduleError(
                f"{self.element}: {name} must be a whole number from {least} to {below - 1}, not {text!r:.40}"
            )
        return int(text)

    def place(self, side: str) -> tuple[str, int]:
        if (buffer := self.text(f"{side}buf").lower()) not in ("i", "o", "s"):
            raise ScheduleError(f"{self.element}: {side}buf must be i, o or s, not {buffer!r:.40}")
        return buffer, self.number(f"{side}off")


class _ElementHandler:
    """Builds a program as the parser meets its elements."""

    program: MscclProgram
    block: ThreadBlock

    def __init__(self) -> None:
        self.depth = self.rank = self.moved = 0

    def start(self, tag: str, given: dict[str, str]) -> None:
        if self.depth == len(_NESTING) or tag.lower() != _NESTING[self.depth]:
            raise ScheduleError(
                f"<{tag:.40}> is out of place; MSCCL XML nests <algo>, <gpu>, <tb> and <step>"
            )
        element = self.block.where(len(self.block.steps)) if tag.lower() == "step" else f"<{tag}>"
        read = (self._algo, self._gpu, self._tb, self._step)[self.depth]
        read(_Attributes(element, given))
        self.depth += 1

    def end(self, _: str) -> None:
        self.depth -= 1

    def _algo(self, given: _Attributes) -> None:
        ranks, chunks = given.number("ngpus", 1), given.number("nchunksperloop", 1)
        named = given.text("coll")
        check_limit(ranks * chunks, min(MAX_SLOTS, MAX_MOVED_CHUNKS), "chunks on all the ranks", "use fewer")
        # SCCL writes a broadcast as "custom".
        collective = BROADCAST if letters(named) == "custom" else collective_named(named)
        if collective.sharded and chunks % ranks:
            raise ScheduleError(
                f"{collective.label} has a shard per rank, so nchunksperloop must be a multiple of {ranks}"
            )
        root = given.number("root", 0, ranks) if collective.rooted and "root" in given.given else None
        in_place = given.number("inplace", 0, 2, default="0") == 1
        self.program = MscclProgram(given.text("name", "custom"), collective, ranks, chunks, in_place, root)

    def _gpu(self, given: _Attributes) -> None:
        self.rank = given.number("id", 0, self.program.ranks)
        if self.rank in self.program.scratch:
            raise ScheduleError(f"there are two <gpu> with id {self.rank}")
        self.program.scratch[self.rank] = given.number("s_chunks", default="0")

    def _tb(self, given: _Attributes) -> None:
        sends_to, receives_from = (given.number(end, NOBODY, self.program.ranks) for end in ("send", "recv"))
        self.block = ThreadBlock(self.rank, given.number("id"), sends_to, receives_from, given.number("chan"))
        if self.program.blocks.setdefault((self.rank, self.block.id), self.block) is not self.block:
            raise ScheduleError(f"rank {self.rank} has two thread blocks with id {self.block.id}")
        check_limit(len(self.program.blocks), _MOST_THREAD_BLOCKS, "thread blocks or more", "use fewer ranks")

    def _step(self, given: _Attributes) -> None:
        block, kind = self.block, given.text("type").lower()
        if (number := given.number("s")) != len(block.steps):
            raise ScheduleError(f"{given.element} is numbered {number}; steps count from 0 with no gap")
        if (action := ACTIONS.get(kind)) is None:
            raise ScheduleError(
                f"{given.element}: its type is {kind!r:.40}; the types are {', '.join(ACTIONS)}"
            )
        for does, peer, name in (
            (action.sends, block.sends_to, "send"),
            (action.receives, block.receives_from, "recv"),
        ):
            if does and peer in (NOBODY, block.rank):
                raise ScheduleError(f'{given.element} is "{kind}", but its thread block has {name}="{peer}"')
        awaited = given.number("depid", NOBODY, default="-1")
        step = Instruction(
            kind,
            source=given.place("src") if action.reads_source else ("i", -1),
            target=given.place("dst") if action.stores else ("o", -1),
            chunks=0 if kind == "nop" else given.number("cnt"),
            waits_for=None if awaited == NOBODY else (awaited, given.number("deps")),
            signals=given.number("hasdep", 0, 2, default="0") == 1,
            at=given.number("at", default="0"),
        )
        self.moved += step.chunks
        check_limit(self.moved, 2 * MAX_MOVED_CHUNKS, "chunks or more sent and received", "use fewer")
        block.steps.append(step)
