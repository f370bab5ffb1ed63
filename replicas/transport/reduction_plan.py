"""Which site does each sum of a reduction, and in which round. The order of the sums is the schedule's.

A site is a place that can see some of the inputs: a node, or a single process.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gcl.execution.draws import Draws
from gcl.execution.reduction import Reduction
from gcl.schedules.sums import ReductionOrder, SumTree
from gclsim_core.units import ceil_div

__all__ = ["RESULT", "SitePlan", "SiteRound", "plan_between_nodes", "plan_relay"]

ROUND_BYTES = 2**18
"""Measured: one more round takes about as long as this many more bytes from each node."""
MOST_IDLE = 2.5
"""A relay may take this many times as long as it would if every process were always busy."""
RESULT = -1
"""The place of a finished chunk. Any other value is known by the place of its leftmost operand."""

Value = tuple[int, int]
"""A chunk, by its index in the plan, and a place."""


class ChunkSum(NamedTuple):
    """A stretch of one group's tensors that is summed in one order."""

    group: list[int]
    """The members, in the order of their ranks."""
    span: slice
    operands: list[int]
    """The member whose input is at each place."""
    tree: SumTree
    draws: Draws


@dataclass
class SiteRound:
    """What one site does in a round, in this order."""

    sums: list[tuple[int, int, int]] = field(default_factory=list)
    """Each is a chunk, and the places of the two sides."""
    finishes: list[int] = field(default_factory=list)
    """The chunks whose last sum is now here."""
    sends: dict[int, list[Value]] = field(default_factory=dict)
    receives: dict[int, list[Value]] = field(default_factory=dict)
    """Both are by the site at the other end."""


class SitePlan(NamedTuple):
    chunks: list[ChunkSum]
    rounds: list[SiteRound]
    """Every site has as many, and at least two. In the last, nothing is sent."""


@dataclass
class _ChunkRound:
    """What happens to one chunk in a round."""

    sums: dict[int, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    """By the site that does them."""
    sends: list[tuple[int, int, int]] = field(default_factory=list)
    """Each is a place, the sending site and the receiving site."""


class _ChunkRoute(NamedTuple):
    """The way that one chunk goes. Its result is at `owner` after the sums of its last round."""

    chunk: ChunkSum
    rounds: list[_ChunkRound]
    owner: int
    readers: list[int]
    """A site on each other node that wants the result."""


@lru_cache(maxsize=64)
def plan_between_nodes(move: Reduction, node_of: tuple[int, ...], here: int) -> SitePlan:
    """Gathering takes two rounds and many bytes, and relaying more rounds and few bytes. Take the quicker."""

    def cost(routes: list[_ChunkRoute]) -> float:
        sends = sum(len(turn.sends) for route in routes for turn in route.rounds)
        nbytes = sends * move.chunking.chunk * move.arithmetic.working.itemsize
        return _count_exchanges(routes) * ROUND_BYTES + nbytes / len(set(node_of))

    return _plan_of(here, min((_routes(move, node_of, node_of, relay) for relay in (False, True)), key=cost))


@lru_cache(maxsize=64)
def plan_relay(
    move: Reduction, process_of: tuple[int, ...], node_of: tuple[int, ...], here: int
) -> SitePlan | None:
    """Partial sums go from process to process. None if most would be idle, as they are in a single chain."""
    routes = _routes(move, process_of, node_of, relay=True)
    sums_by_round: dict[int, Counter[int]] = defaultdict(Counter)
    for route in routes:
        for number, turn in enumerate(route.rounds):
            sums_by_round[number].update({process: len(sums) for process, sums in turn.sums.items()})
    in_sequence = sum(max(sums.values(), default=0) for sums in sums_by_round.values())
    per_process = sum(sums.total() for sums in sums_by_round.values()) / len(set(process_of))
    return _plan_of(here, routes) if in_sequence <= MOST_IDLE * per_process else None


def _count_exchanges(routes: list[_ChunkRoute]) -> int:
    """The rounds that end in sending. There is always one, which carries the consistency check."""
    return max([1] + [len(route.rounds) if route.readers else len(route.rounds) - 1 for route in routes])


def _plan_of(here: int, routes: list[_ChunkRoute]) -> SitePlan:
    rounds = [SiteRound() for _ in range(_count_exchanges(routes) + 1)]

    def transfer(turn: SiteRound, value: Value, sender: int, receiver: int) -> None:
        if sender == here:
            turn.sends.setdefault(receiver, []).append(value)
        elif receiver == here:
            turn.receives.setdefault(sender, []).append(value)

    for index, route in enumerate(routes):
        for turn, of_chunk in zip(rounds, route.rounds, strict=False):
            turn.sums += [(index, a, b) for a, b in of_chunk.sums.get(here, ())]
            for place, sender, receiver in of_chunk.sends:
                transfer(turn, (index, place), sender, receiver)
        last = rounds[len(route.rounds) - 1]
        if route.owner == here:
            last.finishes.append(index)
        for reader in route.readers:
            transfer(last, (index, RESULT), route.owner, reader)
    return SitePlan([route.chunk for route in routes], rounds)


def _routes(
    move: Reduction, site_of: tuple[int, ...], node_of: tuple[int, ...], relay: bool
) -> list[_ChunkRoute]:
    node_of_site = dict(zip(site_of, node_of, strict=True))
    shard = move.chunking.shard
    routes = []
    for group, order in zip(move.rows, move.orders, strict=True):
        sites = tuple(site_of[member] for member in group)
        for number, (rounds, owner) in enumerate(_rounds_by_chunk(order, sites, relay)):
            start, stop = move.edges[number : number + 2]
            if start == stop:
                continue
            tree, ranks = order.trees[order.tree_of[number]], order.operands[number]
            operands = [group[rank] for rank in ranks.tolist()]
            chunk = ChunkSum(group, slice(start, stop), operands, tree, move.draws(tree, ranks, start))
            wanting: dict[int, list[int]] = defaultdict(list)
            for site in dict.fromkeys(
                sites[start // shard : ceil_div(stop, shard)] if move.scatter else sites
            ):
                if node_of_site[site] != node_of_site[owner]:
                    wanting[node_of_site[site]].append(site)
            readers = [each[number % len(each)] for each in wanting.values()]  # A node's sites take turns.
            routes.append(_ChunkRoute(chunk, rounds, owner, readers))
    return routes


@lru_cache(maxsize=64)
def _rounds_by_chunk(
    order: ReductionOrder, sites: tuple[int, ...], relay: bool
) -> list[tuple[list[_ChunkRound], int]]:
    """For each chunk of a group whose ranks are at these sites, at any size."""
    by_chunk = []
    for chunk, ranks in enumerate(order.operands.tolist()):
        tree, homes = order.trees[order.tree_of[chunk]], [sites[rank] for rank in ranks]
        by_chunk.append(_chunk_rounds(tree, homes, None if relay else _gatherer(tree, homes, chunk)))
    return by_chunk


def _gatherer(tree: SumTree, homes: Sequence[int], turn: int) -> int:
    """The site with the most subtrees that are all its own. Equals take turns, which shares out the work."""
    sole_home: list[int | None] = list(homes)
    subtrees = Counter(homes)
    for a, b in tree.sums:
        if (site := sole_home[a]) is not None and site == sole_home[b]:
            subtrees[site] -= 1
        else:
            sole_home[a] = None
    most = max(subtrees.values())
    richest = sorted(site for site, count in subtrees.items() if count == most)
    return richest[turn % len(richest)]


def _chunk_rounds(tree: SumTree, homes: Sequence[int], gatherer: int | None) -> tuple[list[_ChunkRound], int]:
    """A chunk's rounds, and the site where they end.

    Values at two sites are both sent to the gatherer. With none, the partial sum goes to its next operand.
    """
    where = list(homes)
    ready = [0] * len(homes)  # the first round in which each value can be used
    rounds = [_ChunkRound()]
    for a, b in tree.sums:
        if where[a] == where[b]:
            site = where[a]
        elif gatherer is not None:
            site = gatherer
        else:  # A chain's first two operands may come in either order, so look at its third.
            site = where[a] if b == a + 1 and where[a] in homes[b + 1 : b + 2] else where[b]
        for place in (a, b):
            if where[place] != site:
                rounds[ready[place]].sends.append((place, where[place], site))
                ready[place] += 1
        where[a], ready[a] = site, max(ready[a], ready[b])
        if ready[a] == len(rounds):
            rounds.append(_ChunkRound())
        rounds[ready[a]].sums[site].append((a, b))
    return rounds, where[0]
