"""One replica's tensors, as numpy arrays."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from poplar_core.errors import TensorMetadataError
from poplar_core.numbers import QuarterMetadata
from poplar_core.tensors.bases import Joined, Variable
from poplar_core.tensors.regions import locate, regions
from poplar_core.tensors.tensor import Tensor

__all__ = ["Storage"]


def _window(tensor: Tensor, buffer: np.ndarray) -> np.ndarray:
    (offset, shape, strides), size = tensor.window, tensor.type.size
    return np.ndarray(shape, tensor.dtype, buffer, offset * size, [stride * size for stride in strides])


def _concat_axis(tensor: Tensor) -> int | None:
    """The axis along which its parts lie side by side, if it is the whole of a concat, in order."""
    base, shape = tensor.base, tensor.shape
    if not isinstance(base, Joined) or tensor.size != base.size or not tensor.window.is_contiguous():
        return None
    for axis in reversed(range(len(shape))):
        if prod(shape[:axis]) == base.rows:
            inner = prod(shape[axis + 1 :])
            return None if any(edge % inner for edge in base.edges) else axis
    return None


class Storage:
    """The memory of replica number `index`, read and written through tensors."""

    def __init__(self, index: int, buffers: Mapping[Variable, np.ndarray]) -> None:
        """`buffers` are bytes for variables that share memory or are sent. The rest get theirs when used."""
        self.index = index
        self._buffers = dict(buffers)
        self._views: dict[Tensor, np.ndarray] = {}
        self._metadata: dict[Tensor, list[Tensor]] = {}
        self._scattered: dict[Tensor, list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = {}

    def _bytes(self, variable: Variable) -> np.ndarray:
        if variable not in self._buffers:
            values = np.array([self.index], np.uint32) if variable.is_replica_index else variable.constant
            fresh = np.zeros(variable.nbytes, np.uint8) if values is None else values.view(np.uint8)
            self._buffers[variable] = fresh
        return self._buffers[variable]

    def view(self, tensor: Tensor) -> np.ndarray | None:
        """The tensor's own memory, for as long as the engine is loaded; None if strides cannot show it."""
        view = self._views.get(tensor)
        if view is None and isinstance(tensor.base, Variable):
            view = self._views[tensor] = (
                _window(tensor, self._bytes(tensor.base))
                if tensor.size
                else np.empty(tensor.shape, tensor.dtype)
            )
        return view

    def read(self, tensor: Tensor) -> np.ndarray:
        """Its view if it has one, and otherwise a copy."""
        if (view := self.view(tensor)) is not None:
            return view
        base = tensor.base
        assert isinstance(base, Joined)
        if _concat_axis(tensor) is not None:
            self.read_into(tensor, whole := np.empty(tensor.shape, tensor.dtype))
            return whole
        if tensor.window.distinct() == base.size:
            joined = np.empty((base.rows, base.width), tensor.dtype)
            for part, left, right in base.columns():
                values = self.read(part).view(tensor.dtype)
                if base.rows == 1:
                    joined[0, left:right].reshape(part.shape)[...] = values
                else:
                    joined[:, left:right] = values.reshape(base.rows, -1)
            return _window(tensor, joined.view(np.uint8))
        flat = np.empty(tensor.size, tensor.dtype)
        for elements, positions, offsets in self._locate(tensor):
            flat[positions] = elements[offsets]
        return flat.reshape(tensor.shape)

    def read_into(self, tensor: Tensor, out: np.ndarray) -> None:
        """Fill an array of its size that it does not overlap. Concats of concats are copied only once."""
        axis = _concat_axis(tensor) if out.shape == tensor.shape else None
        if axis is None:
            out[...] = self.read(tensor).view(out.dtype).reshape(out.shape)
            return
        assert isinstance(tensor.base, Joined)
        inner = prod(out.shape[axis + 1 :])
        for part, left, right in tensor.base.columns():
            self.read_into(part, out[(*[slice(None)] * axis, slice(left // inner, right // inner))])

    def write(self, tensor: Tensor, values: Any) -> None:
        """`values` have its shape, or broadcast to it. They may overlap it."""
        if (view := self.view(tensor)) is not None:
            if values is not view:
                view[...] = values
            return
        base = tensor.base
        assert isinstance(base, Joined)
        if tensor.size == base.size == tensor.window.distinct():
            joined = np.empty((base.rows, base.width), tensor.dtype)
            _window(tensor, joined.view(np.uint8))[...] = values
            for part, left, right in base.columns():
                self.write(part, joined[:, left:right].view(part.dtype).reshape(part.shape))
            return
        flat = np.broadcast_to(values, tensor.shape).flatten()
        for elements, positions, offsets in self._locate(tensor):
            elements[offsets] = flat[positions]

    def _locate(self, tensor: Tensor) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """An index for each element, for the rare view of a join that is neither all of it nor a box."""
        if tensor not in self._scattered:
            self._scattered[tensor] = [
                (self._bytes(variable).view(tensor.dtype), positions, offsets)
                for variable, positions, offsets in locate(tensor, np.arange(tensor.size))
            ]
        return self._scattered[tensor]

    def _metadata_tensors(self, tensor: Tensor) -> list[Tensor]:
        """One for each variable that a quarter tensor has elements of."""
        if tensor not in self._metadata:
            variables = dict.fromkeys(region.variable for region in regions(tensor))
            found = [variable.metadata for variable in variables if variable.metadata]
            self._metadata[tensor] = found or [tensor.get_metadata()]
        return self._metadata[tensor]

    def metadata(self, tensor: Tensor) -> QuarterMetadata:
        """How to read a quarter tensor's codes now."""
        held = (self.read(holder).item() for holder in self._metadata_tensors(tensor))
        first, *others = dict.fromkeys(map(QuarterMetadata.from_binary, held))
        if others:
            raise TensorMetadataError(f"{tensor} joins codes in {first} and in {others[0]}; cast them to one")
        return first

    def set_metadata(self, tensor: Tensor, metadata: QuarterMetadata) -> None:
        """An empty view takes no codes, so it leaves the meaning of its variable's alone."""
        for holder in self._metadata_tensors(tensor) if tensor.size else ():
            if not holder.contains_constant():
                self.write(holder, metadata.get_binary())
            elif (old := QuarterMetadata.from_binary(self.read(holder).item())) != metadata:
                raise TensorMetadataError(
                    f"{tensor} has the constant {old}, so cannot take data in {metadata}"
                )
