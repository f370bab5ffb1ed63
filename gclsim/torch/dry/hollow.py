"""Tensors with no values.

A hollow tensor is an ordinary CPU tensor whose memory is reserved and never touched, so it takes none. Its
operators are not run: only the shapes of their results are worked out. PyTorch's fake tensors do that part,
but they are not what the script holds. With those, PyTorch would take other paths than in a real run.
"""

import ctypes
import mmap
import sys
from collections.abc import Hashable
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch.utils._pytree import tree_map_only

from gclsim.torch.dry.marks import is_hollow, make_hollow
from gclsim.torch.dry.unknowns import UnknownValues, ValueNeeded
from gclsim.torch.recording.operators import Traits, tensors_among, written_by

__all__ = ["HollowExecutor"]

aten = torch.ops.aten

# Results of up to so many elements are really computed.
_MOST_FLOATS = 1024  # Enough for step counts and learning-rate schedules.
_MOST_INTEGERS = 2**22  # Enough for device meshes, tokens, masks and pickled objects.
_PR_SET_THP_DISABLE = 41  # from Linux's prctl.h
_MAP_NORESERVE = 0x4000  # from Linux's mman.h
_NEEDS_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


class _Outline(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class _Outcome(NamedTuple):
    outlines: Any
    """The operator's result, with an outline in place of each tensor."""
    is_small: bool


class HollowExecutor:
    """Runs an operator only if its inputs have values and its results are small."""

    def __init__(self, unknowns: UnknownValues) -> None:
        self._unknowns = unknowns
        self._fake_mode = fake_tensor.FakeTensorMode(allow_fallback_kernels=False)
        self._outcomes: dict[Hashable, _Outcome | None] = {}
        if sys.platform == "linux":  # With huge pages, malloc's header would make 2 MiB of each tensor real.
            ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)

    def __call__(
        self, operator: OpOverload, traits: Traits, tensors: list[Tensor], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        if not (traits.touches_data or traits.allocates):
            return operator(*args, **kwargs)
        has_values = not any(map(is_hollow, tensors if traits.reads_first or traits.written else tensors[1:]))
        if operator is aten._local_scalar_dense.default:
            return operator(*args) if has_values else self._unknowns.scalar(tensors[0].dtype)
        if traits.written:
            return operator(*args, **kwargs) if has_values else self._in_place(operator, traits, args, kwargs)
        outcome = self._outcome_of(operator, args, kwargs)
        if has_values and (outcome is None or outcome.is_small):
            return operator(*args, **kwargs)
        if outcome is not None:
            return _allocated(outcome.outlines)
        if operator in (aten.equal.default, aten.allclose.default):
            return self._unknowns.decide()
        raise ValueNeeded.at(f"the shape that {operator.overloadpacket.__name__} gives")

    def _in_place(self, operator: OpOverload, traits: Traits, args: Any, kwargs: dict[str, Any]) -> Any:
        """Make hollow what an operator would write to, and return what it would."""
        written, returns = written_by(traits, args, kwargs), operator._schema.returns
        for tensor in tensors_among(written):
            make_hollow(tensor)
        if not returns:
            return None
        returns_its_arguments = all(each.alias_info for each in returns)
        if not returns_its_arguments or any(tensor.numel() == 0 for tensor in tensors_among(written)):
            outcome = self._outcome_of(operator, args, kwargs)
            if outcome is None:
                raise ValueNeeded.at(f"the shape that {operator.overloadpacket.__name__} gives")
            if not returns_its_arguments:
                return _allocated(outcome.outlines)
            outlines = outcome.outlines if len(returns) > 1 else [outcome.outlines]
            for tensor, outline in zip(written, outlines, strict=False):
                tensor.resize_(outline.shape)  # An empty `out` takes the result's shape.
        return tuple(written[: len(returns)]) if len(returns) > 1 else written[0]

    def _outcome_of(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> _Outcome | None:
        """The shapes of an operator's results, or None if they depend on the values."""
        key = operator, _key_of(args), *kwargs, _key_of(kwargs.values())
        if key not in self._outcomes:
            self._outcomes[key] = self._try_on_fakes(operator, args, kwargs)
        return self._outcomes[key]

    def _try_on_fakes(self, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> _Outcome | None:
        def fake(tensor: Tensor) -> Tensor:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")

        with self._fake_mode, torch.no_grad():
            args, kwargs = tree_map_only(Tensor, fake, (args, kwargs))
            try:
                result = operator(*args, **kwargs)
            except _NEEDS_VALUES:
                return None
        is_small = all(
            tensor.numel() <= (_MOST_FLOATS if tensor.is_floating_point() else _MOST_INTEGERS)
            for tensor in tensors_among(result if isinstance(result, tuple) else [result])
        )
        return _Outcome(tree_map_only(Tensor, _outline_of, result), is_small)


def _outline_of(tensor: Tensor) -> _Outline:
    return _Outline(tensor.shape, tensor.stride(), tensor.dtype)


def _key_of(values: Any) -> Hashable:
    """A cache key for arguments. It has each number's type, since 1 == 1.0 but they promote differently."""
    key: list[Any] = []
    for value in values:
        if isinstance(value, Tensor):
            key.append((value.shape, value.stride(), value.dtype))
        elif isinstance(value, list | tuple):
            key.append(_key_of(value))
        else:
            key.append((type(value), value if not isinstance(value, float) else float(value).hex()))
    return tuple(key)


def _allocated(outlines: Any) -> Any:
    """An operator's result, with a new hollow tensor in place of each outline."""
    if isinstance(outlines, _Outline):
        shape, strides, dtype = outlines
        try:
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        except RuntimeError:  # malloc refuses more than the machine has, even if it would never be touched.
            flags = mmap.MAP_PRIVATE | _MAP_NORESERVE
            space = torch.frombuffer(mmap.mmap(-1, prod(shape) * dtype.itemsize, flags), dtype=dtype)
            tensor = space.new_empty(0).set_(space.untyped_storage(), 0, shape, strides)
        make_hollow(tensor)
        return tensor
    return type(outlines)(map(_allocated, outlines)) if isinstance(outlines, list | tuple) else outlines
