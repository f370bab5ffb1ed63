"""Poplar's IPUModel: a target whose figures can be edited, and a device for it in this process."""

from dataclasses import replace
from enum import Enum
from typing import Any

from poplar_core.local_device import LocalDevice
from poplar_core.options import Options
from poplar_core.target import Target

__all__ = ["IPUModel"]

_FIGURES = {
    "tiles_per_ipu": "tiles_per_ipu",
    "num_worker_contexts": "workers",
    "memory_bytes_per_tile": "bytes_per_tile",
    "tile_clock_frequency": "clock",
    "exchange_bytes_per_cycle": "exchange_bytes_per_cycle",
    "memcpy_bytes_per_cycle": "memcpy_bytes_per_cycle",
    "min_ipu_sync_delay": "sync_cycles",
    "global_sync_cycles": "global_sync_cycles",
}
# Graphcore's model has these too. Here every tile has the same sync delay, and no code is compiled.
_WITHOUT_EFFECT = {
    "compile_ipu_code": True,
    "relative_sync_delay": "auto",
    "tile_local_sync_exit_delay": 0,
    "tile_local_sync_sync_delay": 0,
}


class IPUModel:
    """A description of some IPUs, from which `create_device` makes a device in this process.

    Set a figure, such as `tiles_per_ipu`, as an attribute or by keyword. Unlike Graphcore's, the device runs
    replicated graphs.
    """

    class RelativeSyncDelayType(Enum):
        AUTO = "auto"
        NO_DELAY = "no_delay"

    __slots__ = ("num_ipus", "version", *_FIGURES, *_WITHOUT_EFFECT)

    def __init__(self, version: str = "ipu2", num_ipus: int = 1, **figures: Any) -> None:
        self.version, self.num_ipus = version, num_ipus
        chip = Target.create_ipu_target(1, version)
        defaults = {name: getattr(chip, ours) for name, ours in _FIGURES.items()}
        for name, value in (defaults | _WITHOUT_EFFECT | figures).items():
            setattr(self, name, value)

    def create_device(self, options: Options = None, accurate_half: bool = True) -> LocalDevice:
        """A device with the model's figures. Neither argument has an effect: half is always accurate here."""
        figures = {ours: getattr(self, name) for name, ours in _FIGURES.items()}
        return LocalDevice(replace(Target.create_ipu_target(self.num_ipus, self.version), **figures))
