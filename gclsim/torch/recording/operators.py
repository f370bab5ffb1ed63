"""What each PyTorch operator does with its tensors, and how much work that is."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils.flop_counter import flop_registry

from gclsim.workloads.roofline import Roofline

__all__ = ["Traits", "kernel_of", "tensors_among", "traits_of", "written_by"]

aten = torch.ops.aten

_WRAPPERS = {"fsdp", "_c10d_functional", "_dtensor"}
"""Namespaces whose operators only call other operators, and the process group."""
_ALLOCATING = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_METADATA = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "set_", "resize_", "is_same_size"}
_OVERWRITING = {
    "copy_",
    "fill_",
    "zero_",
    "normal_",
    "uniform_",
    "bernoulli_",
    "_foreach_copy_",
    "_foreach_zero_",
}
_SELECTING = {"embedding", "index", "index_select", "gather", "nll_loss_forward"}


class Traits(NamedTuple):
    """What is known of an operator before it is given any arguments."""

    is_wrapper: bool
    """It only calls other operators and the process group."""
    is_composite: bool
    """PyTorch defines it by other operators. Those reach us only under `inference_mode`."""
    allocates: bool
    """It makes a tensor and leaves it unfilled, as `empty` does."""
    touches_data: bool
    """It reads or writes elements, which a view does not."""
    reads_first: bool
    """It reads the elements of its first argument, which `zeros_like` and `copy_` do not."""
    selects: bool
    """It reads no more of its first argument than it writes, as an embedding does."""
    written: tuple[tuple[int, str], ...]
    """The position and the name of each argument that it changes."""
    formula: Callable[..., int] | None
    """PyTorch's count of its arithmetic, for matrix products, convolutions and attention."""


@cache
def traits_of(operator: OpOverload) -> Traits:
    packet, arguments = operator.overloadpacket, operator._schema.arguments
    name = packet.__name__
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags or name in _METADATA
    takes_only_shape = name.endswith("_like") or name.startswith("new_")
    is_bookkeeping = operator.namespace in ("profiler", "prim")
    return Traits(
        is_wrapper=operator.namespace in _WRAPPERS,
        is_composite=not is_bookkeeping and operator._can_decompose(),
        allocates=name in _ALLOCATING,
        touches_data=not (is_view or is_bookkeeping or name in _ALLOCATING),
        reads_first=not (takes_only_shape or name in _OVERWRITING),
        selects=name in _SELECTING,
        written=tuple(
            (position, each.name)
            for position, each in enumerate(arguments)
            if each.alias_info and each.alias_info.is_write
        ),
        formula=flop_registry.get(_counted_as(packet)),
    )


def _counted_as(packet: Any) -> Any:
    """PyTorch has formulas for fused attention on a GPU, and none for its twin on the CPU."""
    if "_for_cpu" in packet.__name__:
        return getattr(aten, packet.__name__.replace("_for_cpu", ""), packet)
    return packet


def tensors_among(values: Iterable[Any]) -> list[Tensor]:
    """The tensors among an operator's arguments or results, whose lists nest only one deep."""
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += [each for each in value if isinstance(each, Tensor)]
    return tensors


def written_by(traits: Traits, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return [args[position] if position < len(args) else kwargs.get(name) for position, name in traits.written]


def kernel_of(traits: Traits, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Roofline:
    read = tensors_among(args if traits.reads_first else args[1:])
    written = tensors_among(written_by(traits, args, kwargs) if traits.written else [result])
    bytes_read = [_bytes_of(tensor) for tensor in read]
    bytes_written = sum(map(_bytes_of, written))
    if traits.selects:
        bytes_read[0] = min(bytes_read[0], bytes_written)
    if traits.formula is None:
        return Roofline(0, sum(bytes_read) + bytes_written)
    operations = traits.formula(*args, **kwargs, out_val=result)
    return Roofline(operations, sum(bytes_read) + bytes_written, read[0].element_size())


def _bytes_of(tensor: Tensor) -> int:
    """The memory that a tensor covers. A broadcast one counts each element once."""
    if tensor.layout != torch.strided:
        return _bytes_of(tensor._values()) if tensor.is_sparse else 0
    return min(tensor.nbytes, tensor.untyped_storage().nbytes())
