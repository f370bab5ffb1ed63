"""Refusing a call whose tensors do not fit together, before the other ranks are involved."""

from collections.abc import Sequence

from torch import Tensor

from gclsim.torch.backend.calls import GroupCall, elements_of, tensors_in
from gclsim.torch.backend.operands import BITWISE, is_integral

__all__ = ["check_call", "split_rows"]


def check_call(call: GroupCall, member: int, size: int) -> None:
    """Raise RuntimeError for a call that cannot be made, as PyTorch's own back ends do."""
    collective, dtype = call.collective, call.dtype
    if call.op in BITWISE and not is_integral(dtype):
        raise RuntimeError(f"ReduceOp.{call.op} takes integers and bools, not {dtype}")
    if dtype.is_complex and call.op not in (None, "SUM", "AVG"):
        raise RuntimeError(f"ReduceOp.{call.op} does not take complex numbers")
    if call.inputs is call.outputs:
        return
    for tensor in tensors_in(call.inputs + call.outputs):
        if tensor.dtype != dtype:
            raise RuntimeError(f"the tensors of one {collective.label} are both {dtype} and {tensor.dtype}")
    for operand in call.inputs + call.outputs:
        if isinstance(operand, list) and len(operand) != size:
            raise RuntimeError(
                f"{collective.label} takes a tensor for each of the {size} ranks, not {len(operand)}"
            )
        if isinstance(operand, list) and not call.uneven and len(set(map(elements_of, operand))) > 1:
            raise RuntimeError(f"the tensors in the list of this {collective.label} must be of one size")
    for source, target in zip(call.inputs, call.outputs, strict=False):
        if call.uneven:  # Only the piece that stays here is known at both ends.
            given, room = (
                elements_of(each[member] if isinstance(each, list) else each) for each in (source, target)
            )
            fits = given == room
        else:
            given, room = elements_of(source), elements_of(target)
            fits = given * (size if collective.gathers else 1) == room * (size if collective.scatters else 1)
        if not fits or (collective.transposes and not call.uneven and given % size):
            raise RuntimeError(f"{collective.label} on {size} ranks cannot turn {given} elements into {room}")


def split_rows(tensor: Tensor, rows: Sequence[int], size: int) -> list[Tensor]:
    """A view of the tensor for each member, with so many `rows` each. With no `rows`, they are equal."""
    if not rows and len(tensor) % size:
        raise RuntimeError(f"{len(tensor)} rows cannot be split equally among {size} ranks")
    return list(tensor.detach().split(list(rows) or [len(tensor) // size] * size))
