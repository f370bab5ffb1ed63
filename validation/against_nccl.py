"""GPU clusters, as presets and as fits to small jobs, beside the times that nccl-tests measured."""

from functools import cache

from gcl.calibration import Calibration
from gcl.calibration.fit import calibrate_measurements
from gcl.calibration.identify import SENDRECV
from gcl.calibration.logs import Measurement
from gcl.calibration.replay import seconds_on
from topology import MeasuredRun, System
from validation.comparison import FigurePair
from validation.csv_files import rows_of

__all__ = ["LARGE", "compared", "fit_to_small_jobs", "larger_jobs", "measurements"]

LARGE = 255 << 20  # So as to count 256 MiB when nccl-tests has rounded its shards down.
_MOST_FITTED_NODES = 2


@cache
def measurements(machine: str) -> tuple[Measurement, ...]:
    """Of "alps" or "h100"."""
    runs: dict[tuple[MeasuredRun, int], dict[int, float]] = {}
    for row in rows_of("nccl-times.csv"):
        if row["machine"] == machine:
            run = MeasuredRun(row["collective"], row["nodes"] * row["gpus_per_node"], row["gpus_per_node"])
            runs.setdefault((run, row["element_bytes"]), {})[row["bytes"]] = row["microseconds"] / 1e6
    return tuple(Measurement.of(run, seconds, width) for (run, width), seconds in runs.items())


@cache
def fit_to_small_jobs(machine: str) -> Calibration:
    return calibrate_measurements(
        [each for each in measurements(machine) if each.run.nodes <= _MOST_FITTED_NODES]
    )


def larger_jobs(machine: str) -> list[Measurement]:
    """The runs that the fit leaves out, apart from those of sendrecv, which is not a collective."""
    larger = (each for each in measurements(machine) if each.run.nodes > _MOST_FITTED_NODES)
    return [each for each in larger if each.run.collective != SENDRECV]


def compared(system: System, runs: list[Measurement], least: int = 0) -> list[FigurePair]:
    """Every row of at least so many bytes."""
    return [
        FigurePair(f"{each.run}, {size} bytes", measured, float(ours))
        for each in runs
        for size, measured, ours in zip(each.sizes, each.seconds, seconds_on(system, each), strict=True)
        if size >= least
    ]
