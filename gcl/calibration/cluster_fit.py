"""A cluster fitted to measurements, and the same fit made again with some of them left out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from gcl.calibration.corrections import corrections_for
from gcl.calibration.estimate import Estimate, estimate
from gcl.calibration.identify import SENDRECV
from gcl.calibration.logs import Measurement
from gcl.calibration.replay import seconds_on
from gcl.calibration.response import Response
from gcl.calibration.results import Calibration, FittedRow, FittedValue, folds
from gcl.calibration.unknowns import NCCL_METHODS, PRIORS, cluster_with, rounded
from gcl.collectives.declarations import COLLECTIVES
from topology import ClusterWiring, MeasuredRun, System

__all__ = ["ClusterFit"]

_SMALL = 64 << 10  # Bytes up to which a time is mostly latency.
_NEAR_THE_LIMIT = 0.8  # A run that reaches this share of a limit may have been held back by it.
_OF_A_DEVICE = ("flops", "memory", "memory_rate")
_MOST_REFITS = 6  # To test the fit on whole runs that are left out.


@dataclass(frozen=True)
class ClusterFit:
    """The fit of one cluster. Its arrays have an entry for each row of all the measurements in turn."""

    measurements: list[Measurement]
    bare: System
    """The cluster before any of its parameters is fitted."""
    preset: System | None
    """A cluster with the same generation of GPUs, which supplies what no log can show."""

    def calibration(self) -> Calibration:
        every_row = np.ones(len(self._measured), bool)
        whole = self._estimate(every_row)
        uncorrected = cluster_with(self._with_device(self.bare), whole.values)
        modelled = np.concatenate([seconds_on(uncorrected, each) for each in self.measurements])
        runs = self._corrected_runs(modelled, every_row)
        values = tuple(self._values(whole))
        columns = (
            self._sizes,
            self._measured,
            self._corrected(modelled, runs),
            self._with_sizes_left_out(),
            modelled,
        )
        rows = zip(
            self._owner, *(column.tolist() for column in columns), self._with_runs_left_out(), strict=True
        )
        return Calibration(
            _marked(uncorrected, values, runs),
            tuple(FittedRow(runs[owner], *row) for owner, *row in rows),
            values,
        )

    @cached_property
    def _response(self) -> Response:
        return Response.of(self.measurements, self.bare)

    @cached_property
    def _owner(self) -> np.ndarray:
        """The measurement that each row belongs to."""
        return np.repeat(np.arange(len(self.measurements)), [len(each.sizes) for each in self.measurements])

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.concatenate([each.sizes for each in self.measurements])

    @cached_property
    def _measured(self) -> np.ndarray:
        return np.concatenate([each.seconds for each in self.measurements])

    def _estimate(self, used: np.ndarray) -> Estimate:
        found = estimate(self.measurements, self._response, used)
        if rate := self._usual_nic_rate(found.values["node_rate"], used):
            return found._replace(values=found.values | {"nic_rate": rate})
        return found

    def _usual_nic_rate(self, node_rate: float, used: np.ndarray) -> float | None:
        """The preset's NIC rate, within what the runs allow, if the NICs may not have been their limit.

        NCCL's tree passes all the data twice along each node's own links, so it cannot beat half their rate.
        """
        if not (self.preset and self._shows("node_rate") and self._ring_over_tree > 1):
            return None
        algbw = self._best_algbw(used)
        if algbw < _NEAR_THE_LIMIT * node_rate / 2:
            return None
        usual = self.preset.parameters["nic_rate"].value * self.preset.parameters["nic_efficiency"].value
        return rounded(np.clip(usual, algbw / self._nics, algbw / self._nics * self._ring_over_tree))

    def _best_algbw(self, used: np.ndarray) -> float:
        """The highest algbw of any row that crosses nodes, in bytes per second."""
        across = np.array([each.run.nodes > 1 for each in self.measurements])[self._owner]
        return float((self._sizes / self._measured)[used & across].max(initial=0))

    @property
    def _nics(self) -> int:
        assert isinstance(self.bare.wiring, ClusterWiring)
        return self.bare.wiring.nics

    @cached_property
    def _ring_over_tree(self) -> float:
        """The factor by which the NICs' rate is in doubt, because no log says whether a ring or a tree ran.

        Between two nodes a tree sends the data once, and a ring nearly twice. The factor is 1 if some run has
        more nodes, where the two send alike, or is of a collective for which NCCL has only one method.
        """
        networked = [each.run for each in self.measurements if each.run.nodes > 1]
        if any(run.nodes > 2 or len(NCCL_METHODS.get(run.collective, ())) < 2 for run in networked):
            return 1.0
        return min((COLLECTIVES[run.collective].bus_factor(run.ranks) for run in networked), default=1.0)

    def _with_device(self, system: System) -> System:
        """The system with the preset's compute and memory."""
        known = self.preset.parameters.values() if self.preset else ()
        device = (replace(each, status="assumed") for each in known if each.name.endswith(_OF_A_DEVICE))
        return replace(system, parameters=system.parameters.replacing(*device))

    def _corrected_runs(self, modelled: np.ndarray, used: np.ndarray) -> list[MeasuredRun]:
        runs, ratios = [], self._measured / modelled
        for index, each in enumerate(self.measurements):
            rows = used & (self._owner == index)
            if each.run.collective == SENDRECV or not rows.any():  # Sends are never corrected.
                runs.append(each.run)
            else:
                runs.append(replace(each.run, corrections=corrections_for(self._sizes[rows], ratios[rows])))
        return runs

    def _corrected(self, modelled: np.ndarray, runs: list[MeasuredRun]) -> np.ndarray:
        rows = zip(self._owner, self._sizes, strict=True)
        return modelled * [runs[owner].correction(size) for owner, size in rows]

    def _with_sizes_left_out(self) -> np.ndarray:
        """Each row's time, as a fit that did not see it predicts."""
        seconds = np.empty(len(self._measured))
        for left_out in folds(len(seconds)):
            modelled = self._response.seconds(self._estimate(~left_out).values)
            seconds[left_out] = self._corrected(modelled, self._corrected_runs(modelled, ~left_out))[left_out]
        return seconds

    def _with_runs_left_out(self) -> list[float | None]:
        """Each number of nodes is left out in turn, or each run if the network was seen at only one."""
        shapes = np.array([(each.run.nodes, each.run.per_node) for each in self.measurements])
        nodes, per_node = shapes[self._owner].T
        several_networks = len(set(nodes.tolist()) - {1}) > 1
        fold = np.unique(nodes if several_networks else self._owner, return_inverse=True)[1] % _MOST_REFITS
        seconds = np.full(len(fold), None)
        for left_out in (fold == each for each in range(fold.max() + 1)):
            # Only runs across nodes show the network, and only runs within one show its links alone.
            testable = left_out.copy()
            for uses_links in (nodes > 1, nodes == 1, per_node > 1):
                if not (uses_links & ~left_out).any():
                    testable &= ~uses_links
            if testable.any():
                predicted = self._response.seconds(self._estimate(~left_out).values)
                seconds[testable] = predicted[testable].tolist()
        return list(seconds)

    def _values(self, whole: Estimate) -> Iterator[FittedValue]:
        """A range is two standard deviations each way, or one of the prior if the rows did not move it."""
        for name, value in whole.values.items():
            shown = self._shows(name)
            settled = shown and whole.settles(name)
            reach = min(whole.doubts[name] ** 2 if shown else inf, PRIORS[name].factor)
            low, high = value / reach, min(value * reach, PRIORS[name].most)
            if name == "nic_rate" and self._ring_over_tree > 1:
                by_tree = self._best_algbw(np.ones(len(self._sizes), bool)) / self._nics
                settled, low, high = False, min(low, by_tree), max(high, by_tree * self._ring_over_tree)
            yield FittedValue(name, value, rounded(low), rounded(high), settled)

    def _shows(self, name: str) -> bool:
        """Whether some row depends mainly on this parameter, so that the fit can be trusted on it."""
        if name == "node_rate":
            return any(each.run.nodes == 1 for each in self.measurements)
        return name == "nic_rate" or self._sizes.min() <= _SMALL


def _marked(system: System, values: tuple[FittedValue, ...], runs: list[MeasuredRun]) -> System:
    """The system, with how well each parameter is known and what it was fitted to."""
    marked = (
        replace(
            system.parameters[each.name],
            status="measured" if each.settled else "assumed",
            low=each.low,
            high=each.high,
        )
        for each in values
        if each.name in system.parameters
    )
    fit = system.fit and replace(system.fit, runs=tuple(runs))
    return replace(system, parameters=system.parameters.replacing(*marked), fit=fit)
