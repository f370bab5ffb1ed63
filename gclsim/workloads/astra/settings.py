"""Reading ASTRA-sim's system JSON."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec

from gcl.collectives.declarations import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER, Collective
from gclsim.workloads.astra.rounds import ALGORITHMS, AstraAlgorithm
from gclsim.workloads.json_files import read_json
from gclsim_core.errors import InputError
from gclsim_core.names import letters, shown
from gclsim_core.schema import checked

__all__ = ["AstraSystem"]

_Count = Annotated[int, msgspec.Meta(ge=1, le=65_536)]
_Rate = Annotated[float, msgspec.Meta(ge=1e-9, le=1e30)]
_Names = Annotated[list[str], msgspec.Meta(min_length=1)]

_COLLECTIVES = (ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL)
_BY_LETTERS = {letters(name): name for name in ALGORITHMS}
_ALGORITHM = re.compile(r"(?P<flat>one)?(?P<name>[a-z]+)(?P<window>(?<=direct)[1-9][0-9]{0,5})?")


class _AstraFile(msgspec.Struct, rename="kebab"):
    all_reduce_implementation: _Names | None = None
    all_gather_implementation: _Names | None = None
    reduce_scatter_implementation: _Names | None = None
    all_to_all_implementation: _Names | None = None
    collective_optimization: Literal["baseline", "localBWAware"] = "baseline"
    preferred_dataset_splits: _Count = 1
    active_chunks_per_dimension: _Count = 1
    endpoint_delay: Annotated[float, msgspec.Meta(ge=0, le=1e18)] = 0.0
    local_mem_bw: _Rate | None = None
    peak_perf: _Rate | None = None
    roofline_enabled: bool | int | None = None


@dataclass(frozen=True)
class AstraSystem:
    """What a system file says, with its figures in seconds, bytes a second and operations a second."""

    name: str
    algorithms: Mapping[Collective, tuple[AstraAlgorithm, ...]]
    """By collective, one for each dimension."""
    scatters_first: bool
    """Whether an all-reduce is a reduce-scatter up the dimensions and an all-gather down them."""
    splits: int
    active_chunks: int
    endpoint_delay: float
    memory_rate: float | None
    peak: float | None
    roofline: bool | None
    unused_keys: tuple[str, ...]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "AstraSystem":
        return read_json(path, lambda document: cls._of(document, os.path.basename(path)))

    @classmethod
    def _of(cls, document: Any, name: str) -> "AstraSystem":
        given = checked(document, _AstraFile, strict=False)
        known = set(_AstraFile.__struct_encode_fields__)
        if not known & document.keys():
            raise InputError(
                "it has none of the keys of ASTRA-sim's system file, such as all-reduce-implementation"
            )
        if given.roofline_enabled and not (given.peak_perf and given.local_mem_bw):
            raise InputError("roofline-enabled needs peak-perf and local-mem-bw")
        algorithms = {
            collective: tuple(_algorithm(each, collective) for each in names)
            for collective in _COLLECTIVES
            if (names := getattr(given, f"{collective.name}_implementation"))
        }
        if not given.roofline_enabled:
            known.remove("peak-perf")
        return cls(
            name=name,
            algorithms=algorithms,
            scatters_first=given.collective_optimization == "localBWAware",
            splits=given.preferred_dataset_splits,
            active_chunks=given.active_chunks_per_dimension,
            endpoint_delay=given.endpoint_delay * 1e-9,
            memory_rate=given.local_mem_bw and given.local_mem_bw * 1e9,
            peak=given.peak_perf and given.peak_perf * 1e12,
            roofline=None if given.roofline_enabled is None else bool(given.roofline_enabled),
            unused_keys=tuple(key for key in document if key not in known),
        )


def _algorithm(spelling: str, collective: Collective) -> AstraAlgorithm:
    parts = _ALGORITHM.fullmatch(letters(spelling))
    if not parts or parts["name"] not in _BY_LETTERS:
        raise InputError(
            f"{collective.label}-implementation: {shown(spelling)} is not one of {', '.join(ALGORITHMS)}"
        )
    window = int(parts["window"]) if parts["window"] else None
    return AstraAlgorithm(_BY_LETTERS[parts["name"]], flat=bool(parts["flat"]), window=window)
