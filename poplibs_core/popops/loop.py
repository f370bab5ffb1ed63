"""Loops that count."""

from collections.abc import Callable
from numbers import Integral

import numpy as np

from poplar_core import (
    ApplicationRuntimeError,
    Graph,
    Program,
    Repeat,
    RepeatWhileTrue,
    Sequence,
    Tensor,
    Type,
)
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.overloads import alternative, is_a, optional_argument
from poplibs_core.popops.fill import fill
from poplibs_core.popops.named import add_in_place
from poplibs_core.poputil.call import Call
from poplibs_core.poputil.estimate import sweep

__all__ = ["counted_for_loop", "counted_loop"]


def _counted_from(
    graph: Graph,
    begin: int,
    end: int,
    step: int,
    body: Callable[[Tensor], Program],
    debug_context: Context = None,
) -> Sequence:
    call = Call(graph, "popops.counted_loop", debug_context)
    begin, end, step = call.whole_numbers("each of begin, end and step", [begin, end, step], 1 << 32)
    if not step or begin > end:
        raise call.error("step", f"is {step}, from {begin} to {end}; the counter must rise")
    if not callable(body):
        raise call.error("body", f"must be a function from the counter to a program, not {body!r}")
    counter = call.output(Type.UNSIGNED_INT, [1])
    prog = Sequence()
    fill(graph, counter, prog, begin, call.name)
    each = Sequence(body(counter))
    add_in_place(graph, counter, step, each, call.name)
    prog.add(Repeat(len(range(begin, end, step)), each, call.name))
    return prog


@alternative(2, is_a(Integral), _counted_from)
def counted_loop(
    graph: Graph, count: int, body: Callable[[Tensor], Program], debug_context: Context = None
) -> Sequence:
    """A program that runs a body with a counter at 0, 1, and so on up to `count` - 1.

    `begin, end, step` may take the place of `count`, and mean what they do to `range`.

    Parameters
    ----------
    body
        A function from the counter, an UNSIGNED_INT of shape [1], to the program of one pass. It is called
        once, as the graph is built.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> from poplar_core import Sequence
    >>> total = box.variable([0], "unsigned int")
    >>> def add_counter(counter):
    ...     body = Sequence()
    ...     popops.add_in_place(box.graph, total, counter, body)
    ...     return body
    >>> box.prog.add(popops.counted_loop(box.graph, 5, add_counter))
    >>> box.read(total).tolist()
    [10]
    """
    return _counted_from(graph, 0, count, 1, body, debug_context)


@optional_argument(1, "count", is_a(Tensor))
def counted_for_loop(
    graph: Graph,
    initial_count: int,
    count_limit: Tensor,
    count_step: int,
    body: Program,
    debug_context: Context = None,
    *,
    count: Tensor | None = None,
) -> Sequence:
    """The program `for (count = initial_count; count != count_limit; count += count_step) body`.

    Parameters
    ----------
    count_limit
        One INT or UNSIGNED_INT, which is read before every pass.
    count
        A tensor like it, in which the body can see the count. It may also come straight after `graph`.

    Raises
    ------
    ApplicationRuntimeError
        When the program runs, if the count steps over the limit. An IPU would loop for billions of passes.
    """
    call = Call(graph, "popops.counted_for_loop", debug_context)
    limit = call.scalar("count_limit", call.tensor("count_limit", count_limit), [Type.INT, Type.UNSIGNED_INT])
    count = call.output(limit.type, []) if count is None else call.tensor("count", count, written=True)
    counter = call.scalar("count", count, [limit.type])
    step = int(call.value("count_step", count_step, Type.INT))
    goes_on = call.output(Type.BOOL, [])
    title = call.title

    def test(_: Replica, count: np.ndarray, limit: np.ndarray, goes_on: np.ndarray) -> None:
        left = int(limit) - int(count)
        if left * step < 0:
            raise ApplicationRuntimeError(
                f"{title}: the count, now {count}, moves away from its limit, {limit}"
            )
        goes_on[...] = left != 0

    def advance(_: Replica, count: np.ndarray) -> None:
        count += np.array(step).astype(count.dtype)  # An unsigned count goes down by wrapping round.

    prog = Sequence()
    condition = Sequence()
    each = Sequence(body)
    fill(graph, counter, prog, initial_count, call.name)
    call.add(condition, test, [counter, limit], [goes_on], sweep(counter, [limit], [goes_on]))
    call.add(each, advance, [], [counter], sweep(counter), updates=True)
    prog.add(RepeatWhileTrue(condition, goes_on, each, call.name))
    return prog
