"""The one way that a library turns a call into a step: its checks, its outputs and its kernel."""

from collections.abc import Callable, Iterable, Mapping
from collections.abc import Sequence as Many
from enum import Enum
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from gclsim_core.errors import InputError
from poplar_core import ComputeSet, Copy, Cost, Graph, Kernel, Program, Sequence, Tensor, Type
from poplar_core.debug import Context, debug_name
from poplar_core.errors import InvalidOption, PoplarError, PoplarTypeError
from poplar_core.logs import logger
from poplar_core.options import Option, Options, enum_member, parse_options
from poplar_core.types import as_type
from poplar_core.values import device_values
from poplibs_core.poputil.kernels import in_float32, without_overlap

__all__ = [
    "ANY",
    "BOOLS",
    "FLOATS",
    "INTEGERS",
    "MOVABLE",
    "NUMBERS",
    "Call",
    "PoplibsError",
    "PoplibsTypeError",
    "Steps",
    "names_a_type",
]

E = TypeVar("E", bound=Enum)

BOOLS = (Type.BOOL,)
FLOATS = (Type.FLOAT, Type.HALF, Type.BFLOAT16)
INTEGERS = tuple(type for type in Type if type.is_integer)
NUMBERS = FLOATS + INTEGERS
ANY = NUMBERS + BOOLS
"""Every type that can be computed with."""
MOVABLE = (*ANY, Type.QUARTER)
"""Quarter can only be moved, cast and multiplied as a matrix."""
Steps = Sequence | ComputeSet | list[ComputeSet]
"""Where a call puts its step: in a program, in a compute set, or in a list of them that it may add to."""


class PoplibsError(PoplarError, InputError):
    """An argument that a library's operation cannot take."""


class PoplibsTypeError(PoplibsError, PoplarTypeError):
    """An argument whose element type a library's operation cannot take."""


def names_a_type(arguments: Many[Any]) -> bool:
    """Whether the first of these arguments is an element type, in any spelling."""
    if not isinstance(arguments[0], str):
        return isinstance(arguments[0], Type | type | np.dtype)
    try:
        return bool(as_type(arguments[0]))
    except PoplarTypeError:
        return False


class Call:
    """One call of an operation, such as "popops.reduce".

    Most methods check one argument and return it in a clean form. Each takes the argument's name first, so
    that its error can name the operation and the argument. `output` then makes the result, and `add`
    appends the step that fills it.
    """

    def __init__(
        self, graph: Graph, operation: str, debug_context: Context = None, *, needs_codelets: bool = True
    ) -> None:
        library, _, name = operation.partition(".")
        self.graph = graph
        self.operation = operation
        self.name = debug_name(debug_context, name)
        self.title = f"{operation} ({debug_context})" if debug_context else operation
        if not isinstance(graph, Graph):
            raise self.error("graph", f"must be a Graph, not {graph!r}")
        if needs_codelets:
            graph.require_library(library, operation)

    def error(self, argument: str, problem: str, kind: type[PoplibsError] = PoplibsError) -> PoplibsError:
        return kind(f"{self.title}: {argument} {problem}")

    def options(self, table: Mapping[str, Option], options: Options) -> dict[str, Any]:
        return parse_options(table, options, owner=self.operation)

    def member(self, argument: str, kind: type[E], given: Any) -> E:
        """A member of an enum, given itself or its name."""
        try:
            return enum_member(kind, given)
        except InvalidOption as reason:
            raise self.error(argument, f"cannot be read: {reason}") from None

    def element_type(self, argument: str, given: Any, types: Many[Type]) -> Type:
        try:
            type = as_type(given)
        except PoplarTypeError:
            type = None
        if type is None or type not in types:
            allowed = ", ".join(map(str, types))
            raise self.error(argument, f"is {type or repr(given)}; valid types: {allowed}", PoplibsTypeError)
        return type

    def tensor(
        self,
        argument: str,
        given: Any,
        types: Many[Type] | None = None,
        *,
        rank: int | None = None,
        shape: Many[int] | None = None,
        written: bool = False,
    ) -> Tensor:
        """A tensor of one of these types, with this rank or shape if one is given, and writable if asked."""
        if not isinstance(given, Tensor):
            raise self.error(argument, f"must be a Tensor, not {type(given).__name__}")
        if types is not None and given.type not in types:
            allowed = ", ".join(map(str, types))
            raise self.error(argument, f"is {given}; valid types: {allowed}", PoplibsTypeError)
        if rank is not None and given.rank != rank:
            raise self.error(argument, f"is {given}; it must have rank {rank}")
        if shape is not None and given.shape != tuple(shape):
            raise self.error(argument, f"is {given}; it must have shape {list(shape)}")
        if written and not given.is_parallel_writeable():
            raise self.error(argument, f"is {given}, which holds constants or aliases and cannot be written")
        return given

    def channels(self, argument: str, given: Any, types: Many[Type]) -> int:
        """The number of channels in a layer's activations, which must be [batch, channels, ...]."""
        if self.tensor(argument, given, types).rank < 2:
            raise self.error(argument, f"is {given}; it must be [batch, channels, ...]")
        return given.shape[1]

    def same_type(self, argument: str, tensor: Tensor, other: str, type: Type) -> None:
        if tensor.type is not type:
            problem = f"is {tensor}, but {other} is {type}; their types must match"
            raise self.error(argument, problem, PoplibsTypeError)

    def unused(self, argument: str, given: object) -> None:
        """Check an argument that only tunes PopLibs' speed: options put in its place must not be ignored."""
        if isinstance(given, Mapping):
            raise self.error(argument, f"is {given!r}; give None there, and options by keyword")

    def broadcastable(self, argument: str, given: Any, shape: Many[int]) -> None:
        sizes = self.tensor(argument, given).shape
        pairs = zip(reversed(sizes), reversed(shape), strict=False)
        if len(sizes) > len(shape) or any(own not in (1, size) for own, size in pairs):
            raise self.error(argument, f"is {given}, which does not broadcast to {list(shape)}")

    def number(self, argument: str, given: Any, low: float = -np.inf, high: float = np.inf) -> Any:
        """A finite Python number."""
        if not isinstance(given, Real) or not low <= float(given) <= high or abs(given) == np.inf:
            bounds = f" from {low} to {high}" if np.isfinite([low, high]).any() else ""
            raise self.error(argument, f"is {given!r}; it must be a finite number{bounds}")
        return int(given) if isinstance(given, Integral) else float(given)

    def value(self, argument: str, given: Any, type: Type) -> np.ndarray:
        """One number in this type, with nothing lost but rounding."""
        if np.ndim(given):
            raise self.error(argument, f"must be one number, not {given!r}")
        return device_values(given, type, f"{self.title}: {argument}")

    def scalar(self, argument: str, given: Any, types: Many[Type]) -> Tensor:
        """A tensor of one element, or a number, which becomes a constant of the first of these types."""
        if not isinstance(given, Tensor):
            value = self.value(argument, given, types[0])
            given = self.graph.add_constant(types[0], [], value, f"{self.name}/{argument}")
            self.graph.set_tile_mapping(given, 0)
        if self.tensor(argument, given, types).size != 1:
            raise self.error(argument, f"is {given}; it must have one element")
        return given.reshape([])

    def scale(self, argument: str, given: Any, scaled: Type) -> Tensor:
        """A `scalar` that multiplies a tensor of this type. Any float type can scale any other."""
        return self.scalar(argument, given, FLOATS if scaled in FLOATS else [scaled])

    def whole_number(self, argument: str, given: Any, below: float = np.inf) -> int:
        self._check_whole(argument, [given], below, f"is {given!r}; it")
        return int(given)

    def whole_numbers(self, argument: str, given: Any, below: float = np.inf) -> tuple[int, ...]:
        numbers = list(given) if isinstance(given, Iterable) else [given]
        self._check_whole(argument, numbers, below, f"is {given!r}; each")
        return tuple(map(int, numbers))

    def _check_whole(self, argument: str, numbers: list[Any], below: float, subject: str) -> None:
        if not all(isinstance(n, Integral) and 0 <= int(n) < below for n in numbers):
            limit = f" and below {below}" if below < np.inf else ""
            raise self.error(argument, f"{subject} must be a whole number, at least 0{limit}")

    def dimensions(self, argument: str, given: Any, rank: int) -> tuple[int, ...]:
        dimensions = self.whole_numbers(argument, given, rank)
        if len(set(dimensions)) < len(dimensions):
            raise self.error(argument, f"is {list(dimensions)}, which names a dimension twice")
        return dimensions

    def output(
        self, type: Type, shape: Many[int], like: Iterable[Tensor] = (), metadata: Any = None
    ) -> Tensor:
        """A new variable, on the tiles of the first suitable tensor in `like`, or else spread evenly."""
        graph = self.graph
        shape = tuple(shape)
        for model in like:
            if model.shape == shape and graph.layout(model).is_complete and model.is_parallel_writeable():
                return graph.clone(model, self.name, type=type, metadata=metadata)
        return graph.add_variable(type, shape, self.name, mapping="linear", metadata=metadata)

    def snapshot(self, metadata: Tensor, prog: Steps) -> Tensor:
        """A copy of FP8 metadata for a result, which so keeps its meaning if the original changes."""
        if metadata.contains_constant():
            return metadata
        own = self.output(metadata.type, metadata.shape, [metadata])
        self.append(prog, Copy(metadata, own))
        return own

    def append(self, prog: Steps, step: Program) -> None:
        """Put a step in a Sequence, a compute set, or the first of a list of compute sets."""
        if isinstance(prog, list) and all(isinstance(one, ComputeSet) for one in prog):
            if not prog:
                prog.append(self.graph.add_compute_set(self.name))
            prog = prog[0]
        if isinstance(prog, ComputeSet):
            prog.kernels.append(step)
        elif isinstance(prog, Sequence):
            prog.add(step)
        else:
            raise self.error("prog", f"must be a Sequence, not {prog!r}")

    def hand_back(self, argument: str, given: list[Any] | None, result: object) -> None:
        """C++ gives some results through a pointer or a reference. Here that is a list, which is filled."""
        if isinstance(given, list):
            given[:] = [result]
        elif given is not None:
            raise self.error(argument, f"is a result, so it must be a list to put it in, not {given!r}")

    def add(
        self,
        prog: Steps,
        kernel: Callable[..., object],
        inputs: Many[Tensor],
        outputs: Many[Tensor],
        cost: Cost | Callable[[Graph], Cost],
        *,
        updates: bool = False,
        elementwise: bool = False,
        raw: bool = False,
    ) -> None:
        """Append a step that runs `kernel(replica, *inputs, *outputs)`.

        Parameters
        ----------
        updates
            Whether the outputs come holding their old values.
        elementwise
            Whether the kernel can write over an input that is the same view as its output. Any other
            input that overlaps an output is copied first.
        raw
            Whether the kernel takes 8-bit and 16-bit floats as they are stored. Otherwise they reach it as
            float32, and its results are rounded once.
        """
        kernel = without_overlap(kernel, inputs, outputs, elementwise)
        if not raw:
            kernel = in_float32(kernel, inputs, outputs, updates)
        logger("poplibs_core", "POPLIBS").debug("%s: %s -> %s", self.title, inputs, outputs)
        self.append(prog, Kernel(self.name, kernel, inputs, outputs, cost, updates=updates))
