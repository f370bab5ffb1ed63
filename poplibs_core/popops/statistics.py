"""Questions about all of a tensor's elements: a histogram, and whether any is false, NaN or infinite."""

from collections.abc import Callable
from typing import Any

import numpy as np

from poplar_core import ApplicationRuntimeError, Graph, InvalidOption, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Option, Options, boolean
from poplar_core.overloads import alternative, is_a
from poplibs_core.poputil.call import BOOLS, FLOATS, Call
from poplibs_core.poputil.estimate import sweep
from poplibs_core.poputil.kernels import blocks

__all__ = ["all_true", "has_nan", "has_nan_or_inf", "histogram"]

_OPTIONS = {
    "useFloatArithmetic": Option(boolean, False),
    "useFloatArithmeticWithUnsignedIntOutput": Option(boolean, False),
}


def _counts_in_float(call: Call, options: Options) -> bool:
    given = call.options(_OPTIONS, options)
    if all(given.values()):
        raise InvalidOption(f"{call.title}: only one of {' and '.join(_OPTIONS)} can be true")
    return given["useFloatArithmetic"]


def _histogram_into(
    graph: Graph,
    input: Tensor,
    output: Tensor,
    update_output: bool,
    levels: Tensor,
    absolute_of_input: bool,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> None:
    call = Call(graph, "popops.histogram", debug_context)
    _counts_in_float(call, options)
    call.tensor("levels", levels, [call.tensor("input", input, FLOATS).type], rank=1)
    call.tensor("output", output, [Type.UNSIGNED_INT, Type.FLOAT], shape=[levels.size + 1], written=True)
    title = call.title

    def kernel(_: Replica, values: np.ndarray, levels: np.ndarray, out: np.ndarray) -> None:
        if not (levels[:-1] <= levels[1:]).all():
            raise ApplicationRuntimeError(f"{title}: the levels must be in ascending order")
        flat = values.reshape(-1)
        below = np.zeros(len(levels), np.int64)
        for block in blocks(flat.size):
            part = np.abs(flat[block]) if absolute_of_input else flat[block]
            below += np.searchsorted(np.sort(part), levels)
        counts = np.diff(below, prepend=0, append=flat.size)
        out[...] = out + counts if update_output else counts

    cost = sweep(input, [levels], [output], cycles=2 * max(levels.size, 1))  # It compares with every level.
    call.add(prog, kernel, [input, levels], [output], cost, updates=update_output)


@alternative(4, is_a(Tensor), _histogram_into)
def histogram(
    graph: Graph,
    input: Tensor,
    levels: Tensor,
    absolute_of_input: bool,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Tensor:
    """Count the elements that lie between each level and the next.

    `histogram(graph, input, output, update_output, levels, absolute_of_input, prog)` writes the counts to
    a tensor that exists or, with `update_output`, adds them to it.

    Parameters
    ----------
    levels
        A vector of the input's type, in ascending order.
    absolute_of_input
        Whether to count magnitudes.

    Returns
    -------
    len(levels) + 1 counts, where count i is of levels[i - 1] <= x < levels[i]. NaNs are in the last. They
    are UNSIGNED_INT, or FLOAT with the option useFloatArithmetic.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> x, levels = box.variable([-5.0, 0.5, 1.0, 2.0]), box.variable([1.0, 3.0])
    >>> box.read(popops.histogram(box.graph, x, levels, False, box.prog)).tolist()
    [2, 2, 0]
    """
    call = Call(graph, "popops.histogram", debug_context)
    type = Type.FLOAT if _counts_in_float(call, options) else Type.UNSIGNED_INT
    out = call.output(type, [call.tensor("levels", levels).size + 1])
    _histogram_into(graph, input, out, False, levels, absolute_of_input, prog, debug_context, options)
    return out


def _whether(call: Call, t: Tensor, test: Callable[[np.ndarray], Any], prog: Sequence) -> Tensor:
    out = call.output(Type.BOOL, [])
    call.add(prog, lambda _, values, out: out.fill(test(values)), [t], [out], sweep(t, [], [out]), raw=True)
    return out


def _are_all_true(flags: np.ndarray) -> bool:
    # argmin looks for a zero byte with memchr, which is quicker than np.all. It would copy any other view.
    return flags.item(flags.argmin()) if flags.size and flags.flags.c_contiguous else bool(flags.all())


def all_true(graph: Graph, a: Tensor, prog: Sequence, debug_context: Context = None) -> Tensor:
    """A BOOL scalar: whether every element of a BOOL tensor is true."""
    call = Call(graph, "popops.all_true", debug_context)
    return _whether(call, call.tensor("a", a, BOOLS), _are_all_true, prog)


def has_nan(graph: Graph, src: Tensor, prog: Sequence, debug_context: Context = None) -> Tensor:
    """A BOOL scalar: whether any element is NaN."""
    call = Call(graph, "popops.has_nan", debug_context)
    return _whether(call, call.tensor("src", src, FLOATS), lambda x: np.isnan(x).any(), prog)


def has_nan_or_inf(graph: Graph, src: Tensor, prog: Sequence, debug_context: Context = None) -> Tensor:
    """A BOOL scalar: whether any element is NaN or infinite."""
    call = Call(graph, "popops.has_nan_or_inf", debug_context)
    return _whether(call, call.tensor("src", src, FLOATS), lambda x: not np.isfinite(x).all(), prog)
