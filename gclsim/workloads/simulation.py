"""Timing a workload on a system."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from gcl.calls.options import MethodLike, method_from
from gcl.communications import CollectiveCall
from gcl.groups.placement import Placement, SystemLike
from gclsim.workloads.roofline import Roofline
from gclsim_core.errors import InputError
from gclsim_core.names import printable, shown
from gclsim_core.timeline import simulator
from gclsim_core.timeline.graph import OperationGraph
from gclsim_core.timeline.prices import Communication, Members, Price
from gclsim_core.timeline.result import Simulation
from gclsim_core.units import format_rate

if TYPE_CHECKING:
    from gclsim.workloads.astra.settings import AstraSystem

__all__ = ["Simulation", "simulate"]


def simulate(
    workload: OperationGraph,
    system: SystemLike = None,
    *,
    method: MethodLike = None,
    compute_scale: float = 1.0,
    astra_system: str | os.PathLike[str] | AstraSystem | None = None,
) -> Simulation:
    """Time a workload, with the operations that run together sharing the links.

    Parameters
    ----------
    workload
        A `Workload`, such as `cluster.workload` or what `read_chakra` gives.
    system
        A name, a file or a `System`. The ranks are on its first devices. By default, the smallest POD.
    method
        For every collective that this method does, in place of the workload's own choice.
    compute_scale
        Every compute takes so many times as long.
    astra_system
        ASTRA-sim's system JSON, whose algorithms and delays then time the collectives.

    Returns
    -------
    The `seconds` until the last rank finishes, where each rank's time went, the critical path and the
    links' loads. It prints as a summary.

    Raises
    ------
    InputError
        If the ranks do not fit the system, or a collective cannot run there.

    Examples
    --------
    >>> from gclsim import workloads
    >>> w = workloads.Workload(ranks=16)
    >>> _ = w.collective("all_reduce", "64MiB")
    >>> workloads.simulate(w, "pod16").seconds == gcl.predict("all_reduce", "64MiB", "pod16").seconds
    True
    """
    if not isinstance(workload, OperationGraph):
        raise InputError(f"simulate takes a Workload, not {shown(workload)}")
    pricer = _Pricer(Placement.of(system, workload.ranks, workload.devices_per_rank), method, astra_system)
    result = simulator.simulate(workload, pricer.system, compute_scale=compute_scale, pricer=pricer.price)
    result.assumptions.extend(pricer.notes)
    if compute_scale != 1:
        result.assumptions.append(f"Compute takes {compute_scale:g} times as long as the workload says.")
    if any(type(operation.cost) is Roofline for operation in workload.operations):
        device = pricer.system.device
        result.assumptions.append(
            f"Compute is timed by a roofline of {device.half_flops / 1e12:.4g} TFLOP/s "
            f"and {format_rate(device.memory_rate)} of memory."
        )
    return result


class _Pricer:
    """A collective goes by `method` if that does it, or else by ASTRA-sim's file, or else as it says."""

    def __init__(
        self, placement: Placement, method: MethodLike, astra: str | os.PathLike[str] | AstraSystem | None
    ) -> None:
        self.system = system = placement.system
        self._width = placement.ipus_per_replica
        self.notes: dict[str, None] = {}
        self._method = None if method is None else method_from(method)
        self._astra = None
        if system.fit:
            self._note(f"{system.name} was fitted to {system.fit}. Any other traffic goes beyond its logs.")
        if astra is not None:
            from gclsim.workloads.astra.settings import AstraSystem

            self._astra = astra = astra if isinstance(astra, AstraSystem) else AstraSystem.read(astra)
            if astra.roofline and astra.peak and astra.memory_rate:
                self.system = system.with_parameters(half_flops=astra.peak, memory_rate=astra.memory_rate)
            if astra.unused_keys:
                self._note(f"These keys of {astra.name} had no effect: {', '.join(astra.unused_keys)}.")

    def price(self, communication: Communication, groups: Members) -> Price:
        if not isinstance(communication, CollectiveCall):
            return communication.price(self.system, groups)
        collective = communication.call.collective
        label = collective.label
        astra = self._astra if self._astra and collective in self._astra.algorithms else None
        if self._method is not None:
            if chosen := communication.by(self._method):
                if astra:
                    self._note(f"The method that was asked for replaces {astra.name}'s {label}.")
                return chosen.price(self.system, groups)
            self._note(f"The method that was asked for does no {label}, so it was not used there.")
        if astra:
            from gclsim.workloads.astra.pricing import astra_price

            return astra_price(astra, communication, self.system, groups, self._width)
        if self._astra:
            self._note(f"{self._astra.name} names no algorithm for {label}, so the system's own is used.")
        return communication.price(self.system, groups)

    def _note(self, text: str) -> None:
        self.notes[printable(text)] = None
