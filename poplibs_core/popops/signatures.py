"""The functions behind the named element-wise operations, for one, two and three operands.

The three factories leave their results unannotated, so that editors infer the signatures written inside.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from poplar_core import Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.options import Options
from poplar_core.overloads import alternative
from poplibs_core.popops.arithmetic import ARITHMETIC
from poplibs_core.popops.elementwise import apply_named, map
from poplibs_core.popops.expr import Cast, PlaceHolder, apply
from poplibs_core.poputil.call import names_a_type

__all__ = ["binary", "ternary", "unary", "with_result_type"]

F = TypeVar("F", bound=Callable[..., Any])
Operand = Tensor | float
"""A number takes the type of the tensor beside it."""


def _describe(operation: str, meaning: str, *forms: Callable[..., Any]) -> None:
    """Give an operation's three functions their names and docstrings."""
    row = ARITHMETIC[operation]
    types = ", ".join(str(type) for type in row.types)
    operands = f"The type of `a` is one of: {types}."
    if row.arity > 1:
        operands = (
            "Shapes broadcast as in numpy, and an operand may be a plain number.\n"
            f"The values must have the same type, which is one of: {types}."
        )
    places = {"": "as a new tensor", "_in_place": "written over `a`", "_with_output": "written to `out`"}
    for function, (suffix, place) in zip(forms, places.items(), strict=True):
        function.__name__ = function.__qualname__ = operation + suffix
        function.__module__ = "poplibs_core.popops"
        function.__doc__ = f"{meaning}, element by element, {place}.\n\n{operands}"


def unary(operation: str, meaning: str):  # type: ignore[no-untyped-def]
    def new(
        graph: Graph, a: Tensor, prog: Sequence, debug_context: Context = None, options: Options = None
    ) -> Tensor:
        return apply_named(graph, operation, "", [a], None, prog, debug_context, options)

    def in_place(
        graph: Graph, a: Tensor, prog: Sequence, debug_context: Context = None, options: Options = None
    ) -> None:
        apply_named(graph, operation, "_in_place", [a], a, prog, debug_context, options)

    def with_output(
        graph: Graph,
        a: Tensor,
        out: Tensor,
        prog: Sequence,
        debug_context: Context = None,
        options: Options = None,
    ) -> None:
        apply_named(graph, operation, "_with_output", [a], out, prog, debug_context, options)

    _describe(operation, meaning, new, in_place, with_output)
    return new, in_place, with_output


def binary(operation: str, meaning: str):  # type: ignore[no-untyped-def]
    def new(
        graph: Graph,
        a: Operand,
        b: Operand,
        prog: Sequence,
        debug_context: Context = None,
        options: Options = None,
    ) -> Tensor:
        return apply_named(graph, operation, "", [a, b], None, prog, debug_context, options)

    def in_place(
        graph: Graph,
        a: Tensor,
        b: Operand,
        prog: Sequence,
        debug_context: Context = None,
        options: Options = None,
    ) -> None:
        apply_named(graph, operation, "_in_place", [a, b], a, prog, debug_context, options)

    def with_output(
        graph: Graph,
        a: Operand,
        b: Operand,
        out: Tensor,
        prog: Sequence,
        debug_context: Context = None,
        options: Options = None,
    ) -> None:
        apply_named(graph, operation, "_with_output", [a, b], out, prog, debug_context, options)

    _describe(operation, meaning, new, in_place, with_output)
    return new, in_place, with_output


def ternary(operation: str, meaning: str):  # type: ignore[no-untyped-def]
    def new(
        graph: Graph,
        a: Operand,
        b: Operand,
        c: Operand,
        prog: Sequence,
        debug_context: Context = None,
        options: Options = None,
    ) -> Tensor:
        return apply_named(graph, operation, "", [a, b, c], None, prog, debug_context, options)

    def in_place(
        graph: Graph,
        a: Tensor,
        b: Operand,
        c: Operand,
        prog: Sequence,
        debug_context: Context = None,
        options: Options = None,
    ) -> None:
        apply_named(graph, operation, "_in_place", [a, b, c], a, prog, debug_context, options)

    def with_output(
        graph: Graph,
        a: Operand,
        b: Operand,
        c: Operand,
        out: Tensor,
        prog: Sequence,
        debug_context: Context = None,
        options: Options = None,
    ) -> None:
        apply_named(graph, operation, "_with_output", [a, b, c], out, prog, debug_context, options)

    _describe(operation, meaning, new, in_place, with_output)
    return new, in_place, with_output


def with_result_type(function: F) -> F:
    """Add the overload of a conversion to or from a variance that has the result's type after `prog`."""
    operation = function.__name__

    def converting(
        graph: Graph,
        a: Tensor,
        epsilon: Operand,
        prog: Sequence,
        dst_type: Any,
        debug_context: Context = None,
    ) -> Tensor:
        is_tensor = isinstance(epsilon, Tensor)
        wide = [Cast(PlaceHolder(1), Type.FLOAT), Cast(PlaceHolder(2), Type.FLOAT) if is_tensor else epsilon]
        tensors: list[Any] = [a, epsilon] if is_tensor else [a]
        return map(graph, Cast(apply(operation, *wide), dst_type), tensors, prog, debug_context)

    return alternative(4, names_a_type, converting)(function)
