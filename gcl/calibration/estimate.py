"""The parameters that best explain some measured times, and how well the times settle each."""

from itertools import product
from typing import NamedTuple

import numpy as np

from gcl.calibration.logs import Measurement
from gcl.calibration.response import Response
from gcl.calibration.unknowns import NETWORK, PRIORS, rounded

__all__ = ["Estimate", "estimate"]

_SCATTER, _SCATTER_WHEN_LARGE = 0.1, 0.03
"""The relative error expected of a row. Beyond it, a row pulls no harder for being further off."""
_LARGE = 128 << 20  # Bytes from which the rates rule, and the library's choices matter little.
_HUMP = 1.1  # A row slower than a larger one by this factor is on a hump.
_ROWS_PER_PARAMETER = 3
_SETTLED = 1.25  # The greatest factor, as one standard deviation, by which a settled parameter is in doubt.
_FURTHEST = 1e4  # The factor by which a parameter may differ from its prior.
_STARTS = list(product((1, 1 / 8), (1, 1 / 8), (1, 4)))
"""Factors on the NIC's rate, the node's rate and the latencies: a slow machine is far from the priors."""


class Estimate(NamedTuple):
    values: dict[str, float]
    doubts: dict[str, float]
    """The standard deviation of each, as a factor."""
    free: tuple[str, ...]
    """Those that the fit could move. The others have their prior values."""

    def settles(self, name: str) -> bool:
        return name in self.free and self.doubts[name] <= _SETTLED


def estimate(measurements: list[Measurement], response: Response, used: np.ndarray) -> Estimate:
    """Fit the parameters to the rows that are `used`, which has a flag for each row of each measurement."""
    from scipy.optimize import least_squares

    parts = np.split(used, np.cumsum([len(each.sizes) for each in measurements])[:-1])
    present = [each for each, part in zip(measurements, parts, strict=True) if part.any()]
    used = np.concatenate([_off_humps(each, part) for each, part in zip(measurements, parts, strict=True)])
    target = np.log(np.concatenate([each.seconds for each in measurements])[used])
    sizes = np.concatenate([each.sizes for each in measurements])[used]
    scatter = np.where(sizes < _LARGE, _SCATTER, _SCATTER_WHEN_LARGE)
    free = _free(present, len(target))
    usual = {name: prior.value for name, prior in PRIORS.items()}
    centre, width, most = np.log([PRIORS[name] for name in free]).T

    def values_at(logs: np.ndarray) -> dict[str, float]:
        return usual | dict(zip(free, np.exp(logs).tolist(), strict=True))

    def residuals(logs: np.ndarray) -> np.ndarray:
        errors = (np.log(response.seconds(values_at(logs))[used]) - target) / scatter
        # The soft L1 loss, applied by hand because least_squares would apply it to the priors too.
        softened = errors * np.sqrt(2 / (1 + np.hypot(1, errors)))
        return np.concatenate([softened, (logs - centre) / width])

    least, most = centre - np.log(_FURTHEST), np.minimum(centre + np.log(_FURTHEST), most)
    if "node_rate" in free and all(each.run.nodes > 1 for each in present):
        # Either kind of link could explain a slow run across nodes. The network is the likelier.
        least[free.index("node_rate")] = centre[free.index("node_rate")]
    offsets = np.log([[_start_factor(name, *factors) for name in free] for factors in _STARTS])
    starts = np.unique(np.clip(centre + offsets, least + 0.01, most), axis=0)
    fits = (least_squares(residuals, start, bounds=(least, most), ftol=1e-5) for start in starts)
    best = min(fits, key=lambda fit: fit.cost)
    deviations = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))
    doubts = {name: prior.factor for name, prior in PRIORS.items()}
    doubts.update(zip(free, np.exp(deviations).tolist(), strict=True))
    return Estimate({name: rounded(value) for name, value in values_at(best.x).items()}, doubts, free)


def _off_humps(measurement: Measurement, used: np.ndarray) -> np.ndarray:
    """A size that took far longer than a larger one shows a poor choice by the library, not the hardware."""
    seconds = np.where(used, measurement.seconds, np.inf)
    lower_envelope = np.minimum.accumulate(seconds[::-1])[::-1]
    return used & (seconds <= _HUMP * lower_envelope)


def _free(measurements: list[Measurement], rows: int) -> tuple[str, ...]:
    """The parameters to fit: those of the links that the runs used, and no more than the rows can bear."""
    unused: tuple[str, ...] = ()
    if all(each.run.nodes == 1 for each in measurements):
        unused = NETWORK
    elif all(each.run.per_node == 1 for each in measurements):
        unused = "node_rate", "node_latency"
    names = [name for name in PRIORS if name not in unused]
    if len(measurements) == 1 and not unused:  # One run's largest sizes show only its slower links.
        names.insert(2, names.pop(names.index("node_rate")))
    return tuple(names[: max(rows // _ROWS_PER_PARAMETER, 2)])


def _start_factor(name: str, nic: float, node: float, latency: float) -> float:
    return {"nic_rate": nic, "node_rate": node}.get(name, latency if name.endswith("latency") else 1)
