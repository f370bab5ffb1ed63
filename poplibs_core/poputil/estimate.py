"""The cycles and memory that each tile spends on an operation that sweeps over one tensor. An estimate."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from math import prod

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core import Cost, Graph, Target, Tensor, Type
from poplar_core.graph.traffic import traffic
from poplar_core.programs.execute import VERTEX_OVERHEAD

__all__ = ["sweep", "tile_cycles"]


@dataclass(frozen=True, slots=True)
class _SweepEstimate:
    over: Tensor
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]
    cycles: float

    def __call__(self, graph: Graph) -> Cost:
        tensors = self.over, *self.reads, *self.writes
        facts = [(graph.layout(t), t.type, t.shape, t.window.distinct()) for t in tensors]
        return graph.cached(("sweep", self.cycles, len(self.reads), *facts), lambda: self._cost(graph))

    def _cost(self, graph: Graph) -> Cost:
        over = self.over
        others = [(t, False) for t in self.reads] + [(t, True) for t in self.writes]
        types = [over.type, *(t.type for t, _ in others if t.size == over.size)]
        widest = max(types, key=lambda type: type.size)

        busy = partial(tile_cycles, graph.target, widest)
        here = graph.tile_elements(over)
        compute = busy(here, self.cycles)
        exchange = np.zeros(len(here))
        temporary = np.zeros(len(here))
        syncs = 1
        for tensor, written in others:
            if tensor.size == over.size:
                moving = graph.traffic(over, tensor) if written else graph.traffic(tensor, over)
                exchange += moving.exchanged
                temporary += moving.received
            elif tensor.size and over.size:
                share = np.minimum(ceil_div(here, _broadcast_run(tensor, over)), tensor.size)
                own = graph.tile_elements(tensor)
                if written:
                    moved, stages = _reduction(share, own)
                    compute = compute + busy(moved, 1)
                    syncs = max(syncs, 1 + stages)
                else:  # It is sent once, however many tiles listen.
                    moved = np.ceil(own * min(1, over.size / tensor.size))
                exchange += np.maximum(share, moved) * tensor.type.size
                temporary += (share + moved if written else share) * tensor.type.size
        flops = over.size if widest.is_floating_point else 0
        cost = Cost(compute, exchange, temporary.astype(np.int64), flops, syncs=syncs if over.size else 0)
        if graph.target.num_ipus == 1:
            return cost
        none = np.zeros((graph.target.num_ipus,) * 2)
        fetched = sum((_crossing(graph, tensor, over) for tensor in self.reads), none)
        stored = sum((_crossing(graph, tensor, over).T for tensor in self.writes), none)
        return replace(cost, fetched=fetched, stored=stored)


def sweep(
    over: Tensor, reads: Iterable[Tensor] = (), writes: Iterable[Tensor] = (), cycles: float = 1
) -> _SweepEstimate:
    """The cost of an operation in which each tile works on its own elements of one tensor.

    It is a function of the graph, because tile mappings can change until the graph is compiled.

    Parameters
    ----------
    over
        The tensor whose mapping says where the work is done.
    reads
        Tensors whose matching elements are sent to those tiles. A smaller one is broadcast.
    writes
        Tensors whose matching elements are sent from them. A smaller one is a reduction: its tiles receive
        every tile's partial results, and combine them.
    cycles
        What a tile spends on each vector, which is the 8 bytes that it handles at once.
    """
    return _SweepEstimate(
        over, tuple(t for t in reads if t is not over), tuple(t for t in writes if t is not over), cycles
    )


def tile_cycles(target: Target, type: Type, elements: np.ndarray, cycles: float) -> np.ndarray:
    """The cycles of tiles that hold so many elements each, and spend `cycles` on each vector of them."""
    # A tile's workers take turns, so it takes the busiest worker's cycles times the number of workers.
    rounds = ceil_div(elements, target.get_vector_width(type) * target.workers)
    return np.where(elements > 0, VERTEX_OVERHEAD + np.ceil(rounds * target.workers * cycles), 0)


def _crossing(graph: Graph, tensor: Tensor, over: Tensor) -> np.ndarray:
    """The bytes of `tensor` on each IPU that go with elements of `over` on each other IPU."""
    ipus = graph.target.num_ipus
    if not tensor.size or not over.size:
        return np.zeros((ipus, ipus))
    if tensor.size == over.size:
        return np.asarray(graph.traffic(tensor, over).crossing)
    held, working = (graph.tile_elements(each).reshape(ipus, -1).sum(axis=1) for each in (tensor, over))
    matches = np.outer(held / tensor.size, working)
    broadcasts = tensor.rank == over.rank and all(
        size in (1, whole) for size, whole in zip(tensor.shape, over.shape, strict=True)
    )
    if broadcasts and np.count_nonzero(held) > 1:
        layouts = graph.layout(tensor.broadcast_to(over.shape)), graph.layout(over)
        matches = np.asarray(traffic(*layouts, 1, 1, graph.target).crossing)
    table = np.minimum(np.ceil(matches / _broadcast_run(tensor, over)), held[:, None]) * tensor.type.size
    np.fill_diagonal(table, 0)
    return table


def _broadcast_run(small: Tensor, large: Tensor) -> int:
    """How many neighbours in `large` share an element of `small`, when it is broadcast."""
    if small.rank != large.rank:
        return 1
    pairs = zip(reversed(small.shape), reversed(large.shape), strict=True)
    return prod(size for _, size in takewhile(lambda pair: pair[0] == 1, pairs))


def _reduction(partials: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, int]:
    """The partial results that each tile receives, and in how many stages.

    They go straight to the output's tiles, unless it is quicker to deal them out among those that made them.
    """
    direct = np.ceil(own * partials.sum() / own.sum())
    staged = partials + own * ceil_div(int(np.count_nonzero(partials)), int(own.sum()))
    return (direct, 1) if direct.max() <= staged.max() else (staged, 2)
