"""Adding variables and constants to a graph."""

from enum import Enum
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from poplar_core.debug import Context, debug_name
from poplar_core.errors import PoplarOverflowError, TensorCreationError, TensorMetadataError
from poplar_core.graph.tiles import Tiles
from poplar_core.numbers import QuarterMetadata, convert_to_device_type
from poplar_core.options import enum_member
from poplar_core.overloads import is_a, optional_argument
from poplar_core.tensors.bases import Variable
from poplar_core.tensors.tensor import Tensor, as_shape
from poplar_core.tensors.windows import dense
from poplar_core.types import FLOAT, QUARTER, QUARTER_METADATA, UNSIGNED_INT, Type, as_type
from poplar_core.values import device_values
from poplar_core.vertices import FieldRef

__all__ = ["LEAST_TILE_BYTES", "TensorCloneMethod", "VariableMappingMethod", "Variables"]

LEAST_TILE_BYTES = 128  # What PopLibs' linear mapping gives a tile before it uses another.
_MOST_ELEMENTS = 1 << 48
_FP8_NAN = 0x80


class VariableMappingMethod(Enum):
    NONE = "none"
    LINEAR = "linear"


class TensorCloneMethod(Enum):
    """How a clone is laid out. Here its elements are always in order, so only the aliases differ."""

    PRESERVE_ORDER_AND_ALIASES = "preserve_order_and_aliases"
    CREATE_NEW_ORDER = "create_new_order"
    PRESERVE_ORDER_UNLESS_ALIASES = "preserve_order_unless_aliases"
    GATHER_AND_PRESERVE_TILE_ORDER_AND_ALIASES = "gather_and_preserve_tile_order_and_aliases"


_is_metadata = is_a(Tensor | QuarterMetadata)


class Variables(Tiles):
    """The part of a `Graph` that makes tensors."""

    def _add(self, type: Type, shape: Any, context: Context, metadata: Any, **facts: Any) -> Tensor:
        name = debug_name(context) or f"variable {len(self.contents.mappings)}"
        sizes = as_shape(shape, f"'{name}'")
        if prod(sizes) > _MOST_ELEMENTS:
            raise TensorCreationError(f"'{name}' cannot have shape {list(sizes)}: it is far too large")
        if metadata is not None or type.requires_metadata:
            metadata = self._metadata(type, metadata, name, constant=bool(facts))
        variable = Variable(name, type, prod(sizes), metadata, **facts)
        self.contents.mappings.add(variable)
        return Tensor(type, variable, dense(sizes))

    def _metadata(self, type: Type, given: Any, name: str, constant: bool) -> Tensor:
        if not type.requires_metadata:
            raise TensorMetadataError(f"'{name}' is {type}, which takes no metadata")
        if isinstance(given, Tensor):
            if given.type is not QUARTER_METADATA or given.size != 1:
                raise TensorMetadataError(f"the metadata of '{name}' must be one QUARTER_METADATA: {given}")
            return given.reshape([])
        if constant:
            metadata = self.add_constant(QUARTER_METADATA, [], given, f"{name}/metadata")
        else:
            metadata = self._add(QUARTER_METADATA, [], f"{name}/metadata", None)
            if given is not None:
                self.set_initial_value(metadata, given)
        self.set_tile_mapping(metadata, 0)
        return metadata

    @optional_argument(2, "metadata", _is_metadata)
    @optional_argument(3, "mapping", is_a(VariableMappingMethod))
    def add_variable(
        self,
        type: Any,
        shape: Any,
        debug_context: Context = None,
        *,
        mapping: VariableMappingMethod | str = VariableMappingMethod.NONE,
        metadata: Tensor | QuarterMetadata | None = None,
    ) -> Tensor:
        """A new tensor, which holds zeros until it is written: `(type, [metadata,] shape, [mapping,] name)`.

        Parameters
        ----------
        type
            Of its elements: FLOAT, HALF, INT and so on, or a name or a numpy type.
        shape
            A list of sizes. `[]` makes a scalar.
        mapping
            "linear" spreads it evenly over the tiles. Otherwise call `set_tile_mapping` before compiling.
        metadata
            For QUARTER, its FP8 format and scale.
        """
        if isinstance(debug_context, Integral):
            raise TensorCreationError(
                f"add_variable takes its shape as one list, such as [{shape}, {debug_context}]"
            )
        mapping = enum_member(VariableMappingMethod, mapping)
        tensor = self._add(as_type(type), shape, debug_context, metadata)
        if mapping is VariableMappingMethod.LINEAR:
            # Each starts where the last one ended, so that small variables do not pile up on tile 0.
            cursor = self.cached("linear cursor", lambda: [0])
            grain = self.target.get_vector_width(type)
            least = LEAST_TILE_BYTES // tensor.type.size
            layout = self.linear_layout(tensor.size, grain, least, cursor[0])
            cursor[0] = (cursor[0] + len(layout.tiles)) % len(self.tiles)
            self.set_tile_mapping(tensor, layout)
        return tensor

    @optional_argument(2, "metadata", _is_metadata)
    def add_constant(
        self,
        type: Any,
        shape: Any,
        values: Any,
        debug_context: Context = None,
        *,
        metadata: Tensor | QuarterMetadata | None = None,
    ) -> Tensor:
        """A new tensor that cannot be written: `(type, [metadata,] shape, values, name)`. It needs tiles too.

        Parameters
        ----------
        values
            One for each element, or a single value, which is stored once and broadcast.

        Raises
        ------
        PoplarOverflowError
            If a value would change by more than ordinary rounding.
        """
        kind = as_type(type)
        name = debug_name(debug_context) or f"constant {len(self.contents.mappings)}"
        shape = as_shape(shape, f"'{name}'")
        if kind.requires_metadata and metadata is None:
            raise TensorMetadataError(f"constant '{name}' is quarter, which needs its metadata")
        known = self._initial_metadata(metadata) if kind.requires_metadata else None
        values = _checked(values, kind, shape, known, f"constant '{name}'")
        values.flags.writeable = False
        if values.size == prod(shape):
            return self._add(kind, shape, name, metadata, constant=values.reshape(-1))
        return self._add(kind, [], name, metadata, constant=values.reshape(-1)).broadcast_to(shape)

    def add_replication_index_constant(self, debug_context: Context = "replication index") -> Tensor:
        """An UNSIGNED_INT scalar that holds each replica's own number. It needs a tile."""
        return self._add(UNSIGNED_INT, [], debug_context, None, is_replica_index=True)

    @optional_argument(1, "type", lambda rest: len(rest) > 1 and not _is_metadata(rest))
    @optional_argument(1, "metadata", lambda rest: len(rest) > 1 and isinstance(rest[1], Tensor))
    def clone(
        self,
        tensor: Tensor,
        debug_context: Context = None,
        method: TensorCloneMethod | str = TensorCloneMethod.PRESERVE_ORDER_UNLESS_ALIASES,
        *,
        type: Any = None,
        metadata: Tensor | QuarterMetadata | None = None,
    ) -> Tensor:
        """A new variable with a tensor's shape and tiles, but not its values: `([type,] [metadata,] tensor)`.

        Parameters
        ----------
        method
            With one that preserves aliases, the clone of a broadcast tensor is broadcast too.
        type
            Of the clone's elements, if not the tensor's.
        """
        if not isinstance(tensor, Tensor):
            raise TensorCreationError(f"clone needs a tensor, not {tensor!r}")
        name = debug_name(debug_context) or f"{tensor.name.removesuffix('/clone')}/clone"
        model = tensor
        if enum_member(TensorCloneMethod, method).name.endswith("AND_ALIASES"):
            model = tensor[tuple(slice(None if stride else 1) for stride in tensor.window.strides)]
        result = self._add(tensor.type if type is None else as_type(type), model.shape, name, metadata)
        self.contents.mappings.set(result, self.layout(model))
        return result if model is tensor else result.broadcast_to(tensor.shape)

    def set_initial_value(self, what: Tensor | FieldRef, value: Any) -> None:
        """Say what a tensor, or a vertex's `Field`, holds when the engine is loaded.

        A value that is too large for an integer field becomes its limit. For a tensor it is an error.
        """
        if isinstance(what, FieldRef):
            what.set_initial_value(value)
            return
        self.layout(what)  # Refuses what is not a tensor of this graph.
        if not what.is_parallel_writeable():
            raise TensorCreationError(f"{what} holds constants or aliases, so it takes no initial value")
        metadata = self._initial_metadata(what.get_metadata()) if what.has_metadata() else None
        values = _checked(value, what.type, what.shape, metadata, f"the initial value of '{what.name}'")
        shape = what.shape if values.size == what.size else ()
        self.contents.initial_values.append((what, values.reshape(shape)))

    def _initial_metadata(self, metadata: Any) -> Any:
        """What a metadata tensor holds when the engine is loaded, or None if that has not been said."""
        if not isinstance(metadata, Tensor):
            return metadata
        if (constant := getattr(metadata.base, "constant", None)) is not None:
            return QuarterMetadata.from_binary(int(constant[metadata.window.offset]))
        for tensor, values in reversed(self.contents.initial_values):
            if tensor.intersects_with(metadata):
                return QuarterMetadata.from_binary(values.item()) if values.size == 1 else None
        return None


def _checked(values: Any, type: Type, shape: tuple[int, ...], metadata: Any, what: str) -> np.ndarray:
    """A private copy of one value, or of one for each element. Quarter takes uint8 codes or numbers."""
    if type is QUARTER_METADATA and isinstance(values, QuarterMetadata):
        values = values.get_binary()
    if type is QUARTER and getattr(values, "dtype", None) != np.uint8:
        values = _quarter_codes(values, metadata, what)
    array = device_values(values, type, what, copy=True)
    sizes = [size for size in array.shape if size != 1]
    if array.size not in (1, prod(shape)) or (len(sizes) > 1 and sizes != [n for n in shape if n != 1]):
        raise TensorCreationError(
            f"{what} has shape {list(shape)}, but its values have shape {list(array.shape)}; "
            "give one value, a flat list, or an array of that shape"
        )
    return array


def _quarter_codes(values: Any, metadata: Any, what: str) -> np.ndarray:
    if metadata is None:
        raise TensorMetadataError(f"{what} has metadata with no initial value, so give it as uint8 codes")
    device_values(values, FLOAT, what)
    codes = convert_to_device_type(QUARTER, metadata, numbers := np.asarray(values))
    if (lost := (codes == _FP8_NAN) & np.isfinite(numbers)).any():
        raise PoplarOverflowError(f"{what} cannot hold {numbers[lost].flat[0]} with {metadata}")
    return codes
