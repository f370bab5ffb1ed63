"""Spreading the rarest chunks first."""

import numpy as np

from gcl.synthesis.loops.loads import Array, add_load, load_with, on_first_call
from gcl.synthesis.network import ROUNDING, HopTable

__all__ = ["flood"]


@on_first_call
def flood(
    hops: HopTable,
    cost: Array,
    cluster: Array,
    is_choosy: Array,
    beside_a_root: Array,
    links: int,
    quota: float,
    arrival: Array,
    entered_by: Array,
) -> None:
    """In each step, every node takes the rarest chunks that its senders hold, while their links have room.

    The hops are in order of receiver. `arrival[node, chunk]` starts as -1 at the chunk's one holder and as a
    large number elsewhere. It ends as the step in which the chunk came, by the hop `entered_by[node, chunk]`.

    A node that `is_choosy` looks twice. The first time, it leaves alone a chunk that a hop of less `cost`
    can bring in this step or the next, and takes from another `cluster` only what its own lacks.
    """
    first, link, weight = hops.first, hops.link, hops.weight
    sender, first_in = hops.sender, hops.first_of_node
    nodes, chunks = arrival.shape
    # The chunks are kept in order of their copies. Those with c copies end at `ends[c]`.
    by_rarity, place_of = np.empty(chunks, np.int64), np.empty(chunks, np.int64)
    copies = np.empty(chunks, np.int64)
    ends = np.empty(nodes + 1, np.int64)
    clusters_with = np.zeros(chunks, np.int64)  # For each chunk, a bit for each cluster that has it.
    load = np.empty(links)
    open_hops = np.empty(len(sender), np.int64)  # The hops into this node that still have room.
    taken = np.empty(chunks, np.int64)  # The chunks that this node takes in this step.
    for chunk in range(chunks):
        by_rarity[chunk], place_of[chunk], copies[chunk] = chunk, chunk, 1
    for count in range(nodes + 1):
        ends[count] = chunks
    step = 0
    while ends[nodes - 1]:
        for each in range(links):
            load[each] = 0.0
        for turn in range(nodes):
            node = (turn + step) % nodes
            opened = count = 0
            for hop in range(first_in[node], first_in[node + 1]):
                if load_with(load, first, link, weight, hop) <= quota * ROUNDING:
                    open_hops[opened] = hop
                    opened += 1
            # A chunk with one copy is at its root, so most nodes can pass over all of those.
            start = 0 if beside_a_root[node] else ends[1]
            wanted = ends[nodes - 1] - start
            for visit in range(2 * wanted if is_choosy[node] else wanted):
                if not opened:
                    break
                chunk = by_rarity[start + (visit if visit < wanted else visit - wanted)]
                if arrival[node, chunk] <= step:
                    continue
                allowed, from_own_cluster = np.inf, False
                if is_choosy[node] and visit < wanted:
                    from_own_cluster = clusters_with[chunk] >> cluster[node] & 1 == 1
                    for hop in range(first_in[node], first_in[node + 1]):
                        if arrival[sender[hop], chunk] <= step:
                            allowed = min(allowed, cost[hop])
                best, least = -1, quota * ROUNDING
                for index in range(opened):
                    hop = open_hops[index]
                    if from_own_cluster and cluster[sender[hop]] != cluster[node]:
                        continue
                    if arrival[sender[hop], chunk] < step and cost[hop] <= allowed:
                        busy = load_with(load, first, link, weight, hop)
                        if busy < least:
                            best, least = hop, busy
                if best < 0:
                    continue
                add_load(load, first, link, weight, best, 1.0)
                arrival[node, chunk], entered_by[node, chunk] = step, best
                clusters_with[chunk] |= 1 << cluster[node]
                taken[count] = chunk
                count += 1
                for index in range(opened - 1, -1, -1):
                    if load_with(load, first, link, weight, open_hops[index]) > quota * ROUNDING:
                        opened -= 1
                        open_hops[index] = open_hops[opened]
            for index in range(count):  # Each moves on to the chunks that have one more copy.
                chunk = taken[index]
                ends[copies[chunk]] -= 1
                last = ends[copies[chunk]]
                other = by_rarity[last]
                by_rarity[place_of[chunk]], place_of[other] = other, place_of[chunk]
                by_rarity[last], place_of[chunk] = chunk, last
                copies[chunk] += 1
        step += 1
