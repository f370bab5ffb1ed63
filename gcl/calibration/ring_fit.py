"""Our own sweep names its method, so a sweep of a plain ring can be traced back to that ring."""

from dataclasses import replace

import numpy as np

import topology
from gcl.calibration.logs import Measurement
from gcl.calibration.replay import calls_of, seconds_on
from gcl.calibration.results import Calibration, FittedRow, FittedValue, folds
from gcl.calibration.unknowns import rounded
from gcl.methods import methods_for
from gcl.methods.registry import RULES
from gcl.planning.planner import PLANNER
from topology import Fit, System

__all__ = ["ring_calibration"]

_EXACT = 0.005  # A mean error within this is the rounding of a log's times.
_ROUNDS = 6  # A rule chooses by the parameters being fitted, and settles within so many fits.


def ring_calibration(sweep: Measurement) -> Calibration | None:
    """None unless the sweep's method on a ring explains it exactly."""
    if not sweep.method or sweep.run.nodes > 1:
        return None
    if sweep.method not in (*RULES, *methods_for(sweep.run.collective)):
        return None
    sweep = replace(sweep, run=replace(sweep.run, per_node=1))
    measured = np.array(sweep.seconds)
    ring = _ring(sweep, np.ones(len(measured), bool))
    fitted = seconds_on(ring, sweep)
    if abs(fitted / measured - 1).mean() > _EXACT:
        return None
    held_out = np.empty(len(measured))
    for left_out in folds(len(measured)):
        held_out[left_out] = seconds_on(_ring(sweep, ~left_out), sweep)[left_out]
    rows = zip(sweep.sizes, sweep.seconds, fitted.tolist(), held_out.tolist(), fitted.tolist(), strict=True)
    parameters = (ring.parameters[name] for name in ("bandwidth", "latency"))
    return Calibration(
        replace(ring, fit=Fit((sweep.run,))),
        tuple(FittedRow(sweep.run, *row) for row in rows),
        tuple(FittedValue(each.name, each.value, each.low, each.high, settled=True) for each in parameters),
    )


def _ring(sweep: Measurement, used: np.ndarray) -> System:
    """Scale a ring's latency and rate until the parts of each time that they cause add up to the log's."""
    from scipy.optimize import nnls

    times = np.array(sweep.seconds)[used]
    rate, latency = 50e9, 1e-6
    for _ in range(_ROUNDS):
        ring = replace(topology.ring(sweep.run.ranks, rate, latency), default_method=sweep.method)
        parts = np.array(
            [
                np.sum([(phase.latency, phase.bandwidth) for phase in PLANNER.time(call).phases], axis=0)
                for call in calls_of(sweep, ring)
            ]
        )
        later, slower = nnls(parts[used] / times[:, None], np.ones(len(times)))[0].clip(1e-3)
        rate, latency = rate / slower, latency * later
        if np.allclose([later, slower], 1, atol=1e-4):
            break
    return ring.with_parameters(bandwidth=rounded(rate), latency=round(rounded(latency), 14))
