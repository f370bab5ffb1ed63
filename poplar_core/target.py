"""The IPUs that a graph is built for, and the system that they are part of."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, fields, replace
from enum import Enum
from numbers import Integral, Real
from typing import IO, Any

import numpy as np

import topology
from gclsim_core.errors import GclSimError
from gclsim_core.names import find_named
from poplar_core.errors import InvalidMachineModel, ParseError, PoplarError, PoplarTypeError
from poplar_core.files import File, read_bytes, write
from poplar_core.numbers import F152
from poplar_core.overloads import optional_argument
from poplar_core.types import FLOAT, HALF, QUARTER, as_type
from poplar_core.values import type_limits
from topology import CHIPS, System

__all__ = ["Target", "TargetType"]

_FORMAT, _VERSION = "gcl-sim target", 1
_CHIP_OF = {"ipu1": "mk1", "ipu2": "mk2", "ipu21": "c600", "bow": "bow"}
_CONV_UNITS = {"ipu1": 8, "ipu2": 16, "ipu21": 16}
_DATA_PATH_BYTES = 8
_LINK_DOMAIN_IPUS = 64  # The IPUs of a rack, which IPU-Links join. Gateways join the racks.


class TargetType(Enum):
    IPU = "ipu"
    IPU_MODEL = "ipu_model"
    CPU = "cpu"


@dataclass(frozen=True)
class Target:
    """The first `num_ipus` IPUs of a system."""

    system: System
    arch: str
    num_ipus: int
    tiles_per_ipu: int
    bytes_per_tile: int
    clock: float
    """Hz."""
    workers: int = 6
    exchange_bytes_per_cycle: int = 4
    memcpy_bytes_per_cycle: int = 8
    sync_cycles: int = 150
    """A barrier over one IPU. Assumed: Jia et al. measured 0.13 us from tile to tile with one, on Mk1."""
    global_sync_cycles: int = 600
    """A barrier over all IPUs. Assumed, from a third party's model of ipu21."""

    def __post_init__(self) -> None:
        if self.arch not in _CONV_UNITS:
            raise InvalidMachineModel(f"unknown architecture {self.arch!r}; use {', '.join(_CONV_UNITS)}")
        for field in fields(self)[2:]:
            value = getattr(self, field.name)
            least = 0 if "sync" in field.name else 1
            kind, word = (Real, "number") if field.name == "clock" else (Integral, "whole number")
            if not isinstance(value, kind) or not least <= float(value) < np.inf:
                raise InvalidMachineModel(f"{field.name} must be a {word} from {least} up, not {value!r}")
            object.__setattr__(self, field.name, float(value) if kind is Real else int(float(value)))
        if self.num_ipus > self.system.num_ipus:
            raise InvalidMachineModel(
                f"a target of {self.num_ipus} IPUs does not fit {self.system.name}, "
                f"which has {self.system.num_ipus}"
            )

    @classmethod
    def from_system(cls, system: System | str, num_ipus: int | None = None) -> Target:
        system = topology.system(system)
        chip = system.chip
        arch = "ipu21" if chip.has_fp8 else "ipu1" if chip.name == "mk1" else "ipu2"
        ipus = system.num_ipus if num_ipus is None else num_ipus
        figures = chip.tiles, chip.bytes_per_tile, chip.clock, chip.workers, chip.exchange_bytes_per_cycle
        return cls(system, arch, ipus, *figures)

    @classmethod
    @optional_argument(2, "tiles_per_ipu", lambda rest: not isinstance(rest[0], str))
    def create_ipu_target(
        cls, num_ipus: int = 1, version: str = "ipu2", *, tiles_per_ipu: int | None = None
    ) -> Target:
        """`(num_ipus, [tiles_per_ipu,] version)`, in the smallest POD that fits: ipu1, ipu2, ipu21 or bow."""
        versions = {name: CHIPS[chip] for name, chip in _CHIP_OF.items()} | dict(CHIPS)
        chip = find_named(version, versions, "IPU version", InvalidMachineModel)
        if not isinstance(num_ipus, Integral) or num_ipus < 1:
            raise InvalidMachineModel(f"num_ipus must be a whole number from 1 up, not {num_ipus!r}")
        target = cls.from_system(replace(topology.smallest_pod(num_ipus), chip=chip), num_ipus)
        return target.create_virtual_target(num_ipus, chip.tiles if tiles_per_ipu is None else tiles_per_ipu)

    @classmethod
    def create_cpu_target(cls, accurate_half: bool = True) -> Target:
        """Poplar's target for trying out vertices: one tile, whose memory has no practical limit."""
        return replace(cls.create_ipu_target(1, tiles_per_ipu=1), bytes_per_tile=1 << 40)

    def create_virtual_target(self, num_ipus: int, tiles_per_ipu: int) -> Target:
        if num_ipus > self.num_ipus or tiles_per_ipu > self.tiles_per_ipu:
            raise InvalidMachineModel(
                f"{num_ipus} IPUs of {tiles_per_ipu} tiles do not fit in "
                f"{self.num_ipus} of {self.tiles_per_ipu}"
            )
        return replace(self, num_ipus=num_ipus, tiles_per_ipu=tiles_per_ipu)

    @property
    def num_tiles(self) -> int:
        return self.num_ipus * self.tiles_per_ipu

    @property
    def has_fp8(self) -> bool:
        return self.arch == "ipu21"

    def get_num_ipus(self) -> int:
        return self.num_ipus

    def get_num_tiles(self) -> int:
        return self.num_tiles

    def get_tiles_per_ipu(self) -> int:
        return self.tiles_per_ipu

    def get_bytes_per_tile(self) -> int:
        return self.bytes_per_tile

    def get_memory_bytes(self) -> int:
        return self.num_tiles * self.bytes_per_tile

    def get_num_worker_contexts(self) -> int:
        return self.workers

    def get_tile_clock_frequency(self) -> float:
        return self.clock

    def get_exchange_bytes_per_cycle(self) -> int:
        return self.exchange_bytes_per_cycle

    def get_memcpy_bytes_per_cycle(self) -> int:
        return self.memcpy_bytes_per_cycle

    def get_min_ipu_sync_delay(self) -> int:
        return self.sync_cycles

    def get_global_sync_cycles(self) -> int:
        return self.global_sync_cycles

    def get_target_arch_string(self) -> str:
        return self.arch

    def get_target_type(self) -> TargetType:
        """IPU_MODEL, whichever kind of device was asked for: vertices' estimates are used here."""
        return TargetType.IPU_MODEL

    def get_ipu_link_domain_size(self) -> int:
        """How many IPUs can reach one another over IPU-Links alone, without a gateway."""
        ladder = self.system.ladder
        if ladder is None:
            return self.system.num_ipus
        return ladder.domain_size if ladder.racks > 1 else max(ladder.domain_size, _LINK_DOMAIN_IPUS)

    def get_data_path_width(self) -> int:
        """In bits."""
        return 8 * _DATA_PATH_BYTES

    def get_float_vector_width(self) -> int:
        return self.get_vector_width(FLOAT)

    def get_half_vector_width(self) -> int:
        return self.get_vector_width(HALF)

    def get_atomic_store_granularity(self) -> int:
        """The fewest bytes that a worker can write without disturbing their neighbours."""
        return 4

    def get_type_size(self, type: Any) -> int:
        return as_type(type).size

    def get_vector_width(self, type: Any) -> int:
        return _DATA_PATH_BYTES // as_type(type).size

    def get_num_conv_units(self, input_type: Any, partials_type: Any = FLOAT) -> int:
        """0 for a type that the matrix unit does not take."""
        kind = as_type(input_type)
        supported = self.has_fp8 if kind is QUARTER else kind.is_floating_point
        return _CONV_UNITS[self.arch] if supported else 0

    def get_macs_per_cycle(self, type: Any) -> int:
        """Multiply-accumulates on one tile's matrix unit: each unit takes 1 float, 4 halves or 8 quarters."""
        return self.get_num_conv_units(type) * {4: 1, 2: 4, 1: 8}.get(as_type(type).size, 0)

    def get_type_limits_max_as(self, type: Any, host_type: Any = None) -> Any:
        """The greatest finite value, as a Python number or as a numpy type that must hold it exactly."""
        return _limit(type, 1, host_type)

    def get_type_limits_lowest_as(self, type: Any, host_type: Any = None) -> Any:
        return _limit(type, 0, host_type)

    def serialize(self, out: File | None = None) -> str:
        """Versioned JSON that holds the system too. It is also written to `out`, a path or a file."""
        figures = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        saved = {"format": _FORMAT, "version": _VERSION, **figures, "system": topology.to_toml(self.system)}
        text = json.dumps(saved, indent=1)
        if out is not None:
            write(out, text)
        return text

    @classmethod
    def deserialize(cls, text: str | bytes | os.PathLike[str] | IO[Any]) -> Target:
        """The target in what `serialize` gave, or in a file of it, given open or as a `Path`.

        Raises
        ------
        ParseError
            If it is not a saved target, or is of a later version. The message names the key at fault.
        """
        import msgspec

        from gclsim_core.schema import read_versioned_json

        keys = [
            (field.name, {"system": str, "arch": str, "clock": float}.get(field.name, int))
            for field in fields(cls)
        ]
        structure = msgspec.defstruct("SavedTarget", keys, forbid_unknown_fields=True)
        if isinstance(text, os.PathLike):
            text = read_bytes(text)
        content = text.read() if hasattr(text, "read") else text
        if isinstance(content, str):
            content = content.lstrip("\ufeff")
        try:
            saved = msgspec.structs.asdict(read_versioned_json(content, _FORMAT, _VERSION, structure))
            return cls(topology.from_toml(saved.pop("system")), **saved)
        except GclSimError as reason:
            raise ParseError(f"cannot read the saved target: {reason}") from None

    def hash(self) -> int:
        """64 bits that are the same in every process, to key a cache of executables."""
        import hashlib
        import tomllib

        saved = json.loads(self.serialize())
        content = saved | {"system": tomllib.loads(saved["system"])}  # Without the file's comments.
        return int.from_bytes(hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()[:8])


def _limit(type: Any, which: int, host_type: Any) -> Any:
    kind = as_type(type)
    # The wider FP8 format at the greatest scale.
    limit = (-F152.max * 2.0**31, F152.max * 2.0**31)[which] if kind is QUARTER else type_limits(kind)[which]
    if host_type is None:
        return limit
    try:
        with np.errstate(all="ignore"):
            value = np.dtype(host_type).type(limit)
    except OverflowError:
        value = None
    except TypeError:
        raise PoplarTypeError(f"{host_type!r} is not a numpy type") from None
    if value is None or value.item() != limit:
        raise PoplarError(f"{np.dtype(host_type)} cannot hold {limit}, the limit of {kind}, exactly")
    return value
