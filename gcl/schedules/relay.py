"""Store and forward: turn each out-of-reach transfer into a chain of reachable ones.

A flow's *path* is a table of where each of its transfers is after each hop. On the way, chunks wait in
scratch slots of the relaying replicas.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gcl.schedules.schedule import Flow, FlowSlots, Schedule, check_transfers, count_steps, occurrence
from gcl.schedules.slots import Counting
from topology import OutOfReachError

__all__ = ["refuse_relays", "store_and_forward"]

NextHop = Callable[[np.ndarray, np.ndarray], np.ndarray]
_BATCH = 2**16
"""Transfers that are routed at once, which bounds the memory that routing takes."""
_SAMPLE_EVERY = 997
"""A prime, so that a sample of the transfers does not fall in step with the racks."""


def refuse_relays(schedule: Schedule, next_hop: NextHop, why: str) -> None:
    """Raise if a transfer is out of reach. `why` says what rules relays out, and what to do."""
    for flow in schedule.flows:
        too_far = next_hop(flow.senders, flow.receivers) != flow.receivers
        if too_far.any():
            sender, receiver = flow.senders[too_far][0], flow.receivers[too_far][0]
            raise OutOfReachError(f"replica {sender} cannot reach replica {receiver} directly and {why}")


def store_and_forward(schedule: Schedule, next_hop: NextHop) -> Schedule:
    """A step becomes as many steps as its longest path has hops.

    Every chunk is read in the first of them and lands in the last, in its old place in the order, so
    relays change the time and never the values.
    """
    if not schedule.flows:
        return schedule
    all_stops = _paths(schedule, next_hop)
    if len(all_stops) <= 2:  # A start and an end.
        return schedule
    paths = np.split(all_stops, np.cumsum([len(flow.senders) for flow in schedule.flows])[:-1], axis=1)
    lengths = _step_lengths(schedule.flows, all_stops)
    starts = np.cumsum(lengths) - lengths
    used = np.full(len(lengths), schedule.slots)  # The slots that are taken so far in each old step.
    flows: list[Flow] = []
    for flow, path in zip(schedule.flows, paths, strict=True):
        # The repeats of a flow may share their steps with longer paths or shorter ones.
        own_lengths = lengths[flow.steps]
        distinct_lengths = sorted(set(own_lengths.tolist()))
        if distinct_lengths == [1] and len(flow.senders):  # Nothing in its steps needs a relay.
            flows.append(replace(flow, steps=starts[flow.steps]))
            continue
        for length in distinct_lengths:
            repeats = (own_lengths == length).nonzero()[0]
            steps, stops = flow.steps[repeats], path[: length + 1]
            scratch = _scratch_places(stops)
            scratch *= flow.width  # In place, since it can have tens of millions of entries.
            scratch += used[steps].max()
            if length > 1:
                used[steps] = scratch.max(initial=0) + flow.width
            flows += _chain(flow, repeats, starts[steps], stops, scratch)
    return replace(schedule, flows=tuple(flows), scratch=int(used.max()) - schedule.first_scratch)


def _paths(schedule: Schedule, next_hop: NextHop) -> np.ndarray:
    """Where each transfer is after each hop. One that has arrived stays."""
    senders = np.concatenate([flow.senders for flow in schedule.flows])
    receivers = np.concatenate([flow.receivers for flow in schedule.flows])

    def follow(which: slice) -> np.ndarray:
        stops, goals = [senders[which]], receivers[which]
        while len(travelling := np.flatnonzero(stops[-1] != goals)):
            check_transfers(len(stops) * len(senders))
            stops.append(goals.copy())
            for batch in np.array_split(travelling, 1 + len(travelling) // _BATCH):
                stops[-1][batch] = next_hop(stops[-2][batch], goals[batch])
        return np.array(stops)

    if len(senders) > _SAMPLE_EVERY**2:  # A sample shows most jobs that are too large, for far less work.
        follow(slice(None, None, _SAMPLE_EVERY))
    return follow(slice(None))


def _step_lengths(flows: Sequence[Flow], stops: np.ndarray) -> np.ndarray:
    """For each step, the hops of its longest path. `stops` has the paths of all the flows, side by side."""
    flow_of_transfer = np.repeat(np.arange(len(flows)), [len(flow.senders) for flow in flows])
    longest = np.zeros(len(flows), int)
    np.maximum.at(longest, flow_of_transfer, (stops != stops[-1]).sum(axis=0))
    steps = [flow.steps for flow in flows]
    lengths = np.ones(count_steps(flows), int)
    np.maximum.at(lengths, np.concatenate(steps), np.repeat(longest, list(map(len, steps))))
    return lengths


def _scratch_places(stops: np.ndarray) -> np.ndarray:
    """Number the chunks that stop over at each replica. Row h is where they lie after hop h."""
    stored = stops[1:-1] != stops[:-2]
    stored[:1] = True
    places = np.zeros((len(stops) - 1, stops.shape[1]), int)
    places[:-1][stored] = occurrence(stops[1:-1][stored])
    for hop in range(1, len(stored)):
        np.copyto(places[hop], places[hop - 1], where=~stored[hop])
    return places


def _chain(
    flow: Flow, repeats: np.ndarray, starts: np.ndarray, stops: np.ndarray, scratch: np.ndarray
) -> Iterator[Flow]:
    """A flow for each hop. Transfers that stay put are left out, but for the first hop and the last."""
    last = len(stops) - 2
    relayed = stops[1] != flow.receivers
    any_relayed = relayed.any()
    source, target = (FlowSlots(flow, of_target, repeats) for of_target in (False, True))
    for hop in range(last + 1):
        moving = slice(None) if hop in (0, last) else stops[hop] != stops[hop + 1]
        if len(stops[hop][moving]):
            yield replace(
                flow,
                name=f"{flow.name} hop {hop + 1}" if any_relayed else flow.name,
                senders=stops[hop][moving],
                receivers=stops[hop + 1][moving],
                steps=starts + hop,
                source=source if hop == 0 else Counting(scratch[hop - 1][moving], 0, flow.width),
                target=target if hop == last else Counting(scratch[hop][moving], 0, flow.width),
                reduce=flow.reduce if hop == last else False,
                relayed=relayed[moving],
            )
