"""a += scale * b, and a = scale_a * a + scale * b."""

from collections.abc import Sequence as Many
from enum import Enum
from typing import Any

import numpy as np

from poplar_core import Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Option, Options, boolean, decimal
from poplar_core.overloads import is_a, optional_argument
from poplibs_core.popops.cast import cast
from poplibs_core.poputil.call import NUMBERS, Call
from poplibs_core.poputil.estimate import sweep
from poplibs_core.poputil.kernels import CACHED_ELEMENTS, blocks

__all__ = ["ScaledAddSpecialisation", "scaled_add_to", "scaled_subtract_from"]

_OPTIONS = {"scaleFloatToHalfTolerance": Option(decimal(0), 1e-6), "optimizeForSpeed": Option(boolean, False)}


class ScaledAddSpecialisation(Enum):
    """Which formula `scaled_add_to` uses when it has two scales."""

    DEFAULT = "default"
    X_MINUS_AX_PLUS_BY = "x_minus_ax_plus_by"
    """a = a - scale_a * a + scale * b."""


def _narrowed(scale: np.ndarray, tolerance: float) -> Any:
    """The scale rounded to half, if that changes it by no more than the relative tolerance."""
    if not 2.0**-24 <= abs(scale) <= 65504:
        return scale
    with np.errstate(all="ignore"):
        half = np.float32(np.float16(scale))
    return half if abs(half - scale) <= tolerance * abs(scale) else scale


def _add_scaled(
    call: Call,
    a: Tensor,
    b: Tensor,
    prog: Sequence,
    options: Options,
    *,
    combine: np.ufunc,
    scale: float | Tensor,
    scale_a: float | Tensor | None,
    complement: bool = False,
) -> None:
    """a = combine(scale_a * a, scale * b). With `complement`, 1 - scale_a takes the place of scale_a."""
    tolerance = call.options(_OPTIONS, options)["scaleFloatToHalfTolerance"]
    call.tensor("a", a, NUMBERS, written=True)
    call.tensor("b", b, NUMBERS, shape=a.shape)
    scales = [call.scale("scale", scale, a.type)]
    if scale_a is not None:
        scales.append(call.scale("scale_a", scale_a, a.type))
    if b.type is not a.type:
        b = cast(call.graph, b, a.type, prog, call.name)
    is_half = a.type is Type.HALF

    def kernel(_: Replica, b: np.ndarray, *arrays: np.ndarray) -> None:
        *factors, a = arrays
        b_factor, *a_factor = [_narrowed(factor, tolerance) for factor in factors] if is_half else factors
        parts = [(a, b)]
        if a.size > CACHED_ELEMENTS and a.flags.c_contiguous and b.flags.c_contiguous:
            parts = [(a.ravel()[block], b.ravel()[block]) for block in blocks(a.size)]
        for a_part, b_part in parts:
            product = b_part * b_factor
            if a_factor:
                a_part *= 1 - a_factor[0] if complement else a_factor[0]
            combine(a_part, product, out=a_part)

    cost = sweep(a, [b, *scales], cycles=2)
    call.add(prog, kernel, [b, *scales], [a], cost, updates=True, elementwise=True)


def _has_two_scales(rest: Many[Any]) -> bool:
    return len(rest) > 2 and not isinstance(rest[2], Sequence)


@optional_argument(2, "scale_a", _has_two_scales)
@optional_argument(5, "speciality", is_a(ScaledAddSpecialisation))
def scaled_add_to(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    scale: float | Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    *,
    scale_a: float | Tensor | None = None,
    speciality: ScaledAddSpecialisation = ScaledAddSpecialisation.DEFAULT,
) -> None:
    """a += scale * b, in place.

    Parameters
    ----------
    b
        Of a's shape. It is first cast to a's type.
    scale
        A number, or a tensor of one element.
    scale_a
        With it, a = scale_a * a + scale * b. It may also come straight after `a`.
    speciality
        X_MINUS_AX_PLUS_BY scales a by 1 - scale_a. It may also come straight after `prog`.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> weights, gradient = box.variable([1.0, 2.0]), box.variable([4.0, -4.0])
    >>> popops.scaled_add_to(box.graph, weights, gradient, -0.25, box.prog)
    >>> box.read(weights).tolist()
    [0.0, 3.0]
    """
    call = Call(graph, "popops.scaled_add_to", debug_context)
    speciality = call.member("speciality", ScaledAddSpecialisation, speciality)
    complement = speciality is ScaledAddSpecialisation.X_MINUS_AX_PLUS_BY
    if complement and scale_a is None:
        raise call.error("scale_a", "is needed for X_MINUS_AX_PLUS_BY")
    _add_scaled(
        call, a, b, prog, options, combine=np.add, scale=scale, scale_a=scale_a, complement=complement
    )


@optional_argument(2, "scale_a", _has_two_scales)
def scaled_subtract_from(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    scale: float | Tensor,
    prog: Sequence,
    debug_context: Context = None,
    options: Options = None,
    *,
    scale_a: float | Tensor | None = None,
) -> None:
    """a -= scale * b, or a = scale_a * a - scale * b. It takes the arguments of `scaled_add_to`."""
    call = Call(graph, "popops.scaled_subtract_from", debug_context)
    _add_scaled(call, a, b, prog, options, combine=np.subtract, scale=scale, scale_a=scale_a)
