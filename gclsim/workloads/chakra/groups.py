"""Which ranks a trace's collectives are between."""

import json
import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from gclsim.workloads.json_files import read_json
from gclsim_core.errors import InputError
from gclsim_core.names import abridged, shown
from gclsim_core.schema import checked
from gclsim_core.timeline.operations import spell_ranks
from gclsim_core.timeline.prices import Members

__all__ = ["WORLD", "ProcessGroups"]

WORLD = "0"


class _PyTorchGroup(msgspec.Struct):
    pg_name: str | int
    ranks: list[int] = []


def _groups_in(document: Any) -> dict[str, list[int]]:
    groups = {}
    for name, ranks in checked(document, dict[str, Any]).items():
        try:
            groups[name] = checked(ranks, list[int], strict=False)
        except InputError:
            raise InputError(f"the group {shown(name)} must be a list of ranks, not {shown(ranks)}") from None
    return groups


class ProcessGroups:
    """The groups of a set of traces, by their names.

    With `tiled`, one trace stands for every rank, so each group stands for all the groups of its shape.
    """

    def __init__(
        self, ranks: int, file: str | os.PathLike[str] | None, shape: Sequence[int], tiled: bool
    ) -> None:
        self.file = file
        self.used_file = False
        self._ranks = ranks
        self._shape = tuple(shape)
        self._tiled = tiled
        self.world: Members = (tuple(range(ranks)),)
        self._declared: dict[str, list[int]] = {}
        self._known: dict[str | tuple[bool, ...], Members] = {}

    def declare(self, text: str) -> None:
        """Take the groups of the metadata node that PyTorch records, which are JSON within a list's repr."""
        try:
            groups = checked(json.loads(text[2:-2]), list[_PyTorchGroup])
        except (ValueError, RecursionError):
            return  # Other metadata is no concern of ours.
        self._declared |= {str(group.pg_name): group.ranks or list(self.world[0]) for group in groups}

    def named(self, name: str) -> Members:
        if name not in self._known:
            self._known[name] = self._find(name)
        return self._known[name]

    def along(self, involved: tuple[bool, ...]) -> tuple[Members, tuple[int, ...]]:
        """The groups whose ranks differ only in the involved dimensions, and the numbers of those."""
        shape = self._shape if math.prod(self._shape) == self._ranks else (self._ranks,)
        dimensions = tuple(i for i in range(len(shape)) if i >= len(involved) or involved[i])
        if not dimensions and any(involved):
            raise InputError(f"it involves only dimensions that a system of shape {list(shape)} lacks")
        if len(dimensions) == len(shape):
            return self.world, dimensions
        if involved not in self._known:
            grid = np.arange(self._ranks).reshape(shape[::-1])
            axes = [len(shape) - 1 - dimension for dimension in reversed(dimensions)]
            size = math.prod(shape[dimension] for dimension in dimensions)
            rows = np.moveaxis(grid, axes, range(-len(axes), 0)).reshape(-1, size)
            self._known[involved] = tuple(map(tuple, rows.tolist()))
        return self._known[involved], dimensions

    @cached_property
    def each_alone(self) -> Members:
        return tuple((rank,) for rank in range(self._ranks))

    @cached_property
    def listed(self) -> dict[str, list[int]]:
        """What the file holds. One that was merely found beside the traces is read only if it is needed."""
        if self.file is None:
            return {}
        return read_json(self.file, _groups_in)

    def _find(self, name: str) -> Members:
        members = self.listed.get(name, self._declared.get(name))
        if name == WORLD and (members is None or self._tiled):
            return self.world
        if members is None:
            known = f"{self.file} has {abridged(list(self.listed))}" if self.listed else "give a group file"
            raise InputError(f"it is in the group {shown(name)}, whose ranks are unknown; {known} (--groups)")
        self.used_file |= name in self.listed
        if not members or len(set(members)) < len(members) or min(members) < 0:
            raise InputError(f"the group {shown(name)} must list distinct ranks, not {shown(members)}")
        if max(members) >= self._ranks:
            raise InputError(
                f"the group {shown(name)} has rank {max(members)}, "
                f"but there are traces only for {spell_ranks(self.world[0])}"
            )
        return self._tiling(name, members) if self._tiled else (tuple(members),)

    def _tiling(self, name: str, members: list[int]) -> Members:
        """Shifted copies of a group that cover every rank once."""
        offsets = np.array(members) - min(members)
        free = np.ones(self._ranks, bool)
        groups = []
        for rank in range(self._ranks):
            if free[rank]:
                group = rank + offsets
                if group.max() >= self._ranks or not free[group].all():
                    raise InputError(
                        f"one trace cannot stand for {self._ranks:,} ranks: copies of its group "
                        f"{shown(name)} ({spell_ranks(members)}) do not fit them exactly"
                    )
                free[group] = False
                groups.append(tuple(group.tolist()))
        return tuple(groups)
