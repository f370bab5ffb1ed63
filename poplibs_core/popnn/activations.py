"""The activation functions by name, such as `relu` and `relu_in_place`."""

from poplar_core import Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.overloads import is_a, optional_argument
from poplibs_core.popnn.non_linearity import NonLinearityType, non_linearity, non_linearity_in_place

__all__ = [
    "gelu",
    "gelu_erf",
    "gelu_erf_in_place",
    "gelu_in_place",
    "relu",
    "relu_in_place",
    "scaled_softmax_stable",
    "scaled_softmax_stable_in_place",
    "sigmoid",
    "sigmoid_in_place",
    "softmax",
    "softmax_in_place",
    "softmax_stable",
    "softmax_stable_in_place",
    "swish",
    "swish_in_place",
    "tanh",
    "tanh_in_place",
]


def _forms(name: str, type: NonLinearityType):  # type: ignore[no-untyped-def]
    """Left unannotated, so that editors infer the two signatures."""

    @optional_argument(2, "scaling", is_a(list))
    def new(
        graph: Graph,
        t: Tensor,
        prog: Sequence,
        debug_context: Context = None,
        *,
        scaling: list[float] | None = None,
    ) -> Tensor:
        return non_linearity(graph, type, t, prog, debug_context, scaling=scaling)

    @optional_argument(2, "scaling", is_a(list))
    def in_place(
        graph: Graph,
        t: Tensor,
        prog: Sequence,
        debug_context: Context = None,
        *,
        scaling: list[float] | None = None,
    ) -> None:
        non_linearity_in_place(graph, type, t, prog, debug_context, scaling=scaling)

    for function, suffix in (new, ""), (in_place, "_in_place"):
        function.__name__ = function.__qualname__ = name + suffix
        function.__doc__ = f"`non_linearity{suffix}` with {type.name}."
    return new, in_place


sigmoid, sigmoid_in_place = _forms("sigmoid", NonLinearityType.SIGMOID)
relu, relu_in_place = _forms("relu", NonLinearityType.RELU)
tanh, tanh_in_place = _forms("tanh", NonLinearityType.TANH)
gelu, gelu_in_place = _forms("gelu", NonLinearityType.GELU)
gelu_erf, gelu_erf_in_place = _forms("gelu_erf", NonLinearityType.GELU_ERF)
swish, swish_in_place = _forms("swish", NonLinearityType.SWISH)
softmax, softmax_in_place = _forms("softmax", NonLinearityType.SOFTMAX)
softmax_stable, softmax_stable_in_place = _forms("softmax_stable", NonLinearityType.SOFTMAX_STABLE)
scaled_softmax_stable, scaled_softmax_stable_in_place = _forms(
    "scaled_softmax_stable", NonLinearityType.SOFTMAX_SCALED
)
