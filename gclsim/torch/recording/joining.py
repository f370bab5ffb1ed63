"""From the ranks' records to one workload.

Groups whose members all communicate alike, such as the rows of a mesh, share each operation. So they are
priced together, and a real run is timed exactly as a dry one is.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from gcl.calls.call import Call
from gcl.collectives.declarations import collective_named
from gcl.communications import CollectiveCall, Message
from gclsim.torch.backend.calls import CallSettings, takes_rows
from gclsim.torch.recording.record import CallSpec, RecordedStep, TorchRecord
from gclsim.workloads.workload import Workload
from gclsim_core.errors import InputError
from gclsim_core.timeline.matching import match
from gclsim_core.timeline.operations import COLLECTIVE, TRANSFER
from gclsim_core.timeline.prices import Communication, FixedTime, Members
from gclsim_core.timeline.programs import ProgramStep, RankProgram

__all__ = ["join_records"]

_NO_TIME = FixedTime()


class _Behaviour(NamedTuple):
    """How a list of steps communicates."""

    number: int
    """Equal for lists that make the same calls."""
    messaging: list[int]
    """The groups in which it sends or receives."""
    rows: dict[int, list[tuple[int, ...]]]
    """By group, what it sends in each uneven all-to-all."""


class _Siblings(NamedTuple):
    """Groups that make the same calls at the same point of their programs."""

    number: int
    groups: Members


def join_records(records: Sequence[TorchRecord], settings: CallSettings) -> Workload:
    """The workload of a record for each rank. Ranks that share a list of steps cost little."""
    workload = match(_Joiner(records, settings).programs(), into=Workload)
    workload.notes.extend(dict.fromkeys(note for record in records for note in record.notes))
    return workload


class _Joiner:
    """Finds the groups that behave alike, and turns each rank's record into a program on those groups."""

    def __init__(self, records: Sequence[TorchRecord], settings: CallSettings) -> None:
        self._records = records
        self._settings = settings
        self._numbers: dict[Hashable, int] = {}
        self._communications: dict[Hashable, Communication] = {}
        by_steps = {id(record.steps): record.steps for record in records}
        behaviours = {key: self._behaviour_of(steps) for key, steps in by_steps.items()}
        self._behaviours = [behaviours[id(record.steps)] for record in records]
        self._roles = [
            (behaviour.number, *(record.groups[group].ranks.index(rank) for group in behaviour.messaging))
            for rank, (record, behaviour) in enumerate(zip(records, self._behaviours, strict=True))
        ]
        """Each rank's behaviour, and its places in the groups where it sends or receives.

        Pipeline stages may make the same calls, but one after another. Their places tell them apart.
        """
        self._places: dict[Hashable, dict[int, int]] = {}
        """For each group, its number on each member."""
        self._keys = [self._keys_of(rank) for rank in range(len(records))]
        self._siblings = self._find_siblings()

    def programs(self) -> list[RankProgram]:
        made: dict[Hashable, RankProgram] = {}
        programs = []
        for rank, record in enumerate(self._records):
            siblings = [self._siblings[key] for key in self._keys[rank]]
            key = id(record.steps), self._roles[rank], *(each.number for each in siblings)
            if key not in made:
                made[key] = self._program_of(rank, siblings)
            programs.append(made[key])
        return programs

    def _number(self, value: Hashable) -> int:
        """A small number that stands for a large value, and is quicker to hash."""
        return self._numbers.setdefault(value, len(self._numbers))

    def _behaviour_of(self, steps: list[RecordedStep]) -> _Behaviour:
        calls = [step for step in steps if step.group is not None]
        rows: dict[Any, list[tuple[int, ...]]] = {}
        for step in calls:
            if step.kind is COLLECTIVE and _is_uneven_exchange(step.cost):
                rows.setdefault(step.group, []).append(step.cost.counts)
        number = self._number(
            tuple((step.kind, step.cost, step.group, step.peer, step.tag) for step in calls)
        )
        messaging: set[Any] = {step.group for step in calls if step.kind is not COLLECTIVE}
        return _Behaviour(number, sorted(messaging), rows)

    def _keys_of(self, rank: int) -> list[Hashable]:
        """A group is known by its ranks, and by how many with the same ranks came before it."""
        keys: list[Hashable] = []
        seen: Counter[int] = Counter()
        for number, group in enumerate(self._records[rank].groups):
            ranks = self._number(group.ranks)
            keys.append((ranks, seen[ranks]))
            seen[ranks] += 1
            self._places.setdefault(keys[-1], {})[rank] = number
        return keys

    def _find_siblings(self) -> dict[Hashable, _Siblings]:
        families: dict[Hashable, dict[Hashable, tuple[int, ...]]] = {}
        for key, places in self._places.items():
            rank, number = next(iter(places.items()))
            ranks = self._records[rank].groups[number].ranks
            is_regular = all(places.get(member) == number for member in ranks)
            family = (number, tuple(self._roles[member] for member in ranks)) if is_regular else key
            families.setdefault(family, {})[key] = ranks
        siblings = {}
        for number, groups in enumerate(families.values()):
            siblings.update(dict.fromkeys(groups, _Siblings(number, tuple(groups.values()))))
        return siblings

    def _program_of(self, rank: int, siblings: list[_Siblings]) -> RankProgram:
        record = self._records[rank]
        program = []
        exchanges: Counter[int] = Counter()
        pairs: dict[Hashable, Members] = {}
        for position, step in enumerate(record.steps):
            after = tuple([position - earlier for earlier in dict.fromkeys(step.after)])
            if step.group is None:
                program.append(ProgramStep(step.kind, step.cost, (), 0, step.stream, after, step.name))
                continue
            family, group = siblings[step.group], record.groups[step.group]
            stream = f"group {step.group}" if group.description in ("", "undefined") else group.description
            if step.kind is COLLECTIVE:
                spec = step.cost
                if _is_uneven_exchange(spec):
                    spec = self._with_all_rows(spec, rank, step.group, exchanges[step.group])
                    exchanges[step.group] += 1
                call = self._communication(spec, family)
                program.append(ProgramStep(COLLECTIVE, call, family.groups, family.number, stream, after))
                continue
            if step.peer is None:
                raise InputError(f"rank {rank} never waited for a receive from any source")
            if (route := (step.kind, step.group, step.peer)) not in pairs:
                member = group.ranks.index(rank)
                ends = [(ranks[member], ranks[member + step.peer]) for ranks in family.groups]
                pairs[route] = tuple(ends if step.kind is TRANSFER else [pair[::-1] for pair in ends])
            message = Message(step.cost, 1, len(self._records)) if step.kind is TRANSFER else None
            stream = f"{stream} to {step.peer:+}"
            program.append(
                ProgramStep(step.kind, message, pairs[route], (family.number, step.tag), stream, after)
            )
        return tuple(program)

    def _with_all_rows(self, spec: CallSpec, rank: int, group: int, turn: int) -> CallSpec:
        """A group's uneven all-to-all number `turn`, with what every member sends in it."""
        places = self._places[self._keys[rank][group]]
        members = self._records[rank].groups[group].ranks
        rows: Any = tuple(self._behaviours[member].rows[places[member]][turn] for member in members)
        if len(set(rows)) == len(set(rows[0])) == 1:
            return spec._replace(elements=(sum(rows[0]),), counts=None)
        return spec._replace(counts=rows)

    def _communication(self, spec: CallSpec, family: _Siblings) -> Communication:
        if spec.collective == "barrier":
            return _NO_TIME
        if (key := (spec, family.number)) not in self._communications:
            self._communications[key] = CollectiveCall(self._call(spec, family.groups[0]))
        return self._communications[key]

    def _call(self, spec: CallSpec, ranks: tuple[int, ...]) -> Call:
        collective, size = collective_named(spec.collective), len(ranks)
        call = Call.of(
            collective,
            system=self._settings.system,
            replicas=len(self._records),
            ranks=ranks,
            op=spec.op,
            root=spec.root,
            method=self._settings.method_for(collective),
            wire=spec.wire,
        )
        if spec.counts is not None:
            return call.with_counts(spec.counts, spec.dtype)
        in_rows = takes_rows(collective)
        shapes = [(size, count // size) if in_rows else (count,) for count in spec.elements]
        return call.with_tensors([(shape, spec.dtype) for shape in shapes])


def _is_uneven_exchange(spec: CallSpec) -> bool:
    return spec.counts is not None and collective_named(spec.collective).transposes
