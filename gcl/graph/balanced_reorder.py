"""Collective Balanced Reorder: a layout in which every replica's shard takes an equal share of every tile."""

from typing import Any

import numpy as np

from gcl.graph.host_rearrangement import CollectiveBalancedHostRearrangement, joined
from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from gclsim_core.ragged import ragged_ranges
from gclsim_core.units import ceil_div
from poplar_core import Cost, Graph, InvalidTileMapping, Kernel, Sequence, Tensor, concat
from poplar_core.debug import Context, debug_name

__all__ = ["CollectiveBalancedReorder"]


class CollectiveBalancedReorder:
    """A layout in which each tile cuts its own elements into a part for each replica.

    The shards are then equally long and equally spread over the tiles, and their padding is scattered.

    Parameters
    ----------
    graph, tensor
        The tensor to be shared out, which must be mapped.
    replication_factor
        The size of the group that shares it.
    debug_context
        A name for the variables and steps that this makes.
    allow_element_map
        Has no effect: the host rearrangement always offers both of its forms.
    grain_size
        Elements that stay together.

    Raises
    ------
    InvalidTileMapping
        If an element of the tensor is on no tile.

    Examples
    --------
    >>> from poplar_core import FLOAT, Graph, Target
    >>> graph = Graph(Target.create_ipu_target(4), replication_factor=4)
    >>> x = graph.add_variable(FLOAT, [5, 6], "x", mapping="linear")
    >>> gcl.CollectiveBalancedReorder(graph, x, 4).create_collectives_tensor(FLOAT).shape
    (4, 8)
    """

    def __init__(
        self,
        graph: Graph,
        tensor: Tensor,
        replication_factor: int,
        debug_context: Context = None,
        allow_element_map: bool = False,
        grain_size: int = 1,
    ) -> None:
        self._graph = graph.top_level
        self._name = debug_name(debug_context, "CollectiveBalancedReorder")
        self._replicas = whole_number(f"{self._name}: replication_factor", replication_factor)
        grain_size = whole_number(f"{self._name}: grain_size", grain_size)
        if not graph.layout(self._checked(tensor)).is_complete:
            raise InvalidTileMapping(f"{self._name} cuts {tensor} by tile, so map it first")
        self._shape = tensor.shape
        # A tile's elements are taken in memory order, so a transposed view is first turned back.
        memory_order = np.argsort([-abs(stride) for stride in tensor.window.strides], kind="stable")
        stored = tensor.dim_shuffle(memory_order.tolist())
        self._stored_shape = stored.shape
        self._unshuffle = np.argsort(memory_order).tolist()

        layout = graph.layout(stored)
        self._tiles = layout.tiles
        held = layout.elements[:, None]
        grains = ceil_div(held, grain_size)
        reserved = ceil_div(grains, self._replicas)
        parts = ceil_div(grains, reserved)
        cuts = np.minimum(np.arange(self._replicas + 1) * grains // parts * grain_size, held)
        self._lengths = np.diff(cuts)  # The length of each tile's part for each replica.
        self._slots = reserved[:, 0] * grain_size  # The room that each tile has in every shard.
        self._shard = int(self._slots.sum())

        # Where each interval of the tensor comes when the tiles' elements are laid end to end.
        starts, tiles = layout.intervals
        lengths = np.diff(starts, append=layout.size)
        by_tile = np.argsort(tiles, kind="stable")
        places = np.empty_like(starts)
        places[by_tile] = _starts_of(lengths[by_tile])
        self._runs = joined(places, lengths)

    def get_reference_shape(self) -> tuple[int, ...]:
        return self._shape

    def get_replication_factor(self) -> int:
        return self._replicas

    def get_host_rearrangement(self) -> CollectiveBalancedHostRearrangement:
        """The same layout for arrays on the host, which needs no graph and can be saved."""
        homes = np.add.outer(_starts_of(self._slots), np.arange(self._replicas) * self._shard).ravel()
        _, by_tile = ragged_ranges(homes, self._lengths.ravel())
        _, places = ragged_ranges(self._runs[:, 0], np.diff(self._runs).ravel())
        positions = by_tile[places]
        host = CollectiveBalancedHostRearrangement(self._replicas, self._shard)
        host.set_element_map(positions.reshape(self._stored_shape).transpose(self._unshuffle).ravel())
        return host

    def create_replica_slice(self, type: Any, debug_context: Context = "replica slice") -> Tensor:
        """A new variable for one replica's shard."""
        return self._create(type, [self._shard], debug_context)

    def create_collectives_tensor(self, type: Any, debug_context: Context = "collectives tensor") -> Tensor:
        """A new [replicas, shard] variable. Flatten it for a reduce-scatter, or gather into it."""
        return self._create(type, [self._replicas, self._shard], debug_context)

    def undo_rearrange_for_collective(self, tensor: Tensor) -> Tensor:
        """A view of a collectives tensor in the original order and shape, which can be read or written."""
        shards = self._shards(tensor)
        begins = _starts_of(self._slots).tolist()
        if not tensor.size:
            return tensor.reshape(self._shape)
        # Neighbouring tiles that are cut alike share strided views, so there are few of them.
        changes = np.flatnonzero(np.diff(self._lengths, axis=0, prepend=-1).any(axis=1)).tolist()
        blocks = []
        for first, end in zip(changes, [*changes[1:], len(begins)], strict=True):
            tiles, slots = end - first, int(self._slots[first])
            block = shards[:, begins[first] : begins[first] + tiles * slots].reshape(-1, tiles, slots)
            parts = [block[replica, :, :n] for replica, n in enumerate(self._lengths[first].tolist()) if n]
            blocks.append(concat(parts, 1).flatten())
        stored = concat(concat(blocks).slices(self._runs.tolist()))
        return stored.reshape(self._stored_shape).dim_shuffle(self._unshuffle)

    def zero_padding_in_collective_tensor(self, tensor: Tensor, prog: Sequence) -> None:
        """Add a step that clears the padding of a collectives tensor."""
        shards = self._shards(tensor)
        padding = np.ones(shards.shape, bool)
        padding.flat[self.get_host_rearrangement().get_element_map()] = False
        where = np.nonzero(padding)
        cycles = np.zeros(len(self._graph.tiles))
        cycles[self._tiles] = self._replicas * self._slots - self._lengths.sum(axis=1)

        def zero(_: object, array: np.ndarray) -> None:
            array[where] = 0

        prog.add(Kernel(f"{self._name}/zero padding", zero, [], [shards], Cost(cycles), updates=True))

    def _create(self, type: Any, shape: list[int], debug_context: Context) -> Tensor:
        tensor = self._graph.add_variable(type, shape, debug_name(self._name, debug_name(debug_context)))
        rows = np.arange(shape[0] if len(shape) == 2 else 1)
        starts = np.add.outer(rows * self._shard, _starts_of(self._slots)).ravel()
        if tensor.size:
            layout = self._graph.make_layout(tensor.size, starts, np.tile(self._tiles, len(rows)))
            self._graph.set_tile_mapping(tensor, layout)
        return tensor

    def _checked(self, tensor: Any) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise InputError(
                f"{self._name} takes a Tensor, not {type(tensor).__name__}; "
                "for arrays, use get_host_rearrangement()"
            )
        return tensor

    def _shards(self, tensor: Tensor) -> Tensor:
        if self._checked(tensor).size != self._replicas * self._shard:
            raise InputError(
                f"{self._name} needs {self._replicas} shards of {self._shard} elements, which {tensor} is not"
            )
        return tensor.reshape(self._replicas, self._shard)


def _starts_of(lengths: np.ndarray) -> np.ndarray:
    """Where each of some intervals begins, when they are laid end to end."""
    return np.cumsum(lengths) - lengths
