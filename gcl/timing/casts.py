"""How much the busiest replica encodes and decodes in each step, where there is a wire format.

A partial sum is encoded by its sender and decoded by its receiver. A finished value is encoded once, passed
on as it is, and decoded once by each rank that wants it.
"""

from typing import NamedTuple

import numpy as np

from gcl.calls.call import Counts
from gcl.collectives.declarations import Holding
from gcl.schedules.schedule import Schedule
from gcl.timing.traffic import NO_STEP, Traffic

__all__ = ["Casts", "casts_of"]


class Casts(NamedTuple):
    """An amount for each distinct step."""

    encoded: np.ndarray
    decoded: np.ndarray


def casts_of(
    schedule: Schedule, counts: Counts | None, traffic: Traffic, sent: np.ndarray, reduced: np.ndarray
) -> Casts:
    """The chunks that the busiest replica casts, given how many it sends and reduces in each step."""
    adding = (reduced > 0) & (sent > 0)
    # A chunk that goes to several ranks in one step is encoded only once.
    encoded = np.where(adding, np.minimum(sent, schedule.chunks), 0.0)
    decoded = np.where(adding, reduced, 0.0)
    steps = traffic.order[traffic.order != NO_STEP]
    copying = steps[(sent[steps] > 0) & ~adding[steps]]
    collective = schedule.collective
    if collective.reduces and (collective.after is not Holding.WHOLE or not len(steps) or adding[steps[-1]]):
        return Casts(encoded, decoded)  # Each rank that wants a sum makes it itself.
    if len(copying):
        given, received = _finished_values(schedule, counts)
        # A step that repeats takes its share each time.
        encoded[copying[0]] += given / traffic.repeats[copying[0]]
        decoded[copying[-1]] += received / traffic.repeats[copying[-1]]
    return Casts(encoded, decoded)


def _finished_values(schedule: Schedule, counts: Counts | None) -> tuple[float, float]:
    """The most that one rank encodes for others, and the most that one decodes."""
    collective = schedule.collective
    if counts is None:
        whole, shard = schedule.chunks, schedule.chunks / schedule.ranks
    elif collective.transposes:
        return float(np.sum(counts, axis=1).max()), float(np.sum(counts, axis=0).max())
    else:
        whole, shard = int(np.sum(counts)), float(np.max(counts))
    gives_a_shard = collective.gathers or collective.reduces
    return shard if gives_a_shard else whole, shard if collective.scatters else whole
