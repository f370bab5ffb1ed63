"""List scheduling: filling one step after another."""

import numpy as np

from gcl.synthesis.loops.loads import Array, add_load, load_with, on_first_call, set_prices
from gcl.synthesis.network import ROUNDING, HopTable
from poplar_core.numbers.compiling import inlined

__all__ = ["fill_steps"]


@inlined
def _push(heap: Array, base: int, size: int, item: int) -> int:
    """Add to the binary heap of `size` items from `heap[base]` on, the least first. Returns its new size."""
    place = size
    while place and heap[base + (place - 1) // 2] > item:
        heap[base + place] = heap[base + (place - 1) // 2]
        place = (place - 1) // 2
    heap[base + place] = item
    return size + 1


@inlined
def _pop(heap: Array, base: int, size: int) -> int:
    """Remove the least item from such a heap. Returns its new size."""
    last = heap[base + size - 1]
    place, child = 0, 1
    while child < size - 1:
        child += heap[base + child + 1] < heap[base + child]
        if heap[base + child] >= last:
            break
        heap[base + place] = heap[base + child]
        place, child = child, 2 * child + 1
    heap[base + place] = last
    return size - 1


@inlined
def _best_quota(
    quotas: Array, taper: float, step_cost: float, to_carry: Array, offered: Array, unit: Array, price: Array
) -> float:
    """Of the rising `quotas`, the one that clears the links with most still to carry at the best rate.

    It is at most `taper` times what the busiest link has left.
    """
    best, best_rate = quotas[0], 0.0
    if len(quotas) == 1:
        return best
    peak = 0.0
    for each in range(len(unit)):
        peak = max(peak, to_carry[each])
    set_prices(price, to_carry, unit, 4)
    for quota in quotas:
        cleared = 0.0
        for each in range(len(unit)):
            cleared += price[each] * min(offered[each], int(quota * ROUNDING / unit[each]) * unit[each])
        if quota <= taper * peak and cleared / (quota + step_cost) > best_rate:
            best, best_rate = quota, cleared / (quota + step_cost)
    return best


@on_first_call
def fill_steps(
    hops: HopTable,
    unit: Array,
    shares_links: Array,
    transfers: tuple[Array, ...],
    awaited: Array,
    quotas: Array,
    taper: float,
    step_cost: float,
    step_of: Array,
) -> None:
    """Fill one step after another with the transfers that are ready, the first listed first.

    A transfer is its hop, the value that it reads and the one that it adds to. A value is ready once its
    `awaited` transfers are done. No link gets more in a step than the quota chosen for that step.
    """
    first, link, weight, sender = hops.first, hops.link, hops.weight, hops.sender
    hop_of, source, target = transfers
    links, left = len(unit), len(hop_of)
    # Each link's load from the transfers that are not yet sent, those that are ready, and those of this step.
    to_carry, offered, load = np.zeros(links), np.zeros(links), np.zeros(links)
    price = np.zeros(links)
    # Each hop has a heap of its ready transfers, and `fronts` is a heap of their tops.
    ready, fronts = np.empty(left, np.int32), np.empty(len(sender), np.int32)
    base, size = np.zeros(len(sender) + 1, np.int64), np.zeros(len(sender), np.int64)
    sent = np.empty(left, np.int32)
    # A linked list of the transfers that read each value. They count from 1, so that 0 ends it.
    first_reader, next_reader = np.zeros(len(awaited), np.int32), np.empty(left, np.int32)
    for transfer in range(left):
        add_load(to_carry, first, link, weight, hop_of[transfer], 1.0)
        base[hop_of[transfer] + 1] += 1
        next_reader[transfer] = first_reader[source[transfer]]
        first_reader[source[transfer]] = transfer + 1
    for hop in range(len(sender)):
        base[hop + 1] += base[hop]
    complete, completed = np.empty(len(awaited), np.int32), 0  # The values that the last step made ready.
    for value in range(len(awaited)):
        complete[completed] = value
        completed += awaited[value] == 0
    step = 0
    while left:
        for index in range(completed):
            transfer = first_reader[complete[index]] - 1
            while transfer >= 0:
                hop = hop_of[transfer]
                size[hop] = _push(ready, base[hop], size[hop], transfer)
                add_load(offered, first, link, weight, hop, 1.0)
                transfer = next_reader[transfer] - 1
        quota = _best_quota(quotas, taper, step_cost, to_carry, offered, unit, price) * ROUNDING
        open_hops = count = completed = 0
        for hop in range(len(sender)):
            if size[hop]:
                open_hops = _push(fronts, 0, open_hops, ready[base[hop]])
        while open_hops:
            hop = hop_of[fronts[0]]
            open_hops = _pop(fronts, 0, open_hops)
            while size[hop] and load_with(load, first, link, weight, hop) <= quota:
                if shares_links[hop] and open_hops and fronts[0] < ready[base[hop]]:
                    open_hops = _push(fronts, 0, open_hops, ready[base[hop]])
                    break
                add_load(load, first, link, weight, hop, 1.0)
                sent[count] = ready[base[hop]]
                count += 1
                size[hop] = _pop(ready, base[hop], size[hop])
        for index in range(count):
            step_of[sent[index]] = step
            value = target[sent[index]]
            awaited[value] -= 1
            complete[completed] = value
            completed += awaited[value] == 0
        for each in range(links):
            to_carry[each] -= load[each]
            offered[each] -= load[each]
            load[each] = 0.0
        left -= count
        step += 1
