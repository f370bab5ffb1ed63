"""From logs to a system."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import topology
from gcl.calibration.cluster_fit import ClusterFit
from gcl.calibration.identify import TESTS, Hints
from gcl.calibration.logs import LogPath, Measurement, read_logs
from gcl.calibration.results import Calibration
from gcl.calibration.ring_fit import ring_calibration
from gcl.calibration.unknowns import bare_cluster
from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from gclsim_core.names import find_named, shown
from gclsim_core.units import counted, format_size

__all__ = ["calibrate", "calibrate_measurements"]

_FEWEST_ROWS = 6  # Two thirds of them then have two more than a line needs.
_LEAST_RISE = 1.1  # The largest size must take this much longer than the quickest for a rate to show.


def calibrate(
    log: LogPath | Iterable[LogPath],
    *more: LogPath,
    collective: str | None = None,
    replicas: int | None = None,
    devices_per_node: int | None = None,
    nics: int | None = None,
) -> Calibration:
    """Fit one cluster to the out-of-place times in logs of nccl-tests, or of `gclsim sweep`.

    Parameters
    ----------
    log, *more
        Files, or a list of them, in text or JSON. Each may hold several tests, on any number of nodes.
    collective, replicas
        For a log that does not show its test, or its number of ranks.
    devices_per_node
        The most that any log used on a node, unless given.
    nics
        In each node: one for each GPU unless given.

    Returns
    -------
    The `system`, which `with_nodes` resizes, with its errors and the parameters left `unsettled`.

    Raises
    ------
    InputError
        If a log cannot be read or is ambiguous, or the logs have too few rows to show a rate.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("sweep.log").write_text(str(gcl.sweep("all_reduce", system="dgx-a100")))
    >>> fit = gcl.calibrate("sweep.log")
    >>> fit.system, "nic_rate" in fit.unsettled
    (<System sweep: 8 GPUs>, True)
    """
    listed = [log] if isinstance(log, str | os.PathLike) or not isinstance(log, Iterable) else log
    paths = [*listed, *more]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(f"give the paths of one or more logs, not {shown(paths)}")
    hints = Hints(
        None if collective is None else find_named(collective, {test: test for test in TESTS}, "collective"),
        None if replicas is None else whole_number("the number of replicas", replicas, least=2),
        None if devices_per_node is None else whole_number("devices_per_node", devices_per_node),
    )
    measurements, notes = read_logs(paths, hints)
    name = Path(paths[0]).stem if len(paths) == 1 else "cluster"
    fit = calibrate_measurements(measurements, devices_per_node=hints.devices_per_node, nics=nics)
    return replace(fit, system=replace(fit.system, name=name), notes=tuple(notes))


def calibrate_measurements(
    measurements: list[Measurement], *, devices_per_node: int | None = None, nics: int | None = None
) -> Calibration:
    """As `calibrate`, for times that have been read already."""
    _check_enough(measurements)
    may_be_a_ring = len(measurements) == 1 and not (devices_per_node or nics)
    if may_be_a_ring and (ring := ring_calibration(measurements[0])):
        return ring
    ordered = sorted(
        measurements, key=lambda each: (each.run.nodes, each.run.ranks, TESTS.index(each.run.collective))
    )
    bare = bare_cluster([each.run for each in ordered], devices_per_node, nics)
    preset = next((each.preset for each in ordered if each.preset), None)
    return ClusterFit(ordered, bare, topology.cluster(preset) if preset else None).calibration()


def _check_enough(measurements: list[Measurement]) -> None:
    logs = ", ".join(dict.fromkeys(each.run.log for each in measurements))
    if (rows := sum(len(each.sizes) for each in measurements)) < _FEWEST_ROWS:
        raise InputError(
            f"{logs}: too few rows: it has {counted(rows, 'size')}, and a checked fit takes {_FEWEST_ROWS}; "
            "sweep with -b 8 -e 1G -f 2"
        )
    swept = [each for each in measurements if len(each.sizes) > 1]
    if swept and all(each.seconds[-1] < _LEAST_RISE * min(each.seconds) for each in swept):
        largest = format_size(max(each.sizes[-1] for each in swept))
        raise InputError(f"{logs}: its times hardly grow up to {largest}, so no rate shows; sweep further")
