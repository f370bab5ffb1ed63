"""Expressions for `map`: `Add(_1, Sqrt(_2))`, or `_1 + Sqrt(_2)`.

Every element-wise operation has a node here, under PopLibs' name for it. `_1`, `_2`, ... are placeholders.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from poplar_core import Type
from poplibs_core.popops.arithmetic import ARITHMETIC
from poplibs_core.popops.op_types import BinaryOpType, OpType, TernaryOpType, UnaryOpType
from poplibs_core.poputil.call import PoplibsError

__all__ = [
    "NODES",
    "Apply",
    "BinaryOp",
    "BinaryOpType",
    "Cast",
    "Const",
    "ConstHalf",
    "Expr",
    "PlaceHolder",
    "TernaryOp",
    "TernaryOpType",
    "UnaryOp",
    "UnaryOpType",
    "apply",
    "as_expr",
]

NODES = {
    row.node or name.title().replace("_", "").replace("1P", "1p"): name for name, row in ARITHMETIC.items()
}
"""The operation behind each kind of node."""


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: apply(name, *operands)


def _either_side(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator, and its reflected form, for when a plain number is on the left."""
    return _operator(name), lambda right, left: apply(name, left, right)


class Expr:
    """A node of an expression. Python's operators build more. On BOOL, `&`, `|` and `~` are logical."""

    __add__, __radd__ = _either_side("add")
    __sub__, __rsub__ = _either_side("sub")
    __mul__, __rmul__ = _either_side("mul")
    __truediv__, __rtruediv__ = _either_side("div")
    __mod__, __rmod__ = _either_side("rem")
    __pow__, __rpow__ = _either_side("pow")
    __and__, __rand__ = _either_side("bitwise_and")
    __or__, __ror__ = _either_side("bitwise_or")
    __xor__, __rxor__ = _either_side("bitwise_xor")
    __lshift__, __rlshift__ = _either_side("shift_left")
    __rshift__, __rrshift__ = _either_side("shift_right")
    __lt__ = _operator("lt")
    __le__ = _operator("lteq")
    __gt__ = _operator("gt")
    __ge__ = _operator("gteq")
    __eq__ = _operator("eq")
    __ne__ = _operator("neq")
    __neg__ = _operator("neg")
    __abs__ = _operator("abs")
    __invert__ = _operator("bitwise_not")
    __array_ufunc__ = None  # So that a numpy number on the left leaves the work to us.

    def __bool__(self) -> bool:
        raise PoplibsError("an expression has no truth value until it runs; use &, |, ~ and Select")


@dataclass(frozen=True, eq=False)
class PlaceHolder(Expr):
    """Stands for one of the tensors that are given to `map`."""

    index: int
    """Counted from 1."""


@dataclass(frozen=True, eq=False)
class Const(Expr):
    """A number. With no type it takes that of the operands beside it, and must fit in it."""

    value: Any
    type: Any = None


@dataclass(frozen=True, eq=False)
class Cast(Expr):
    operand: Any
    type: Any


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    operation: str
    operands: tuple[Expr, ...]


def as_expr(value: Any) -> Expr:
    return value if isinstance(value, Expr) else Const(value)


def apply(operation: str, *operands: Any) -> Apply:
    if len(operands) != (arity := ARITHMETIC[operation].arity):
        raise PoplibsError(f"{operation} takes {arity} operand(s), not {len(operands)}")
    return Apply(operation, tuple(map(as_expr, operands)))


def ConstHalf(value: float) -> Const:
    return Const(value, Type.HALF)


def _apply_type(op: OpType, *operands: Any) -> Apply:
    return apply(op.value, *operands)


UnaryOp = BinaryOp = TernaryOp = _apply_type


def __getattr__(name: str) -> Any:
    if name in NODES:
        return partial(apply, NODES[name])
    if name.startswith("_") and name[1:].isdecimal():
        return PlaceHolder(int(name[1:]))
    raise AttributeError(f"there is no expression {name}; the nodes are Const, Cast, {', '.join(NODES)}")


def __dir__() -> list[str]:
    return [*__all__, *NODES]
