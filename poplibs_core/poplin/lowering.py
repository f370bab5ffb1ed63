"""A plan dealt out to real tiles: what each receives, sends, holds and computes, edges and all."""

import math
from typing import Any

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core import Cost, Graph, Tensor
from poplibs_core.poplin.link_traffic import link_traffic, mapped_holdings
from poplibs_core.poplin.planner import Plan
from poplibs_core.poplin.tile_work import BATCH, FIELD, INS, OUTS, Problem, TileWork, piece_start

__all__ = ["lower"]


def _reach(problem: Problem, dim: int, starts: list[np.ndarray], piece: list[np.ndarray]) -> np.ndarray:
    """How many stored inputs each tile's window covers in one dimension. Padding is never sent."""
    p = problem.params
    field = FIELD + dim
    kernel = problem.kernel_axes[dim]
    given = p.input_transform
    taps = p.kernel_transform
    output = p.output_transform
    first = (
        starts[field] * output.stride[dim]
        + output.truncation_lower[dim]
        + starts[kernel] * taps.dilation[dim]
    )
    first += (taps.padding_upper if taps.flip[dim] else taps.padding_lower)[dim]
    first -= (given.padding_upper if given.flip[dim] else given.padding_lower)[dim]
    edges = ceil_div(
        np.array([first, first + problem.span(dim, piece[field], piece[kernel])]), given.dilation[dim]
    )
    low, high = np.clip(edges, 0, given.kept(p.input_field_shape)[dim])
    return high - low


def _deal(plan: Plan) -> tuple[TileWork, np.ndarray]:
    """The work of each [pass, tile], and whether there is any."""
    problem = plan.problem
    starts = []
    piece = []
    tile_splits = tuple(split // ipus for split, ipus in zip(plan.splits, plan.ipu_splits, strict=True))
    ipu, tile = divmod(np.arange(plan.tiles), math.prod(tile_splits))
    turn = np.arange(math.prod(plan.passes))[:, None]
    # Each axis is cut between IPUs, then between an IPU's tiles, and then into passes.
    levels = [(ipu, plan.ipu_splits), (tile, tile_splits), (turn, plan.passes)]
    cuts = [(np.unravel_index(number, ways), ways) for number, ways in levels]
    for axis, (size, grain) in enumerate(zip(problem.sizes, problem.grains, strict=True)):
        begin: Any = 0
        end: Any = size
        for places, ways in cuts if plan.ipus > 1 else cuts[1:]:
            begin, end = [piece_start(begin, end, places[axis] + i, ways[axis], grain) for i in (0, 1)]
        starts.append(begin)
        piece.append(end - begin)
    reach = [_reach(problem, dim, starts, piece) for dim in range(problem.params.num_field_dims)]
    return problem.work(piece, reach, plan.expansion), np.all(piece, axis=0)


def lower(graph: Graph, plan: Plan, inputs: Tensor, weights: Tensor, out: Tensor) -> dict[str, Cost]:
    """The cost of each step, from the plan's pieces and from where the three tensors really lie."""
    problem = plan.problem
    rates = plan.problem.rates

    def spread(figures: np.ndarray) -> np.ndarray:
        return graph.spread(plan.on_tiles(figures))

    if 0 in problem.sizes:
        return {
            "transform": Cost(),
            "compute": Cost(rates.pass_cycles(graph.tile_elements(out))),
            "reduce": Cost(),
        }
    work, busy = _deal(plan)
    held = [graph.tile_elements(tensor) * rates.operand_size for tensor in (inputs, weights)]
    cast = (held[0] + held[1]) * problem.casts_first
    # The exchange multicasts, so an operand is sent once, and again for each pass that needs the same part.
    sent = held[0] * plan.passes[OUTS] + held[1] * plan.passes[BATCH]
    operands = (work.inputs + work.weights) * busy
    partials = work.partials.sum(axis=0) // plan.passes[INS]
    gathered = partials * (plan.sharers > 1)
    results = problem.result_bytes(partials, plan.sharers)
    fetched = stored = None
    if graph.top_level.target.num_ipus > 1:
        workers = graph.tiles[:: rates.tiles_per_ipu] // graph.top_level.target.tiles_per_ipu
        holdings = mapped_holdings(graph, problem, (inputs, weights, out))
        fetched, stored = link_traffic(problem, plan.ipu_splits, holdings, workers)
    return {
        "transform": Cost(
            cycles=rates.pass_cycles(cast) + spread((work.transform * busy).sum(axis=0)),
            temporary_bytes=cast,
            syncs=int(problem.casts_first),
        ),
        "compute": Cost(
            cycles=spread((work.compute * busy).sum(axis=0)),
            exchange_bytes=np.maximum(spread(operands.sum(axis=0)), sent),
            temporary_bytes=spread((operands + work.expanded + work.partials).max(axis=0)),
            flops=2 * math.prod(problem.sizes) * problem.density,
            syncs=math.prod(plan.passes),
            fetched=fetched,
        ),
        "reduce": Cost(
            cycles=spread(rates.pass_cycles(gathered / plan.reductions) * plan.reductions),
            exchange_bytes=spread(gathered)
            + np.maximum(spread(results), graph.tile_elements(out) * out.type.size),
            temporary_bytes=spread(work.partials.max(axis=0) * (1 + (plan.sharers > 1))),
            syncs=plan.reductions * (plan.sharers > 1) + 1,
            stored=stored,
        ),
    }
