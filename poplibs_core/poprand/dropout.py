"""Zeroing elements at random."""

import numpy as np

from poplar_core import Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.overloads import is_a, optional_argument
from poplibs_core.poprand.seeds import add_draw
from poplibs_core.poputil.call import FLOATS, Call

__all__ = ["dropout", "shaped_dropout"]


def _dropout(
    call: Call,
    seeding: tuple[Tensor | None, int],
    input: Tensor,
    reference: Tensor,
    keep_probability: float,
    scale: float,
    prog: Sequence,
    like: Tensor,
) -> Tensor:
    keep = call.number("keep_probability", keep_probability, 0, 1)
    scale = call.number("scale", scale)
    shape = reference.shape

    def draw(generator: np.random.Generator, x: np.ndarray, out: np.ndarray) -> None:
        # All ones or all zeros: unlike a product, a mask drops NaN and infinity too.
        mask = np.negative(generator.random(shape, np.float32) < keep, dtype=np.int32)
        bits = np.multiply(x, scale, out=out).view(np.int32)
        bits &= mask

    out = call.output(input.type, input.shape, [like, input])
    return add_draw(call, *seeding, draw, [input], out, prog, cycles=2)


@optional_argument(7, "output_clones_ref", is_a(bool | np.bool_))
def dropout(
    graph: Graph,
    seed: Tensor | None,
    seed_modifier: int,
    input: Tensor,
    reference: Tensor,
    keep_probability: float,
    scale: float,
    prog: Sequence,
    debug_context: Context = None,
    *,
    output_clones_ref: bool = True,
) -> Tensor:
    """A new tensor in which each element is either multiplied by `scale` or, at random, zero.

    Parameters
    ----------
    seed, seed_modifier
        The same pair gives the same mask, for the backward pass. With no seed, every run has a new one.
    reference
        A tensor of the input's shape.
    keep_probability, scale
        The chance that an element is kept, and what it is then multiplied by, which is usually the inverse.
    output_clones_ref
        Whether the result has the tiles of `reference`, or of `input`. It may also come before `prog`.

    Examples
    --------
    >>> from poplibs_core import Sandbox, poprand
    >>> box = Sandbox()
    >>> x = box.variable([3.0] * 100)
    >>> dropped = poprand.dropout(box.graph, None, 0, x, x, 0.5, 2, box.prog)
    >>> sorted(set(box.read(dropped).tolist()))
    [0.0, 6.0]
    """
    call = Call(graph, "poprand.dropout", debug_context)
    call.tensor("reference", reference, shape=call.tensor("input", input, FLOATS).shape)
    like = reference if output_clones_ref else input
    return _dropout(call, (seed, seed_modifier), input, reference, keep_probability, scale, prog, like)


def shaped_dropout(
    graph: Graph,
    seed: Tensor | None,
    seed_modifier: int,
    input: Tensor,
    reference: Tensor,
    keep_probability: float,
    scale: float,
    prog: Sequence,
    debug_context: Context = None,
) -> Tensor:
    """`dropout` with a mask of the shape of `reference`, which is broadcast over the input."""
    call = Call(graph, "poprand.shaped_dropout", debug_context)
    call.broadcastable("reference", reference, call.tensor("input", input, FLOATS).shape)
    return _dropout(call, (seed, seed_modifier), input, reference, keep_probability, scale, prog, reference)
