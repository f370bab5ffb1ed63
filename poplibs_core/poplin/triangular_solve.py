"""Solving triangular systems, and masking a matrix to its triangle."""

import math
from collections.abc import Sequence as Many
from typing import Any

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core import Cost, Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.options import Option, Options, integer
from poplibs_core.poplin.conv_params import ConvParams
from poplibs_core.poplin.product_call import OPTIONS, RESULT_TYPES, PlanningCache, ProductCall
from poplibs_core.poputil.estimate import sweep

__all__ = [
    "SOLVER_OPTIONS",
    "blocking",
    "create_triangular_solve_input_lhs",
    "create_triangular_solve_input_rhs",
    "order_of",
    "triangular_mask",
    "triangular_solve",
]

SOLVER_OPTIONS = OPTIONS | {"blockSize": Option(integer(1), 64)}


def order_of(call: ProductCall, a: Tensor) -> int:
    """N, for a tensor that must be square matrices, [..., N, N]."""
    if call.tensor("a", a, RESULT_TYPES).rank < 2 or a.shape[-1] != a.shape[-2]:
        raise call.error("a", f"is {a}; it must be square matrices, [..., N, N]")
    return a.shape[-1]


def blocking(call: ProductCall, order: int, options: Options) -> tuple[int, dict[str, Any]]:
    """The size of a solver's diagonal blocks, and the rest of its options, which are for its products."""
    block_size = min(call.options(SOLVER_OPTIONS, options)["blockSize"], max(order, 1))
    return block_size, {name: value for name, value in (options or {}).items() if name != "blockSize"}


def create_triangular_solve_input_lhs(
    graph: Graph,
    input_type: Any,
    output_type: Any,
    a_shape: Many[int],
    b_shape: Many[int],
    left_side: bool,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """A variable for the `a` of `triangular_solve`, spread evenly."""
    call = ProductCall(graph, "poplin.create_triangular_solve_input_lhs", debug_context)
    call.options(SOLVER_OPTIONS, options)
    return call.output(call.element_type("input_type", input_type, RESULT_TYPES), a_shape)


def create_triangular_solve_input_rhs(
    graph: Graph,
    input_type: Any,
    output_type: Any,
    a_shape: Many[int],
    b_shape: Many[int],
    left_side: bool,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """A variable for the `b` of `triangular_solve`, spread evenly."""
    call = ProductCall(graph, "poplin.create_triangular_solve_input_rhs", debug_context)
    call.options(SOLVER_OPTIONS, options)
    return call.output(call.element_type("input_type", input_type, RESULT_TYPES), b_shape)


def triangular_mask(
    graph: Graph, a: Tensor, lower: bool, unit_diagonal: bool, prog: Sequence, debug_context: Context = None
) -> Tensor:
    """`a` with zeros in the other triangle, and with ones on the diagonal if it is a unit one."""
    call = ProductCall(graph, "poplin.triangular_mask", debug_context)
    order = order_of(call, a)

    def mask(replica: object, a: np.ndarray, out: np.ndarray) -> None:
        out[...] = np.tril(a) if lower else np.triu(a)
        if unit_diagonal:
            out[..., range(order), range(order)] = 1

    out = call.output(a.type, a.shape, like=[a])
    call.add(prog, mask, [a], [out], sweep(out, [a]))
    return out


def triangular_solve(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """Solve triangular systems of equations.

    Parameters
    ----------
    a
        [..., N, N].
    left_side
        True solves A X = B, where `b` is [..., N, K]. False solves X A = B, where it is [..., K, N].
    lower
        Which triangle of `a` is read.
    unit_diagonal
        Whether to take the diagonal for ones, without reading it.

    Returns
    -------
    X, a new tensor of b's shape.

    Examples
    --------
    >>> from poplibs_core import Sandbox, poplin
    >>> box = Sandbox()
    >>> a, b = box.variable([[2.0, 0.0], [1.0, 4.0]]), box.variable([[2.0], [9.0]])
    >>> box.read(poplin.triangular_solve(box.graph, a, b, True, True, False, box.prog)).tolist()
    [[1.0], [2.0]]
    """
    call = ProductCall(graph, "poplin.triangular_solve", debug_context)
    order = order_of(call, a)
    batch = a.shape[:-2]
    call.same_type("b", call.tensor("b", b, RESULT_TYPES, rank=a.rank), "a", a.type)
    if b.shape[:-2] != batch or b.shape[-2 if left_side else -1] != order:
        wanted = ", ".join(map(str, (*batch, order, "K") if left_side else (*batch, "K", order)))
        raise call.error("b", f"is {b}; with a of shape {list(a.shape)} on this side it must be [{wanted}]")

    def solve(replica: object, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
        from scipy.linalg.blas import strsm

        # BLAS reads by columns, so it is given the transposed system, whose side and triangle are the others.
        for at in np.ndindex(batch) if out.size else ():
            out[at] = strsm(
                1, a[at].T, b[at].T, side=bool(left_side), lower=not lower, diag=bool(unit_diagonal)
            ).T

    cost = _cost(call, a, b.shape[-1 if left_side else -2], options)
    out = call.output(b.type, b.shape, like=[b])
    call.add(prog, solve, [a, b], [out], cost)
    return out


def _cost(call: ProductCall, a: Tensor, columns: int, options: Options) -> Cost:
    """Substitution inside each diagonal block, a column to a tile, then a matmul to update the rest."""
    order = a.shape[-1]
    groups = math.prod(a.shape[:-2])
    size = a.type.size
    block, product_options = blocking(call, order, options)
    blocks = ceil_div(order, block)
    # On average half of the rows lie beyond the block.
    rest = ConvParams(a.type, ceil_div(order, 2) if blocks > 1 else 0, (), (), block, columns, groups)
    update = call.plan(rest, product_options)
    rates = update.problem.rates
    each = ceil_div(groups * columns, rates.tiles)
    received = (block * block // 2 + each * block) * size
    substitution_cycles = rates.pass_cycles(each * block * block * size / 2)
    # For each tile, whether it substitutes, and in how many updates it takes part.
    substitutes = call.graph.spread(np.ones(min(rates.tiles, groups * columns)))
    updates = call.graph.spread(update.on_tiles(np.ones(update.tiles))) * max(blocks - 1, 0)
    sync, exchange, *computing = update.breakdown
    return Cost(
        cycles=substitutes * blocks * substitution_cycles + updates * (sync + sum(computing)),
        exchange_bytes=substitutes * blocks * received + updates * exchange * rates.exchange_rate,
        temporary_bytes=np.maximum(substitutes * received, (updates > 0) * update.memory),
        flops=groups * columns * order * order,
        syncs=blocks,
    )
