"""One collective, run for real on a cluster: as a compiled Poplar graph, or through `comm`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np

import gcl
import replicas
from gcl.calls.call import Call
from gcl.planning.announcing import announce
from gcl.planning.planner import PLANNER
from gclsim.cli.bundles import BackendFlags, CollectiveFlags, PlacementFlags
from gclsim.cli.terminal import Say
from poplar_core import Engine, Graph, Sequence
from poplar_core.errors import GraphMemoryAllocationError, PoplarTypeError
from poplibs_core import poputil
from replicas.comm.replica_run import fit_replicas
from topology import System

__all__ = ["DataRun"]

_COPIES = 3  # The data is held by the host, by the replicas, and once more on its way between them.


@dataclass(frozen=True)
class DataRun:
    """A checked call, ready to run on the replicas of a cluster."""

    call: Call
    keywords: dict[str, Any]
    """The call's arguments, as `Call.of` takes them."""

    @classmethod
    def of(
        cls,
        collective: str,
        system: System,
        method: str | None,
        how: CollectiveFlags,
        placing: PlacementFlags,
    ) -> Self:
        keywords: dict[str, Any] = dict(how.keywords(), **placing.keywords(), system=system, method=method)
        call = Call.of(collective, **keywords)
        fit_replicas(system, call.placement.replicas, call.placement.ipus_per_replica)
        return cls(call, keywords | {"replicas": call.placement.replicas})

    def _only(self, *names: str) -> dict[str, Any]:
        return {name: self.keywords[name] for name in names}

    def prepare(self, shape: tuple[int, ...], dtype: np.dtype) -> gcl.Timing:
        """Find every fault that can be found before any replica starts."""
        call = self.call.with_tensors([(shape, dtype)])
        elements = prod(shape) + prod(call.output_shapes[0])
        replicas.check_memory(_COPIES * call.placement.replicas * elements * dtype.itemsize)
        timing = PLANNER.prepare(call).timing
        announce(timing)
        return timing

    @contextmanager
    def launch(self, hosts: BackendFlags, say: Say) -> Iterator[replicas.Cluster]:
        """Start the replicas. Meanwhile stdout goes to stderr, since Ray prints its warnings there."""

        def progress(ready: int, total: int) -> None:
            say(f"{ready} of {total} actors have started")

        say("starting the replicas")
        placing = self._only("system", "replicas", "ipus_per_replica")
        with (
            redirect_stdout(sys.stderr),
            replicas.launch(**placing, **vars(hosts), progress=progress) as cluster,
        ):
            yield cluster

    def run(self, cluster: replicas.Cluster, inputs: np.ndarray) -> tuple[np.ndarray, str]:
        """Returns a row of results for each replica, and whether a graph or `comm` gave them."""
        engine = self._compile(cluster, inputs)
        if engine is None:
            return self.run_with_comm(cluster, inputs), "comm"
        engine.load(cluster)
        engine.write_tensor("input", inputs)
        engine.run()
        return np.asarray(engine.read_tensor("output")), "a Poplar graph"

    def run_with_comm(
        self, cluster: replicas.Cluster, inputs: np.ndarray, in_place: bool = False
    ) -> np.ndarray:
        call = partial(_on_replica, self.call.collective.name, self._arguments(), in_place)
        return np.stack([result for result in cluster.map(call, inputs) if result is not None])

    def _arguments(self) -> dict[str, Any]:
        """The keywords of a graph's call or of `comm`'s. A schedule is passed whole, not by its file."""
        collective = self.call.collective
        own = ["op"] if collective.reduces else []
        if self.call.wire is not None:
            own.append("wire")
        if collective.rooted:
            own.append("root")
        options = self.keywords["options"] | {"method": self.call.settings.method}
        return self._only("group", *own) | {"options": options}

    def _compile(self, cluster: replicas.Cluster, inputs: np.ndarray) -> Engine | None:
        """An engine for a graph that holds the collective.

        It is None if GCL lacks the collective, if IPUs cannot hold the type or the size, or if the graph
        would cut each shard among the IPUs of a replica.
        """
        collective, placement = self.call.collective, self.call.placement
        in_a_graph = getattr(gcl, f"{collective.name}_cross_replica", None)
        if in_a_graph is None or (collective.scatters and placement.ipus_per_replica > 1):
            return None
        graph = Graph(cluster.target, replication_factor=placement.replicas)
        prog = Sequence()
        try:
            data = graph.add_variable(inputs.dtype, inputs.shape[1:], "input")
        except PoplarTypeError:
            return None
        poputil.map_tensor_linearly(graph, data)
        result = in_a_graph(graph, data, prog=prog, **self._arguments())
        graph.create_host_write("input", data)
        graph.create_host_read("output", result)
        try:
            return Engine(graph, prog)
        except GraphMemoryAllocationError:
            return None


def _on_replica(
    name: str, arguments: dict[str, Any], in_place: bool, comm: replicas.Comm, row: np.ndarray
) -> Any:
    data = np.array(row) if in_place else row
    return getattr(comm, name)(data, out=data if in_place else None, **arguments)
