"""A schedule's transfers as timing needs them: by distinct step, in batches, with an amount each."""

from collections.abc import Iterator
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from gcl.calls.call import Counts
from gcl.limits import MAX_SLOTS, MAX_TRANSFERS
from gcl.schedules.schedule import Flow, Schedule, pinned_routes
from gclsim_core.limits import check_limit
from gclsim_core.ragged import ragged_ranges
from topology import AllPairs, padded_routes

__all__ = ["NO_STEP", "Traffic", "TrafficBatch", "even_traffic", "uneven_traffic"]

NO_STEP = -1
BATCH = 2**18
"""About so many transfers are routed at once, which bounds the memory that timing takes."""


class Traffic(NamedTuple):
    """Steps that make the same transfers cost the same, so each distinct one is costed once."""

    order: np.ndarray
    """For each step of the schedule, which distinct step it is, or NO_STEP if it is empty."""
    repeats: np.ndarray
    """For each distinct step, how often it runs."""
    phase: np.ndarray
    """For each distinct step, its place in `phase_names`."""
    phase_names: tuple[str, ...]


class TrafficBatch(NamedTuple):
    """The transfers of some consecutive distinct steps."""

    steps: slice
    step: np.ndarray
    """For each transfer, counted from the batch's first."""
    senders: np.ndarray
    receivers: np.ndarray
    amounts: np.ndarray
    reduces: np.ndarray
    via: np.ndarray | None
    all_pairs: tuple[AllPairs, ...] = ()
    """What outlines spread over whole groups, between replicas and in chunks."""
    is_spread: np.ndarray | bool = False
    """Which transfers only show those outlines, so that their amounts do not go where they point."""


def even_traffic(schedule: Schedule) -> tuple[Traffic, Iterator[TrafficBatch]]:
    """With chunks of one size, steps that run the same flows are the same. Amounts are in chunks."""
    numbers: dict[tuple[int, ...], int] = {}
    order = [numbers.setdefault(running, len(numbers)) if running else NO_STEP for running in schedule.steps]
    distinct = list(numbers)
    return _traffic(schedule, order, distinct), _even_batches(schedule, distinct)


def _even_batches(schedule: Schedule, distinct: list[tuple[int, ...]]) -> Iterator[TrafficBatch]:
    if not distinct:
        return
    flows = schedule.flows
    lengths = np.array([len(flow.senders) for flow in flows])
    starts = np.cumsum(lengths) - lengths
    senders = np.concatenate([flow.senders for flow in flows])
    receivers = np.concatenate([flow.receivers for flow in flows])
    widths = np.array([flow.width for flow in flows], float)
    reduces = np.repeat([flow.reduce is True for flow in flows], lengths)
    for flow, start in zip(flows, starts.tolist(), strict=True):
        if not isinstance(flow.reduce, bool):
            reduces[start : start + len(flow.senders)] = flow.reduce
    via = pinned_routes(flows)
    spreads = np.array([flow.all_pairs_of > 0 for flow in flows])

    running = np.fromiter(chain.from_iterable(distinct), int)
    step_of = np.repeat(np.arange(len(distinct)), [len(each) for each in distinct])
    transfers_before = np.cumsum(np.append(0, np.bincount(step_of, lengths[running])))
    first_steps = np.flatnonzero(np.diff(transfers_before[:-1] // BATCH, prepend=-1)).tolist()
    for first, last in zip(first_steps, [*first_steps[1:], len(distinct)], strict=True):
        entries = slice(*step_of.searchsorted([first, last]))
        which = running[entries]
        steps, counts = step_of[entries] - first, lengths[which]
        entry_of, picked = ragged_ranges(starts[which], counts)
        spreading = np.flatnonzero(spreads[which])
        yield TrafficBatch(
            slice(first, last),
            steps[entry_of],
            senders[picked],
            receivers[picked],
            widths[which][entry_of],
            reduces[picked],
            None if via is None else via[picked],
            tuple(_all_pairs(flows[which[entry]], int(steps[entry])) for entry in spreading),
            spreads[which][entry_of],
        )


def _all_pairs(flow: Flow, step: int) -> AllPairs:
    ranks = flow.all_pairs_of
    return AllPairs(step, flow.senders.reshape(-1, ranks), flow.width / (ranks - 1))


def uneven_traffic(schedule: Schedule, counts: Counts) -> tuple[Traffic, Iterator[TrafficBatch]]:
    """Each chunk's own size is followed from slot to slot, so every step differs. Amounts are in elements."""
    advice = "use fewer ranks, or equal sizes"
    check_limit(schedule.ends * schedule.slots, MAX_SLOTS, "slots with sizes of their own", advice)
    check_limit(schedule.moves, 4 * MAX_TRANSFERS, "chunk moves with sizes of their own", advice)
    distinct = [running for running in schedule.steps if running]
    numbers = count()
    order = [next(numbers) if running else NO_STEP for running in schedule.steps]
    return _traffic(schedule, order, distinct), _uneven_batches(schedule, counts)


def _uneven_batches(schedule: Schedule, counts: Counts) -> Iterator[TrafficBatch]:
    parts = schedule.chunks // schedule.ranks
    sizes = np.zeros((schedule.ends, schedule.slots))
    sizes[schedule.groups[0], : schedule.chunks] = np.repeat(np.array(counts) / parts, parts, axis=-1)
    first = waiting = 0
    columns: list[list[np.ndarray]] = []
    routes: list[list[int]] = []
    for step, transfers in enumerate(schedule.expand()):
        if schedule.steps[step]:
            amounts = sizes[transfers.sender, transfers.source]
            sizes[transfers.receiver, transfers.target] = amounts
            moving = amounts > 0  # An empty shard sends no message.
            step_in_batch = np.full(len(amounts), len(columns))
            columns.append(
                [each[moving] for each in (step_in_batch, transfers.sender, transfers.receiver, amounts)]
            )
            if schedule.pins_routes:
                pinned = schedule.routes_in(step)
                routes += [[]] * int(moving.sum()) if pinned is None else pinned[moving].tolist()
            waiting += len(amounts)
        if columns and (waiting >= BATCH or step == len(schedule.steps) - 1):
            in_batch, senders, receivers, amounts = map(np.concatenate, zip(*columns, strict=True))
            steps, copies = slice(first, first + len(columns)), np.zeros(len(amounts), bool)
            via = padded_routes(routes) if routes else None
            yield TrafficBatch(steps, in_batch, senders, receivers, amounts, copies, via)
            first, waiting, columns, routes = steps.stop, 0, [], []


def _traffic(schedule: Schedule, order: list[int], distinct: list[tuple[int, ...]]) -> Traffic:
    names: dict[str, int] = {}
    phase = [names.setdefault(schedule.flows[running[0]].phase, len(names)) for running in distinct]
    steps = np.array(order, int)
    return Traffic(steps, np.bincount(steps[steps != NO_STEP]), np.array(phase, int), tuple(names))
