"""Matrix products. Each is planned as a convolution with no field."""

import functools
from collections.abc import Sequence as Many
from typing import Any, Protocol, TextIO

import numpy as np

from poplar_core import Copy, Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.options import Options
from poplar_core.overloads import optional_argument
from poplibs_core.poplin.conv_params import ConvParams
from poplibs_core.poplin.planner import Plan
from poplibs_core.poplin.product_call import OPERAND_TYPES, RESULT_TYPES, PlanningCache, ProductCall
from poplibs_core.poplin.products import HalfPartials, multiply
from poplibs_core.poputil.call import names_a_type

__all__ = [
    "create_mat_mul_grouped_input_lhs",
    "create_mat_mul_grouped_input_rhs",
    "create_mat_mul_grouped_output",
    "create_mat_mul_input_lhs",
    "create_mat_mul_input_rhs",
    "create_mat_mul_output",
    "mat_mul",
    "mat_mul_acc",
    "mat_mul_grouped",
    "mat_mul_grouped_acc",
    "mat_mul_grouped_report_plan",
    "mat_mul_grouped_with_output",
    "mat_mul_report_plan",
    "mat_mul_with_output",
    "pre_arrange_mat_mul_grouped_input_rhs",
    "pre_arrange_mat_mul_input_rhs",
    "transpose_grouped_matrix",
]

_takes_output_type = optional_argument(4, "output_type", names_a_type)


@functools.lru_cache(maxsize=1024)
def _params(
    input_type: Type, output_type: Type | None, m: int, k: int, n: int, groups: int = 1
) -> ConvParams:
    return ConvParams(input_type, m, (), (), k, n, groups, output_type=output_type)


def _sizes(call: ProductCall, a: Many[int], b: Many[int]) -> tuple[int, ...]:
    """m, k and n, and then the number of groups if the shapes have one."""
    a, b = call.whole_numbers("a_shape", a), call.whole_numbers("b_shape", b)
    if len(a) not in (2, 3) or len(a) != len(b) or a[:-2] != b[:-2] or a[-1] != b[-2]:
        form = "[groups, m, k] by [groups, k, n]" if len(a) == 3 else "[m, k] by [k, n]"
        raise call.error("a and b", f"have shapes {list(a)} and {list(b)}; a matmul multiplies {form}")
    return *a[-2:], b[-1], *a[:-2]


def _product(a: np.ndarray, b: np.ndarray, out: np.ndarray, partials: HalfPartials | None) -> None:
    multiply(a, b, partials, out)


def _multiply(
    call: ProductCall,
    a: Tensor,
    b: Tensor,
    prog: Sequence,
    options: Options,
    *,
    rank: int | None = None,
    output_type: Any = None,
    out: Tensor | None = None,
    scale: Tensor | None = None,
) -> Tensor:
    call.tensor("a", a, OPERAND_TYPES, rank=rank)
    call.same_type("b", call.tensor("b", b, OPERAND_TYPES, rank=rank), "a", a.type)
    sizes = _sizes(call, a.shape, b.shape)
    shape = (*a.shape[:-1], *b.shape[-1:])
    if out is not None:
        output_type = call.tensor("out", out, RESULT_TYPES, shape=shape, written=True).type
    elif output_type is not None:
        output_type = call.element_type("output_type", output_type, RESULT_TYPES)
    params = _params(a.type, output_type, *sizes)
    plan = call.plan(params, options)
    out = call.output(params.output_type, shape) if out is None else out
    call.add_product(prog, plan, _product, a, b, out, scale)
    return out


@_takes_output_type
def mat_mul(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
    *,
    output_type: Any = None,
) -> Tensor:
    """The product of two matrices.

    Parameters
    ----------
    a, b
        [m, k] and [k, n], both FLOAT, both HALF or both QUARTER.
    options
        The planner's, such as availableMemoryProportion and partialsType.
    output_type
        By default a's type, or HALF for QUARTER. It may also come straight after `prog`.

    Returns
    -------
    A new tensor, [m, n].

    Raises
    ------
    PoplibsError
        If the shapes or the types do not match.

    Examples
    --------
    >>> from poplibs_core import Sandbox, poplin
    >>> box = Sandbox()
    >>> a, b = box.variable([[1, 2], [3, 4]], "half"), box.variable([[10], [1]], "half")
    >>> box.read(poplin.mat_mul(box.graph, a, b, box.prog, output_type="float"))
    array([[12.],
           [34.]], dtype=float32)
    """
    call = ProductCall(graph, "poplin.mat_mul", debug_context)
    return _multiply(call, a, b, prog, options, rank=2, output_type=output_type)


@_takes_output_type
def mat_mul_grouped(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
    *,
    output_type: Any = None,
) -> Tensor:
    """`mat_mul` of many pairs: [groups, m, k] times [groups, k, n] gives [groups, m, n]."""
    call = ProductCall(graph, "poplin.mat_mul_grouped", debug_context)
    return _multiply(call, a, b, prog, options, rank=3, output_type=output_type)


def mat_mul_with_output(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    out: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> None:
    """`mat_mul` or `mat_mul_grouped`, into a tensor that exists: out = a @ b."""
    call = ProductCall(graph, "poplin.mat_mul_with_output", debug_context)
    _multiply(call, a, b, prog, options, out=call.tensor("out", out))


def mat_mul_acc(
    graph: Graph,
    out: Tensor,
    scale: float | Tensor,
    a: Tensor,
    b: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
) -> None:
    """Add a product to a tensor: out += scale * (a @ b).

    Parameters
    ----------
    scale
        A number, or a tensor of one element.
    a, b
        As for `mat_mul` or `mat_mul_grouped`.
    """
    call = ProductCall(graph, "poplin.mat_mul_acc", debug_context)
    factor = call.scalar("scale", scale, RESULT_TYPES)
    _multiply(call, a, b, prog, options, out=call.tensor("out", out), scale=factor)


@optional_argument(0, "out", lambda rest: hasattr(rest[0], "write"))
def mat_mul_report_plan(
    graph: Graph,
    input_type: Any,
    output_type: Any,
    a_shape: Many[int],
    b_shape: Many[int],
    options: Options = None,
    cache: PlanningCache | None = None,
    *,
    out: TextIO | None = None,
) -> Plan:
    """How a product of these shapes, grouped or not, would be shared among the tiles.

    Parameters
    ----------
    out
        A stream to print the plan to. It may also come first.

    Returns
    -------
    The Plan, with its estimated `cycles` and the temporary `memory` on its fullest tile.

    Examples
    --------
    >>> from poplibs_core import Sandbox, poplin
    >>> box = Sandbox()
    >>> print(poplin.mat_mul_report_plan(box.graph, "half", "half", [512, 512], [512, 512]))
    Plan: AMP on ... tiles, half inputs, float partials
    ...
    """
    call = ProductCall(graph, "poplin.mat_mul_report_plan")
    given = call.element_type("input_type", input_type, OPERAND_TYPES)
    output = call.element_type("output_type", output_type, RESULT_TYPES)
    plan = call.plan(_params(given, output, *_sizes(call, a_shape, b_shape)), options)
    if out is not None:
        print(plan, file=out)
    return plan


class _Creator(Protocol):
    def __call__(
        self,
        graph: Graph,
        input_type: Any,
        a_shape: Many[int],
        b_shape: Many[int],
        debug_context: Context = None,
        options: Options = None,
        cache: PlanningCache | None = None,
        *,
        output_type: Any = None,
        metadata: Any = None,
    ) -> Tensor: ...


def _creator(role: str) -> _Creator:
    @optional_argument(2, "output_type", names_a_type)
    def create(
        graph: Graph,
        input_type: Any,
        a_shape: Many[int],
        b_shape: Many[int],
        debug_context: Context = None,
        options: Options = None,
        cache: PlanningCache | None = None,
        *,
        output_type: Any = None,
        metadata: Any = None,
    ) -> Tensor:
        """A variable for an operand or the result of a product, grouped or not. It is spread evenly.

        Parameters
        ----------
        a_shape, b_shape
            Of both operands, whichever tensor is being made.
        output_type
            The product's. It may also come straight after `input_type`.
        metadata
            For a QUARTER operand, its FP8 format and scale.
        """
        call = ProductCall(graph, f"poplin.create_mat_mul_{role}", debug_context)
        kind = call.element_type("input_type", input_type, OPERAND_TYPES)
        output = None if output_type is None else call.element_type("output_type", output_type, RESULT_TYPES)
        params = _params(kind, output, *_sizes(call, a_shape, b_shape))
        call.plan(params, options)
        if role == "output":
            return call.output(params.output_type, [*a_shape[:-1], b_shape[-1]])
        return call.output(kind, a_shape if role == "input_lhs" else b_shape, metadata=metadata)

    create.__name__ = create.__qualname__ = f"create_mat_mul_{role}"
    return create


create_mat_mul_input_lhs = _creator("input_lhs")
create_mat_mul_input_rhs = _creator("input_rhs")
create_mat_mul_output = _creator("output")


@_takes_output_type
def pre_arrange_mat_mul_input_rhs(
    graph: Graph,
    a_shape: Many[int],
    b: Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    cache: PlanningCache | None = None,
    *,
    output_type: Any = None,
) -> Tensor:
    """A copy of `b` on the tiles that `create_mat_mul_input_rhs` would choose."""
    arranged = create_mat_mul_input_rhs(
        graph, b.type, a_shape, b.shape, debug_context, options, output_type=output_type
    )
    prog.add(Copy(b, arranged, debug_context))
    return arranged


def transpose_grouped_matrix(a: Tensor) -> Tensor:
    """A view of [groups, m, n] as [groups, n, m]."""
    return a.dim_shuffle([0, 2, 1])


# PopLibs has separate calls for grouped operands. Here the same ones take both.
create_mat_mul_grouped_input_lhs = create_mat_mul_input_lhs
create_mat_mul_grouped_input_rhs = create_mat_mul_input_rhs
create_mat_mul_grouped_output = create_mat_mul_output
mat_mul_grouped_acc = mat_mul_acc
mat_mul_grouped_report_plan = mat_mul_report_plan
mat_mul_grouped_with_output = mat_mul_with_output
pre_arrange_mat_mul_grouped_input_rhs = pre_arrange_mat_mul_input_rhs
