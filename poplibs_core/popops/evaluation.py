"""Checking the types of expressions, and turning them into a straight list of numpy calls."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from poplar_core import Tensor, Type
from poplar_core.engine.replica import Replica
from poplar_core.numbers import widen
from poplibs_core.popops.arithmetic import ARITHMETIC
from poplibs_core.popops.cast import convert
from poplibs_core.popops.expr import Apply, Cast, Const, Expr, PlaceHolder, as_expr
from poplibs_core.poputil.call import ANY, Call, PoplibsTypeError
from poplibs_core.poputil.kernels import NARROW, working_dtype

__all__ = ["Evaluation"]

_ON_BOOL = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "neq",
    "bitwise_not": "logical_not",
}


class _Value(NamedTuple):
    register: int
    type: Type
    shape: tuple[int, ...]


class _Node(NamedTuple):
    kernel: Callable[..., Any]
    operands: tuple[_Value, ...]
    result: _Value


class _Instruction(NamedTuple):
    """A node as it is run, with its storage decided."""

    kernel: Callable[..., Any]
    sources: list[int]
    freed: list[int]
    """The sources that no later instruction reads."""
    destination: int
    storage: int | None
    """The register whose array takes the result, or None if a new array does."""
    shape: tuple[int, ...]
    dtype: np.dtype
    rounded_to: np.dtype | None


class Evaluation:
    """Expressions, checked and compiled into one kernel.

    The kernel keeps its arrays in numbered registers. The inputs come first, then the outputs, and then
    the constants and intermediate values, which are called the inner registers.
    """

    def __init__(self, call: Call, expressions: Sequence[Any], inputs: Sequence[Tensor]) -> None:
        self._call = call
        self._inputs = inputs
        self._first_inner = len(inputs) + len(expressions)
        self._inner: list[np.ndarray | None] = []
        """A constant's value, or None for an intermediate one."""
        self._nodes: list[_Node] = []
        # By identity, so that a shared subexpression is worked out once. Each entry keeps its key alive.
        self._types: dict[int, tuple[Expr, Type | None]] = {}
        self._values: dict[tuple[int, Type | None], tuple[Expr, _Value]] = {}
        self.cycles = 0
        self.types = [
            self._compute(as_expr(e), None, len(inputs) + i).type for i, e in enumerate(expressions)
        ]

    def _own_type(self, e: Expr) -> Type | None:
        """None for untyped constants, and for what is made of them alone."""
        if id(e) not in self._types:
            if isinstance(e, PlaceHolder):
                if e.index not in range(1, len(self._inputs) + 1):
                    raise self._call.error("expr", f"uses _{e.index}, but has {len(self._inputs)} tensor(s)")
                type: Type | None = self._inputs[e.index - 1].type
            elif isinstance(e, Apply):
                type = Type.BOOL if ARITHMETIC[e.operation].predicate else self._operand_type(e)
            else:
                assert isinstance(e, Const | Cast)
                type = None if e.type is None else self._call.element_type("a type in expr", e.type, ANY)
            self._types[id(e)] = e, type
        return self._types[id(e)][1]

    def _operand_type(self, e: Apply) -> Type | None:
        operands = e.operands[:2] if e.operation == "select" else e.operands
        types = list(dict.fromkeys(filter(None, map(self._own_type, operands))))
        if len(types) > 1:
            problem = f"are {' and '.join(map(str, types))}; cast them to one type"
            raise self._call.error(f"the operands of {e.operation}", problem, PoplibsTypeError)
        return types[0] if types else None

    def _register(self, content: np.ndarray | None = None) -> int:
        self._inner.append(content)
        return self._first_inner + len(self._inner) - 1

    def _value(self, e: Expr, hint: Type | None) -> _Value:
        type = self._own_type(e) or hint
        if isinstance(e, PlaceHolder):
            tensor = self._inputs[e.index - 1]
            return _Value(e.index - 1, tensor.type, tensor.shape)
        if isinstance(e, Const):
            if not isinstance(e.value, int | float | np.generic):
                raise self._call.error(
                    "expr", f"holds {e.value!r}; constants are numbers, and tensors _1, _2, ..."
                )
            type = type or _default_type([e])
            return _Value(self._register(widen(self._call.value("a constant", e.value, type))), type, ())
        if (id(e), type) not in self._values:
            self._values[id(e), type] = e, self._compute(e, type, self._register())
        return self._values[id(e), type][1]

    def _compute(self, e: Expr, hint: Type | None, register: int) -> _Value:
        if isinstance(e, Apply):
            predicate = ARITHMETIC[e.operation].predicate
            type = self._operand_type(e) or (None if predicate else hint) or _default_type(e.operands)
            row = ARITHMETIC[_ON_BOOL.get(e.operation, e.operation) if type is Type.BOOL else e.operation]
            self._call.element_type(f"an operand of {e.operation}", type, row.types)
            hints = [type, type, Type.BOOL] if e.operation == "select" else [type] * row.arity
            operands = tuple(map(self._value, e.operands, hints))
            if e.operation == "select":
                self._call.element_type("the condition of select", operands[2].type, [Type.BOOL])
            kernel = row.kernel
            type = Type.BOOL if predicate else type
            cycles = row.cycles
        else:
            operands = (self._value(as_expr(e.operand) if isinstance(e, Cast) else e, None),)
            kernel = convert
            type = self._own_type(e) or operands[0].type
            cycles = 1
            self._call.element_type("the result of expr", type, ANY)
        result = _Value(register, type, np.broadcast_shapes(*(operand.shape for operand in operands)))
        self._nodes.append(_Node(kernel, operands, result))
        self.cycles += cycles
        return result

    @property
    def num_nodes(self) -> int:
        return len(self._nodes)

    def _is_intermediate(self, register: int) -> bool:
        return register >= self._first_inner and self._inner[register - self._first_inner] is None

    def _instructions(self) -> Iterator[_Instruction]:
        """An intermediate value is written over one that is no longer needed, where there is one."""
        last_use = {value.register: i for i, node in enumerate(self._nodes) for value in node.operands}
        for i, (kernel, operands, result) in enumerate(self._nodes):
            dtype = working_dtype(result.type)
            dead = [v for v in operands if self._is_intermediate(v.register) and last_use[v.register] == i]
            spare = (v.register for v in dead if (v.shape, working_dtype(v.type)) == (result.shape, dtype))
            is_output = result.register < self._first_inner
            yield _Instruction(
                kernel,
                sources=[value.register for value in operands],
                freed=[value.register for value in dead],
                destination=result.register,
                storage=result.register if is_output else next(spare, None),
                shape=result.shape,
                dtype=dtype,
                rounded_to=result.type.dtype if result.type in NARROW and not is_output else None,
            )

    @cached_property
    def kernel(self) -> Callable[..., None]:
        instructions = list(self._instructions())
        inner = self._inner  # The kernel is sent to the replicas, so it must not refer to `self`.

        def run(replica: Replica, *arrays: np.ndarray) -> None:
            registers: list[Any] = [*arrays, *inner]
            for kernel, sources, freed, destination, storage, shape, dtype, rounded_to in instructions:
                out = np.empty(shape, dtype) if storage is None else registers[storage]
                kernel(*[registers[source] for source in sources], out=out)
                if rounded_to is not None:  # As if it were stored, so that fusing changes no result.
                    replica.round_in_place(out, rounded_to)
                for source in freed:
                    registers[source] = None
                registers[destination] = out

        return run


def _default_type(expressions: Sequence[Expr]) -> Type:
    """For constants with no tensor beside them: BOOL, INT or FLOAT, as Python spelt them."""
    types = set()
    for e in expressions:
        if isinstance(e, Apply) and not ARITHMETIC[e.operation].predicate:
            types.add(_default_type(e.operands))
        elif isinstance(e, Const) and not isinstance(e.value, bool | np.bool_):
            types.add(Type.INT if isinstance(e.value, int | np.integer) else Type.FLOAT)
    return next((type for type in (Type.FLOAT, Type.INT) if type in types), Type.BOOL)
