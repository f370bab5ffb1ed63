"""Calibrating on the table that `gclsim sweep` prints for an ideal ring."""

import subprocess
import sys
import tempfile
from pathlib import Path

import topology
from gcl.calibration import calibrate
from validation.comparison import FigurePair

__all__ = ["recovered"]


def recovered(ranks: int, rate: float, latency: float, method: str) -> tuple[FigurePair, FigurePair]:
    """The ring's rate and its latency, beside the fitted ones."""
    with tempfile.TemporaryDirectory() as folder:
        system, log = Path(folder, "ring.toml"), Path(folder, "sweep.log")
        topology.save(topology.ring(ranks, rate, latency), system)
        sweep = ["sweep", "all-reduce", "--system", str(system), "--method", method]
        log.write_bytes(subprocess.check_output([sys.executable, "-m", "gclsim", *sweep]))
        (fitted,) = calibrate(log).protocols
    return FigurePair("rate", rate, fitted.rate), FigurePair("latency", latency, fitted.latency)
