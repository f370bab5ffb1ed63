"""The reduction operators and the types that each takes."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING

import numpy as np

from gclsim_core.errors import InputError
from gclsim_core.names import find_named
from poplar_core.errors import InvalidOption
from poplar_core.numbers import is_narrow

if TYPE_CHECKING:
    from poplibs_core.popops import Operation

__all__ = [
    "NCCL_NAMES",
    "CollectiveOperator",
    "check_operand",
    "family_of",
    "operator_named",
    "to_popops_operation",
]


class CollectiveOperator(enum.Enum):
    """How a reduction combines the ranks' values."""

    ADD = enum.auto()
    MEAN = enum.auto()
    MUL = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    LOGICAL_AND = enum.auto()
    LOGICAL_OR = enum.auto()
    SQUARE_ADD = enum.auto()
    LOCAL = enum.auto()


NCCL_NAMES = {CollectiveOperator.ADD: "sum", CollectiveOperator.MUL: "prod", CollectiveOperator.MEAN: "avg"}
"""What NCCL calls them, where it differs."""
_BY_NAME = {op.name.lower(): op for op in CollectiveOperator} | {name: op for op, name in NCCL_NAMES.items()}

_NUMBERS = ("integer", "float")
_TAKES = {
    CollectiveOperator.ADD: _NUMBERS,
    CollectiveOperator.MEAN: ("float",),
    CollectiveOperator.MUL: _NUMBERS,
    CollectiveOperator.MIN: _NUMBERS,
    CollectiveOperator.MAX: _NUMBERS,
    CollectiveOperator.LOGICAL_AND: ("bool",),
    CollectiveOperator.LOGICAL_OR: ("bool",),
    CollectiveOperator.SQUARE_ADD: _NUMBERS,
    CollectiveOperator.LOCAL: (*_NUMBERS, "bool", "FP8"),
}


def operator_named(op: CollectiveOperator | str) -> CollectiveOperator:
    """By GCL's name or NCCL's, in any letter case. `popops.Operation.ADD` and its like go by their names."""
    if isinstance(op, CollectiveOperator):
        return op
    return find_named(op.name if isinstance(op, enum.Enum) else op, _BY_NAME, "operator", InvalidOption)


def family_of(dtype: np.dtype) -> str:
    if is_narrow(dtype):
        return "FP8" if dtype.itemsize == 1 else "float"
    family = {"i": "integer", "u": "integer", "f": "float", "b": "bool"}.get(dtype.kind)
    if family is None or dtype.itemsize > 8:
        raise InputError(f"collectives take bool, integer and float types up to 64 bits, not {dtype}")
    return family


def check_operand(op: CollectiveOperator, dtype: np.dtype) -> None:
    family = family_of(dtype)
    if family not in _TAKES[op]:
        others = ", ".join(other.name for other, families in _TAKES.items() if family in families)
        hint = "; to reduce in FP8, give a wider tensor an FP8 wire format" if family == "FP8" else ""
        raise InputError(
            f"{op.name} takes {' and '.join(_TAKES[op])} types, not {dtype}; "
            f"operators that take {dtype}: {others}{hint}"
        )


def to_popops_operation(op: CollectiveOperator | str) -> Operation:
    """The operation that reduces in the same way within a replica."""
    from poplibs_core.popops import Operation

    name = operator_named(op).name
    if name not in Operation.__members__:
        shared = ", ".join(each.name for each in CollectiveOperator if each.name in Operation.__members__)
        raise InputError(f"popops has no operation like {name}; operators that convert: {shared}")
    return Operation[name]
