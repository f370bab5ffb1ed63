"""Cholesky factorisation of symmetric, positive definite matrices."""

import math
from collections.abc import Sequence as Many
from dataclasses import replace
from typing import Any

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core import Cost, Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.options import Options
from poplibs_core.poplin.conv_params import ConvParams
from poplibs_core.poplin.product_call import RESULT_TYPES, PlanningCache, ProductCall
from poplibs_core.poplin.triangular_solve import SOLVER_OPTIONS, blocking, order_of

__all__ = ["cholesky", "cholesky_in_place", "create_cholesky_input"]


def create_cholesky_input(
    graph: Graph,
    type: Any,
    shape: Many[int],
    lower: bool,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """A variable for matrices to factorise, [..., N, N], spread evenly."""
    call = ProductCall(graph, "poplin.create_cholesky_input", debug_context)
    call.options(SOLVER_OPTIONS, options)
    return call.output(call.element_type("type", type, RESULT_TYPES), shape)


def _cost(call: ProductCall, a: Tensor, options: Options) -> Cost:
    """For each diagonal block, one tile factorises and inverts it, and then a product updates the rest."""
    order = a.shape[-1]
    groups = math.prod(a.shape[:-2])
    block, product_options = blocking(call, order, options)
    blocks = ceil_div(order, block)
    rest = round(order / math.sqrt(3)) if blocks > 1 else 0  # The root mean square of what is left to update.
    plan = call.plan(ConvParams(a.type, rest, (), (), block, rest, groups), product_options)
    updating = call.repeated_product(plan, max(blocks - 1, 0))
    rates = plan.problem.rates
    each = ceil_div(groups, rates.tiles)
    factorising = call.graph.spread(np.ones(min(groups, rates.tiles)))
    return replace(
        updating,
        cycles=updating.cycles + factorising * blocks * rates.pass_cycles(each * block**3 * a.type.size / 3),
        exchange_bytes=factorising * blocks * each * block * block * a.type.size,
        flops=groups * order**3 / 3,
        syncs=2 * blocks,
    )


def _factorise(
    call: ProductCall, a: Tensor, out: Tensor, lower: bool, prog: Sequence, options: Options
) -> None:
    def kernel(_: object, a: np.ndarray, out: np.ndarray) -> None:
        from scipy.linalg.lapack import spotrf

        # LAPACK reads by columns, so it is given the transpose, in which the triangle is the other one.
        for at in np.ndindex(a.shape[:-2]) if a.size else ():
            factor, failed = spotrf(a[at].T, lower=not lower)
            out[at] = np.nan if failed else factor.T

    call.add(prog, kernel, [a], [out], _cost(call, a, options), elementwise=True)


def cholesky(
    graph: Graph,
    a: Tensor,
    lower: bool,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> Tensor:
    """The lower triangular L for which L @ L.T is `a`. If `lower` is False, the result is L.T.

    Parameters
    ----------
    a
        [..., N, N], FLOAT or HALF. Only the triangle that `lower` names is read.
    options
        A matmul's, and blockSize. They change only the estimate.

    Returns
    -------
    A new tensor, with zeros in the other triangle. A matrix that is not positive definite gives NaNs.

    Examples
    --------
    >>> from poplibs_core import Sandbox, poplin
    >>> box = Sandbox()
    >>> box.read(poplin.cholesky(box.graph, box.variable([[4.0, 2.0], [2.0, 10.0]]), True, box.prog)).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    call = ProductCall(graph, "poplin.cholesky", debug_context)
    order_of(call, a)
    out = call.output(a.type, a.shape, [a])
    _factorise(call, a, out, lower, prog, options)
    return out


def cholesky_in_place(
    graph: Graph,
    a: Tensor,
    lower: bool,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> None:
    """Overwrite `a` with what `cholesky` gives."""
    call = ProductCall(graph, "poplin.cholesky_in_place", debug_context)
    order_of(call, a)
    _factorise(call, a, call.tensor("a", a, written=True), lower, prog, options)
