"""A call's tensors as numpy arrays, and torch's reduction operators as GCL's."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from gclsim.torch.backend.calls import Operand, elements_of, tensors_in
from replicas.comm.tensors import as_arrays

__all__ = [
    "BITWISE",
    "array_view",
    "fill",
    "flattened",
    "integer_mean",
    "is_fp8",
    "is_integral",
    "operator_for",
]

BITWISE = {"BAND": np.bitwise_and, "BOR": np.bitwise_or, "BXOR": np.bitwise_xor}
_OPERATORS = {"SUM": "add", "AVG": "mean", "PRODUCT": "mul", "MIN": "min", "MAX": "max"}
_ON_BOOLS = {"PRODUCT": "logical_and", "MIN": "logical_and", "BAND": "logical_and"}


def is_integral(dtype: torch.dtype) -> bool:
    """Whether it is an integer type or bool."""
    return not (dtype.is_floating_point or dtype.is_complex)


def is_fp8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def operator_for(op: str, dtype: torch.dtype) -> str:
    """GCL's name for one of torch's operators. GCL has no bitwise ones, so those are timed as sums."""
    if dtype == torch.bool:
        return _ON_BOOLS.get(op, "logical_or")
    if op == "AVG" and is_integral(dtype):
        return "add"
    return _OPERATORS.get(op, "add")


def integer_mean(total: np.ndarray, count: int) -> np.ndarray:
    """The mean of `count` integers from their total, rounded towards zero."""
    divisor = np.uint64(count) if total.dtype.kind == "u" else np.int64(count)  # It may not fit in int8.
    return (total - np.fmod(total, divisor)) // divisor


def array_view(tensor: Tensor) -> np.ndarray:
    """An array in the tensor's own memory. A complex number becomes a pair of reals."""
    if tensor.is_cpu and tensor.layout == torch.strided and not (tensor.is_conj() or tensor.is_neg()):
        # numpy() fixes a storage's size for ever, and FSDP frees weights by resizing theirs.
        # This alias has a storage of its own in the same memory. It would lose a pending change of sign.
        tensor = torch.from_dlpack(to_dlpack(tensor))
    return as_arrays(torch.view_as_real(tensor) if tensor.is_complex() else tensor)


def flattened(tensor: Tensor) -> np.ndarray:
    """The tensor's elements in one dimension. They are copied only if the tensor is not contiguous."""
    return array_view(tensor).ravel()


def fill(operand: Operand, values: np.ndarray) -> None:
    """Copy `values` into a tensor, or an equal share of them into each of a list, leaving out any padding."""
    if not elements_of(operand):
        return
    pieces = tensors_in([operand])
    for piece, row in zip(pieces, values.reshape(len(pieces), -1), strict=True):
        target = array_view(piece)
        target[...] = row[: target.size].reshape(target.shape)
