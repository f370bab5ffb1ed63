"""The planner's times for some measurements, as a quick function of a cluster's parameters.

A search tries thousands of sets of parameters, and planning for each would take minutes. But a schedule does
not depend on them, and a step ends when the later of two things does: its busiest link within a node, and its
busiest link between nodes. So each method is planned once, to learn the bytes on those two in each step.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Self

import numpy as np

from gcl.calibration.identify import SENDRECV
from gcl.calibration.logs import Measurement
from gcl.calibration.replay import calls_of, neighbours, sized_for
from gcl.calibration.unknowns import protocols_of
from gcl.calls.call import Call
from gcl.methods import Method
from gcl.planning.fitted import fitted_methods
from gcl.planning.planner import PLANNER
from topology import Protocol, System

__all__ = ["Response"]


@dataclass(frozen=True, eq=False)
class Response:
    """An option is one method for one row. The first three arrays have an entry per kind of step in each."""

    repeats: np.ndarray
    in_node: np.ndarray
    """Bytes on the busiest such link."""
    between_nodes: np.ndarray
    first_step: np.ndarray
    """Where each option's steps start in those arrays."""
    first_option: np.ndarray
    """Where each row's options start, for the rows of all the measurements in turn."""

    @classmethod
    def of(cls, measurements: list[Measurement], cluster: System) -> Self:
        rows = [row for each in measurements for row in _options(each, sized_for(each.run, cluster))]
        options = [option for row in rows for option in row]
        repeats, in_node, between_nodes = np.concatenate(options).T.copy()
        first_step, first_option = (np.cumsum([0, *map(len, parts[:-1])]) for parts in (options, rows))
        return cls(repeats, in_node, between_nodes, first_step, first_option)

    def seconds(self, values: dict[str, float]) -> np.ndarray:
        """For each row, by its quickest method and protocol."""
        options = np.min([self._options_under(protocol, values) for protocol in protocols_of(values)], axis=0)
        return values["launch_overhead"] + np.minimum.reduceat(options, self.first_option)

    def _options_under(self, protocol: Protocol, values: dict[str, float]) -> np.ndarray:
        scaled = values | {name: values[name] * factor for name, factor in protocol.scales}

        def drained(nbytes: np.ndarray, latency: str, rate: str) -> np.ndarray:
            seconds = scaled[latency] + protocol.latency + nbytes / (scaled[rate] * protocol.efficiency)
            return np.where(nbytes > 0, seconds, 0.0)

        steps = np.maximum(
            drained(self.in_node, "node_latency", "node_rate"),
            drained(self.between_nodes, "network_latency", "nic_rate"),
        )
        return np.add.reduceat(self.repeats * steps, self.first_step)


def _options(measurement: Measurement, system: System) -> Iterator[list[np.ndarray]]:
    """For each size, and each method, a table of (repeats, bytes in a node, bytes between nodes)."""
    probes = _probes(system)
    if measurement.run.collective == SENDRECV:
        loads = [probe.exchange(*neighbours(measurement.run, system), 1).seconds for probe in probes]
        yield from ([np.array([[1, *np.multiply(loads, size)]])] for size in measurement.sizes)
        return
    calls = calls_of(measurement, system)
    search = PLANNER.search(calls[-1])
    methods = []
    for method in fitted_methods(system, search) or _chosen_for(calls):
        timing = PLANNER.time(calls[-1].by(method))
        per_chunk = np.column_stack([timing.on(probe).costs.lines.at(1) for probe in probes])
        kinds, kind = np.unique(per_chunk, axis=0, return_inverse=True)
        repeats = np.bincount(kind.ravel(), timing.costs.traffic.repeats)
        methods.append((timing.plan.chunks, repeats, kinds))
    for call in calls:
        yield [
            np.column_stack([repeats, kinds * call.chunk_size(chunks).on_wire])
            for chunks, repeats, kinds in methods
        ]


def _chosen_for(calls: list[Call]) -> list[Method]:
    """Where `auto` chooses, its choices before the fit stand in for those after it."""
    return list(dict.fromkeys(PLANNER.time(call).algorithm for call in calls))


def _probes(system: System) -> tuple[System, System]:
    """Two systems on which a step's seconds equal its busiest link's bytes: within nodes, and between."""
    instant = replace(system, fit=None).with_parameters(node_latency=0, network_latency=0)
    in_node = instant.with_parameters(node_rate=1, nic_rate=inf)
    between_nodes = instant.with_parameters(node_rate=inf, nic_rate=1)
    return in_node, between_nodes
