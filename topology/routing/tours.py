"""Good orders for a ring of some devices, on graphs that have no natural one."""

from collections.abc import Iterator

import numpy as np

from topology.routing.paths import Paths

__all__ = ["along_a_line", "candidate_tours", "folded", "hamiltonian_cycle"]

_SEARCH_STEPS = 30_000  # Enough to settle any graph of up to 12 devices, and most regular ones of any size.
_RATES_TRIED = 4


def folded(line: np.ndarray) -> np.ndarray:
    """Out along every other one and back along the rest, so that no hop is long."""
    return np.concatenate([line[::2], line[1::2][::-1]])


def along_a_line(paths: Paths, members: np.ndarray) -> np.ndarray | None:
    """Positions in `members` from one end to the other, if they lie in a line, as a broken ring's do.

    They are taken to, if no two are equally far from the end. This takes two searches, however many they are.
    """
    end = paths.costs_to(members[:1])[0, members].argmax()
    costs = paths.costs_to(members[[end]])[0, members]
    order = np.argsort(costs)
    return order if (costs[order[1:]] > costs[order[:-1]]).all() else None


def candidate_tours(paths: Paths, members: np.ndarray) -> Iterator[np.ndarray]:
    """Orders that are worth timing, as positions in `members`.

    They are a cycle of fast direct links, a tour of cheap routes, the order listed, and that order folded.
    """
    order = np.arange(len(members))
    costs = paths.costs_to(members)[:, members].T.copy()
    direct_rate = paths.direct_rates(members, costs)
    rates = np.unique(direct_rate[direct_rate > 0])[::-1]
    fastest = rates[:1]
    rates = rates[rates <= direct_rate.max(axis=1).min()]
    for rate in rates[np.unique(np.linspace(0, len(rates) - 1, min(len(rates), _RATES_TRIED)).astype(int))]:
        joined = direct_rate >= rate
        listed_is_cycle = joined[order, np.roll(order, -1)].all()
        if cycle := order.tolist() if listed_is_cycle else hamiltonian_cycle(joined):
            yield np.roll(cycle, -cycle.index(0))
            if rate == fastest:
                return
            break
    yield _untangled(_nearest_first(costs), costs + costs.T)
    yield order
    yield folded(order)


def hamiltonian_cycle(joined: np.ndarray, most_steps: int = _SEARCH_STEPS) -> list[int] | None:
    """Depth-first search that takes the most hemmed-in device first. Sets of devices are bit masks."""
    either = joined | joined.T
    if either.sum(axis=1).min() < 2:
        return None
    onward = [np.flatnonzero(row).tolist() for row in joined]
    around = [int.from_bytes(np.packbits(row, bitorder="little").tobytes(), "little") for row in either]
    start = int(either.sum(axis=1).argmin())

    def choices(here: int, left: int) -> list[int]:
        free = left | 1 << start
        exits = {node: (around[node] & free).bit_count() for node in onward[here] if left >> node & 1}
        # A neighbour with one other way in or out must come next, or it never can.
        forced = [node for node, count in exits.items() if count < 2] if here != start else []
        if len(forced) > 1 or not around[start] & left:
            return []
        return forced or sorted(exits, key=lambda node: (exits[node], node), reverse=True)

    left = (1 << len(joined)) - 1 ^ 1 << start
    path, options = [start], [choices(start, left)]
    seen: set[tuple[int, int]] = set()
    while path and len(seen) < most_steps:
        if not options[-1]:
            left |= 1 << path.pop()
            options.pop()
        elif ((node := options[-1].pop()), left) not in seen:
            seen.add((node, left))
            left ^= 1 << node
            path.append(node)
            if not left and joined[node, start]:
                return path
            options.append(choices(node, left))
    return None


def _nearest_first(costs: np.ndarray) -> np.ndarray:
    tour, penalty = [0], np.zeros(len(costs))
    for _ in range(len(costs) - 1):
        penalty[tour[-1]] = np.inf
        tour.append(int((costs[tour[-1]] + penalty).argmin()))
    return np.array(tour)


def _untangled(tour: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """2-opt: reverse any stretch whose reversal shortens the tour, until none does."""
    tour, improved = np.append(tour, tour[0]), True
    while improved:
        improved = False
        for i in range(len(tour) - 3):
            a, b, c, d = tour[i], tour[i + 1], tour[i + 2 : -1], tour[i + 3 :]
            gain = cost[a, b] + cost[c, d] - cost[a, c] - cost[b, d]
            if gain[best := int(gain.argmax())] > 1e-12 * cost[a, b]:
                tour[i + 1 : i + 3 + best] = tour[i + 1 : i + 3 + best][::-1]
                improved = True
    return tour[:-1]
