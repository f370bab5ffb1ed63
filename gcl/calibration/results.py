"""A fitted system, beside the rows that it was fitted to and its errors on them."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import topology
from gclsim_core.tables import Displayed, Table
from gclsim_core.units import format_quantity, format_seconds, format_size
from topology import MeasuredRun, Protocol, System

__all__ = ["Calibration", "FittedRow", "FittedValue", "folds"]

_FOLDS = 3
_UNITS = {"rate": "B/s", "bandwidth": "B/s", "efficiency": "", "factor": ""}


def folds(rows: int) -> list[np.ndarray]:
    """Which rows to leave out of each of the fits that check the whole one: every third."""
    return [np.arange(rows) % _FOLDS == fold for fold in range(_FOLDS)]


@dataclass(frozen=True)
class FittedRow:
    """One size of one run, with its measured and predicted times in seconds."""

    run: MeasuredRun
    size: int
    measured: float
    fitted: float
    """What the fitted system predicts."""
    held_out: float
    """What a fit to two thirds of the rows, without this one, predicts."""
    modelled: float
    """What the system's parameters alone predict, without this run's corrections."""
    from_other_runs: float | None = None
    """What a fit without this run predicts, if the other runs can bear on it."""


@dataclass(frozen=True)
class FittedValue:
    """A fitted parameter, and the range in which it may lie."""

    name: str
    value: float
    low: float
    high: float
    settled: bool
    """If not, it rests partly or wholly on what was believed beforehand."""

    @property
    def unit(self) -> str:
        return _UNITS.get(self.name.rpartition("_")[2], "s")


@dataclass(frozen=True, repr=False)
class Calibration(Displayed):
    """What `calibrate` found. It prints as tables. Errors are mean relative errors in time."""

    system: System
    rows: tuple[FittedRow, ...]
    values: tuple[FittedValue, ...]
    notes: tuple[str, ...] = ()
    """What the user should know of the logs."""

    @property
    def protocols(self) -> tuple[Protocol, ...]:
        """The fitted protocols. A fitted ring has one, of its own latency and rate."""
        fitted = {each.name: each.value for each in self.values}
        return self.system.protocols or (Protocol("protocol 1", fitted["latency"], fitted["bandwidth"]),)

    @property
    def unsettled(self) -> tuple[str, ...]:
        """The names of the parameters that the logs did not settle."""
        return tuple(each.name for each in self.values if not each.settled)

    @property
    def fit_error(self) -> float:
        """The error of `system` on the rows that it was fitted to, which is all of them."""
        return _error(self.rows, "fitted")

    @property
    def held_out_error(self) -> float:
        """The error on rows left out, which is what to expect at another size of a measured run."""
        return _error(self.rows, "held_out")

    @property
    def model_error(self) -> float:
        """The error without corrections, which is the least to expect of a job that was not measured."""
        return _error(self.rows, "modelled")

    @property
    def held_out_run_error(self) -> float | None:
        """The error on whole runs left out. It is None if no run can be predicted from the others."""
        tested = [row for row in self.rows if row.from_other_runs is not None]
        return _error(tested, "from_other_runs") if tested else None

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the system's file."""
        return topology.save(self.system, path)

    def summary(self) -> dict[str, Any]:
        """The whole result as plain data, in bytes and seconds."""
        errors = ("fit_error", "held_out_error", "model_error", "held_out_run_error")
        runs = list(self._rows_by_run())
        return {
            "system": self.system.wiring.summary(),
            "replicas": self.system.num_ipus,
            "method": self.system.default_method,
            "parameters": [asdict(each) for each in self.values],
            "unsettled": self.unsettled,
            "protocols": [asdict(protocol) for protocol in self.protocols],
            **{name: getattr(self, name) for name in errors},
            "notes": self.notes,
            "runs": [asdict(run) | {"nodes": run.nodes} for run in runs],
            "rows": [vars(row) | {"run": runs.index(row.run)} for row in self.rows],
        }

    def tables(self) -> list[Table]:
        by_run = self._rows_by_run()
        details = self._row_table() if len(by_run) == 1 else self._run_table()
        notes = [Table((), [[note] for note in self.notes], "Notes")] if self.notes else []
        return [details, self._value_table(), self._facts(), *notes]

    def _rows_by_run(self) -> dict[MeasuredRun, list[FittedRow]]:
        by_run: dict[MeasuredRun, list[FittedRow]] = {}
        for row in self.rows:
            by_run.setdefault(row.run, []).append(row)
        return by_run

    def _row_table(self) -> Table:
        rows = [
            (
                format_size(row.size),
                *map(format_seconds, (row.measured, row.fitted)),
                f"{row.held_out / row.measured - 1:+.1%}",
            )
            for row in self.rows
        ]
        run = self.rows[0].run
        return Table(("size", "measured", "fitted", "error when left out"), rows, f"{run.log}: {run}")

    def _run_table(self) -> Table:
        lines = []
        for run, rows in self._rows_by_run().items():
            errors = [f"{_error(rows, column):.1%}" for column in ("fitted", "held_out", "modelled")]
            alone = "-" if rows[0].from_other_runs is None else f"{_error(rows, 'from_other_runs'):.1%}"
            lines.append((str(run), len(rows), *errors, alone))
        columns = ("run", "sizes", "fitted", "size left out", "parameters alone", "run left out")
        return Table(columns, lines, "Mean errors")

    def _value_table(self) -> Table:
        rows = []
        for each in self.values:
            value, low, high = (
                format_quantity(figure, each.unit) for figure in (each.value, each.low, each.high)
            )
            rows.append((each.name, value, f"{low} to {high}", "settled" if each.settled else "NOT SETTLED"))
        return Table(("parameter", "value", "could be", "by the logs"), rows, "What was fitted")

    def _facts(self) -> Table:
        runs_left_out = self.held_out_run_error
        facts = [
            ("system", self.system.wiring.summary()),
            (
                "mean error",
                f"{self.fit_error:.1%} on the fitted rows, {self.held_out_error:.1%} on rows left out",
            ),
            (
                "parameters alone",
                f"{self.model_error:.1%}; only they carry over to a job that was not measured",
            ),
            (
                "runs left out",
                "not tested: that takes more logs" if runs_left_out is None else f"{runs_left_out:.1%}",
            ),
        ]
        return Table((), facts, "The fit")


def _error(rows: Iterable[FittedRow], column: str) -> float:
    return fmean(abs(getattr(row, column) / row.measured - 1) for row in rows)
