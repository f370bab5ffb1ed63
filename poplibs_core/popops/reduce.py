"""Reducing a tensor along some of its dimensions."""

from collections.abc import Iterable
from collections.abc import Sequence as Many
from dataclasses import dataclass
from typing import Any

import numpy as np

from poplar_core import Graph, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Options, choice, without_effect
from poplar_core.overloads import optional_argument
from poplibs_core.popops.cast import convert
from poplibs_core.popops.operation import Operation
from poplibs_core.poputil.call import ANY, BOOLS, FLOATS, NUMBERS, Call, Steps, names_a_type
from poplibs_core.poputil.estimate import sweep
from poplibs_core.poputil.kernels import working_dtype

__all__ = [
    "UFUNCS",
    "ReduceParams",
    "SingleReduceOp",
    "operand_types",
    "reduce",
    "reduce_many",
    "reduce_with_output",
]

UFUNCS: dict[Operation, np.ufunc] = {
    Operation.ADD: np.add,
    Operation.MUL: np.multiply,
    Operation.MIN: np.minimum,
    Operation.MAX: np.maximum,
    Operation.LOGICAL_AND: np.logical_and,
    Operation.LOGICAL_OR: np.logical_or,
    Operation.SQUARE_ADD: np.add,
    Operation.LOG_ADD: np.logaddexp,
}
"""How each operation combines two partial results."""

_SUMS = (Operation.ADD, Operation.SQUARE_ADD, Operation.LOG_ADD)
_OPTIONS = without_effect(choice("half", "float"), "accumType.inVertex accumType.interTile")


@dataclass(frozen=True)
class ReduceParams:
    """What a reduction computes.

    Parameters
    ----------
    op
        How the elements are combined. Only ADD, SQUARE_ADD and LOG_ADD can be scaled or update.
    update
        Whether the result is added to what the output holds. It needs `reduce_with_output`.
    scale
        A number, or a FLOAT tensor of one element, that multiplies the result. LOG_ADD works on logarithms,
        so its scale is added.
    """

    op: Operation | str = Operation.ADD
    update: bool = False
    scale: Tensor | float | None = None


@dataclass(frozen=True)
class SingleReduceOp:
    """One of the reductions of `reduce_many`."""

    t: Tensor
    dims: Many[int]
    params: ReduceParams | Operation | str
    out_type: Any = None
    debug_name: str = ""

    def __post_init__(self) -> None:
        if self.out_type is not None and not self.debug_name and not names_a_type([self.out_type]):
            vars(self).update(out_type=None, debug_name=self.out_type)  # The overload that has no type.


def operand_types(op: Operation) -> tuple[Type, ...]:
    """The element types that an operation can combine."""
    if op in (Operation.LOGICAL_AND, Operation.LOGICAL_OR):
        return BOOLS
    return FLOATS if op is Operation.LOG_ADD else NUMBERS


def _squeezed(shape: Many[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _fold(op: Operation, values: np.ndarray, axes: tuple[int, ...], out: np.ndarray) -> None:
    """Reduce into `out`, in its type. `out` has a length of 1 on each of the reduced axes."""
    if op is Operation.LOG_ADD:
        peak = np.max(values, axes, keepdims=True, initial=-np.inf)
        peak = np.where(np.isfinite(peak), peak, 0)
        np.add.reduce(np.exp(values - peak), axes, out=out, keepdims=True)
        with np.errstate(divide="ignore"):
            np.add(np.log(out, out=out), peak, out=out)
        return
    if op is Operation.SQUARE_ADD:
        values = np.square(values, dtype=out.dtype, casting="unsafe")
    start: dict[str, Any] = {}
    if op in (Operation.MIN, Operation.MAX):
        limits = np.iinfo(out.dtype) if out.dtype.kind in "iu" else None
        lowest, greatest = (limits.min, limits.max) if limits else (-np.inf, np.inf)
        start["initial"] = greatest if op is Operation.MIN else lowest
    UFUNCS[op].reduce(values, axes, out.dtype, out, keepdims=True, **start)


def _reduce(
    call: Call, job: SingleReduceOp, out: Tensor | None, prog: Steps, options: Options = None
) -> Tensor:
    call.options(_OPTIONS, options)
    params = job.params if isinstance(job.params, ReduceParams) else ReduceParams(job.params)
    op = call.member("params.op", Operation, params.op)
    update = params.update
    t = call.tensor("t", job.t, ANY if op is Operation.ADD else operand_types(op))
    axes = call.dimensions("dims", job.dims, t.rank)
    shape = [size for d, size in enumerate(t.shape) if d not in axes]
    types = [t.type] if op in (Operation.MIN, Operation.MAX) else operand_types(op)
    if (update or params.scale is not None) and op not in _SUMS:
        raise call.error("params", f"scales or updates {op.name}; only ADD, SQUARE_ADD and LOG_ADD can")
    if out is None:
        if update:
            raise call.error("params", "asks for an update, which needs an output; use reduce_with_output")
        out = call.output(call.element_type("out_type", job.out_type or t.type, types), shape)
    elif _squeezed(call.tensor("out", out, types, written=True).shape) != _squeezed(shape):
        raise call.error("out", f"is {out}; it must have shape {shape}")
    scales = [] if params.scale is None else [call.scalar("params.scale", params.scale, [Type.FLOAT])]
    kept = out.reshape([1 if d in axes else size for d, size in enumerate(t.shape)])
    dtype = working_dtype(Type.FLOAT if t.type in FLOATS else out.type)

    def kernel(_: Replica, values: np.ndarray, *arrays: np.ndarray) -> None:
        *scale, out = arrays
        result = out if out.dtype == dtype and not update and not scale else np.empty(out.shape, dtype)
        _fold(op, values, axes, result)
        if scale:
            result = np.asarray(result + scale[0] if op is Operation.LOG_ADD else result * scale[0])
        if update:
            result = np.asarray(UFUNCS[op](out, result))
        if result is not out:
            convert(result, out)

    cost = sweep(t, scales, [kept], 12 if op is Operation.LOG_ADD else 1)
    call.add(prog, kernel, [t, *scales], [kept], cost, updates=update)
    return out


@optional_argument(2, "out_type", lambda rest: isinstance(rest[0], Type | str | type | np.dtype))
def reduce(
    graph: Graph,
    t: Tensor,
    dims: Many[int],
    params: ReduceParams | Operation | str,
    prog: Steps,
    debug_context: Context = None,
    options: Options = None,
    *,
    out_type: Any = None,
) -> Tensor:
    """Combine a tensor's elements along some of its dimensions. HALF is accumulated in float.

    Parameters
    ----------
    dims
        The dimensions to combine along.
    params
        A ReduceParams, an Operation or its name.
    prog
        A Sequence, or a list of compute sets, which gains one if it is empty.
    out_type
        By default the tensor's. It may also come straight after `t`.

    Returns
    -------
    A new tensor, without those dimensions.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> x = box.variable([[1.0, 2.0], [3.0, 4.0]])
    >>> box.read(popops.reduce(box.graph, x, [1], "max", box.prog)).tolist()
    [2.0, 4.0]
    >>> mean = popops.ReduceParams(popops.Operation.ADD, scale=1 / 4)
    >>> box.read(popops.reduce(box.graph, x, [0, 1], mean, box.prog)).tolist()
    2.5
    """
    call = Call(graph, "popops.reduce", debug_context)
    return _reduce(call, SingleReduceOp(t, dims, params, out_type), None, prog, options)


def reduce_with_output(
    graph: Graph,
    t: Tensor,
    out: Tensor,
    dims: Many[int],
    params: ReduceParams | Operation | str,
    prog: Steps,
    debug_context: Context = None,
    options: Options = None,
) -> None:
    """`reduce`, into a tensor that exists. With `ReduceParams(update=True)` it adds to that tensor."""
    call = Call(graph, "popops.reduce_with_output", debug_context)
    _reduce(call, SingleReduceOp(t, dims, params), call.tensor("out", out), prog, options)


def reduce_many(
    graph: Graph,
    reductions: Iterable[SingleReduceOp],
    outputs: list[Tensor],
    prog: Steps,
    debug_context: Context = None,
    options: Options = None,
) -> list[Tensor]:
    """Several reductions in one call.

    Parameters
    ----------
    outputs
        A tensor for each reduction, or an empty list, which is filled with new tensors.

    Returns
    -------
    The list `outputs`.
    """
    call = Call(graph, "popops.reduce_many", debug_context)
    jobs = list(reductions)
    if outputs and len(outputs) != len(jobs):
        raise call.error(
            "outputs", f"has {len(outputs)} tensors for {len(jobs)} reductions; give one each, or none"
        )
    outputs[:] = [
        _reduce(call, job, outputs[i] if outputs else None, prog, options) for i, job in enumerate(jobs)
    ]
    return outputs
