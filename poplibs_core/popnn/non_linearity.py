"""Activation functions and their gradients."""

from collections.abc import Callable
from collections.abc import Sequence as Many
from enum import Enum
from math import pi, sqrt
from typing import Any, NamedTuple

import numpy as np

from poplar_core import ComputeSet, Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.overloads import optional_argument
from poplibs_core.popops.arithmetic import ARITHMETIC, special
from poplibs_core.poputil.call import FLOATS, Call, Steps
from poplibs_core.poputil.estimate import sweep

__all__ = [
    "SOFTMAX_SCALING",
    "Activation",
    "NonLinearityType",
    "activation_by_output",
    "log_softmax",
    "log_softmax_in_place",
    "non_linearity",
    "non_linearity_in_place",
    "non_linearity_input_gradient",
]

SOFTMAX_SCALING = 62000.0  # Near the top of half's range, so that small probabilities keep their bits.
_GELU_ALPHA, _GELU_BETA = 0.7978845608, 0.044715


class NonLinearityType(Enum):
    SIGMOID = "sigmoid"
    HARD_SIGMOID = "hard_sigmoid"
    RELU = "relu"
    TANH = "tanh"
    GELU = "gelu"
    GELU_ERF = "gelu_erf"
    SWISH = "swish"
    SOFTMAX = "softmax"
    SOFTMAX_STABLE = "softmax_stable"
    SOFTMAX_SCALED = "softmax_scaled"


def _sigmoid(x: np.ndarray) -> np.ndarray:
    out = np.empty_like(x)
    ARITHMETIC["sigmoid"].kernel(x, out=out)
    return out


def _gelu_gate(x: np.ndarray) -> np.ndarray:
    """(1 + tanh(alpha x (1 + beta x^2))) / 2."""
    gate = np.square(x, out=np.empty_like(x))
    gate *= _GELU_ALPHA * _GELU_BETA
    gate += _GELU_ALPHA
    gate *= x
    np.tanh(gate, out=gate)
    gate += 1
    gate *= 0.5
    return gate


def _gelu_slope(x: np.ndarray) -> np.ndarray:
    x = np.clip(x, -10, 10)  # The slope is 0 or 1 beyond, and x cubed could overflow.
    gate = _gelu_gate(x)
    return gate + 2 * _GELU_ALPHA * x * gate * (1 - gate) * (1 + 3 * _GELU_BETA * x * x)


def _swish_slope(x: np.ndarray) -> np.ndarray:
    gate = _sigmoid(x)
    return gate * (1 + x * (1 - gate))


class Activation(NamedTuple):
    forward: Callable[..., Any]
    """Called as `forward(x, out=out)`."""
    backward: Callable[..., Any]
    """Called as `backward(act, gradient, out)`."""
    cycles: int
    """Per vector: an estimate."""


def _times(slope: Callable[[np.ndarray], Any]) -> Callable[..., Any]:
    return lambda act, gradient, out: np.multiply(gradient, slope(act), out=out)


def _softmax(stable: bool, scale: float = 1) -> Activation:
    def forward(x: np.ndarray, out: np.ndarray, round_powers: Callable[..., None] | None = None) -> None:
        if stable:
            x = np.subtract(x, x.max(-1, keepdims=True, initial=-np.inf), out=out)
        np.exp(x, out=out)
        if round_powers:
            round_powers(out)
        out /= out.sum(-1, keepdims=True) / scale

    def backward(y: np.ndarray, gradient: np.ndarray, out: np.ndarray) -> None:
        np.subtract(gradient, np.vecdot(gradient, y)[..., None] / scale, out=out)
        out *= y

    return Activation(forward, backward, 16 if stable else 14)


_ACTIVATIONS = {
    NonLinearityType.SIGMOID: Activation(ARITHMETIC["sigmoid"].kernel, _times(lambda y: y * (1 - y)), 10),
    NonLinearityType.HARD_SIGMOID: Activation(
        lambda x, out: np.clip(np.add(np.multiply(x, 0.2, out=out), 0.5, out=out), 0, 1, out=out),
        _times(lambda x: np.where(np.abs(x) <= 2.5, np.float32(0.2), np.float32(0))),
        3,
    ),
    NonLinearityType.RELU: Activation(ARITHMETIC["relu"].kernel, _times(lambda y: y > 0), 1),
    NonLinearityType.TANH: Activation(np.tanh, _times(lambda y: 1 - y * y), 10),
    NonLinearityType.GELU: Activation(
        lambda x, out: np.multiply(x, _gelu_gate(x), out=out), _times(_gelu_slope), 16
    ),
    NonLinearityType.GELU_ERF: Activation(
        ARITHMETIC["gelu_erf"].kernel,
        _times(lambda x: special("ndtr")(x) + x * np.exp(-0.5 * x * x) / sqrt(2 * pi)),
        35,
    ),
    NonLinearityType.SWISH: Activation(
        lambda x, out: np.multiply(x, _sigmoid(x), out=out), _times(_swish_slope), 11
    ),
    NonLinearityType.SOFTMAX: _softmax(stable=False),
    NonLinearityType.SOFTMAX_STABLE: _softmax(stable=True),
    NonLinearityType.SOFTMAX_SCALED: _softmax(stable=True, scale=SOFTMAX_SCALING),
}


def _activation(call: Call, type: Any, argument: str, t: Tensor) -> tuple[Activation, list[Tensor]]:
    """The activation of this type, and the tensors that its estimate counts as written besides the result.

    A softmax has one such tensor, of the shape of its row sums. The other activations have none.
    """
    type = call.member("non_linearity_type", NonLinearityType, type)
    call.tensor(argument, t, FLOATS)
    if not type.name.startswith("SOFTMAX"):
        return _ACTIVATIONS[type], []
    if not t.rank:
        raise call.error(argument, f"is {t}; a softmax is over the last dimension, so it needs one")
    return _ACTIVATIONS[type], [t[..., :1]]


def activation_by_output(call: Call, argument: str, type: Any) -> Activation:
    """An activation whose backward pass takes the forward pass's output.

    A recurrent layer needs that, since it keeps only the outputs of its gates.
    """
    type = call.member(argument, NonLinearityType, type)
    if type in (NonLinearityType.GELU, NonLinearityType.GELU_ERF, NonLinearityType.SWISH):
        raise call.error(argument, f"is {type.name}, whose gradient does not follow from its output")
    if type is NonLinearityType.HARD_SIGMOID:
        return _ACTIVATIONS[type]._replace(backward=_times(lambda y: np.float32(0.2) * ((y > 0) & (y < 1))))
    return _ACTIVATIONS[type]


def _apply(
    call: Call, type: Any, t: Tensor, prog: Steps, scaling: list[float] | None, in_place: bool
) -> Tensor:
    (forward, _, cycles), sums = _activation(call, type, "t", t)
    type = call.member("non_linearity_type", NonLinearityType, type)
    call.hand_back("scaling", scaling, SOFTMAX_SCALING if type is NonLinearityType.SOFTMAX_SCALED else 1.0)
    out = call.tensor("t", t, written=True) if in_place else call.output(t.type, t.shape, [t])
    keeps_powers_in_half = (
        type is NonLinearityType.SOFTMAX and t.type is Type.HALF
    )  # So e ** 12 overflows, as in PopLibs.

    def kernel(replica: Replica, x: np.ndarray, out: np.ndarray) -> None:
        if keeps_powers_in_half:
            forward(x, out, replica.round_in_place)
        else:
            forward(x, out=out)

    call.add(prog, kernel, [t], [out], sweep(out, [t], sums, cycles), elementwise=True)
    return out


def _is_scaling(rest: Many[Any]) -> bool:
    return isinstance(rest[0], list) and len(rest) > 1 and isinstance(rest[1], Sequence | ComputeSet)


@optional_argument(3, "scaling", _is_scaling)
def non_linearity(
    graph: Graph,
    non_linearity_type: NonLinearityType | str,
    t: Tensor,
    prog: Steps,
    debug_context: Context = None,
    *,
    scaling: list[float] | None = None,
) -> Tensor:
    """An activation function of each element, or a softmax along the last dimension, as a new tensor.

    Parameters
    ----------
    non_linearity_type
        A NonLinearityType or its name. Plain SOFTMAX overflows where `exp` does: in HALF, above 11.09.
        SOFTMAX_STABLE first subtracts each row's maximum.
    scaling
        A list that is given the factor in the result: SOFTMAX_SCALING for SOFTMAX_SCALED, and otherwise 1.
        It may also come straight after `t`.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popnn
    >>> box = Sandbox()
    >>> x = box.variable([[-1.0, 2.0], [5.0, 5.0]])
    >>> box.read(popnn.non_linearity(box.graph, "relu", x, box.prog)).tolist()
    [[0.0, 2.0], [5.0, 5.0]]
    >>> box.read(popnn.non_linearity(box.graph, "softmax_stable", x[1], box.prog)).tolist()
    [0.5, 0.5]
    """
    call = Call(graph, "popnn.non_linearity", debug_context)
    return _apply(call, non_linearity_type, t, prog, scaling, in_place=False)


@optional_argument(3, "scaling", _is_scaling)
def non_linearity_in_place(
    graph: Graph,
    non_linearity_type: NonLinearityType | str,
    t: Tensor,
    prog: Steps,
    debug_context: Context = None,
    *,
    scaling: list[float] | None = None,
) -> None:
    """`non_linearity`, written over `t`."""
    call = Call(graph, "popnn.non_linearity_in_place", debug_context)
    _apply(call, non_linearity_type, t, prog, scaling, in_place=True)


def _log_softmax(call: Call, t: Tensor, prog: Sequence, in_place: bool) -> Tensor:
    (_, _, cycles), sums = _activation(call, NonLinearityType.SOFTMAX_STABLE, "t", t)
    out = call.tensor("t", t, written=True) if in_place else call.output(t.type, t.shape, [t])

    def kernel(_: Replica, x: np.ndarray, out: np.ndarray) -> None:
        if x.size:
            np.subtract(x, x.max(-1, keepdims=True), out=out)
            out -= np.log(np.exp(out).sum(-1, keepdims=True))

    call.add(prog, kernel, [t], [out], sweep(out, [t], sums, cycles), elementwise=True)
    return out


def log_softmax(graph: Graph, t: Tensor, prog: Sequence, debug_context: Context = None) -> Tensor:
    """The logarithm of the softmax along the last dimension, as a new tensor. It never overflows."""
    return _log_softmax(Call(graph, "popnn.log_softmax", debug_context), t, prog, in_place=False)


def log_softmax_in_place(graph: Graph, t: Tensor, prog: Sequence, debug_context: Context = None) -> None:
    """`log_softmax`, written over `t`."""
    _log_softmax(Call(graph, "popnn.log_softmax_in_place", debug_context), t, prog, in_place=True)


def non_linearity_input_gradient(
    graph: Graph,
    non_linearity_type: NonLinearityType | str,
    act: Tensor,
    out_gradient: Tensor,
    prog: Steps,
    debug_context: Context = None,
) -> Tensor:
    """The gradient of an activation function's input.

    Parameters
    ----------
    act
        The forward pass's output; but its input for HARD_SIGMOID, GELU, GELU_ERF and SWISH.
    out_gradient
        The gradient of the forward pass's output.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popnn
    >>> box = Sandbox()
    >>> y = popnn.relu(box.graph, box.variable([-1.0, 2.0]), box.prog)
    >>> dy = box.variable([10.0, 20.0])
    >>> box.read(popnn.non_linearity_input_gradient(box.graph, "relu", y, dy, box.prog)).tolist()
    [0.0, 20.0]
    """
    call = Call(graph, "popnn.non_linearity_input_gradient", debug_context)
    (_, backward, cycles), sums = _activation(call, non_linearity_type, "act", act)
    inputs = [act, call.tensor("out_gradient", out_gradient, [act.type], shape=act.shape)]
    out = call.output(act.type, act.shape, inputs)
    call.add(prog, lambda _, *arrays: backward(*arrays), inputs, [out], sweep(out, inputs, sums, cycles + 2))
    return out
