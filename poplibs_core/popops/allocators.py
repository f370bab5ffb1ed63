"""Variables for the slicing, gathering and element-wise calls to work on.

PopLibs lays each out to suit its vertices. Here the layout matters only to the estimate, so each is mapped
as these calls' own results are.
"""

from collections.abc import Sequence as Many
from numbers import Integral
from typing import Any, NamedTuple

from poplar_core import Graph, Tensor, Type
from poplar_core.debug import Context
from poplar_core.options import Options
from poplar_core.overloads import alternative, is_a, optional_argument
from poplibs_core.popops.dynamic_slice import slice_window
from poplibs_core.popops.embedding import SlicePlan
from poplibs_core.popops.indexing import SLICE_OPTIONS
from poplibs_core.poputil import map_tensor_linearly_with_offset
from poplibs_core.poputil.call import Call

__all__ = [
    "IndicesAndTensor",
    "create_gather_input",
    "create_grouped_indices_tensor",
    "create_grouped_slice_tensor",
    "create_grouped_sliceable_tensor",
    "create_host_sliceable_tensor",
    "create_host_transferable_tensor",
    "create_indices_tensor",
    "create_output_for_element_wise_op",
    "create_slice_tensor",
    "create_sliceable_tensor",
    "create_sliceable_tensor_from_slice",
]


def _creating(graph: Graph, name: str, debug_context: Context, options: Options = None) -> Call:
    call = Call(graph, f"popops.{name}", debug_context, needs_codelets=False)
    call.options(SLICE_OPTIONS, options)
    return call


def _sliceable_in_grains(
    graph: Graph,
    type: Any,
    shape: Many[int],
    dims: Many[int],
    sizes: Many[int],
    min_grain_size: int,
    debug_context: Context = None,
) -> Tensor:
    return create_sliceable_tensor(graph, type, shape, dims, sizes, debug_context=debug_context)


@alternative(5, is_a(Integral), _sliceable_in_grains)
def create_sliceable_tensor(
    graph: Graph,
    type: Any,
    shape: Many[int],
    dims: Many[int],
    sizes: Many[int],
    plan: SlicePlan | None = None,
    options: Options = None,
    debug_context: Context = None,
) -> Tensor:
    """A variable of this shape, from which windows of `sizes` in `dims` will be taken.

    A minimum grain size may take the place of the plan and the options. None of the three has an effect.
    """
    call = _creating(graph, "create_sliceable_tensor", debug_context, options)
    call.unused("plan", plan)
    slice_window(call, shape, dims, sizes)
    return call.output(type, shape)


def create_grouped_sliceable_tensor(
    graph: Graph,
    type: Any,
    group_size: int,
    shape: Many[int],
    dims: Many[int],
    sizes: Many[int],
    plan: SlicePlan | None = None,
    options: Options = None,
    debug_context: Context = None,
) -> Tensor:
    """A table of this shape for each group: [group_size, shape...]."""
    call = _creating(graph, "create_grouped_sliceable_tensor", debug_context, options)
    slice_window(call, shape, dims, sizes)
    return call.output(type, [group_size, *shape])


def _slices_of_tensor(
    graph: Graph,
    t: Tensor,
    dims: Many[int],
    sizes: Many[int],
    num_indices: int,
    debug_context: Context = None,
) -> Tensor:
    return create_slice_tensor(graph, t.type, t.shape, dims, sizes, num_indices, debug_context=debug_context)


@alternative(1, is_a(Tensor), _slices_of_tensor)
def create_slice_tensor(
    graph: Graph,
    type: Any,
    shape: Many[int],
    dims: Many[int],
    sizes: Many[int],
    num_indices: int,
    plan: SlicePlan | None = None,
    options: Options = None,
    debug_context: Context = None,
) -> Tensor:
    """A variable for `num_indices` slices of a tensor of this shape: [num_indices, one slice...].

    The tensor itself may take the place of `type` and `shape`, and is then followed by no plan or options.
    """
    call = _creating(graph, "create_slice_tensor", debug_context, options)
    return call.output(type, [num_indices, *slice_window(call, shape, dims, sizes)[1]])


def create_grouped_slice_tensor(
    graph: Graph,
    type: Any,
    group_size: int,
    shape: Many[int],
    dims: Many[int],
    sizes: Many[int],
    num_indices: int,
    plan: SlicePlan | None = None,
    options: Options = None,
    debug_context: Context = None,
) -> Tensor:
    """A variable for each group's slices: [group_size, num_indices, one slice...]."""
    call = _creating(graph, "create_grouped_slice_tensor", debug_context, options)
    return call.output(type, [group_size, num_indices, *slice_window(call, shape, dims, sizes)[1]])


def create_indices_tensor(
    graph: Graph,
    dims: Many[int],
    num_indices: int,
    plan: SlicePlan | None = None,
    options: Options = None,
    debug_context: Context = None,
) -> Tensor:
    """An UNSIGNED_INT variable for the offsets of `multi_slice`: [num_indices, len(dims)]."""
    call = _creating(graph, "create_indices_tensor", debug_context, options)
    return call.output(Type.UNSIGNED_INT, [num_indices, len(dims)])


def create_grouped_indices_tensor(
    graph: Graph,
    group_size: int,
    dims: Many[int],
    num_indices: int,
    plan: SlicePlan | None = None,
    options: Options = None,
    debug_context: Context = None,
) -> Tensor:
    """An UNSIGNED_INT variable for each group's offsets: [group_size, num_indices, len(dims)]."""
    call = _creating(graph, "create_grouped_indices_tensor", debug_context, options)
    return call.output(Type.UNSIGNED_INT, [group_size, num_indices, len(dims)])


def create_sliceable_tensor_from_slice(
    graph: Graph, s: Tensor, dims: Many[int], num_slices: Many[int], debug_context: Context = None
) -> Tensor:
    """A variable that is `num_slices` times as long as `s` in each of `dims`. Each slice has s's tiles."""
    call = _creating(graph, "create_sliceable_tensor_from_slice", debug_context)
    dims = call.dimensions("dims", dims, call.tensor("s", s).rank)
    counts = call.whole_numbers("num_slices", num_slices)
    if len(counts) != len(dims):
        raise call.error("num_slices", f"is {list(counts)}; it needs a count for each of dims {list(dims)}")
    for dimension, count in zip(dims, counts, strict=True):
        s = s.broadcast(count, dimension)
    return graph.clone(s, call.name)


def create_gather_input(
    graph: Graph,
    type: Any,
    shape: Many[int],
    axis: int | Many[int],
    params: object = None,
    debug_context: Context = None,
) -> Tensor:
    """A variable to gather from. `axis, params` may also be XLA's `slice_sizes, start_index_map`."""
    return _creating(graph, "create_gather_input", debug_context).output(type, shape)


def create_output_for_element_wise_op(
    graph: Graph, inputs: Many[Tensor], output_type: Any, debug_context: Context = None
) -> Tensor:
    """A variable of the inputs' shape, on the tiles of the first that could be written."""
    call = _creating(graph, "create_output_for_element_wise_op", debug_context)
    if not inputs:
        raise call.error("inputs", "is empty")
    shape = call.tensor("inputs[0]", inputs[0]).shape
    return call.output(output_type, shape, [call.tensor("an input", t, shape=shape) for t in inputs])


class IndicesAndTensor(NamedTuple):
    indices: Tensor
    tensor: Tensor


_may_have_offset = optional_argument(4, "offset", is_a(Integral))


@_may_have_offset
def create_host_transferable_tensor(
    graph: Graph,
    type: Any,
    shape: Many[int],
    is_read: bool,
    debug_context: Context = None,
    *,
    offset: int = 0,
) -> Tensor:
    """A variable to copy to or from the host, spread from tile `offset`, which may follow `is_read`."""
    tensor = graph.add_variable(type, shape, debug_context)
    map_tensor_linearly_with_offset(graph, tensor, offset)
    return tensor


@_may_have_offset
def create_host_sliceable_tensor(
    graph: Graph,
    type: Any,
    shape: Many[int],
    is_read: bool,
    debug_context: Context = None,
    *,
    offset: int = 0,
) -> IndicesAndTensor:
    """Variables for a Copy of many rows of a remote buffer: an index for each row, and [rows, width]."""
    call = _creating(graph, "create_host_sliceable_tensor", debug_context)
    if len(shape) != 2:
        raise call.error("shape", f"is {list(shape)}; it must be [rows, width]")
    tensor = create_host_transferable_tensor(graph, type, shape, is_read, debug_context, offset=offset)
    return IndicesAndTensor(call.output(Type.UNSIGNED_INT, shape[:1]), tensor)
