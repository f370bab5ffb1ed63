"""Writing what a search found as an ordinary schedule."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gcl.schedules.schedule import UNPINNED, Flow, Schedule, occurrence
from gcl.synthesis.climb import Goal
from gcl.synthesis.network import Network
from gcl.synthesis.timetable import Timetable
from topology import System

__all__ = ["alone", "of_pinned_paths", "of_relayed_paths", "of_trees"]


class _TimedTransfers(NamedTuple):
    """A row for each transfer."""

    step: np.ndarray
    sender: np.ndarray
    receiver: np.ndarray
    source: np.ndarray
    target: np.ndarray
    reduces: np.ndarray
    via: np.ndarray


def alone(goal: Goal) -> Schedule:
    """The schedule for a group of one rank, which sends nothing."""
    return _schedule(goal, 1, _TimedTransfers(*np.zeros((7, 0), int)))


def of_trees(goal: Goal, network: Network, timetable: Timetable) -> Schedule:
    """The schedule for a timetable of trees. A chunk has the same slot on every rank."""
    return _schedule(goal, timetable.routing.chunks, _in_own_slots(network, timetable))


def of_relayed_paths(goal: Goal, network: Network, timetable: Timetable) -> Schedule:
    """The schedule for a timetable of paths, along which ranks store and forward the chunks.

    In an all-to-all, a chunk waits on its way in a scratch slot. Otherwise its own slot is free there.
    """
    table, routing = _in_own_slots(network, timetable), timetable.routing
    if not goal.collective.transposes:
        return _schedule(goal, routing.chunks, table)
    chunks = routing.chunks // goal.ranks
    first_slot, last_slot = _all_to_all_slots(goal, chunks, routing.chunk)
    # Each path's hops are listed in order, so its last is the one before the next path's first.
    arrives = np.append(routing.chunk[1:] != routing.chunk[:-1], True)
    target = last_slot.copy()
    target[~arrives] = 2 * chunks + occurrence(table.receiver[~arrives])
    source = np.where(np.roll(arrives, 1), first_slot, np.roll(target, 1))
    schedule = _schedule(goal, chunks, table._replace(source=source, target=target))
    return replace(schedule, scratch=max(int(target.max()) + 1 - 2 * chunks, 0))


def of_pinned_paths(
    goal: Goal, network: Network, timetable: Timetable, system: System, devices: np.ndarray
) -> Schedule:
    """The schedule for paths along links: one step, with a transfer that is pinned to each path."""
    routing = timetable.routing
    # A path's values are numbered along it, or against it if the routing was run backwards.
    along = np.lexsort((routing.source * np.sign(routing.target - routing.source), routing.chunk))
    hop = routing.hop[along]
    chunk, starts, lengths = np.unique(routing.chunk[along], return_index=True, return_counts=True)
    via = np.full((len(chunk), lengths.max()), UNPINNED)
    via[np.arange(lengths.max()) < lengths[:, None]] = network.via[hop, 0]
    sender, receiver = network.sender[hop[starts]], network.receiver[hop[starts + lengths - 1]]
    via[_follows_usual_route(system, devices[sender], devices[receiver], via)] = UNPINNED

    chunks, source, target = routing.chunks, chunk, chunk
    if goal.collective.transposes:
        chunks //= goal.ranks
        source, target = _all_to_all_slots(goal, chunks, chunk)
    step, reduces = np.zeros_like(chunk), np.zeros(len(chunk), bool)
    return _schedule(goal, chunks, _TimedTransfers(step, sender, receiver, source, target, reduces, via))


def _follows_usual_route(system: System, starts: np.ndarray, ends: np.ndarray, via: np.ndarray) -> np.ndarray:
    """For each row of links between two devices, whether the system would send all the bytes that way."""
    nodes, links = system.num_nodes, len(system.links)
    pairs, pair = np.unique(starts * nodes + ends, return_inverse=True)
    usual = system.route(*np.divmod(pairs, nodes))
    wholly_taken = (usual.transfers * links + usual.links)[usual.shares == 1]
    return (np.isin(pair[:, None] * links + via, wholly_taken) | (via == UNPINNED)).all(axis=1)


def _in_own_slots(network: Network, timetable: Timetable) -> _TimedTransfers:
    routing, hop = timetable.routing, timetable.routing.hop
    ends = network.sender[hop], network.receiver[hop]
    return _TimedTransfers(
        timetable.step, *ends, routing.chunk, routing.chunk, routing.reduces, network.via[hop]
    )


def _all_to_all_slots(goal: Goal, chunks: int, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The input slot from which each path starts, and the output slot in which it ends."""
    start, slot = np.divmod(path, chunks)
    pieces = chunks // goal.ranks
    return slot, chunks + start * pieces + slot % pieces


def _schedule(goal: Goal, chunks: int, table: _TimedTransfers) -> Schedule:
    phase = goal.collective.label
    flows = []
    if goal.collective.transposes:
        own = np.arange(chunks)
        keeper = own * goal.ranks // chunks
        flows.append(Flow(phase, "own shard", keeper, keeper, np.array([0]), own, chunks + own))
    in_order = np.argsort(table.step, kind="stable")
    for step, rows in enumerate(np.split(in_order, np.bincount(table.step).cumsum())[:-1]):
        _, sender, receiver, source, target, reduces, via = (column[rows] for column in table)
        flow = Flow(
            phase,
            "synthesized",
            sender,
            receiver,
            steps=np.array([step]),
            source=source,
            target=target if goal.collective.transposes else None,
            reduce=reduces if reduces.any() else False,
            via=via if (via != UNPINNED).any() else None,
        )
        flows.append(flow)
    return Schedule(goal.collective, goal.ranks, chunks, tuple(flows), root=goal.root)
