"""New variables that are modelled on a tensor: on its tiles, on another IPU or in another graph."""

from typing import Any

import numpy as np

from poplar_core import Copy, Graph, Sequence, Tensor, TensorCloneMethod, TileLayout, concat
from poplar_core.debug import Context
from poplibs_core.poputil.call import Call

__all__ = [
    "clone_n",
    "clone_to_graph",
    "clone_to_ipu",
    "copy_to_ipu",
    "create_broadcast_operand",
    "duplicate",
]

_IN_ORDER = TensorCloneMethod.PRESERVE_ORDER_UNLESS_ALIASES


def _copy_into(result: Tensor, source: Tensor, prog: Sequence, debug_context: Context) -> Tensor:
    """Copy into a clone. If the clone repeats elements, as a broadcast does, each is written once."""
    once = tuple(slice(None if stride else 1) for stride in result.window.strides)
    prog.add(Copy(source[once], result[once], debug_context))
    return result


def duplicate(
    graph: Graph,
    src: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    method: TensorCloneMethod = _IN_ORDER,
) -> Tensor:
    """A copy of `src` on the same tiles: a new variable, and a step that fills it.

    Parameters
    ----------
    method
        Whether the copy keeps the order in memory and the repeated elements of `src`, as for `graph.clone`.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops, poputil
    >>> box = Sandbox()
    >>> x = box.variable([1, 2])
    >>> before = poputil.duplicate(box.graph, x, box.prog)
    >>> popops.zero(box.graph, x, box.prog)
    >>> box.read(before).tolist(), box.read(x).tolist()
    ([1, 2], [0, 0])
    """
    return _copy_into(graph.clone(src, debug_context, method), src, prog, debug_context)


def clone_n(
    graph: Graph, t: Tensor, n: int, debug_context: Context = None, method: TensorCloneMethod = _IN_ORDER
) -> Tensor:
    """`n` clones, joined along a new first dimension."""
    return concat([graph.clone(t, debug_context, method).expand([0]) for _ in range(n)])


def _moved(graph: Graph, clone: Tensor, new_tiles: np.ndarray) -> Tensor:
    """Each element goes from tile i to `new_tiles[i]`."""
    starts, tiles = graph.layout(clone).intervals
    graph.set_tile_mapping(
        clone, TileLayout.of(clone.size, starts, np.where(tiles < 0, tiles, new_tiles[tiles]))
    )
    return clone


def clone_to_ipu(
    graph: Graph,
    t: Tensor,
    dst_ipu: int,
    debug_context: Context = None,
    method: TensorCloneMethod = _IN_ORDER,
) -> Tensor:
    """A clone that lies on the same tiles of another of the graph's IPUs."""
    call = Call(graph, "poputil.clone_to_ipu", debug_context, needs_codelets=False)
    ipu = call.whole_number("dst_ipu", dst_ipu, graph.target.num_ipus)
    graph.get_tile_mapping(t)
    per_ipu = graph.target.tiles_per_ipu
    new_tiles = graph.top_level.tiles.copy()
    new_tiles[graph.tiles] = np.tile(graph.tiles[ipu * per_ipu : (ipu + 1) * per_ipu], graph.target.num_ipus)
    return _moved(graph, graph.clone(t, debug_context, method), new_tiles)


def copy_to_ipu(
    graph: Graph,
    t: Tensor,
    prog: Sequence,
    dst_ipu: int,
    debug_context: Context = None,
    method: TensorCloneMethod = _IN_ORDER,
) -> Tensor:
    """A copy of `t` on another IPU: the variable that `clone_to_ipu` makes, and a step that fills it.

    Parameters
    ----------
    dst_ipu
        The IPU's index in `graph`. Each element keeps its tile number within an IPU.
    """
    return _copy_into(clone_to_ipu(graph, t, dst_ipu, debug_context, method), t, prog, debug_context)


def clone_to_graph(
    src_graph: Graph,
    dst_graph: Graph,
    t: Tensor,
    debug_context: Context = None,
    method: TensorCloneMethod = _IN_ORDER,
) -> Tensor:
    """A clone that has the tile numbers in one virtual graph that the tensor has in another."""
    call = Call(src_graph, "poputil.clone_to_graph", debug_context, needs_codelets=False)
    used = [tile for tile, intervals in enumerate(src_graph.get_tile_mapping(t)) if intervals]
    if used and used[-1] >= len(dst_graph.tiles):
        raise call.error("t", f"uses tile {used[-1]}, but dst_graph has {len(dst_graph.tiles)} tiles")
    new_tiles = src_graph.top_level.tiles.copy()
    new_tiles[src_graph.tiles[used]] = dst_graph.tiles[used]
    return _moved(dst_graph, dst_graph.clone(t, debug_context, method), new_tiles)


def create_broadcast_operand(
    graph: Graph,
    full_tensor: Tensor,
    type: Any,
    dim: int,
    dither_mapping: bool = False,
    debug_context: Context = None,
) -> Tensor:
    """A vector as long as one dimension of `full_tensor`, such as a bias for it, spread evenly."""
    call = Call(graph, "poputil.create_broadcast_operand", debug_context, needs_codelets=False)
    return call.output(type, [call.tensor("full_tensor", full_tensor).dim(dim)])
