"""QR factorisation by Householder reflections."""

from typing import Any

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core import FLOAT, Cost, Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.options import Option, Options, integer
from poplibs_core.poplin.tile_rates import rates_of
from poplibs_core.poputil.call import Call

__all__ = ["create_qr_factorization_matrices", "qr_factorization"]

OPTIONS = {"rowsPerIteration": Option(integer(1), 32)}


def create_qr_factorization_matrices(
    graph: Graph, type: Any, m: int, n: int, debug_context: Context = None
) -> tuple[Tensor, Tensor]:
    """Variables for A, [m, n], and Q, [m, m]."""
    call = Call(graph, "poplin.create_qr_factorization_matrices", debug_context)
    kind = call.element_type("type", type, [FLOAT])
    m, n = call.whole_numbers("[m, n]", [m, n])
    return call.output(kind, [m, n]), call.output(kind, [m, m])


def qr_factorization(
    graph: Graph, a: Tensor, q: Tensor, prog: Sequence, debug_context: Context = None, options: Options = None
) -> None:
    """Factorise a matrix, in place, into an orthogonal Q times an upper triangular R.

    Parameters
    ----------
    a
        FLOAT, [m, n], with m >= n. It is overwritten with R.
    q
        FLOAT, [m, m]. It is overwritten with Q.
    """
    call = Call(graph, "poplin.qr_factorization", debug_context)
    m, n = call.tensor("a", a, [FLOAT], rank=2, written=True).shape
    if m < n:
        raise call.error("a", f"is {a}; it needs at least as many rows as columns")
    if call.tensor("q", q, [FLOAT], shape=[m, m], written=True).intersects_with(a):
        raise call.error("q", f"is {q}, which overlaps a")
    cost = _cost(graph, m, n, call.options(OPTIONS, options)["rowsPerIteration"])
    call.add(prog, _factorise, [], [a, q], cost, updates=True)


def _factorise(replica: object, a: np.ndarray, q: np.ndarray) -> None:
    from scipy.linalg import qr

    q[...], a[...] = qr(a, check_finite=False) if a.size else (np.eye(len(q)), a)


def _cost(graph: Graph, m: int, n: int, rows_per_iteration: int) -> Cost:
    """Each reflection is made, sent to every tile, and applied there to whole columns of A and rows of Q."""
    rates = rates_of(graph.target, FLOAT)
    # The part that is still to be reduced shrinks only between iterations.
    done = np.arange(n) // rows_per_iteration * rows_per_iteration
    lengths = m - done
    vectors = n - done + m
    reflector = rates.pass_cycles(lengths * FLOAT.size)
    applying = 2 * rates.pass_cycles(ceil_div(vectors, rates.tiles) * lengths * FLOAT.size)
    busy = np.ones(min(rates.tiles, m + n))
    return Cost(
        cycles=graph.spread(busy * (reflector + applying).sum()),
        exchange_bytes=graph.spread(busy * lengths.sum() * FLOAT.size),
        temporary_bytes=graph.spread(busy * m * FLOAT.size * (1 + ceil_div(m + n, rates.tiles))),
        flops=float(4 * (lengths * vectors).sum()),
        syncs=2 * n,
    )
