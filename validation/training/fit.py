"""Fit `training.FittedRates`: `python -m validation.training.fit` prints what its defaults should be.

A step's time is nearly linear in each cost (an overhead, or the inverse of an efficiency). So the slopes are
found by simulating once more for each, and a linear program then minimises the mean relative error.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from gclsim.training import FittedRates
from validation.comparison import FigurePair
from validation.training import measurements
from validation.training.measurements import Measured, compared

__all__ = ["GPU_RATES", "Slopes", "fit", "fit_ipus", "resnet_costs"]

GPU_RATES = ("product_efficiency", "memory_efficiency", "kernel_seconds")
_NUDGE = 0.05  # Of a cost.
_ROUNDS = 2  # Of fitting, each with the slopes at the last one's answer.


class Slopes(NamedTuple):
    """Some steps' times near `rates`, as shares of the measured times."""

    steps: Sequence[Measured]
    rates: FittedRates
    names: Sequence[str]
    times: np.ndarray
    slopes: np.ndarray
    """By [step, name]: the rise in the time if that cost were doubled."""

    @classmethod
    def of(cls, steps: Sequence[Measured], rates: FittedRates, names: Sequence[str]) -> "Slopes":
        def times(rates: FittedRates) -> np.ndarray:
            return np.array([each.ours / each.theirs for each in compared(steps, rates)])

        here = times(rates)
        rises = [times(_dearer(rates, name, 1 + _NUDGE)) - here for name in names]
        return cls(steps, rates, names, here, np.column_stack(rises) / _NUDGE)

    def fitted(self, rows: np.ndarray | slice = slice(None)) -> FittedRates:
        """The rates that suit these rows best."""
        slopes, errors = self.slopes[rows], self.times[rows] - 1
        count, each_row = len(errors), np.eye(len(errors))
        # The unknowns are each cost's change, and then the size of each row's error.
        solution = linprog(
            np.concatenate([np.zeros(len(self.names)), np.ones(count)]),
            A_ub=np.block([[slopes, -each_row], [-slopes, -each_row]]),
            b_ub=np.concatenate([-errors, errors]),
            bounds=[(self._least_change(name), None) for name in self.names] + [(0, None)] * count,
        )
        rates = self.rates
        for name, change in zip(self.names, solution.x.tolist(), strict=False):
            rates = _dearer(rates, name, 1 + change)
        return rates

    def cross_validated(self, folds: Sequence[object]) -> list[FigurePair]:
        """Each fold's steps, simulated with the rates that suit the others. `folds` has one for each step."""
        labels = np.array(folds)
        return [
            comparison
            for fold in dict.fromkeys(folds)
            for comparison in compared(
                [self.steps[row] for row in np.flatnonzero(labels == fold).tolist()],
                self.fitted(labels != fold),
            )
        ]

    def _least_change(self, name: str) -> float:
        """No efficiency passes 1, and no cost reaches 0, from where no factor could bring it back."""
        return getattr(self.rates, name) - 1 if name.endswith("efficiency") else -0.99


def _dearer(rates: FittedRates, name: str, factor: float) -> FittedRates:
    value = getattr(rates, name)
    return replace(rates, **{name: value / factor if name.endswith("efficiency") else value * factor})


def fit(steps: Sequence[Measured], rates: FittedRates, names: Sequence[str]) -> FittedRates:
    for _ in range(_ROUNDS):
        rates = Slopes.of(steps, rates, names).fitted()
    return rates


def resnet_costs() -> tuple[float, float]:
    """The seconds of a micro-batch and of the host that give ResNet-50's steps on POD16 and POD64."""
    guess = 0.01
    no_host = FittedRates(host_seconds=0)
    factors, unexplained = [], []
    for measured in measurements.resnet(guess)[:2]:
        step = measured.plan(rates=no_host)
        factors.append([step.layout.accumulation, 1])
        unexplained.append(measured.seconds - step.seconds)
    correction, host = np.linalg.solve(factors, unexplained).tolist()
    return guess + correction, host


def fit_ipus(rates: FittedRates) -> FittedRates:
    """One figure at a time, each from rows on which the later ones have no effect."""
    rates = replace(rates, host_seconds=resnet_costs()[1])
    bert = measurements.bert()
    rates = fit([step for step in bert if step.group != "pod128"], rates, ["boundary_cycles"])
    # The share is of POD128's growth over POD64, so that an error that both have does not count.
    on_64, on_128 = ([step for step in bert if step.group == pod] for pod in ("pod64", "pod128"))
    as_if_exact = [
        larger._replace(seconds=larger.seconds * smaller.ours / smaller.theirs)
        for smaller, larger in zip(compared(on_64, rates), on_128, strict=True)
    ]
    return fit(as_if_exact, rates, ["rack_share"])


if __name__ == "__main__":
    for name, value in asdict(fit(measurements.vtrain(), fit_ipus(FittedRates()), GPU_RATES)).items():
        print(f"{name} = {value:.3g}")
