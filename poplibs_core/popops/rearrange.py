"""Changing how a tensor lies in memory, and not its values.

PopLibs regroups a tensor so that its vertices find the elements that they need side by side. A kernel here
reads any view at one estimated cost, so regrouping is never beneficial, and the tensor comes back as it was.
"""

from poplar_core import ComputeSet, Copy, Graph, Program, Sequence, Tensor
from poplar_core.debug import Context
from poplibs_core.poputil.call import MOVABLE, Call

__all__ = ["partial_transpose", "regroup_if_beneficial", "regroup_if_possible", "regroup_tensor"]


def regroup_if_beneficial(
    graph: Graph,
    t: Tensor,
    reference: Tensor | int,
    prog: Sequence | list[Program],
    *rest: ComputeSet | Context,
) -> Tensor:
    """`t` itself. `reference` is a tensor of its shape or a preferred grouping."""
    call = Call(graph, "popops.rearrange.regroup_if_beneficial")
    if isinstance(reference, Tensor):
        call.tensor("reference", reference, shape=call.tensor("t", t).shape)
    return t


def regroup_if_possible(
    graph: Graph, t: Tensor, prog: Sequence, to: tuple[int, int], debug_context: Context = None
) -> Tensor:
    """`t` itself. `to` is a dimension, and how many of its elements should lie together."""
    call = Call(graph, "popops.rearrange.regroup_if_possible", debug_context)
    call.dimensions("to", to[:1], call.tensor("t", t).rank)
    return t


def regroup_tensor(
    graph: Graph,
    t: Tensor,
    copies: Sequence | list[Program],
    transpose_cs: ComputeSet,
    source: tuple[int, int],
    to: tuple[int, int],
    debug_context: Context = None,
) -> Tensor:
    """A new variable with t's values, which the compute set fills. No `copies` are needed before it."""
    call = Call(graph, "popops.rearrange.regroup_tensor", debug_context)
    call.dimensions("the dimensions of source and to", [source[0], to[0]], call.tensor("t", t).rank)
    return _copied(call, t, transpose_cs)


def _copied(call: Call, view: Tensor, compute_set: ComputeSet) -> Tensor:
    out = call.output(view.type, view.shape)
    call.append(compute_set, Copy(view, out, call.name))
    return out


def partial_transpose(graph: Graph, t: Tensor, cs: ComputeSet, debug_context: Context = None) -> Tensor:
    """A new variable in which the last two dimensions have changed places, which the compute set fills."""
    call = Call(graph, "popops.rearrange.partial_transpose", debug_context)
    if call.tensor("t", t, MOVABLE).rank < 2:
        raise call.error("t", f"is {t}; it needs two dimensions to swap")
    return _copied(call, t.dim_roll(t.rank - 1, t.rank - 2), cs)
