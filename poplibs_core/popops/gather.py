"""Gathering along one axis, as np.take does, or windows at many coordinates, as XLA does."""

from collections.abc import Sequence as Many
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from poplar_core import Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Options
from poplar_core.overloads import alternative
from poplibs_core.popops.indexing import IndexRules, output_for_slices, take
from poplibs_core.poputil.call import INTEGERS, MOVABLE, Call
from poplibs_core.poputil.estimate import sweep

__all__ = ["GatherParams", "gather", "index_vectors"]


@dataclass(frozen=True)
class GatherParams:
    """Tunes how PopLibs lays a gather out. Here it has no effect."""

    max_elements_per_tile: int = 65535


def index_vectors(
    call: Call, indices: Tensor, index_vector_dim: int, argument: str, dims: Many[int]
) -> Tensor:
    """The indices with each vector of coordinates last: one coordinate for each of `dims`."""
    call.tensor("indices", indices, INTEGERS)
    (d,) = call.dimensions("index_vector_dim", [index_vector_dim], indices.rank + 1)
    vectors = indices[..., None] if d == indices.rank else indices.dim_roll(d, indices.rank - 1)
    if vectors.shape[-1] != len(dims):
        raise call.error(argument, f"is {list(dims)}, but each index has {vectors.shape[-1]} coordinate(s)")
    return vectors


def _gather_windows(
    graph: Graph,
    input: Tensor,
    indices: Tensor,
    index_vector_dim: int,
    offset_dims: Many[int],
    slice_sizes: Many[int],
    collapsed_slice_dims: Many[int],
    start_index_map: Many[int],
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    call = Call(graph, "popops.gather", debug_context)
    call.tensor("input", input, MOVABLE)
    dims = list(call.dimensions("start_index_map", start_index_map, input.rank))
    vectors = index_vectors(call, indices, index_vector_dim, "start_index_map", dims)
    sizes = call.whole_numbers("slice_sizes", slice_sizes)
    if len(sizes) != input.rank or np.greater(sizes, input.shape).any():
        raise call.error(
            "slice_sizes", f"is {list(sizes)}; it needs a size that fits each dimension of {input}"
        )
    collapsed = call.dimensions("collapsed_slice_dims", collapsed_slice_dims, input.rank)
    if any(sizes[d] != 1 for d in collapsed):
        raise call.error("collapsed_slice_dims", f"is {list(collapsed)}; their slice_sizes must be 1")
    batch = vectors.shape[:-1]
    window = [size for d, size in enumerate(sizes) if d not in collapsed]
    rank = len(batch) + len(window)
    places = call.dimensions("offset_dims", offset_dims, rank)
    if len(places) != len(window):
        raise call.error(
            "offset_dims", f"is {list(places)}; it needs one for each of {len(window)} uncollapsed dimensions"
        )
    rules = IndexRules.of(call, "indices", options)
    count = prod(batch)
    out = output_for_slices(call, input, [*batch, *window], prog)

    def kernel(_: Replica, table: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
        limits = np.take(table.shape, dims)
        if not (rules.validate or rules.remap):  # XLA clamps any index, and so does not drop it.
            clamped = np.clip(vectors.astype(np.int64), 0, limits - 1)
            vectors = np.where((vectors == limits) & rules.padding, limits, clamped)
        starts, dropped = rules.screen(vectors, limits.tolist())
        if out.size:
            corners = np.zeros((table.ndim, count), np.int64)
            corners[dims] = np.minimum(starts, limits - np.take(sizes, dims)).T
            out[...] = sliding_window_view(table, sizes)[tuple(corners)]
        if dropped is not None:
            out[dropped] = 0

    inputs = [input, vectors.reshape([count, len(dims)])]
    call.add(prog, kernel, inputs, [out.reshape([count, *sizes])], sweep(out, inputs, cycles=2), raw=True)
    return out.dim_shuffle_partial(range(len(batch), rank), places)


@alternative(4, lambda rest: not isinstance(rest[0], Sequence), _gather_windows, keyword="offset_dims")
def gather(
    graph: Graph,
    input: Tensor,
    indices: Tensor,
    axis: int,
    prog: Sequence,
    params: GatherParams | None = None,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    """The slices of `input` at `indices` along one axis, as `np.take` gives them.

    XLA's form of gather takes `index_vector_dim, offset_dims, slice_sizes, collapsed_slice_dims,
    start_index_map, prog` in that order after the indices.

    Parameters
    ----------
    indices
        Integers, of any shape. Their dimensions take the place of `axis` in the result.
    params
        Has no effect.
    options
        Those of `multi_slice`.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> t, columns = box.variable([[1, 2, 3], [4, 5, 6]]), box.variable([2, 0])
    >>> box.read(popops.gather(box.graph, t, columns, 1, box.prog)).tolist()
    [[3, 1], [6, 4]]
    """
    call = Call(graph, "popops.gather", debug_context)
    call.tensor("input", input, MOVABLE)
    call.tensor("indices", indices, INTEGERS)
    call.unused("params", params)
    (axis,) = call.dimensions("axis", [axis], input.rank)
    rules = IndexRules.of(call, "indices", options)
    shape = [*input.shape[:axis], *indices.shape, *input.shape[axis + 1 :]]
    out = output_for_slices(call, input, shape, prog)

    def kernel(_: Replica, table: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
        take(rules, table, indices, axis, out)

    call.add(prog, kernel, [input, indices], [out], sweep(out, [input, indices], cycles=2), raw=True)
    return out
