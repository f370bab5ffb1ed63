"""The element-wise operations, with C's semantics. Each is one row of `ARITHMETIC`.

A kernel is called as `kernel(*operands, out=out)`, like a numpy ufunc, and `out` may be one of the operands.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from poplar_core import Type
from poplibs_core.popops.cast import convert
from poplibs_core.poputil.call import ANY, BOOLS, FLOATS, INTEGERS, NUMBERS

__all__ = ["ARITHMETIC", "ElementwiseOp", "special"]

ArrayFunction = Callable[..., Any]

SIGNED = (*FLOATS, Type.CHAR, Type.SIGNED_CHAR, Type.SHORT, Type.INT, Type.LONGLONG)


@dataclass(frozen=True)
class ElementwiseOp:
    arity: int
    types: tuple[Type, ...]
    kernel: ArrayFunction
    cycles: int = 1
    """Per vector of operands: an estimate."""
    predicate: bool = False
    """Whether the result is BOOL, whatever the operands are."""
    node: str = ""
    """Its name in an expression, where PopLibs' is not its own name in CamelCase."""


def special(name: str) -> ArrayFunction:
    """A function of scipy.special, which is slow to import and so waits until it is called."""

    def kernel(*operands: np.ndarray, **keywords: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*operands, **keywords)

    return kernel


def _unsigned(x: np.ndarray) -> np.ndarray:
    return x.view(f"u{x.itemsize}")


def _signed(x: np.ndarray) -> np.ndarray:
    return x.view(f"i{x.itemsize}")


def _shift_right(view: Callable[[np.ndarray], np.ndarray]) -> ArrayFunction:
    return lambda a, b, out: np.right_shift(view(a), view(b), out=view(out))


def _divide(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    if out.dtype.kind == "f":
        np.divide(a, b, out=out)
    else:  # Without its remainder a divides exactly, so flooring and truncating agree.
        np.floor_divide(a - np.fmod(a, b), b, out=out)


def _through_double(function: np.ufunc) -> ArrayFunction:
    """C's pow and sqrt take integers as doubles, and the result is truncated."""

    def kernel(*operands: np.ndarray, out: np.ndarray) -> None:
        if out.dtype.kind == "f":
            function(*operands, out=out)
        else:
            convert(np.asarray(function(*operands, dtype=np.float64)), out)

    return kernel


def _round(x: np.ndarray, out: np.ndarray) -> None:
    # Adding a whole half would carry the largest value below a half up to 1.
    almost_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    np.trunc(x + np.copysign(almost_half, x), out=out)


def _signum(x: np.ndarray, out: np.ndarray) -> None:
    np.subtract(x > 0, x < 0, out=out, dtype=out.dtype)


def _leading_zeros(x: np.ndarray, out: np.ndarray) -> None:
    bits = _unsigned(x).copy()
    width = 8 * x.itemsize
    for power in range(width.bit_length() - 1):
        bits |= bits >> (1 << power)
    np.subtract(width, np.bitwise_count(bits), out=out, casting="unsafe")


def _sigmoid(x: np.ndarray, out: np.ndarray) -> None:
    with np.errstate(over="ignore"):  # Infinity on the way gives the right 0, so it must not trap.
        np.exp(np.negative(x, out=out), out=out)
    out += 1
    np.reciprocal(out, out=out)


def _gelu_erf(x: np.ndarray, out: np.ndarray) -> None:
    np.multiply(x, special("ndtr")(x), out=out)


def _variance_to_inv_std_dev(variance: np.ndarray, eps: np.ndarray, out: np.ndarray) -> None:
    np.reciprocal(np.sqrt(np.add(variance, eps, out=out), out=out), out=out)


def _select(a: np.ndarray, b: np.ndarray, condition: np.ndarray, out: np.ndarray) -> None:
    out[...] = np.where(condition, a, b)


ARITHMETIC: dict[str, ElementwiseOp] = {
    "abs": ElementwiseOp(1, NUMBERS, np.absolute),
    "asin": ElementwiseOp(1, FLOATS, np.arcsin, 100),
    "bitwise_not": ElementwiseOp(1, INTEGERS, np.invert),
    "cbrt": ElementwiseOp(1, FLOATS, np.cbrt, 20),
    "ceil": ElementwiseOp(1, FLOATS, np.ceil, 2),
    "cos": ElementwiseOp(1, FLOATS, np.cos, 100),
    "count_leading_zeros": ElementwiseOp(1, INTEGERS, _leading_zeros, 2),
    "erf": ElementwiseOp(1, FLOATS, special("erf"), 30),
    "exp": ElementwiseOp(1, FLOATS, np.exp, 6),
    "exp2": ElementwiseOp(1, FLOATS, np.exp2, 6),
    "expm1": ElementwiseOp(1, FLOATS, np.expm1, 10),
    "floor": ElementwiseOp(1, FLOATS, np.floor, 2),
    "gelu_erf": ElementwiseOp(1, FLOATS, _gelu_erf, 35),
    "inv": ElementwiseOp(1, FLOATS, np.reciprocal, 6),
    "is_finite": ElementwiseOp(1, FLOATS, np.isfinite, 3, predicate=True),
    "is_inf": ElementwiseOp(1, FLOATS, np.isinf, 3, predicate=True),
    "is_nan": ElementwiseOp(1, FLOATS, np.isnan, 2, predicate=True, node="IsNaN"),
    "log": ElementwiseOp(1, FLOATS, np.log, 12),
    "log1p": ElementwiseOp(1, FLOATS, np.log1p, 16),
    "logical_not": ElementwiseOp(1, BOOLS, np.logical_not, node="Not"),
    "nearby_int": ElementwiseOp(1, FLOATS, np.rint, 2),
    "neg": ElementwiseOp(1, SIGNED, np.negative),
    "popcount": ElementwiseOp(
        1, INTEGERS, lambda x, out: np.copyto(out, np.bitwise_count(_unsigned(x)), "unsafe")
    ),
    "relu": ElementwiseOp(1, SIGNED, lambda x, out: np.maximum(x, 0, out=out)),
    "round": ElementwiseOp(1, FLOATS, _round, 2),
    "rsqrt": ElementwiseOp(1, FLOATS, lambda x, out: np.reciprocal(np.sqrt(x, out=out), out=out), 8),
    "sigmoid": ElementwiseOp(1, FLOATS, _sigmoid, 10),
    "signum": ElementwiseOp(1, NUMBERS, _signum, 3),
    "sin": ElementwiseOp(1, FLOATS, np.sin, 100),
    "sqrt": ElementwiseOp(1, (*FLOATS, Type.INT), _through_double(np.sqrt), 10),
    "square": ElementwiseOp(1, NUMBERS, np.square),
    "tan": ElementwiseOp(1, FLOATS, np.tan, 100),
    "tanh": ElementwiseOp(1, FLOATS, np.tanh, 10),
    "trunc": ElementwiseOp(1, FLOATS, np.trunc, 2),
    "add": ElementwiseOp(2, NUMBERS, np.add),
    "sub": ElementwiseOp(2, NUMBERS, np.subtract),
    "mul": ElementwiseOp(2, NUMBERS, np.multiply),
    "div": ElementwiseOp(2, NUMBERS, _divide, 6, node="Divide"),
    "rem": ElementwiseOp(2, NUMBERS, np.fmod, 40),
    "pow": ElementwiseOp(2, (*FLOATS, Type.INT), _through_double(np.power), 100),
    "atan2": ElementwiseOp(2, FLOATS, np.arctan2, 120),
    "min": ElementwiseOp(2, NUMBERS, np.fmin),
    "max": ElementwiseOp(2, NUMBERS, np.fmax),
    "eq": ElementwiseOp(2, ANY, np.equal, 2, predicate=True, node="Equal"),
    "neq": ElementwiseOp(2, ANY, np.not_equal, 2, predicate=True, node="NotEqual"),
    "lt": ElementwiseOp(2, ANY, np.less, 2, predicate=True),
    "lteq": ElementwiseOp(2, ANY, np.less_equal, 2, predicate=True, node="Lte"),
    "gt": ElementwiseOp(2, ANY, np.greater, 2, predicate=True),
    "gteq": ElementwiseOp(2, ANY, np.greater_equal, 2, predicate=True, node="Gte"),
    "logical_and": ElementwiseOp(2, BOOLS, np.logical_and, node="And"),
    "logical_or": ElementwiseOp(2, BOOLS, np.logical_or, node="Or"),
    "bitwise_and": ElementwiseOp(2, INTEGERS, np.bitwise_and),
    "bitwise_or": ElementwiseOp(2, INTEGERS, np.bitwise_or),
    "bitwise_xor": ElementwiseOp(2, INTEGERS, np.bitwise_xor),
    "bitwise_xnor": ElementwiseOp(2, INTEGERS, lambda a, b, out: np.invert(a ^ b, out=out)),
    "shift_left": ElementwiseOp(2, INTEGERS, np.left_shift, node="Shl"),
    "shift_right": ElementwiseOp(2, INTEGERS, _shift_right(_unsigned), node="Shr"),
    "shift_right_sign_extend": ElementwiseOp(2, INTEGERS, _shift_right(_signed), node="ShrSE"),
    "variance_to_inv_std_dev": ElementwiseOp(2, FLOATS, _variance_to_inv_std_dev, 9),
    "inv_std_dev_to_variance": ElementwiseOp(
        2, FLOATS, lambda x, eps, out: np.subtract(1 / (x * x), eps, out=out), 8
    ),
    "clamp": ElementwiseOp(3, NUMBERS, lambda x, low, high, out: np.clip(x, low, high, out=out), 2),
    "select": ElementwiseOp(3, ANY, _select, 3),
}
