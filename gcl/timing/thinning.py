"""Timing a large, regular schedule from a few of its transfers.

Every step is some whole flows. So links that carry the same of every flow are alike in every step, and so are
replicas that send, receive and reduce the same. Keeping the transfers of one of each sort keeps every step's
busiest link and busiest replica, and so its time, exactly.
"""

from dataclasses import dataclass, replace

import numpy as np

from gcl.groups.placement import Placement
from gcl.schedules.schedule import Flow, Schedule
from gcl.timing.traffic import Traffic
from topology.routing.survey import Survey, fingerprints

__all__ = ["Thinned", "thinned"]

_LEAST_TRANSFERS = 2**15
"""In the distinct steps. Fewer are timed sooner than they are thinned."""
_LEAST_PER_FLOW = 128
"""Transfers in the average flow. Shorter flows cost more in Python than thinning saves."""
_MOST_SURVEYED = 2**23
"""Transfers whose routes are held in memory at once."""


@dataclass(frozen=True, eq=False)
class Thinned:
    schedule: Schedule
    """It has the same flows in the same steps, but only the transfers that decide the time, and no slots."""
    survey: Survey
    pattern: np.ndarray
    """For each flow, its number in the survey. Flows between the same pairs have the same."""
    ipus_per_replica: int

    def phase_loads(self, traffic: Traffic) -> np.ndarray:
        """A row for each phase, of the chunks that all the transfers put on each link."""
        chunks = np.zeros((len(traffic.phase_names), self.pattern.max() + 1))
        for flow, pattern in zip(self.schedule.flows, self.pattern.tolist(), strict=True):
            phases = traffic.phase[traffic.order[flow.steps]]
            chunks[:, pattern] += np.bincount(phases, minlength=len(chunks)) * flow.width
        return np.array([self.survey.link_bytes(row / self.ipus_per_replica) for row in chunks])


def thinned(schedule: Schedule, placement: Placement) -> Thinned | None:
    """The schedule with only the transfers that decide its time, or None where that would save no work."""
    flows = schedule.flows
    system, width = placement.system, placement.ipus_per_replica
    protocols = len(system.protocol_variants())
    lengths = [len(flow.senders) for flow in flows]
    if sum(lengths) < _LEAST_PER_FLOW * len(flows) or schedule.pins_routes:
        return None
    if any(flow.all_pairs_of for flow in flows):  # Those stand for transfers that the survey cannot see.
        return None
    if len(flows) * protocols <= 2:  # The survey routes each flow once, and timing would hardly do more.
        return None
    in_steps = protocols * sum(lengths[flow] for running in set(schedule.steps) for flow in running)
    if in_steps < _LEAST_TRANSFERS:
        return None
    numbers: dict[int, int] = {}
    pattern = np.array([numbers.setdefault(_pairs(flow), len(numbers)) for flow in flows])
    models = [flows[first] for first in np.unique(pattern, return_index=True)[1].tolist()]
    surveyed = sum(len(flow.senders) for flow in models)
    if surveyed > _MOST_SURVEYED or in_steps < 1.5 * surveyed + len(schedule.steps):
        return None

    survey = system.survey()
    for flow in models:
        survey.add(placement.ipus(flow.senders), placement.ipus(flow.receivers))
    stands_for_others = _one_of_each_sort(models, schedule.ends)
    kept = [
        np.flatnonzero(
            on_links.reshape(-1, width).any(axis=1)
            | stands_for_others[flow.senders]
            | stands_for_others[flow.receivers]
        )
        for flow, on_links in zip(models, survey.decisive(), strict=True)
    ]
    thin = tuple(
        _keeping(flow, models[number], kept[number])
        for flow, number in zip(flows, pattern.tolist(), strict=True)
    )
    return Thinned(replace(schedule, flows=thin), survey, pattern, width)


def _pairs(flow: Flow) -> int:
    """A hash of who sends to whom, in any order, and of which of them reduce if only some do."""
    columns = flow.senders, flow.receivers, *([] if isinstance(flow.reduce, bool) else [flow.reduce])
    return int(fingerprints(*(column.astype(np.int64, copy=False) for column in columns)).sum())


def _one_of_each_sort(flows: list[Flow], replicas: int) -> np.ndarray:
    """A mask of replicas, among which is one like any other in what it sends, receives and reduces."""
    totals = np.zeros(replicas, np.uint64)
    for number, flow in enumerate(flows):
        role = (flow.senders != flow.receivers) + np.uint8(2) * flow.reduce
        marks = fingerprints(8 * number + np.arange(8))
        np.add.at(totals, flow.senders, marks[role])
        np.add.at(totals, flow.receivers, marks[4 + role])
    chosen = np.zeros(replicas, bool)
    chosen[np.unique(totals, return_index=True)[1]] = True
    return chosen


def _keeping(flow: Flow, model: Flow, kept: np.ndarray) -> Flow:
    """The flow with only some of its pairs. They are numbered as in `model`, which has the same ones."""
    reduce = flow.reduce if isinstance(model.reduce, bool) else model.reduce[kept]
    senders, receivers = model.senders[kept], model.receivers[kept]
    return Flow(flow.phase, flow.name, senders, receivers, flow.steps, 0, reduce=reduce, width=flow.width)
