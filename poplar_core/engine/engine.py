"""The engine: it compiles a graph, runs its programs on a device, and says what they cost."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any, TextIO

from gclsim_core.files import write_text
from gclsim_core.timeline.graph import OperationGraph
from gclsim_core.timeline.trace import Timeline, write_trace
from poplar_core import debug
from poplar_core.device import Device
from poplar_core.engine import host_calls
from poplar_core.engine.compiler import Executable, Progress, compile_graph
from poplar_core.engine.profile import Profile, ProfiledRuns
from poplar_core.engine.session import Session
from poplar_core.engine.settings import runtime_options, writes_reports
from poplar_core.engine.timing import RunTime, TimedRun
from poplar_core.errors import MissingGraphProfile, MissingProfileData, PoplarIndexError
from poplar_core.graph import Graph
from poplar_core.options import Option, Options, boolean, parse_options, without_effect
from poplar_core.programs.protocol import Program
from poplar_core.streams import RemoteBuffer
from topology.copy_maps import CopyMap

__all__ = ["Engine"]

_SUMMARY_OPTIONS = {
    "showExecutionSteps": Option(boolean, False),
    "showVarStorage": Option(boolean, False),
    **without_effect(boolean, "colours showOptimizations showPerIpuMemoryUsage"),
}


class Engine(Session):
    """Runs a graph's programs on a device: `Engine(graph, programs)` or `Engine(executable, options)`.

    The first form compiles the graph, and takes the arguments of `compile_graph`.

    Examples
    --------
    >>> from poplar_core import FLOAT, Copy, Engine, Graph, IPUModel
    >>> device = IPUModel().create_device()
    >>> graph = Graph(device)
    >>> x = graph.add_variable(FLOAT, [3], "x", mapping="linear")
    >>> graph.create_host_write("x", x)
    >>> graph.create_host_read("x", x)
    >>> engine = Engine(graph, Copy(x.reverse(0), x))
    >>> engine.load(device)
    >>> engine.write_tensor("x", [1, 2, 3])
    >>> engine.run()
    >>> engine.read_tensor("x", replica=0).tolist()
    [3.0, 2.0, 1.0]
    """

    def __init__(
        self,
        graph: Graph | Executable,
        programs: Program | Iterable[Program] | Options = (),
        options: Options = None,
        progress: Progress | None = None,
        debug_context: debug.Context = None,
    ) -> None:
        given: Any = programs
        if isinstance(graph, Executable):
            super().__init__(graph, options or given or None)
        else:
            super().__init__(compile_graph(graph, given, options, progress, debug_context), None)
        self._last: TimedRun | None = None
        self._title = ""
        self._profiling = self.executable.profile is not None
        self.reset_execution_profile()

    def run(self, index: int = 0, debug_name: str = "", options: Options = None) -> None:
        """Run one of the programs on every replica, and wait for it to end.

        Parameters
        ----------
        index
            The program's place in the list that the graph was compiled with.
        debug_name
            The run's title in its trace.
        options
            Runtime options. POPLAR_RUNTIME_OPTIONS overrides them.

        Raises
        ------
        StreamConnectionError
            If the program uses a stream or a host function that is not connected.
        ApplicationRuntimeError
            If the program aborts, a vertex fails or a floating-point trap fires.
        """
        executable = self.executable
        name = debug.debug_name(debug_name)
        settings = runtime_options(self._options, options, "POPLAR_RUNTIME_OPTIONS")
        if not isinstance(index, Integral) or index not in range(len(executable.needs)):
            raise PoplarIndexError(f"there is no program {index!r}; the engine has {len(executable.needs)}")
        for need, step in executable.needs[index].items():
            if isinstance(need, RemoteBuffer):
                self._check_backed(need, settings)
            else:
                self._host.check(need, (*step.reads, *step.writes))
        earlier, self._last = self._last, None
        records = self._change(f"run program {index}", host_calls.run, [(self._key, index)] * self.replicas)
        if earlier and earlier.records == records:  # So a program that runs again is simulated once.
            self._last = earlier
        else:
            self._last = TimedRun(records, executable.times, executable.target)
        self._ready("keep its workload").keep_workload(self._last.workload)
        self._title = name or f"program {index}"
        if self._profiling:
            self._profiled.add(self._last)
        if writes_reports(settings):
            folder = settings["autoReport.directory"]
            write_text(folder / "profile.json", json.dumps(self.get_report().to_dict()))
            self.write_trace(folder / "trace.json")

    def load_and_run(self, device: Device, index: int = 0) -> None:
        """`load`, and then `run`."""
        self.load(device)
        self.run(index)

    def _last_run(self) -> TimedRun:
        if self._last is None:
            raise MissingProfileData("no run has finished yet, so there is no simulated time to give")
        return self._last

    def simulated_time(self) -> RunTime:
        """The last run's time: `.seconds`, its parts `.compute` and `.communication`, and `.ipus`."""
        return self._last_run().totals

    def workload(self) -> OperationGraph:
        """The last run, with a rank for each IPU, for `gclsim.workloads` to time or to export."""
        return self._last_run().workload()

    def timeline(self) -> Timeline:
        """The last run's timeline, with a track for each IPU of each replica."""
        return self._last_run().timeline(self._title)

    def write_trace(self, path: str | os.PathLike[str]) -> Path:
        """The last run as a Chrome trace, which Perfetto opens."""
        return write_trace(self.timeline(), path)

    def copy_maps(self) -> list[CopyMap]:
        """The patterns of copies between replicas that the programs use."""
        return self.executable.copy_maps()

    def enable_execution_profiling(self) -> None:
        """Add later runs to the profile. That is the default for a graph that was compiled to keep one."""
        self._profiling = True

    def disable_execution_profiling(self) -> None:
        """Leave later runs out of the profile."""
        self._profiling = False

    def reset_execution_profile(self) -> None:
        """Forget the runs that are in the profile."""
        self._profiled = ProfiledRuns(self.replicas)

    def get_report(self) -> Profile:
        """The graph's profile, and that of every run since the last reset."""
        graph = self.executable.profile
        if graph is None:
            raise MissingGraphProfile(
                "this engine keeps no profile; compile it with "
                'Engine(graph, program, {"debug.retainDebugInformation": "true"})'
            )
        return Profile(graph, self._profiled.executions(graph, self.executable.times))

    def print_profile_summary(self, out: TextIO | None = None, options: Options = None) -> None:
        """Print `get_report()` as tables. The options showExecutionSteps and showVarStorage add more."""
        shown = parse_options(_SUMMARY_OPTIONS, options, owner="profile summary")
        tables = self.get_report().tables(shown["showExecutionSteps"], shown["showVarStorage"])
        print(*map(repr, tables), sep="\n\n", file=out)
