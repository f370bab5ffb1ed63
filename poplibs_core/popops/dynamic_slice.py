"""Slices whose offsets are known only at run time."""

from collections.abc import Iterator
from collections.abc import Sequence as Many
from itertools import product
from math import prod
from typing import Any

import numpy as np

from poplar_core import ApplicationRuntimeError, Copy, Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Options
from poplibs_core.popops.indexing import IndexRules, check_same_metadata, output_for_slices
from poplibs_core.poputil.call import ANY, INTEGERS, MOVABLE, Call
from poplibs_core.poputil.estimate import sweep

__all__ = ["dynamic_slice", "dynamic_slice_with_output", "dynamic_update", "sequence_slice", "slice_window"]


def slice_window(call: Call, shape: Many[int], dims: Any, sizes: Any) -> tuple[tuple[int, ...], list[int]]:
    """The dimensions that are sliced, and the shape of one slice."""
    dims = call.dimensions("dims", dims, len(shape))
    sizes = call.whole_numbers("sizes", sizes)
    if len(sizes) != len(dims) or any(size > shape[d] for d, size in zip(dims, sizes, strict=True)):
        raise call.error(
            "sizes", f"is {list(sizes)}; it needs a size that fits each of dims {list(dims)} of {list(shape)}"
        )
    sliced = dict(zip(dims, sizes, strict=True))
    return dims, [sliced.get(d, size) for d, size in enumerate(shape)]


def _offset(call: Call, offset: Tensor, dims: Many[int]) -> Tensor:
    if call.tensor("offset", offset, INTEGERS).size != len(dims):
        raise call.error("offset", f"is {offset}; it needs one element for each of dims {list(dims)}")
    return offset.reshape([1, len(dims)])


def _pieces(
    rules: IndexRules, offset: np.ndarray, dims: Many[int], whole: np.ndarray, part: np.ndarray
) -> Iterator[tuple[Any, np.ndarray]]:
    """Pairs of a view of `whole` and the view of the window `part` that matches it.

    A window that runs off the end wraps round, so it comes in several pieces. One that is left out has none.
    """
    starts, dropped = rules.screen(offset, [whole.shape[d] for d in dims])
    if dropped is not None and dropped[0]:
        return
    choices: list[list[tuple[Any, Any]]] = [[(slice(None), slice(None))] for _ in whole.shape]
    for d, start in zip(dims, starts[0].tolist(), strict=True):
        fits = min(part.shape[d], whole.shape[d] - start)
        choices[d] = [(slice(start, start + fits), slice(fits))]
        if fits < part.shape[d]:
            choices[d].append((slice(part.shape[d] - fits), slice(fits, None)))
    for choice in product(*choices):
        yield whole[(*(there for there, _ in choice), ...)], part[(*(here for _, here in choice), ...)]


def dynamic_slice(
    graph: Graph,
    t: Tensor,
    offset: Tensor,
    dims: Many[int],
    sizes: Many[int],
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    """Copy out a window whose place is known only when the program runs.

    Parameters
    ----------
    offset
        Where the window starts, with an integer for each of `dims`.
    dims, sizes
        The dimensions that are sliced, and the window's size in each.

    Returns
    -------
    A new tensor. A window that runs off the end wraps round. One that starts past the end holds zeros.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> t, start = box.variable([10, 11, 12, 13]), box.variable([3], "unsigned int")
    >>> box.read(popops.dynamic_slice(box.graph, t, start, [0], [2], box.prog)).tolist()
    [13, 10]
    """
    call = Call(graph, "popops.dynamic_slice", debug_context)
    dims, shape = slice_window(call, call.tensor("t", t, MOVABLE).shape, dims, sizes)
    offset = _offset(call, offset, dims)
    rules = IndexRules.of(call, "offset", options, validate=False)
    out = output_for_slices(call, t, shape, prog)

    def kernel(_: Replica, whole: np.ndarray, offset: np.ndarray, out: np.ndarray) -> None:
        pieces = list(_pieces(rules, offset, dims, whole, out))
        if not pieces:
            out[...] = 0
        for source, destination in pieces:
            destination[...] = source

    call.add(prog, kernel, [t, offset], [out], sweep(out, [t, offset]), raw=True)
    return out


def dynamic_slice_with_output(
    graph: Graph,
    output: Tensor,
    t: Tensor,
    offset: Tensor,
    dims: Many[int],
    sizes: Many[int],
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> None:
    """`dynamic_slice`, into a tensor that exists."""
    call = Call(graph, "popops.dynamic_slice_with_output", debug_context)
    _, shape = slice_window(call, call.tensor("t", t, MOVABLE).shape, dims, sizes)
    call.tensor("output", output, [t.type], shape=shape, written=True)
    window = dynamic_slice(graph, t, offset, dims, sizes, prog, debug_context, options)
    call.append(prog, Copy(window, output, call.name))


def dynamic_update(
    graph: Graph,
    t: Tensor,
    s: Tensor,
    offset: Tensor,
    dims: Many[int],
    sizes: Many[int],
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> None:
    """Write `s` over a window of `t` whose place is known only when the program runs.

    `offset`, `dims` and `sizes` give the window as they do for `dynamic_slice`, and `s` has its shape.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> t, start = box.variable([0, 0, 0, 0]), box.variable([1], "unsigned int")
    >>> popops.dynamic_update(box.graph, t, box.variable([7, 8]), start, [0], [2], box.prog)
    >>> box.read(t).tolist()
    [0, 7, 8, 0]
    """
    call = Call(graph, "popops.dynamic_update", debug_context)
    dims, shape = slice_window(call, call.tensor("t", t, MOVABLE, written=True).shape, dims, sizes)
    offset = _offset(call, offset, dims)
    rules = IndexRules.of(call, "offset", options, validate=False)
    check = check_same_metadata(call, "s", t, call.tensor("s", s, [t.type], shape=shape))

    def kernel(replica: Replica, part: np.ndarray, offset: np.ndarray, whole: np.ndarray) -> None:
        check(replica)
        for destination, source in _pieces(rules, offset, dims, whole, part):
            destination[...] = source

    call.add(prog, kernel, [s, offset], [t], sweep(s, [offset], [t]), updates=True, raw=True)


def sequence_slice(
    graph: Graph,
    t_in: Tensor,
    t_out: Tensor,
    t_n: Tensor,
    t_in_offset: Tensor,
    t_out_offset: Tensor,
    zero_unused: bool,
    prog: Sequence,
    debug_context: Context = None,
) -> None:
    """For each i, copy `t_n[i]` rows from `t_in_offset[i]` of `t_in` to `t_out_offset[i]` of `t_out`.

    Parameters
    ----------
    zero_unused
        Whether the other rows of `t_out` become zeros. Otherwise they keep their values.
    """
    call = Call(graph, "popops.sequence_slice", debug_context)
    call.tensor("t_out", t_out, [call.tensor("t_in", t_in, ANY).type], written=True)
    if min(t_in.rank, t_out.rank) < 2 or prod(t_in.shape[1:]) != prod(t_out.shape[1:]):
        raise call.error("t_out", f"is {t_out}; it needs rows as long as those of {t_in}")
    call.tensor("t_n", t_n, INTEGERS, rank=1)
    for argument, offsets in ("t_in_offset", t_in_offset), ("t_out_offset", t_out_offset):
        call.tensor(argument, offsets, INTEGERS, shape=t_n.shape)
    title = call.title

    def kernel(_: Replica, source: np.ndarray, *arrays: np.ndarray) -> None:
        *runs, out = arrays
        if zero_unused:
            out[...] = 0
        for n, start, place in zip(*(column.tolist() for column in runs), strict=True):
            if n and not (n > 0 and 0 <= start <= len(source) - n and 0 <= place <= len(out) - n):
                raise ApplicationRuntimeError(f"{title}: {n} rows from {start} to {place} run off an end")
            out[place : place + n] = source[start : start + n]

    inputs = [t_in.flatten(1), t_n, t_in_offset, t_out_offset]
    out = t_out.flatten(1)
    call.add(prog, kernel, inputs, [out], sweep(out, inputs), updates=not zero_unused, raw=True)
