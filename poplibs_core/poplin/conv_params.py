"""What a convolution computes, and the convolutions that give its gradients."""

import operator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core.overloads import optional_argument
from poplar_core.types import HALF, QUARTER, Type, as_type
from poplibs_core.poputil import PoplibsError
from poplibs_core.poputil.call import names_a_type

__all__ = [
    "ConvParams",
    "InputTransform",
    "OutputTransform",
    "Shape",
    "get_gradient_params",
    "get_weight_update_params",
]

Shape = tuple[int, ...]


def _integers(name: str, given: Any, least: int) -> Shape:
    try:
        values = tuple(map(operator.index, np.ravel(given).tolist()))
    except (TypeError, ValueError):
        values = None
    if values is None or any(value < least for value in values):
        raise PoplibsError(f"convolution: {name} takes integers of at least {least}, not {given!r}")
    return values


@dataclass(frozen=True)
class _Transform:
    """Each field is one value per dimension, or one for all of them."""

    truncation_lower: Any = 0
    truncation_upper: Any = 0

    def for_rank(self, rank: int, name: str) -> Self:
        """The same with every field spelt out for each dimension."""
        spelt = {}
        for field in fields(self):
            given = getattr(self, field.name)
            label = f"{name}.{field.name}"
            values = _integers(label, given, 1 if field.name in ("dilation", "stride") else 0)
            spelt[field.name] = values * rank if np.ndim(given) == 0 else values
            if len(spelt[field.name]) != rank:
                raise PoplibsError(f"convolution: {label} is {given!r}, but the field has {rank} dimensions")
        return replace(self, **spelt)

    def kept(self, shape: Shape) -> Shape:
        return tuple(
            n - a - b for n, a, b in zip(shape, self.truncation_lower, self.truncation_upper, strict=True)
        )


@dataclass(frozen=True)
class InputTransform(_Transform):
    """Applied to the input or to the kernel, in this order: truncate, dilate, pad, flip."""

    dilation: Any = 1
    padding_lower: Any = 0
    padding_upper: Any = 0
    flip: Any = False

    def sizes(self, shape: Shape) -> Shape:
        parts = zip(self.kept(shape), self.dilation, self.padding_lower, self.padding_upper, strict=True)
        return tuple(_dilated(n, step) + a + b for n, step, a, b in parts)


@dataclass(frozen=True)
class OutputTransform(_Transform):
    """Applied to the result, in this order: truncate, stride, pad."""

    stride: Any = 1
    padding_lower: Any = 0
    padding_upper: Any = 0

    def strided(self, shape: Shape) -> Shape:
        return tuple(ceil_div(n, step) for n, step in zip(self.kept(shape), self.stride, strict=True))


def _dilated(size: int, step: int) -> int:
    return max((size - 1) * step + 1, 0)


@dataclass(frozen=True)
class ConvParams:
    """A grouped cross-correlation over a field of any rank. With no field it is a matrix product.

    The field is the dimensions that the kernel slides over, such as an image's height and width. As in
    PopLibs, the output type may also come straight after the input type.

    Parameters
    ----------
    input_field_shape, kernel_shape
        A length for each dimension of the field.
    num_conv_groups
        The channels are divided into this many groups, and each group is convolved by itself.
    input_transform, kernel_transform, output_transform
        The padding, dilation, stride and so on. By default there are none.

    Examples
    --------
    >>> padded, strided = InputTransform(padding_lower=1, padding_upper=1), OutputTransform(stride=2)
    >>> params = ConvParams("half", 4, [28, 28], [3, 3], 16, 32, 1, padded, output_transform=strided)
    >>> params.input_shape, params.weights_shape, params.output_shape
    ((4, 16, 28, 28), (1, 32, 16, 3, 3), (4, 32, 14, 14))
    """

    input_type: Type
    batch_size: int
    input_field_shape: Shape
    kernel_shape: Shape
    input_channels_per_conv_group: int
    output_channels_per_conv_group: int
    num_conv_groups: int = 1
    input_transform: InputTransform = InputTransform()
    kernel_transform: InputTransform = InputTransform()
    output_transform: OutputTransform = OutputTransform()
    output_type: Any = None
    """The input's type unless given, and half for quarter."""

    def __post_init__(self) -> None:
        clean = vars(self)
        kind = as_type(self.input_type)  # Frozen once its fields are in one spelling.
        clean["input_type"] = kind
        clean["output_type"] = as_type(self.output_type or (HALF if kind is QUARTER else kind))
        for name in (
            "batch_size",
            "input_channels_per_conv_group",
            "output_channels_per_conv_group",
            "num_conv_groups",
        ):
            if np.ndim(clean[name]):
                raise PoplibsError(f"convolution: {name} is one integer, not {clean[name]!r}")
            (clean[name],) = _integers(name, clean[name], 0)
        for name in ("input_field_shape", "kernel_shape"):
            clean[name] = _integers(name, clean[name], 0)
        if len(self.kernel_shape) != self.num_field_dims:
            raise PoplibsError(f"convolution: kernel_shape {list(self.kernel_shape)} and input_field_shape "
                               f"{list(self.input_field_shape)} differ in rank")  # fmt: skip
        for name in ("input_transform", "kernel_transform", "output_transform"):
            wanted = OutputTransform if name == "output_transform" else InputTransform
            if not isinstance(clean[name], wanted):
                raise PoplibsError(f"convolution: {name} must be an {wanted.__name__}, not {clean[name]!r}")
            clean[name] = clean[name].for_rank(self.num_field_dims, name)
        self._check_truncation("input_transform", self.input_field_shape)
        self._check_truncation("kernel_transform", self.kernel_shape)
        field, kernel = self._transformed_shapes()
        if not all(1 <= k <= n for n, k in zip(field, kernel, strict=True)):
            raise PoplibsError(
                f"convolution: once transformed, kernel_shape is {list(kernel)}; it must not be "
                f"empty or exceed the transformed input_field_shape, {list(field)}"
            )
        self._check_truncation("output_transform", self.correlation_shape)

    def _check_truncation(self, name: str, shape: Shape) -> None:
        if min(getattr(self, name).kept(shape), default=0) < 0:
            raise PoplibsError(f"convolution: {name} truncates more than there is of {list(shape)}")

    def _transformed_shapes(self) -> tuple[Shape, Shape]:
        field = self.input_transform.sizes(self.input_field_shape)
        return field, self.kernel_transform.sizes(self.kernel_shape)

    @property
    def num_field_dims(self) -> int:
        return len(self.input_field_shape)

    @cached_property
    def correlation_shape(self) -> Shape:
        """The result's field before the output transform."""
        return tuple(n - k + 1 for n, k in zip(*self._transformed_shapes(), strict=True))

    @cached_property
    def output_field_shape(self) -> Shape:
        out = self.output_transform
        parts = zip(out.strided(self.correlation_shape), out.padding_lower, out.padding_upper, strict=True)
        return tuple(map(sum, parts))

    @property
    def input_shape(self) -> Shape:
        return (
            self.batch_size,
            self.num_conv_groups * self.input_channels_per_conv_group,
            *self.input_field_shape,
        )

    @property
    def weights_shape(self) -> Shape:
        channels = self.output_channels_per_conv_group, self.input_channels_per_conv_group
        return self.num_conv_groups, *channels, *self.kernel_shape

    @property
    def output_shape(self) -> Shape:
        return (
            self.batch_size,
            self.num_conv_groups * self.output_channels_per_conv_group,
            *self.output_field_shape,
        )

    def get_output_field_shape(self) -> Shape:
        return self.output_field_shape

    def get_output_size(self, dim: int) -> int:
        return self.output_field_shape[dim]

    def get_num_input_chans(self) -> int:
        return self.input_shape[1]

    def get_num_output_chans(self) -> int:
        return self.output_shape[1]


ConvParams.__init__ = optional_argument(2, "output_type", names_a_type)(ConvParams.__init__)  # type: ignore[method-assign]


def _undo_output(params: ConvParams, margin: Shape, flip: Shape) -> InputTransform:
    """The output transform's adjoint: it spreads a gradient over the correlation, with a margin of zeros."""
    out = params.output_transform
    shape = params.correlation_shape
    spread = [_dilated(n, step) for n, step in zip(out.strided(shape), out.stride, strict=True)]
    lower = np.add(out.truncation_lower, margin)
    upper = np.subtract(shape, spread) - out.truncation_lower + margin
    return InputTransform(out.padding_lower, out.padding_upper, out.stride, lower, upper, flip)


def _undo_input(t: InputTransform) -> OutputTransform:
    """An input transform's adjoint, but for its flip, which the caller applies to both operands instead."""
    return OutputTransform(
        t.padding_lower, t.padding_upper, t.dilation, t.truncation_lower, t.truncation_upper
    )


def _flips_differ(params: ConvParams) -> Shape:
    return tuple(
        bool(a) != bool(b)
        for a, b in zip(params.input_transform.flip, params.kernel_transform.flip, strict=True)
    )


def get_gradient_params(params: ConvParams) -> ConvParams:
    """The parameters of the convolution that gives the gradient of this one's input.

    That convolution takes the output's gradient and the same weights, with `transpose_and_flip_weights`.
    """
    kernel = params.kernel_transform
    margin = tuple(size - 1 for size in kernel.sizes(params.kernel_shape))
    return replace(
        params,
        input_field_shape=params.output_field_shape,
        input_channels_per_conv_group=params.output_channels_per_conv_group,
        output_channels_per_conv_group=params.input_channels_per_conv_group,
        input_transform=_undo_output(params, margin, params.input_transform.flip),
        kernel_transform=InputTransform(
            kernel.truncation_upper, kernel.truncation_lower, kernel.dilation,
            kernel.padding_upper, kernel.padding_lower, _flips_differ(params),
        ),
        output_transform=_undo_input(params.input_transform),
    )  # fmt: skip


def get_weight_update_params(params: ConvParams) -> ConvParams:
    """The parameters of the convolution that gives the gradient of this one's weights.

    Its kernel is the output's gradient, and the batch and the input channels trade places.
    """
    return replace(
        params,
        batch_size=params.input_channels_per_conv_group,
        input_channels_per_conv_group=params.batch_size,
        kernel_shape=params.output_field_shape,
        input_transform=replace(params.input_transform, flip=_flips_differ(params)),
        kernel_transform=_undo_output(params, (0,) * params.num_field_dims, params.kernel_transform.flip),
        output_transform=_undo_input(params.kernel_transform),
    )
