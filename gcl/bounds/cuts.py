"""Finding a graph's narrowest cuts by maximum flow.

For an all-gather that is the cut with the most shards behind it for its capacity, as in ForestColl (Zhao and
others, 2024). Every rank supplies its shard at some rate. If all of that cannot flow to some rank, the cut
that stops it is narrower than any known, and gives the next rate to try.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csgraph, csr_array

from gcl.collectives.declarations import Collective, Holding
from topology import System

__all__ = ["narrow_cuts"]

_LINKS_VISITED = 2**19  # By all the flows together. Past that, only the ranks with least capacity are sinks.
_MOST_CAPACITY = 2**29  # Flows are found in 32-bit integers.


def narrow_cuts(collective: Collective, system: System, group: np.ndarray, root: int) -> Iterator[np.ndarray]:
    """The narrowest cuts that a collective's data must cross, each as a mask of the nodes on one side."""
    links, at_root = system.links, group[root : root + 1]
    rates = np.where(links.failed, 0, links.rate)
    if np.isinf(rates).any():
        rates = np.minimum(rates, 1e3 * rates[np.isfinite(rates)].max(initial=1.0))
    forwards, backwards = (links.source, links.target, rates), (links.target, links.source, rates)
    before, after = collective.before, collective.after
    if before is Holding.OWN_SHARD:
        yield from _narrowest(
            system.num_nodes, *forwards, group, group if after is Holding.WHOLE else at_root
        )
    elif after is Holding.OWN_SHARD:
        yield from _narrowest(
            system.num_nodes, *backwards, group, group if before is Holding.WHOLE else at_root
        )
    else:
        if after is Holding.WHOLE:
            yield from _narrowest(system.num_nodes, *forwards, at_root, group)
        if before is Holding.WHOLE:
            yield from _narrowest(system.num_nodes, *backwards, at_root, group)


def _narrowest(
    nodes: int, tail: np.ndarray, head: np.ndarray, rates: np.ndarray, givers: np.ndarray, sinks: np.ndarray
) -> Iterator[np.ndarray]:
    """The set with the least capacity out of it for each of the givers in it, which leaves out some sink."""
    sinks = sinks[sinks != givers[0]] if len(givers) == 1 else sinks
    intake = np.bincount(head, rates, nodes)
    sinks = sinks[np.argsort(intake[sinks], kind="stable")][: max(_LINKS_VISITED // len(rates), 1)]
    # No narrower cut has a link that is faster than the first sink's whole intake.
    scale = _MOST_CAPACITY / (8 * intake[sinks[0]])
    capacity = np.rint(np.minimum(rates, 2 * intake[sinks[0]]) * scale)
    ends = (
        np.append(tail, np.full(len(givers), nodes)).astype(np.int32),
        np.append(head, givers).astype(np.int32),
    )

    def rate_for_each(side: np.ndarray) -> float:
        return capacity[side[tail] & ~side[head]].sum() / max(side[givers].sum(), 1e-9)

    def supplied(side: np.ndarray) -> tuple[csr_array, int]:
        supply = int(rate_for_each(side))
        graph = csr_array((np.append(capacity, np.full(len(givers), supply)), ends), (nodes + 1,) * 2)
        return graph.minimum(_MOST_CAPACITY).astype(np.int32), supply * len(givers)

    side = np.arange(nodes) != sinks[0]
    graph, wanted = supplied(side)
    for sink in sinks.tolist():
        while (flow := csgraph.maximum_flow(graph, nodes, sink)).flow_value < wanted:
            reached = csgraph.breadth_first_order((graph - flow.flow) > 0, nodes, return_predecessors=False)
            side = np.isin(np.arange(nodes), reached)
            graph, wanted = supplied(side)
    yield side
