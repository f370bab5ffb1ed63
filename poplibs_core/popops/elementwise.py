"""`map`, and the named element-wise operations, each of which is a map of one node."""

from collections.abc import Callable, Hashable
from collections.abc import Sequence as Many
from functools import partial
from typing import Any, TypeVar

import numpy as np

from poplar_core import Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.options import Option, Options, boolean, without_effect
from poplar_core.overloads import alternative, is_a
from poplibs_core.popops.arithmetic import ARITHMETIC
from poplibs_core.popops.evaluation import Evaluation
from poplibs_core.popops.expr import PlaceHolder, apply
from poplibs_core.popops.op_types import OpType
from poplibs_core.poputil.call import MOVABLE, Call
from poplibs_core.poputil.estimate import sweep

__all__ = ["apply_named", "map", "map_in_place", "map_with_output"]

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = {
    "enableGenerateCodelet": Option(boolean, True),
    **without_effect(
        boolean, "enableExpressionOptimizations enableVectorBroadcastOptimisations forceGenerateCodelet"
    ),
}


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _map(
    call: Call,
    expressions: list[Any],
    inputs: dict[str, Tensor],
    outputs: dict[str, Tensor] | None,
    prog: Sequence,
    options: Options,
    key: Hashable = None,
) -> list[Tensor]:
    """Add the step that evaluates the expressions, and give the tensors that it fills.

    `inputs` and `outputs` are keyed by the names that errors call them by. With no `outputs`, new tensors are
    made. Calls that give the same `key`, and operands of the same types and shapes, share one kernel.
    """
    fused = call.options(_OPTIONS, options)["enableGenerateCodelet"]
    tensors = [call.tensor(name, tensor, MOVABLE) for name, tensor in inputs.items()]
    if not expressions:
        raise call.error("expr", "is an empty list; give at least one expression")
    try:
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        shapes = " and ".join(str(tensor) for tensor in tensors)
        raise call.error(" and ".join(inputs), f"are {shapes}, which do not broadcast together") from None
    evaluate = partial(Evaluation, call, expressions, tensors)
    operands = [(tensor.type, tensor.shape) for tensor in tensors]
    try:
        evaluation = call.graph.cached(("map", key, *operands), evaluate) if key else evaluate()
    except RecursionError:
        raise call.error("expr", "is nested too deeply; split it into maps some 200 nodes deep") from None
    if outputs is None:
        results = [call.output(type, shape, tensors) for type in evaluation.types]
    else:
        if len(outputs) != len(expressions):
            raise call.error(
                "expr", f"has {len(expressions)} expressions for {len(outputs)} output tensor(s)"
            )
        results = []
        for (name, tensor), type in zip(outputs.items(), evaluation.types, strict=True):
            results.append(call.tensor(name, tensor, [type], written=True))
            for argument, operand in inputs.items():
                call.broadcastable(argument, operand, tensor.shape)
            if any(tensor.intersects_with(earlier) for earlier in results[:-1]):
                raise call.error(name, f"is {tensor}, which overlaps another output")
    # Without fusion, every node but the last stores its result and loads it again.
    cycles = evaluation.cycles + (0 if fused else 2 * (evaluation.num_nodes - len(results)))
    cost = sweep(results[0], tensors, results, cycles)
    call.add(prog, evaluation.kernel, tensors, results, cost, elementwise=len(results) == 1)
    return results


def _numbered(argument: str, tensors: Any) -> dict[str, Tensor]:
    return {f"{argument}[{i}]": tensor for i, tensor in enumerate(_listed(tensors))}


def _takes_op_type(function: F) -> F:
    """The overload that takes a UnaryOpType or its like, and then each operand as an argument of its own."""

    def overload(graph: Graph, op: OpType, *rest: Any, **keywords: Any) -> Any:
        arity = ARITHMETIC[op.value].arity
        node = apply(op.value, *(PlaceHolder(i + 1) for i in range(arity)))
        return function(graph, node, rest[:arity], *rest[arity:], **keywords)

    return alternative(1, is_a(OpType), overload)(function)


@_takes_op_type
def map(
    graph: Graph,
    expr: Any,
    tensors: Many[Tensor],
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> Any:
    """Evaluate an expression at every element of tensors that broadcast together.

    A UnaryOpType, BinaryOpType or TernaryOpType may take the expression's place. Each operand then follows
    as an argument of its own.

    Parameters
    ----------
    expr
        Made of `popops.expr`'s nodes, such as `Sqrt(_1) + _2`; or a list of expressions.
    tensors
        What `_1`, `_2` and so on stand for.

    Returns
    -------
    A new tensor, or a list of them for a list of expressions.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> from poplibs_core.popops.expr import Sqrt, _1, _2
    >>> x, y = box.variable([1.0, 4.0]), box.variable([[10.0], [20.0]])
    >>> box.read(popops.map(box.graph, Sqrt(_1) + _2, [x, y], box.prog)).tolist()
    [[11.0, 12.0], [21.0, 22.0]]
    """
    call = Call(graph, "popops.map", debug_context)
    results = _map(call, _listed(expr), _numbered("tensors", tensors), None, prog, options)
    return results if isinstance(expr, list | tuple) else results[0]


@_takes_op_type
def map_in_place(
    graph: Graph,
    expr: Any,
    tensors: Many[Tensor],
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> None:
    """`map`, with the result written over the first tensor.

    With a list of expressions, result i is written over tensor i. All are computed from the old values.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> from poplibs_core.popops.expr import _1, _2
    >>> weights, gradient = box.variable([1.0, 2.0]), box.variable([4.0, -4.0])
    >>> popops.map_in_place(box.graph, _1 - 0.25 * _2, [weights, gradient], box.prog)
    >>> box.read(weights).tolist()
    [0.0, 3.0]
    """
    expressions = _listed(expr)
    inputs = _numbered("tensors", tensors)
    outputs = dict(list(inputs.items())[: len(expressions)])
    _map(Call(graph, "popops.map_in_place", debug_context), expressions, inputs, outputs, prog, options)


@_takes_op_type
def map_with_output(
    graph: Graph,
    expr: Any,
    tensors: Many[Tensor],
    out: Tensor | Many[Tensor],
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
) -> None:
    """`map`, with the result written to `out`. A list of expressions needs a list of outputs."""
    call = Call(graph, "popops.map_with_output", debug_context)
    _map(call, _listed(expr), _numbered("tensors", tensors), _numbered("out", out), prog, options)


def apply_named(
    graph: Graph,
    operation: str,
    form: str,
    operands: Many[Any],
    out: Tensor | None,
    prog: Sequence,
    debug_context: Context,
    options: Options,
) -> Tensor:
    """A map of one node. `form` is "", "_in_place" or "_with_output"."""
    call = Call(graph, f"popops.{operation}{form}", debug_context)
    named = dict(zip("abc", operands, strict=False))
    inputs = {name: x for name, x in named.items() if not isinstance(x, int | float | np.generic)}
    places = {name: PlaceHolder(i) for i, name in enumerate(inputs, 1)}
    node = apply(operation, *(named | places).values())
    outputs: Any = {"a" if form == "_in_place" else "out": out} if form else None
    key = operation, *[None if name in inputs else repr(x) for name, x in named.items()]
    return _map(call, [node], inputs, outputs, prog, options, key)[0]
