"""Scattering windows into a tensor at many coordinates, as XLA does."""

from collections.abc import Callable
from collections.abc import Sequence as Many
from math import prod

import numpy as np

from poplar_core import Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Options
from poplar_core.overloads import optional_argument
from poplibs_core.popops.dynamic_slice import dynamic_slice
from poplibs_core.popops.gather import index_vectors
from poplibs_core.popops.indexing import IndexRules, check_same_metadata, update_at
from poplibs_core.popops.loop import counted_loop
from poplibs_core.popops.operation import Operation
from poplibs_core.popops.reduce import UFUNCS, operand_types
from poplibs_core.poputil.call import MOVABLE, Call
from poplibs_core.poputil.estimate import sweep

__all__ = ["scatter"]

Combiner = Callable[[Graph, Tensor, Tensor, Sequence], Tensor]
"""`combiner(graph, old, update, prog)` adds the steps that make a window's new values, and returns them."""


@optional_argument(8, "combiner", lambda rest: not isinstance(rest[0], Sequence))
def scatter(
    graph: Graph,
    operand: Tensor,
    indices: Tensor,
    updates: Tensor,
    index_vector_dim: int,
    update_window_dims: Many[int],
    insert_window_dims: Many[int],
    scatter_dims_to_operand_dims: Many[int],
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    *,
    combiner: Operation | str | Combiner | None = None,
) -> None:
    """Write windows of `updates` into `operand` at `indices`, in place, as XLA's scatter does.

    A window that would overhang `operand` is skipped.

    Parameters
    ----------
    index_vector_dim
        The dimension of `indices` along which each window's coordinates lie.
    update_window_dims
        The dimensions of `updates` that lie within a window. The others count the windows.
    insert_window_dims
        The dimensions of `operand` in which a window has size 1, and which `updates` leaves out.
    scatter_dims_to_operand_dims
        The dimension of `operand` that each coordinate is for.
    combiner
        An Operation, or `f(graph, old, update, prog)`, that joins an update to the old values. Without one,
        updates overwrite. It may also come straight before `prog`.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> t, rows = box.variable([[1, 1], [1, 1], [1, 1]]), box.variable([[2], [0]])
    >>> updates = box.variable([[10, 20], [30, 40]])
    >>> popops.scatter(box.graph, t, rows, updates, 1, [1], [0], [0], box.prog, combiner="add")
    >>> box.read(t).tolist()
    [[31, 41], [1, 1], [11, 21]]
    """
    call = Call(graph, "popops.scatter", debug_context)
    op = None if combiner is None or callable(combiner) else call.member("combiner", Operation, combiner)
    if op is Operation.SQUARE_ADD:
        raise call.error("combiner", "cannot be SQUARE_ADD; square the updates, and use ADD")
    call.tensor("operand", operand, operand_types(op) if op else MOVABLE, written=True)
    call.tensor("updates", updates, [operand.type])
    dims = list(call.dimensions("scatter_dims_to_operand_dims", scatter_dims_to_operand_dims, operand.rank))
    vectors = index_vectors(call, indices, index_vector_dim, "scatter_dims_to_operand_dims", dims)
    inserted = call.dimensions("insert_window_dims", insert_window_dims, operand.rank)
    places = call.dimensions("update_window_dims", update_window_dims, updates.rank)
    if len(places) + len(inserted) != operand.rank:
        raise call.error(
            "update_window_dims", f"and insert_window_dims must together have the rank of {operand}"
        )
    batch = vectors.shape[:-1]
    lengths = iter(updates.shape[d] for d in places)
    sizes = [1 if d in inserted else next(lengths) for d in range(operand.rank)]
    windows = updates.dim_shuffle_partial(places, range(updates.rank - len(places), updates.rank))
    too_big = any(sizes[d] > size for d, size in enumerate(operand.shape) if d not in inserted)
    if too_big or windows.shape[: updates.rank - len(places)] != batch:
        raise call.error("updates", f"is {updates}; it needs {list(batch)} windows that fit in {operand}")

    count = prod(batch)
    vectors = vectors.reshape([count, len(dims)])
    windows = windows.reshape([count, *sizes])
    if callable(combiner):
        _one_at_a_time(call, operand, vectors, windows, dims, combiner, prog, options)
    else:
        _all_at_once(call, operand, vectors, windows, dims, op and UFUNCS[op], prog, options)


def _all_at_once(
    call: Call,
    operand: Tensor,
    vectors: Tensor,
    windows: Tensor,
    dims: list[int],
    combine: np.ufunc | None,
    prog: Sequence,
    options: Options,
) -> None:
    """One step that puts each of `windows` where its vector of coordinates, in `dims`, says."""
    rules = IndexRules.of(call, "indices", options)
    sizes = windows.shape[1:]
    check = check_same_metadata(call, "updates", operand, windows)
    # Trailing dimensions that every window covers move as whole rows.
    axes = max([d + 1 for d, size in enumerate(operand.shape) if d in dims or sizes[d] != size], default=0)
    steps = np.array([prod(operand.shape[d + 1 : axes]) for d in range(axes)], np.int64)
    room = np.subtract(operand.shape, sizes)[dims]

    def kernel(replica: Replica, vectors: np.ndarray, windows: np.ndarray, target: np.ndarray) -> None:
        check(replica)
        starts, dropped = rules.screen(vectors, [target.shape[d] for d in dims])
        kept = (starts <= room).all(axis=1)
        if dropped is not None:
            kept &= ~dropped
        if not kept.all():
            starts, windows = starts[kept], windows[kept]
        within = steps @ np.indices(sizes[:axes]).reshape(axes, prod(sizes[:axes]))
        rows = np.add.outer(starts @ steps[dims], within).ravel()
        if target.size:
            values = windows.reshape(len(rows), *target.shape[axes:])
            update_at(replica, target, axes, rows, values, combine)

    cost = sweep(windows, [vectors], [operand], cycles=3)
    call.add(prog, kernel, [vectors, windows], [operand], cost, updates=True, raw=True)


def _one_at_a_time(
    call: Call,
    operand: Tensor,
    vectors: Tensor,
    windows: Tensor,
    dims: list[int],
    combiner: Combiner,
    prog: Sequence,
    options: Options,
) -> None:
    """A loop that reads a window, combines it and writes it back, so that repeated indices accumulate."""
    if not operand.size or not windows.size:
        return
    graph = call.graph
    name = call.name
    sizes = windows.shape[1:]
    # In the dimensions that no coordinate is for, every window starts at 0.
    reach = operand.slice([0] * len(sizes), [operand.dim(d) if d in dims else n for d, n in enumerate(sizes)])
    unchecked = {**(options or {}), "validateIndices": False}  # Writing it back checks the index.

    def one_window(counter: Tensor) -> Sequence:
        body = Sequence()
        vector, update = (dynamic_slice(graph, t, counter, [0], [1], body, name) for t in (vectors, windows))
        old = dynamic_slice(graph, reach, vector, dims, [sizes[d] for d in dims], body, name, unchecked)
        new = combiner(graph, old, update[0], body)
        call.tensor("the combiner's result", new, [operand.type], shape=sizes)
        _all_at_once(call, operand, vector, new.expand([0]), dims, None, body, options)
        return body

    call.append(prog, counted_loop(graph, len(windows), one_window, name))
