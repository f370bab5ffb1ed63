"""A small part of a large schedule, which shows cheaply that the schedule cannot win a search.

Leaving transfers out never makes a step take longer. So the time of a sample is a floor on the time of the
whole. Most candidates lose by a wide margin, and a sample of them is enough to show it.
"""

from dataclasses import replace

import numpy as np

from gcl.schedules.schedule import Flow, Schedule
from gclsim_core.units import ceil_div

__all__ = ["sample_of"]

_LEAST_TRANSFERS = 2**13
"""A schedule that stores fewer is timed in full almost as soon as its sample would be."""
_ONE_IN = 16
"""Of a flow's transfers."""
_MOST_FLOWS = 1024


def sample_of(schedule: Schedule) -> Schedule | None:
    """The first transfers of its flows, which can be timed but not run. None if the schedule is small.

    The first transfers are between neighbouring replicas, so the links near those are as busy as ever.
    """
    if sum(len(flow.senders) for flow in schedule.flows) < _LEAST_TRANSFERS:
        return None
    flows = schedule.flows[:: ceil_div(len(schedule.flows), _MOST_FLOWS)]
    return replace(schedule, flows=tuple(map(_first_transfers, flows)))


def _first_transfers(flow: Flow) -> Flow:
    if flow.all_pairs_of:  # An outline whose transfers mean something only as a whole.
        return flow
    kept = slice(ceil_div(len(flow.senders), _ONE_IN))
    return replace(
        flow,
        senders=flow.senders[kept],
        receivers=flow.receivers[kept],
        reduce=flow.reduce[kept] if isinstance(flow.reduce, np.ndarray) else flow.reduce,
        via=None if flow.via is None else flow.via[kept],
    )
