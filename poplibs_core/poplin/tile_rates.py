"""The figures of a target that decide how fast it multiplies one type."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from poplar_core import HALF, QUARTER, Target, Type
from topology import System

__all__ = ["START_CYCLES", "TileRates", "rates_of"]

AMP_INPUT_BYTES = 32  # What the matrix unit sums at a time: 8 floats, 16 halves or 32 quarters.
WEIGHT_LOAD_BYTES = 16  # Per cycle, into the matrix unit.
BLOCK_OVERHEAD = 24  # Cycles to fill and drain its pipeline for each block of weights. Assumed.
START_CYCLES = 60  # To start a product's vertex and its workers. Assumed.


@dataclass(frozen=True)
class TileRates:
    """Rates are per tile and per cycle."""

    tiles: int
    bytes_per_tile: int
    operand_size: int
    """The bytes of an element as it is multiplied."""
    amp_width: int
    """Output channels that the matrix unit (AMP) works on at once."""
    amp_rate: int
    """The multiply-adds that it does."""
    vector_width: int
    """The multiply-adds that the vector unit does."""
    exchange_rate: int
    """Bytes from other tiles."""
    copy_rate: int
    """Bytes within the tile."""
    sync: int
    """The cycles that a sync takes."""
    ipus: int
    system: System
    """For the links between the IPUs."""
    clock: float

    @property
    def tiles_per_ipu(self) -> int:
        return self.tiles // self.ipus

    @property
    def amp_depth(self) -> int:
        return AMP_INPUT_BYTES // self.operand_size

    def amp_cycles(self, positions: Any) -> Any:
        """To load one block of weights and stream so many input vectors past it."""
        load = AMP_INPUT_BYTES * self.amp_width // WEIGHT_LOAD_BYTES + BLOCK_OVERHEAD
        return np.ceil(positions * self.amp_depth * self.amp_width / self.amp_rate) + load

    def pass_cycles(self, nbytes: Any) -> Any:
        """For a vertex that reads so many bytes once, to add them up or to cast them."""
        vectors = np.ceil(nbytes / (self.vector_width * self.operand_size))
        return (vectors + START_CYCLES) * (nbytes > 0)


@functools.lru_cache(maxsize=256)
def rates_of(target: Target, type: Type) -> TileRates:
    """A target with no FP8 units casts quarter to half first."""
    type = HALF if type is QUARTER and not target.has_fp8 else type
    return TileRates(
        tiles=target.num_tiles,
        bytes_per_tile=target.bytes_per_tile,
        operand_size=type.size,
        amp_width=target.get_num_conv_units(type),
        amp_rate=target.get_macs_per_cycle(type),
        vector_width=target.get_vector_width(type),
        exchange_rate=target.exchange_bytes_per_cycle,
        copy_rate=target.memcpy_bytes_per_cycle,
        sync=target.sync_cycles,
        ipus=target.num_ipus,
        system=target.system,
        clock=target.clock,
    )
