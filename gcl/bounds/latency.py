"""The floor on latency: data from one rank must reach the rank that is furthest from it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gcl.calls.call import Call
from gcl.collectives.declarations import Holding
from gclsim_core.units import ceil_div
from topology import Ladder, System

__all__ = ["LatencyFloor", "latency_floor"]


class LatencyFloor(NamedTuple):
    steps: int = 0
    fixed: float = 0.0
    """The seconds of those steps' barriers and library code."""
    travel: float = 0.0
    """The seconds along the way."""
    shortest_hop: float = 0.0
    """The seconds before any link can start to drain."""


def latency_floor(call: Call, system: System) -> LatencyFloor:
    """`system` is the call's, under one protocol."""
    if call.counts:  # An uneven shard may be empty, and then need not travel at all.
        return LatencyFloor()
    width = call.placement.ipus_per_replica
    group = call.membership.replicas[0] * width
    source = int(group[call.root])
    if system.ladder:
        steps, fixed, travel = _furthest_on_ladders(system, system.ladder, source, group, width)
    else:
        steps, fixed = 1, system.exchange(group[0], group[1], 0).fixed + system.step_overhead
        travel = _furthest_on_a_graph(call, system, source, group)
    shortest_hop = float(system.links.latency[system.links.source < system.num_ipus].min())
    return LatencyFloor(steps, fixed, travel, min(travel, shortest_hop))


def _furthest_on_a_graph(call: Call, system: System, source: int, group: np.ndarray) -> float:
    """The seconds to the furthest rank by the quickest way, which need not be the usual route."""
    from scipy.sparse.csgraph import dijkstra

    from gcl.bounds.prices import shortest_of_parallel

    links, healthy = system.links, ~system.links.failed
    graph, _ = shortest_of_parallel(
        system.num_nodes, links.source[healthy], links.target[healthy], links.latency[healthy]
    )
    seconds = dijkstra(graph.T if call.collective.after is Holding.AT_ROOT else graph, indices=source)[group]
    if not call.collective.rooted:  # Every rank is a source, and the furthest from one is at an edge.
        seconds = np.append(seconds, dijkstra(graph, indices=group[seconds.argmax()])[group])
    return float(seconds.max()) + (system.protocol.latency if system.protocol else 0)


def _furthest_on_ladders(
    system: System, ladder: Ladder, source: int, group: np.ndarray, width: int
) -> tuple[int, float, float]:
    """The steps, their fixed seconds and the seconds of travel to the furthest rank on a POD.

    In one step, data goes along the ladder as far as the reach, or across to a counterpart in another rack.
    """
    rack, here = divmod(source, ladder.domain_size)
    racks, places = np.divmod(group, ladder.domain_size)
    rungs, crossings = abs(places // 2 - here // 2), abs(racks - rack)
    if ladder.torus:
        rungs = np.minimum(rungs, ladder.domain_size // 2 - rungs)
    crossings = np.minimum(crossings, ladder.racks - crossings if ladder.gateways == "looped" else 1)
    reach = max(ladder.reach or ladder.domain_size, width // 2)
    moves = np.maximum(ceil_div(rungs, reach), places != here)
    furthest = np.lexsort((places % 2 != here % 2, rungs, moves + crossings))[-1]

    healthy = replace(system, failed_links=()) if system.failed_links else system
    along = healthy.exchange(here, places[furthest], 0)
    across = healthy.exchange(0, ladder.domain_size * (ladder.racks > 1), 0)
    steps = int(moves[furthest] + crossings[furthest])
    seconds = (
        steps * system.step_overhead + moves[furthest] * along.fixed + crossings[furthest] * across.fixed
    )
    if system.failed_links and ladder.gateways:  # A detour through a gateway can be a short cut.
        return steps, float(seconds), 0.0
    return steps, float(seconds), float(along.latency + crossings[furthest] * across.latency)
