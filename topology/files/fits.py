"""The [fit] table of a calibrated system's file."""

import re
from dataclasses import asdict
from typing import Any

from gclsim_core.errors import InputError, blaming
from gclsim_core.names import printable
from gclsim_core.units import parse_size
from topology.files.structure import FitTable, MeasuredRunTable
from topology.fit import Fit, MeasuredRun
from topology.model import System
from topology.parameters import checked_count
from topology.wiring import MAX_DEVICES

__all__ = ["fit_keys", "fit_of"]

_MOST_CORRECTION = 1e6


def fit_of(table: FitTable | None, system: System) -> Fit | None:
    if table is None:
        return _unrecorded_fit(system)
    if not table.runs:
        raise InputError("fit.runs: list at least one run, or leave [fit] out")
    runs = []
    for index, run in enumerate(table.runs, 1):
        with blaming(f"fit.runs[{index}]"):
            runs.append(_run(run))
    return Fit(tuple(runs), tuple((name, tuple(methods)) for name, methods in table.methods.items()))


def fit_keys(fit: Fit) -> dict[str, Any]:
    runs = [
        asdict(run) | {"corrections": {str(size): factor for size, factor in run.corrections}}
        for run in fit.runs
    ]
    keys = {
        "methods": dict(fit.methods),
        "runs": [{key: run[key] for key in run if run[key]} for run in runs],
    }
    return {key: value for key, value in keys.items() if value}


def _run(table: MeasuredRunTable) -> MeasuredRun:
    corrections = sorted((parse_size(size), factor) for size, factor in table.corrections.items())
    if not all(size and 1 / _MOST_CORRECTION <= factor <= _MOST_CORRECTION for size, factor in corrections):
        raise InputError(
            "corrections: each is a size above 0 and a factor from 1e-6 to 1e6, as in 4096 = 1.2"
        )
    return MeasuredRun(
        printable(table.collective),
        checked_count("ranks", table.ranks, MAX_DEVICES),
        checked_count("per_node", table.per_node, MAX_DEVICES),
        checked_count("groups", table.groups, MAX_DEVICES),
        tuple(sorted(table.sizes)),
        printable(table.log),
        tuple(corrections),
    )


def _unrecorded_fit(system: System) -> Fit | None:
    """Release 0.1.0 wrote no [fit]. Its calibrated files are one-way rings with numbered protocols."""
    numbered = system.protocols and all(re.fullmatch(r"protocol \d", each.name) for each in system.protocols)
    if not numbered or system.default_method != "clockwise_ring":
        return None
    return Fit((MeasuredRun("all_reduce", system.num_ipus),))
