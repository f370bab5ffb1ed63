"""What every kind of norm learns: a scale (gamma) and an offset (beta) for each channel."""

from typing import Any

import numpy as np

from poplar_core import Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Options
from poplar_core.overloads import optional_argument
from poplibs_core.popnn.norms import OPTIONS
from poplibs_core.poputil.call import FLOATS, Call, names_a_type
from poplibs_core.poputil.estimate import sweep

__all__ = [
    "batch_normalise_combined",
    "create_norm_beta",
    "create_norm_gamma",
    "create_norm_params",
    "norm_param_update",
]


@optional_argument(2, "type", names_a_type)
def create_norm_gamma(
    graph: Graph, acts: Tensor, debug_context: Context = None, *, type: Any = None
) -> Tensor:
    """A variable with an element for each channel of `acts`, and of their type unless one follows them."""
    call = Call(graph, "popnn.create_norm_gamma", debug_context, needs_codelets=False)
    channels = call.channels("acts", acts, FLOATS)
    return call.output(type or acts.type, [channels])


create_norm_beta = create_norm_gamma


def create_norm_params(graph: Graph, acts: Tensor, debug_context: Context = None) -> tuple[Tensor, Tensor]:
    """Variables for gamma and for beta."""
    return create_norm_gamma(graph, acts, debug_context), create_norm_beta(graph, acts, debug_context)


def norm_param_update(
    graph: Graph,
    gamma_delta: Tensor,
    beta_delta: Tensor,
    scale: float | Tensor,
    gamma: Tensor,
    beta: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> None:
    """gamma += scale * gamma_delta, and the same for beta."""
    call = Call(graph, "popnn.norm_param_update", debug_context)
    call.options(OPTIONS, options)
    factor = call.scalar("scale", scale, FLOATS)

    def kernel(_: Replica, delta: np.ndarray, scale: np.ndarray, parameter: np.ndarray) -> None:
        parameter += scale * delta

    for name, parameter, delta in ("gamma", gamma, gamma_delta), ("beta", beta, beta_delta):
        call.tensor(name, parameter, FLOATS, written=True)
        inputs = [call.tensor(f"{name}_delta", delta, FLOATS, shape=parameter.shape), factor]
        call.add(prog, kernel, inputs, [parameter], sweep(parameter, inputs, cycles=2), updates=True)


def batch_normalise_combined(
    graph: Graph,
    acts: Tensor,
    combined_multiplicand: Tensor,
    addend: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    """acts * combined_multiplicand + addend, by channel: batch norm with its statistics folded in."""
    call = Call(graph, "popnn.batch_normalise", debug_context)
    call.options(OPTIONS, options)
    channels = call.channels("acts", acts, FLOATS)
    inputs = [acts]
    for name, vector in ("combined_multiplicand", combined_multiplicand), ("addend", addend):
        inputs.append(call.tensor(name, vector, FLOATS, shape=[channels]).expand([1] * (acts.rank - 2)))
    out = call.output(acts.type, acts.shape, [acts])

    def kernel(_: Replica, x: np.ndarray, scale: np.ndarray, offset: np.ndarray, out: np.ndarray) -> None:
        np.add(np.multiply(x, scale, out=out), offset, out=out)

    call.add(prog, kernel, inputs, [out], sweep(out, inputs, cycles=2))
    return out
