"""Making a graph's operations into tasks, each with its cost, its streams and its dependencies."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from gclsim_core.limits import check_limit
from gclsim_core.timeline.cohorts import Cohorts, Instance, Spread
from gclsim_core.timeline.graph import MAX_OPERATIONS, OperationGraph
from gclsim_core.timeline.operations import (
    COLLECTIVE,
    COMPUTE,
    HOST,
    TRANSFER,
    WAIT,
    OperationKind,
    RankGroups,
    WorkloadOperation,
)
from gclsim_core.timeline.prices import SIGNAL, Communication, Hardware, Members, Price, Workable, late_ranks
from gclsim_core.timeline.segments import FENCE, LATENESS, NO_STREAM, Segment, SiblingTasks

__all__ = ["Pricer", "TaskMaker"]

Pricer = Callable[[Communication, Members], Price]

_Made = tuple[Segment, Sequence[int], Mapping[int, list[int]]]
"""Where an operation's tasks are: their segment, their numbers in it, and its `Spread.parts`."""

_NOBODY = Instance((), (), ())
_FEW = 4  # When more than this many wait for more than this many, they wait through one task between.


class TaskMaker:
    """Turns a graph's operations into tasks, one segment after another."""

    def __init__(
        self,
        graph: OperationGraph,
        system: Hardware,
        pricer: Pricer,
        compute_scale: float,
        starts: Sequence[float],
    ) -> None:
        self.graph = graph
        self.system = system
        self._pricer = pricer
        self._compute_scale = compute_scale

        late = late_ranks(system, graph.devices_per_rank, graph.ranks)
        alike: dict[tuple[float, float], list[int]] = {}
        for rank in range(graph.ranks) if any(starts) else late:
            alike.setdefault((starts[rank], late.get(rank, 0.0)), []).append(rank)
        self.cohorts = Cohorts(graph, apart=alike.values())
        self._late = {self.cohorts.of_rank[rank]: delay for rank, delay in late.items()}
        self._has_fences = bool(graph.loops) or any(starts)

        self.streams: dict[tuple[int, str], int] = {}
        """The number of each (cohort, name)."""
        self._device_streams = {} if system.overlap else self._streams_on_devices()
        self._quotes: dict[tuple[Communication, RankGroups], list[Price]] = {}
        self._work_seconds: dict[float | Workable, float] = {}
        self._lone_claims: dict[tuple[OperationKind, RankGroups, str], tuple[Spread, tuple[int, ...]]] = {}
        """The spread and the stream of operations that have turned out to be one task with one claim."""

        self.segments: list[Segment] = []
        """Those that have been closed."""
        self._closed_tasks = 0
        self._open_segment()
        self._made: list[_Made] = [(self._segment, (), {})] * len(graph)
        """By operation, for its latest pass."""

    def spread(self, operation: WorkloadOperation) -> Spread:
        return self.cohorts.spread(operation.ranks, operation.communicates)

    def quote(self, communication: Communication, ranks: RankGroups, spread: Spread) -> list[Price]:
        """The price of each instance, and then that of all together if there are several."""
        prices = self._quotes.setdefault((communication, ranks), [])
        if not prices:
            for instance in spread.instances:
                prices.append(self._pricer(communication, instance.groups))
            if len(prices) > 1:
                prices.append(self._pricer(communication, ranks.groups))
        return prices

    def add(self, numbers: range) -> None:
        """Add the tasks of some operations to the open segment."""
        operations, segment = self.graph.operations, self._segment
        room = MAX_OPERATIONS - self._closed_tasks
        for number in numbers:
            operation = operations[number]
            kind, cost = operation.kind, operation.cost
            lone_claim = self._lone_claims.get((kind, operation.ranks, operation.stream))
            if lone_claim is None or operation.entries or cost is SIGNAL:
                last_task = self._add_operation(number, operation)
            else:  # A shortcut for most operations.
                spread, streams = lone_claim
                if kind is COLLECTIVE or kind is TRANSFER:
                    cost = self.quote(cost, operation.ranks, spread)[0]
                else:
                    cost = self._seconds_of(kind, cost)
                instance = spread.instances[0]
                dependencies = self._dependencies(instance.starters[0], operation.after)
                last_task = segment.add_task(number, instance, cost, streams, (dependencies,))
                self._made[number] = segment, (last_task,), spread.parts
                if self._has_fences:
                    self._await_at_fence(instance, last_task)
            if last_task >= room:
                count = self._closed_tasks + len(segment)
                check_limit(count, MAX_OPERATIONS, "or more operations that differ by rank", "use fewer")

    def fence(self) -> None:
        """Have each cohort finish all the tasks that it has so far before it starts any later one."""
        for cohort, tasks in self._unfenced.items():
            self._fences[cohort] = self._join([*tasks, self._fence_of(cohort)], self.cohorts.alone(cohort))
        self._unfenced.clear()

    def close(self) -> Segment:
        """The open segment. Later tasks go into a new one."""
        segment = self._segment
        self.segments.append(segment)
        self._closed_tasks += len(segment)
        self._open_segment()
        return segment

    def _open_segment(self) -> None:
        self._segment = Segment()
        self._fences: dict[int, int] = {}
        """By cohort, the task that all its later ones wait for."""
        self._unfenced: dict[int, list[int]] = {}
        """By cohort, its tasks since then."""
        self._joins: dict[int, int] = {}
        """By the first task of an operation, a task that ends with its last."""

    def _add_operation(self, number: int, operation: WorkloadOperation) -> int:
        """Add a task for each of its instances, and return the last."""
        kind, cost, ranks = operation.kind, operation.cost, operation.ranks
        stream, after, entries = operation.stream, operation.after, operation.entries
        segment, spread = self._segment, self.spread(operation)
        costs: list[float | Price]
        if operation.communicates:
            prices = self.quote(cost, ranks, spread)
            costs = [*prices]
        else:
            costs = [self._seconds_of(kind, cost)] * len(spread.instances)
        entry_of = {cohort: entry for entry in entries for cohort in self._cohorts_in(entry.ranks)}
        gathered: list[int] = []
        if len(after) > _FEW and len(spread.parts) > _FEW and not entries:
            gathered, after = self._gathered(after)

        tasks = []
        for instance, own_cost in zip(spread.instances, costs, strict=False):
            streams, awaited = [], []
            for cohort in instance.starters:
                if entries:
                    _, stream, after = entry_of[cohort]
                dependencies = self._dependencies(cohort, after) + gathered
                for held in self._streams_for(operation, cohort, stream):
                    if cohort in self._late and isinstance(own_cost, Price) and own_cost.waits_for_late:
                        dependencies = [self._add_lateness(cohort, held, dependencies)]
                    streams.append(held)
                    awaited.append(dependencies)
            tasks.append(segment.add_task(number, instance, own_cost, tuple(streams), awaited))
            if self._has_fences:
                self._await_at_fence(instance, tasks[-1])
        self._made[number] = segment, tasks, spread.parts

        if len(tasks) == len(streams) == 1 and not (entries or cohort in self._late or cost is SIGNAL):
            self._lone_claims[kind, ranks, stream] = spread, (held,)
        if len(costs) > len(tasks):
            segment.siblings.update(dict.fromkeys(tasks, SiblingTasks(tuple(tasks), prices[-1])))
        return tasks[-1]

    def _streams_for(self, operation: WorkloadOperation, cohort: int, name: str) -> Sequence[int]:
        """Those that an operation holds on one cohort."""
        if operation.kind is WAIT or operation.cost is SIGNAL:
            return (NO_STREAM,)
        if operation.kind is COMPUTE and self._device_streams:
            return self._device_streams[cohort]
        return (self._stream(cohort, name),)

    def _stream(self, cohort: int, name: str) -> int:
        return self.streams.setdefault((cohort, name), len(self.streams))

    def _add_lateness(self, cohort: int, stream: int, after: list[int]) -> int:
        alone = self.cohorts.alone(cohort)
        return self._segment.add_task(LATENESS, alone, self._late[cohort], (stream,), [after])

    def _await_at_fence(self, instance: Instance, task: int) -> None:
        for cohort in instance.cohorts:
            self._unfenced.setdefault(cohort, []).append(task)

    def _dependencies(self, cohort: int, after: tuple[int, ...]) -> list[int]:
        """The tasks that a cohort waits for: its own part of each of these operations, or else all of it."""
        dependencies = [self._fence_of(cohort)] if self._has_fences else []
        for earlier in after:
            segment, tasks, parts = self._made[earlier]
            if segment is not self._segment:
                if cohort not in parts:  # A part of its own would have ended before it entered this segment.
                    dependencies += [self._gate_after(segment, task) for task in tasks]
            elif len(tasks) > 1 and cohort in parts:
                dependencies += [tasks[position] for position in parts[cohort]]
            elif len(tasks) > _FEW:
                dependencies.append(self._joined(tasks))
            else:
                dependencies += tasks
        return dependencies

    def _gathered(self, after: tuple[int, ...]) -> tuple[list[int], tuple[int, ...]]:
        """One task for the operations that are the same for every cohort, and the other operations."""
        common, others = [], []
        for earlier in after:
            segment, tasks, _ = self._made[earlier]
            if len(tasks) > 1:
                others.append(earlier)
            else:
                common.append(tasks[0] if segment is self._segment else self._gate_after(segment, tasks[0]))
        return [self._join(common)] if common else [], tuple(others)

    def _joined(self, tasks: Sequence[int]) -> int:
        """A task that ends with the last of an operation's."""
        if tasks[0] not in self._joins:
            self._joins[tasks[0]] = self._join(tasks)
        return self._joins[tasks[0]]

    def _join(self, tasks: Sequence[int], whose: Instance = _NOBODY) -> int:
        return self._segment.add_task(FENCE, whose, 0.0, (NO_STREAM,), [tasks])

    def _fence_of(self, cohort: int) -> int:
        if cohort not in self._fences:
            gate = self._segment.add_task(FENCE, self.cohorts.alone(cohort), 0.0)
            self._fences[cohort] = self._segment.cohort_gates[cohort] = gate
        return self._fences[cohort]

    def _gate_after(self, segment: Segment, task: int) -> int:
        gates = self._segment.task_gates
        if (segment, task) not in gates:
            gates[segment, task] = self._segment.add_task(FENCE, _NOBODY, 0.0)
        return gates[segment, task]

    def _seconds_of(self, kind: OperationKind, cost: float | Workable) -> float:
        if type(cost) is float:
            seconds = cost
        elif cost in self._work_seconds:
            seconds = self._work_seconds[cost]
        else:
            given = cost.seconds_on(self.system) if hasattr(cost, "seconds_on") else cost
            seconds = self._work_seconds[cost] = float(given)
        return seconds * self._compute_scale if kind is COMPUTE else seconds

    def _cohorts_in(self, ranks: RankGroups) -> Iterable[int]:
        return self.cohorts.spread(ranks, joint=False).parts

    def _streams_on_devices(self) -> dict[int, list[int]]:
        """By cohort, all its streams but the host's. Where nothing overlaps with compute, it claims these."""
        used = dict.fromkeys(
            (entry.ranks, entry.stream)
            for operation in self.graph.operations
            if operation.kind is not HOST and operation.kind is not WAIT
            for entry in operation.entries or (operation,)
        )
        streams: dict[int, dict[int, None]] = {}
        for ranks, name in used:
            for cohort in self._cohorts_in(ranks):
                streams.setdefault(cohort, {})[self._stream(cohort, name)] = None
        return {cohort: list(numbers) for cohort, numbers in streams.items()}
