"""Logging a call's method and exporting its copy maps, where GCL's environment variables ask for them."""

import logging

from gcl.timing.timing import Timing
from poplar_core.copy_map_export import export_copy_maps
from poplar_core.logs import logger

__all__ = ["announce"]


def announce(timing: Timing) -> None:
    """Log the choice and write its copy maps, if the environment asks for either."""
    log = logger("gcl", "GCL")
    call = timing.call
    if log.isEnabledFor(logging.INFO):
        log.info(
            "%s of %d bytes, %s: method %s", call.collective.label, call.size, call.groups, timing.method
        )
        log.info("phases: %s", ", ".join(phase.name for phase in timing.phases) or "none")
        log.debug("chosen because %s", timing.reason)
        for phase in timing.phases:
            log.debug("%s: %d steps, %d cycles", phase.name, phase.steps, phase.cycles)
    export_copy_maps(timing.plan.copy_maps, call.system)
