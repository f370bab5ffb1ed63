"""Class labels as one-hot rows, one element of each row by its label, and ranges of integers."""

from numbers import Real

import numpy as np

from poplar_core import Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.numbers import widen
from poplar_core.overloads import is_a, optional_argument
from poplibs_core.poputil.call import ANY, FLOATS, INTEGERS, Call
from poplibs_core.poputil.estimate import sweep
from poplibs_core.poputil.kernels import CACHED_ELEMENTS, blocks

__all__ = [
    "MASKED_LABEL_CODE",
    "encode_one_hot",
    "iota",
    "row_labels",
    "select_scalar_from_rows",
    "update_scalar_in_rows",
]

MASKED_LABEL_CODE = 0xFFFFFFFF
"""A sample with this label (as an INT, -1) is left out: it has no hot element, no loss and no gradient."""


def row_labels(call: Call, argument: str, labels: Tensor, rows: Tensor) -> Tensor:
    """A label for each of `rows`, checked. They are read as unsigned, so a negative one is no column."""
    call.tensor(argument, labels, [Type.UNSIGNED_INT, Type.INT], shape=rows.shape[:1])
    return labels.reinterpret(Type.UNSIGNED_INT)


def _inside(labels: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose label is a column, and those columns."""
    rows = np.flatnonzero(labels < width)
    return rows, labels[rows]


_is_value = is_a(Tensor | Real | np.bool_)


@optional_argument(4, "on", _is_value)
@optional_argument(4, "off", _is_value)
def encode_one_hot(
    graph: Graph,
    indices: Tensor,
    encoded: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    *,
    on: Tensor | float = 1,
    off: Tensor | float = 0,
) -> None:
    """Fill each row of `encoded` with `off`, apart from an `on` in the column that its index names.

    Parameters
    ----------
    indices
        [rows] integers. A row whose index is MASKED_LABEL_CODE, or is otherwise no column, is all `off`.
    encoded
        [rows, classes].
    on, off
        Numbers, or tensors of one element. They may also come straight after `prog`.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> encoded = box.variable([[9, 9, 9], [9, 9, 9]])
    >>> popops.encode_one_hot(box.graph, box.variable([2, 0]), encoded, box.prog)
    >>> box.read(encoded).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    call = Call(graph, "popops.encode_one_hot", debug_context)
    labels = row_labels(call, "indices", indices, call.tensor("encoded", encoded, ANY, rank=2, written=True))
    inputs = [labels, call.scalar("on", on, [encoded.type]), call.scalar("off", off, [encoded.type])]

    def kernel(_: Replica, labels: np.ndarray, on: np.ndarray, off: np.ndarray, out: np.ndarray) -> None:
        out[...] = off
        out[_inside(labels, out.shape[1])] = on

    call.add(prog, kernel, inputs, [encoded], sweep(encoded, [labels[:, None]]), raw=True)


def iota(graph: Graph, t: Tensor, start_integer: int, prog: Sequence, debug_context: Context = None) -> None:
    """Fill a tensor of integers with start_integer, start_integer + 1 and so on, in its flattened order."""
    call = Call(graph, "popops.iota", debug_context)
    call.tensor("t", t, INTEGERS, written=True)
    start = int(call.value("start_integer", start_integer, t.type))
    call.value("the last value", start + max(t.size - 1, 0), t.type)
    first_block = np.arange(min(t.size, CACHED_ELEMENTS)).astype(t.dtype) + t.dtype.type(start)

    def kernel(_: Replica, out: np.ndarray) -> None:
        # Adding an offset to a block that is in the cache is quicker than counting.
        for block in blocks(len(out)):
            part = out[block]
            np.add(first_block[: len(part)], block.start, out=part)

    if t.size:
        call.add(prog, kernel, [], [t.flatten()], sweep(t, cycles=2))


def select_scalar_from_rows(
    graph: Graph, params: Tensor, indices: Tensor, prog: Sequence, debug_context: Context = None
) -> Tensor:
    """`params[i, indices[i]]` for each row i: 0 for MASKED_LABEL_CODE, and NaN for another bad index."""
    call = Call(graph, "popops.select_scalar_from_rows", debug_context)
    labels = row_labels(call, "indices", indices, call.tensor("params", params, FLOATS, rank=2))
    out = call.output(params.type, labels.shape, [labels])

    def kernel(_: Replica, table: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
        rows, columns = _inside(labels, table.shape[1])
        if len(rows) == len(labels):
            out[...] = table[rows, columns]
        else:
            out[...] = np.where(labels == MASKED_LABEL_CODE, 0, np.nan)
            out[rows] = table[rows, columns]

    call.add(prog, kernel, [params, labels], [out], sweep(out, [params, labels], cycles=8), raw=True)
    return out


def update_scalar_in_rows(
    graph: Graph, params: Tensor, indices: Tensor, prog: Sequence, debug_context: Context = None
) -> None:
    """`params[i, indices[i]] -= 1` for each row i, which turns a softmax into its cross entropy's gradient.

    A row whose index is MASKED_LABEL_CODE is left alone. A row with another bad index becomes NaN.
    """
    call = Call(graph, "popops.update_scalar_in_rows", debug_context)
    labels = row_labels(call, "indices", indices, call.tensor("params", params, FLOATS, rank=2, written=True))

    def kernel(replica: Replica, labels: np.ndarray, table: np.ndarray) -> None:
        chosen = _inside(labels, table.shape[1])
        stored = table[chosen]
        replica.store(widen(stored) - 1, stored)
        table[chosen] = stored
        if len(stored) < len(labels):
            table[(labels >= table.shape[1]) & (labels != MASKED_LABEL_CODE)] = np.nan

    call.add(prog, kernel, [labels], [params], sweep(labels, [], [params], cycles=8), updates=True, raw=True)
