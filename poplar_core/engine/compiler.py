"""Checking a graph and its programs, and working out what each step costs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gclsim_core.timeline.simulator import without_garbage_collection
from poplar_core.copy_map_export import export_copy_maps
from poplar_core.debug import Context, debug_name
from poplar_core.engine import saved
from poplar_core.engine.blocks import BlockTimes, cut_into_blocks
from poplar_core.engine.buffers import share_buffers
from poplar_core.engine.liveness import Liveness
from poplar_core.engine.memory import MemoryAccount
from poplar_core.engine.profile import GraphProfile, describe_graph
from poplar_core.engine.replica import Image
from poplar_core.engine.settings import compile_options, writes_reports
from poplar_core.engine.step_times import StepTime, StepTimer
from poplar_core.errors import (
    ControlProgramError,
    GraphMemoryAllocationError,
    InvalidTileMapping,
    StreamConnectionError,
)
from poplar_core.files import File
from poplar_core.floating_point import FloatingPointBehaviour
from poplar_core.graph import Graph
from poplar_core.graph.contents import Contents
from poplar_core.logs import logger
from poplar_core.options import Options
from poplar_core.programs.host_copies import RemoteCopy
from poplar_core.programs.protocol import PerTile, Program, Sequence
from poplar_core.streams import DataStream, HostFunction, RemoteBuffer
from poplar_core.target import Target
from poplar_core.tensors.bases import Variable
from poplar_core.tensors.tensor import Tensor, as_tensor
from topology.copy_maps import CopyMap

__all__ = ["Executable", "Progress", "compile_graph"]

Progress = Callable[[int, int], object]
"""Called with the stages of compilation that are done, and how many there are."""


@dataclass(frozen=True, eq=False, repr=False)
class Executable:
    """A compiled graph, which `compile_graph` makes and an `Engine` runs."""

    image: Image
    target: Target
    """All the replicas' IPUs."""
    replicas: int
    options: dict[str, Any]
    times: BlockTimes
    needs: list[dict[Any, Program]]
    """The streams, remote buffers and host functions that each program uses, and a step that does."""
    host_reads: dict[str, Tensor]
    host_writes: dict[str, Tensor]
    streams: dict[str, DataStream]
    remote_buffers: dict[str, RemoteBuffer]
    host_functions: dict[str, HostFunction]
    copy_maps: Callable[[], list[CopyMap]]
    """Makes the patterns of copies between replicas, when they are asked for."""
    shortage: str | None
    """Why it does not fit, if it was compiled with debug.allowOutOfMemory."""
    profile: GraphProfile | None

    def serialize(self, out: File) -> None:
        """Save it to a path or a binary file, as a cache for this release.

        It holds Python code: your vertices, and the libraries' kernels.
        """
        saved.save(replace(self, copy_maps=partial(list, self.copy_maps())), out)

    @staticmethod
    def deserialize(source: File, *, trust: bool = False) -> Executable:
        """Load what `serialize` saved.

        Parameters
        ----------
        source
            A path or a binary file.
        trust
            It must be True, to say that you know where the file came from. Loading runs the code in it.

        Raises
        ------
        InputError
            Without `trust`. The file is not read.
        ParseError
            If it is damaged, or comes from another release or another Python.
        """
        return saved.load(source, trust)


@without_garbage_collection()
def compile_graph(
    graph: Graph,
    programs: Program | Iterable[Program],
    options: Options = None,
    progress: Progress | None = None,
    debug_context: Context = None,
) -> Executable:
    """Check a graph and its programs, and work out the time and the memory of every step.

    Parameters
    ----------
    programs
        One program, or a list of them, which `Engine.run` chooses among by index.
    options
        Engine options. POPLAR_ENGINE_OPTIONS overrides them.
    progress
        Called as `progress(done, total)` at the start and at the end.

    Raises
    ------
    InvalidTileMapping
        If an element or a vertex is on no tile.
    GraphMemoryAllocationError
        If a tile needs more memory than it has.
    """
    debug_name(debug_context)  # Refuses an argument that is out of place.
    if progress:
        progress(0, 1)
    if not isinstance(graph, Graph):
        raise ControlProgramError(f"an engine needs a Graph and then its programs, not {graph!r}")
    settings = compile_options(options)
    graph = graph.top_level
    contents = graph.contents
    is_one = isinstance(programs, Program | str | dict) or not isinstance(programs, Iterable)
    listed: Any = [programs] if is_one else programs
    mains = tuple(Sequence(program) for program in listed)
    _check_mapped(graph)
    lowering = _Lowering(graph)
    needs = [lowering.lower(main) for main in mains]
    _check_rearrangements(graph, lowering.steps.values())
    lowering.warn_of_lost_steps()

    liveness = Liveness(mains, lowering.bodies, _always_live(contents))
    account = MemoryAccount(graph, liveness)
    retain = settings["debug.retainDebugInformation"] or writes_reports(settings)
    timer = StepTimer(graph, retain)
    times = _cost_steps(graph, liveness.order, timer, account)
    if (shortage := account.shortage()) and not settings["debug.allowOutOfMemory"]:
        raise GraphMemoryAllocationError(shortage)

    timer.join_at_decisions(times, lowering.bodies)
    blocks, block_times = cut_into_blocks(lowering.bodies, times, graph.target)
    image = Image(
        programs=mains,
        blocks=blocks,
        ipus=graph.target.num_ipus,
        buffers=share_buffers(liveness.ranges, _in_collectives(times)),
        initial_values=list(contents.initial_values),
        floating_point=_floating_point_behaviour(settings),
        seed=settings["prng.seed"],
    )
    communicating = [step for step in times if type(step).copy_maps is not Program.copy_maps]

    def copy_maps() -> list[CopyMap]:
        return [one for step in communicating for one in step.copy_maps(graph)]

    export_copy_maps(copy_maps, graph.target.system)
    log = logger("poplar_core", "POPLAR")
    log.info("compiled %d steps; the fullest tile holds %d bytes", len(times), account.peak.max())
    if progress:
        progress(1, 1)
    return Executable(
        image=image,
        target=contents.target,
        replicas=contents.replicas,
        options=settings,
        times=block_times,
        needs=needs,
        host_reads=dict(contents.host_reads),
        host_writes=dict(contents.host_writes),
        streams=dict(contents.streams),
        remote_buffers=dict(contents.remote_buffers),
        host_functions=dict(contents.host_functions),
        copy_maps=copy_maps,
        shortage=shortage,
        profile=describe_graph(graph, liveness, account) if retain else None,
    )


def _always_live(contents: Contents) -> list[Variable]:
    """The variables whose values matter outside the programs' steps."""
    tensors = [*contents.host_reads.values(), *contents.host_writes.values()]
    tensors += [tensor for tensor, _ in contents.initial_values]
    # Steps reach an FP8 tensor's metadata without naming it.
    tensors += [variable.metadata for variable in contents.mappings.variables if variable.metadata]
    return [variable for tensor in tensors for variable in tensor.base.variables]


def _cost_steps(
    graph: Graph, order: list[Program], timer: StepTimer, account: MemoryAccount
) -> dict[Program, StepTime]:
    """Time each step once, and count its memory at every place where it runs."""
    times: dict[Program, StepTime] = {}
    last = {step: position for position, step in enumerate(order)}
    temporaries: dict[Program, PerTile] = {}  # A figure for each tile is too much to keep for every step.
    for position, step in enumerate(order):
        if step not in times:
            cost = step.cost(graph)
            times[step] = timer.time(step, cost)
            temporaries[step] = cost.temporary_bytes
        account.step(position, temporaries.pop(step) if last[step] == position else temporaries[step])
    return times


def _in_collectives(steps: Iterable[Program]) -> set[Variable]:
    """The variables that collectives between replicas may use where they lie."""
    tensors = [tensor for step in steps if step.is_collective for tensor in (*step.reads, *step.writes)]
    return {t.base for t in tensors if isinstance(t.base, Variable) and t.size and not t.base.is_constant}


def _floating_point_behaviour(settings: dict[str, Any]) -> FloatingPointBehaviour:
    traps = settings["debug.floatPointOpException"]
    return FloatingPointBehaviour(
        inv=traps,
        div0=traps,
        oflo=traps,
        esr=settings["prng.enableStochasticRounding"],
        nanoo=settings["debug.nanOverflowMode"],
    )


def _check_mapped(graph: Graph) -> None:
    mappings = graph.contents.mappings
    for variable in mappings.variables:
        layout = mappings.of_variable(variable)
        if not layout.is_complete:
            raise InvalidTileMapping(
                f"{layout.elements[0]} of the {variable.size} elements of '{variable.name}' are on no tile; "
                "map them with graph.set_tile_mapping or poputil.map_tensor_linearly"
            )


class _Lowering:
    """Each step is checked and lowered once, however often it is used."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._needs: dict[Sequence, dict[Any, Program]] = {}
        self.steps: dict[Program, Program] = {}
        self.bodies: dict[Sequence, list[Program]] = {}

    def lower(self, body: Sequence) -> dict[Any, Program]:
        """Lower a body and all that it runs. Returns what they need of the host, as `Executable.needs`."""
        if body not in self.bodies:
            self.bodies[body] = [self.steps.get(step) or self._checked(step) for step in body]
            needs = self._needs[body] = {}
            for step in self.bodies[body]:
                needs.update(dict.fromkeys(step.needs, step))
                for inner in (*step.bodies, *step.branches):
                    needs.update(self.lower(inner))
        return self._needs[body]

    def warn_of_lost_steps(self) -> None:
        """Programs are taken by value, so a step that is added to one after it was used is lost."""
        for late in dict.fromkeys(late for body in self.bodies for late in body.missed()):
            if late not in self.steps and late not in self.bodies:
                logger("poplar_core", "POPLAR").warning(
                    "%r will never run: it was added to a Sequence or Switch that had already been copied "
                    "into another program. Fill a program first, and then use it",
                    late,
                )

    def _checked(self, original: Program) -> Program:
        step = self.steps[original] = original.lower(self._graph)
        contents = self._graph.contents
        for tensor in (*step.reads, *step.writes):
            for variable in as_tensor(tensor, step.name).base.variables:
                contents.mappings.of_variable(variable)  # Refuses one of another graph.
        for tensor in step.writes:
            if not tensor.is_parallel_writeable():
                why = "holds constants" if tensor.contains_constant() else "holds an element more than once"
                raise ControlProgramError(f"{step.name} cannot write {tensor}, which {why}")
        for need in step.needs:
            tables = contents.streams, contents.remote_buffers, contents.host_functions
            if not any(table.get(need.handle) == need for table in tables):
                raise StreamConnectionError(f"{need} belongs to another graph")
        return step


def _check_rearrangements(graph: Graph, steps: Iterable[Program]) -> None:
    """The host keeps such a buffer in one order, so every copy must have its rows on the same tiles."""
    first: dict[RemoteBuffer, Tensor] = {}
    for step in steps:
        if isinstance(step, RemoteCopy) and (buffer := step.needs[0]).rearrange_on_host and step.tensor.size:
            row = step.tensor.flatten()[: buffer.size]
            ours, theirs = (graph.layout(t).intervals for t in (row, first.setdefault(buffer, row)))
            if not all(map(np.array_equal, ours, theirs)):
                raise ControlProgramError(
                    f"{buffer} is rearranged on the host, so the tensors that it is copied to and from must "
                    f"have one tile mapping, but '{first[buffer].name}' and '{row.name}' differ"
                )
