"""What one tile holds and does for its piece of a convolution. Vectorised over tiles, or over candidates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core.types import Type
from poplibs_core.poplin.conv_params import ConvParams
from poplibs_core.poplin.tile_rates import START_CYCLES, TileRates

__all__ = ["BATCH", "FIELD", "GROUPS", "INS", "OUTS", "Expansion", "Problem", "TileWork", "piece_start"]

GROUPS, BATCH, OUTS, INS, FIELD = range(5)  # The axes of the work. The field's follow, then the kernel's.

Expansion = Literal["none", "before exchange", "on tile"]
"""Where kernel positions are unrolled into input channels, which fills the matrix unit when those are few."""


def piece_start(begin: Any, end: Any, index: np.ndarray, ways: int, grain: int) -> np.ndarray:
    """Where piece `index` of a range starts, when its grains are shared out as evenly as they can be."""
    return np.minimum(begin + ceil_div(ceil_div(end - begin, grain) * index, ways) * grain, end)


@dataclass(frozen=True)
class TileWork:
    """The bytes that a tile holds for one pass over its piece, and the cycles that it spends."""

    inputs: np.ndarray
    weights: np.ndarray
    expanded: np.ndarray
    """The bytes of the inputs once the tile has unrolled them, if it does."""
    partials: np.ndarray
    """The bytes of its running sums."""
    transform: np.ndarray
    """The cycles that it spends unrolling."""
    compute: np.ndarray
    uses_amp: np.ndarray


@dataclass(frozen=True)
class Problem:
    """A convolution to plan, seen as a box of multiply-adds that can be cut along any of its axes."""

    params: ConvParams
    partials_type: Type
    rates: TileRates

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The length of each axis, without the padding that needs no work."""
        p = self.params
        field = p.output_transform.strided(p.correlation_shape)
        kernel = p.kernel_transform.kept(p.kernel_shape)
        channels = p.output_channels_per_conv_group, p.input_channels_per_conv_group
        return p.num_conv_groups, p.batch_size, *channels, *field, *kernel

    @property
    def kernel_axes(self) -> range:
        return range(FIELD + self.params.num_field_dims, len(self.sizes))

    @property
    def summed_axes(self) -> list[int]:
        return [INS, *self.kernel_axes]

    @property
    def tensor_axes(self) -> list[dict[int, int]]:
        """For the inputs, the weights and the output: the axis and the length of each leading dimension."""
        p = self.params
        groups, batch, outs, ins = self.sizes[:FIELD]
        if not p.num_field_dims:  # A matrix product.
            return [
                {GROUPS: groups, BATCH: batch, INS: ins},
                {GROUPS: groups, INS: ins, OUTS: outs},
                {GROUPS: groups, BATCH: batch, OUTS: outs},
            ]
        return [
            {BATCH: batch, GROUPS: groups, INS: ins, FIELD: p.input_field_shape[0]},
            {GROUPS: groups, OUTS: outs, INS: ins},
            {BATCH: batch, GROUPS: groups, OUTS: outs, FIELD: p.output_field_shape[0]},
        ]

    @property
    def grains(self) -> tuple[int, ...]:
        """Channels are dealt out in the matrix unit's blocks."""
        return 1, 1, self.rates.amp_width, self.rates.amp_depth, *[1] * (len(self.sizes) - FIELD)

    @cached_property
    def density(self) -> float:
        """The share of the products that do not meet the zeros of a dilated input."""
        return 1 / math.prod(self.params.input_transform.dilation)

    @property
    def casts_first(self) -> bool:
        return self.rates.operand_size != self.params.input_type.size

    def result_bytes(self, partials: Any, sharers: Any) -> Any:
        """What a tile has to deliver once it has summed its part of so many bytes of shared partials."""
        return np.ceil(partials / self.partials_type.size / sharers) * self.params.output_type.size

    def span(self, dim: int, outputs: Any, taps: Any) -> Any:
        """The length of transformed input that so many outputs and kernel taps reach over."""
        p = self.params
        return (
            (outputs - 1) * p.output_transform.stride[dim] + (taps - 1) * p.kernel_transform.dilation[dim] + 1
        )

    def work(self, piece: Sequence[Any], reach: Sequence[Any], expansion: Expansion) -> TileWork:
        """For a piece with these lengths on each axis, which reads `reach` inputs on each field axis."""
        rates = self.rates
        rank = self.params.num_field_dims
        groups, batch, outs, ins = piece[:FIELD]
        positions = batch * math.prod(piece[FIELD : FIELD + rank])
        taps = math.prod(piece[FIELD + rank :])
        compact = groups * batch * ins * math.prod(reach)
        unrolled = groups * positions * ins * taps
        if expansion == "none":
            blocks = taps * ceil_div(ins, rates.amp_depth)
            useful = positions * self.density
        else:
            blocks = ceil_div(taps * ins, rates.amp_depth)
            useful = positions
        amp = blocks * ceil_div(outs, rates.amp_width) * rates.amp_cycles(useful)
        vector = np.ceil(groups * useful * outs * ins * taps / rates.vector_width)
        size = rates.operand_size
        expanded = unrolled * (size if expansion == "on tile" else 0)
        return TileWork(
            inputs=(unrolled if expansion == "before exchange" else compact) * size,
            weights=groups * outs * ins * taps * size,
            expanded=expanded,
            partials=groups * positions * outs * self.partials_type.size,
            transform=ceil_div(expanded, rates.copy_rate),
            compute=np.minimum(groups * amp, vector) + START_CYCLES,
            uses_amp=groups * amp <= vector,
        )
