"""The host's half of Collective Balanced Reorder: moving data between its own order and the shards' order."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from gclsim_core.ragged import ragged_ranges
from gclsim_core.schema import read_versioned_json

__all__ = ["CollectiveBalancedHostRearrangement", "joined"]

FORMAT, VERSION = "gcl-sim host rearrangement", 1


class _SavedRearrangement(msgspec.Struct):
    replication_factor: int
    total_elements_per_replica: int
    gathered_to_ref_slices: list[tuple[int, int]]


class CollectiveBalancedHostRearrangement:
    """Moves arrays on the host between their own order and that of a `CollectiveBalancedReorder`'s shards.

    It needs no graph, and can be saved. The *reference* tensor is the one in its own order, and the
    *gathered* one is the shards, end to end. `gathered_to_ref_slices` and `element_map` are two ways to say
    where each element goes, so setting either sets both.

    Parameters
    ----------
    replication_factor
        The number of shards.
    total_elements_per_replica
        The length of each shard, with its padding.
    gathered_to_ref_slices
        (begin, end) intervals of the gathered tensor which, read in turn, give the reference tensor.

    Raises
    ------
    InputError
        If slices overlap or, when it is used, if they pass the end of the shards.

    Examples
    --------
    >>> host = gcl.CollectiveBalancedHostRearrangement(2, 2, [(2, 4), (0, 1)])
    >>> host.rearrange_for_collective(np.array([1, 2, 3])).tolist()
    [[3, 0], [1, 2]]
    """

    def __init__(
        self,
        replication_factor: int = 1,
        total_elements_per_replica: int = 0,
        gathered_to_ref_slices: ArrayLike = (),
    ) -> None:
        self.set_replication_factor(replication_factor)
        self.set_total_elements_per_replica(total_elements_per_replica)
        self.set_gathered_to_ref_slices(gathered_to_ref_slices)

    def get_replication_factor(self) -> int:
        return self._replicas

    def set_replication_factor(self, replication_factor: int) -> None:
        self._replicas = whole_number("replication_factor", replication_factor, 1)

    def get_total_elements_per_replica(self) -> int:
        return self._per_replica

    def set_total_elements_per_replica(self, total_elements_per_replica: int) -> None:
        self._per_replica = whole_number("total_elements_per_replica", total_elements_per_replica, 0)

    def get_gathered_to_ref_slices(self) -> list[tuple[int, int]]:
        """Half-open intervals of the flat buffer which, read in turn, give the flat reference tensor."""
        return [(begin, end) for begin, end in self._slices.tolist()]

    def set_gathered_to_ref_slices(self, slices: ArrayLike) -> None:
        bounds = _integers("gathered_to_ref_slices", slices, "(begin, end) pairs", (2,))
        if (bad := (bounds[:, 0] < 0) | (bounds[:, 0] > bounds[:, 1])).any():
            raise InputError(
                f"gathered_to_ref_slices holds {bounds[bad][0].tolist()}; a slice needs 0 <= begin <= end"
            )
        bounds = bounds[bounds[:, 0] < bounds[:, 1]]
        ordered = bounds[np.argsort(bounds[:, 0])]
        if (overlap := ordered[1:, 0] < ordered[:-1, 1]).any():
            raise InputError(f"position {ordered[1:][overlap][0, 0]} of the rearranged buffer is used twice")
        self._slices = bounds
        self._positions: np.ndarray | None = None

    def get_element_map(self) -> np.ndarray:
        """The position in the flat buffer of each element of the flat reference tensor."""
        if self._positions is None:
            _, self._positions = ragged_ranges(self._slices[:, 0], np.diff(self._slices).ravel())
            self._positions.flags.writeable = False
        return self._positions

    def set_element_map(self, element_map: ArrayLike) -> None:
        positions = _integers("element_map", element_map, "positions", ())
        self.set_gathered_to_ref_slices(joined(positions, np.ones_like(positions)))

    def get_num_rearranged_tensor_elems(self) -> int:
        return self._replicas * self._per_replica

    def rearrange_for_collective(
        self, source: Any, destination: Any = None, elem_byte_size: int | None = None
    ) -> Any:
        """Put reference-ordered data in the shards' order, leaving the padding as it is.

        With no destination, the result is a new `[replicas, elements per replica]` array, padded with zeros.
        Any contiguous buffers will do. Their lengths are checked; raw bytes need `elem_byte_size`.
        """
        self._check()
        count, total = self._reference_size(), self.get_num_rearranged_tensor_elems()
        shape = self._replicas, self._per_replica
        source, destination = _buffers(source, destination, elem_byte_size, shape)
        size = elem_byte_size or source.itemsize
        values = _elements("source", source, count, size)
        _elements("destination", destination, total, size)[self.get_element_map()] = values
        return destination

    def undo_rearrange_for_collective(
        self, source: Any, destination: Any = None, elem_byte_size: int | None = None
    ) -> Any:
        """Put the shards back in reference order. With no destination, the result is a new flat array."""
        self._check()
        count, total = self._reference_size(), self.get_num_rearranged_tensor_elems()
        source, destination = _buffers(source, destination, elem_byte_size, (count,))
        size = elem_byte_size or source.itemsize
        values = _elements("source", source, total, size)
        _elements("destination", destination, count, size)[:] = values[self.get_element_map()]
        return destination

    def serialize(self) -> str:
        """JSON that `deserialize` reads, in this release and every later one."""
        self._check()
        return json.dumps({"format": FORMAT, "version": VERSION, **self._fields()})

    @classmethod
    def deserialize(cls, text: str | bytes) -> "CollectiveBalancedHostRearrangement":
        """Read what `serialize` wrote."""
        content = text.removeprefix("\ufeff") if isinstance(text, str) else text
        saved = read_versioned_json(content, FORMAT, VERSION, _SavedRearrangement)
        rearrangement = cls(**msgspec.structs.asdict(saved))
        rearrangement._check()
        return rearrangement

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CollectiveBalancedHostRearrangement) and self._fields() == other._fields()

    def _fields(self) -> dict[str, Any]:
        return {
            "replication_factor": self._replicas,
            "total_elements_per_replica": self._per_replica,
            "gathered_to_ref_slices": self._slices.tolist(),
        }

    def _reference_size(self) -> int:
        return int(np.diff(self._slices).sum())

    def _check(self) -> None:
        """The setters may come in any order, so they are checked against each other on use."""
        end = self._slices.max(initial=0)
        if end > self.get_num_rearranged_tensor_elems():
            raise InputError(
                f"gathered_to_ref_slices reach element {end}, past the end of "
                f"{self._replicas} shards of {self._per_replica}"
            )


def joined(begins: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Intervals as (begin, end) pairs. Each that begins where the one before it ends is joined to that."""
    ends = begins + lengths
    first = np.ones(len(begins), bool)
    first[1:] = begins[1:] != ends[:-1]
    return np.column_stack([begins[first], ends[np.roll(first, -1)]])


def _integers(name: str, values: Any, what: str, row: Sequence[int]) -> np.ndarray:
    """Check a list of whole numbers, or of rows of them in the shape `row`."""
    complaint = InputError(f"{name} must be a list of {what}, in whole numbers")
    try:
        array = np.asarray(values)
    except ValueError:
        raise complaint from None
    if array.ndim == 0 or (len(array) and (array.dtype.kind not in "iu" or array.shape[1:] != row)):
        raise complaint
    return array.astype(np.int64).reshape(-1, *row)


def _buffers(source: Any, destination: Any, size: int | None, shape: Iterable[int]) -> tuple[np.ndarray, Any]:
    """The source as a contiguous array, and a destination that can take its elements."""
    source = np.ascontiguousarray(memoryview(source) if isinstance(source, bytes) else source)
    if size is not None:
        whole_number("elem_byte_size", size, 1)
    if destination is None:
        return source, np.zeros(tuple(shape), source.dtype if size in (None, source.itemsize) else f"V{size}")
    if not isinstance(destination, np.ndarray | bytearray | memoryview):
        raise InputError(f"destination is a {type(destination).__name__}; give an array or a bytearray")
    view = np.asarray(destination)
    if not (view.flags.c_contiguous and view.flags.writeable):
        raise InputError("destination must be contiguous and writeable")
    if size is None and view.dtype != source.dtype:
        raise InputError(
            f"source is {source.dtype} and destination is {view.dtype}; "
            "make them alike, or give elem_byte_size to copy raw bytes"
        )
    return source, destination


def _elements(name: str, buffer: Any, count: int, size: int) -> np.ndarray:
    """The first `count` elements of a buffer, as opaque items of `size` bytes."""
    raw = np.asarray(buffer).reshape(-1).view(np.uint8)
    if len(raw) < count * size:
        raise InputError(
            f"{name} holds {len(raw)} bytes; {count} elements of {size} bytes need at least {count * size}"
        )
    return raw[: count * size].view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
