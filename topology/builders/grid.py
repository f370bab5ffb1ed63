"""Devices on a grid: rings, tori and meshes, and grids whose lines are switched or fully joined.

Dimension 0 varies fastest. Link ids run dimension by dimension, and within one, line by line. A transfer
settles its dimensions in order, from 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from gclsim_core.errors import InputError
from gclsim_core.limits import check_limit
from gclsim_core.units import spell_quantity
from topology.builders.registry import file_table
from topology.levels import Level, grid_levels
from topology.links import MAX_BUILT_LINKS, Links
from topology.model import System
from topology.parameters import IDEAL, Parameter, Parameters, checked_choice, checked_count
from topology.routing.all_pairs import CountedRoutes, ordered_pairs
from topology.routing.lanes import Lanes
from topology.routing.runs import RunRoutes, Runs
from topology.routing.tours import folded
from topology.wiring import MAX_DEVICES, Values, Wiring

__all__ = ["GridWiring", "mesh", "ring", "torus"]

LineKind = Literal["ring", "line", "switch", "full"]
PerDimension = float | str | Sequence[float | str]

_MOST_DIMENSIONS = 20
_MOST_COUNTED = 256  # Devices of a line whose pairs are all routed, to stand for those of every line.
_LINK_PARAMETERS = (
    Parameter.exact("bandwidth", 50e9, "B/s", "each direction of each link"),
    Parameter.exact("latency", 500e-9, "s", "one hop"),
)


class _GridLine(NamedTuple):
    """The devices that differ in one dimension alone. A switch among them is stop number `size`."""

    size: int
    kind: LineKind

    @property
    def _lanes(self) -> Lanes:
        """Neighbours share one full-duplex link, so a ring of two has one link and not two."""
        return Lanes(self.size, closed=self.kind == "ring" and self.size > 2)

    @property
    def num_links(self) -> int:
        if self.kind == "full":
            return self.size * (self.size - 1)
        return 2 * (self.size if self.kind == "switch" else self._lanes.length)

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        if self.kind == "full":
            return ordered_pairs(self.size)
        if self.kind == "switch":
            devices, switch = np.arange(self.size), np.full(self.size, self.size)
            return np.concatenate([devices, switch]), np.concatenate([switch, devices])
        return self._lanes.ends()

    def runs(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The starts and stops of the runs from a to b, and the hops."""
        if self.kind in ("ring", "line"):
            return self._lanes.runs(a, b, falls_on_tie=a & 1)
        start = np.array([a * (self.size - 1) + b - (b > a)] if self.kind == "full" else [a, self.size + b])
        return start, start + (a != b), len(start) * (a != b)

    def pairs_by_hops(self) -> np.ndarray:
        """How many of its ordered pairs cross each link: a row for those one hop apart, two, and so on."""
        start, stop, hops = self.runs(*ordered_pairs(self.size))
        traffic = RunRoutes([Runs(start, stop)], hops).traffic(np.ones(len(hops)), labels=hops - 1)
        return traffic.table(hops.max(), self.num_links)


@dataclass(frozen=True)
class GridWiring(Wiring):
    shape: tuple[int, ...]
    kinds: tuple[LineKind, ...]

    @cached_property
    def _lines(self) -> list[tuple[int, _GridLine]]:
        """For each dimension, how far apart the numbers of neighbours are, and what a line is like."""
        strides = (math.prod(self.shape[:index]) for index in range(len(self.shape)))
        return list(zip(strides, map(_GridLine, self.shape, self.kinds), strict=True))

    def node_counts(self) -> dict[str, int]:
        devices = math.prod(self.shape)
        switches = sum(devices // line.size for _, line in self._lines if line.kind == "switch")
        return {"device": devices, "switch": switches}

    @property
    def num_links(self) -> int:
        return self._first_link(len(self.shape))

    def _first_link(self, dimension: int) -> int:
        return sum(self.num_devices // line.size * line.num_links for _, line in self._lines[:dimension])

    def links(self, values: Values) -> Links:
        blocks, next_switch = [], self.num_devices
        for index, (stride, line) in enumerate(self._lines):
            grid = np.arange(self.num_devices).reshape(-1, line.size, stride)
            stops = grid.transpose(0, 2, 1).reshape(-1, line.size)
            if line.kind == "switch":
                stops = np.column_stack([stops, next_switch + np.arange(len(stops))])
                next_switch += len(stops)
            here, there = (stops[:, end] for end in line.ends())
            kind = f"dimension {index}" if len(self.shape) > 1 else "link"
            blocks.append((here, there, _of(values, "bandwidth", index), _of(values, "latency", index), kind))
        return Links.join(blocks, self.node_name)

    def routes(self, values: Values, sources: np.ndarray, destinations: np.ndarray) -> RunRoutes:
        runs, latency = [], np.zeros(len(sources))
        coordinates, fields = _packed_coordinates(self.shape)
        differences = coordinates[sources] ^ coordinates[destinations]
        crossed = np.bitwise_or.reduce(differences)
        for index, (stride, line) in enumerate(self._lines):
            if not crossed & fields[index]:
                continue
            moving = np.flatnonzero(differences & fields[index] != 0)
            outer, a = np.divmod(sources[moving] // stride, line.size)
            # By now the transfer has its destination's place in the dimensions before this one.
            unsettled, settled = np.divmod(destinations[moving], stride)
            start, stop, hops = line.runs(a, unsettled % line.size)
            offset = self._first_link(index) + (outer * stride + settled) * line.num_links
            runs.append(Runs(start + offset, stop + offset, moving))
            latency[moving] += hops * _of(values, "latency", index)
        return RunRoutes(runs, latency)

    def counts_pairs_among(self, devices: np.ndarray) -> bool:
        """They must share a switch, or fill a ring or a fully joined line, whose links carry alike."""
        if len(spanned := self._dimensions_spanned(devices)) != 1:
            return False
        size, kind = self.shape[spanned[0]], self.kinds[spanned[0]]
        return kind == "switch" or (kind != "line" and len(devices) == size <= _MOST_COUNTED)

    def all_pairs(self, values: Values, groups: np.ndarray) -> CountedRoutes:
        index = self._dimensions_spanned(groups[0])[0]
        stride, line = self._lines[index]
        if line.kind == "switch":
            return super().all_pairs(values, groups)
        outer, inner = groups[:, 0] // (stride * line.size), groups[:, 0] % stride
        offsets = self._first_link(index) + (outer * stride + inner) * line.num_links
        # Each stretch of links that carry the same is one run, in every line.
        pairs = line.pairs_by_hops()
        route, start = np.nonzero(np.diff(pairs, prepend=-1))
        stop = np.where(np.roll(start, -1) > start, np.roll(start, -1), line.num_links)
        starts, stops = (np.add.outer(offsets, edge).reshape(1, -1) for edge in (start, stop))
        runs = Runs(starts, stops, np.tile(route, len(groups)), np.tile(pairs[route, start], len(groups)))
        latency = np.arange(1, len(pairs) + 1) * _of(values, "latency", index)
        return CountedRoutes(RunRoutes([runs], latency), np.ones(len(pairs)))

    def tour(self, devices: np.ndarray) -> np.ndarray:
        """To and fro through the grid. The first column is kept for the way back, where it has to be."""
        places = [devices // stride % line.size for stride, line in self._lines]
        places = [np.unique(place, return_inverse=True)[1] for place in places if np.ptp(place)]
        if len(places) == 1:
            order = np.argsort(devices)
            return folded(order) if self._kinds_spanned(devices) == ["line"] else order
        row = np.zeros(len(devices), int)
        for place in places[:0:-1]:
            row = row * (place.max() + 1) + np.where(row % 2, place.max() - place, place)
        column = places[0]
        return np.lexsort((np.where(row % 2, -column, column), np.where(column == 0, -row, row), column == 0))

    def is_tree_among(self, devices: np.ndarray) -> bool:
        return self._kinds_spanned(devices) == ["switch"]

    def _kinds_spanned(self, devices: np.ndarray) -> list[LineKind]:
        return [self.kinds[index] for index in self._dimensions_spanned(devices)]

    def _dimensions_spanned(self, devices: np.ndarray) -> list[int]:
        places = (devices // stride % line.size for stride, line in self._lines)
        return [index for index, place in enumerate(places) if np.ptp(place)]

    def levels(self) -> list[Level]:
        return grid_levels(self.shape, self.kinds)

    @property
    def _table(self) -> str:
        if self.kinds == ("ring",):
            return "ring"
        return "mesh" if set(self.kinds) == {"line"} else "torus"

    def summary(self) -> str:
        sizes = " x ".join(map(str, self.shape))
        if len(set(self.kinds)) > 1 or self.kinds[0] in ("switch", "full"):
            return f"a grid of {sizes} ({', '.join(self.kinds)})"
        return f"a {self._table} of {sizes}"

    def file_keys(self, values: Values) -> dict[str, Any]:
        table: dict[str, Any] = {"devices": self.shape[0]} if self._table == "ring" else {"shape": self.shape}
        if self._table == "torus" and set(self.kinds) != {"ring"}:
            table["kinds"] = self.kinds
        for each in _LINK_PARAMETERS:
            spelt = [
                spell_quantity(_of(values, each.name, index), each.unit) for index in range(len(self.shape))
            ]
            table[each.name] = spelt[0] if each.name in values else spelt
        return {self._table: table}


@lru_cache(maxsize=4)
def _packed_coordinates(shape: tuple[int, ...]) -> tuple[np.ndarray, list[int]]:
    """Each device's coordinates as the bit fields of one number, and the mask of each dimension's field."""
    packed, fields, shift = np.zeros(1, np.int64), [], 0
    for size in shape:
        bits = (size - 1).bit_length()
        packed = np.add.outer(np.arange(size) << shift, packed).ravel()
        fields.append((2**bits - 1) << shift)
        shift += bits
    return packed, fields


def _of(values: Values, name: str, dimension: int) -> float:
    """A parameter's value along one dimension. It is either one for all, or one for each."""
    return values[name if name in values else f"{name}_{dimension}"]


def _is_list(given: object) -> bool:
    return isinstance(given, list | tuple | np.ndarray)


def _one_each(what: str, given: Any, dimensions: int) -> list[Any]:
    if _is_list(given) and len(given) != dimensions:
        raise InputError(
            f"{what}: give one for all {dimensions} dimensions or one for each, not {len(given)}"
        )
    return list(given) if _is_list(given) else [given] * dimensions


@file_table("torus")
def torus(
    shape: Sequence[int],
    bandwidth: PerDimension = 50e9,
    latency: PerDimension = 500e-9,
    *,
    kinds: str | Sequence[str] = "ring",
    **parameters: float | str,
) -> System:
    """Devices on a grid, each joined to its neighbours both ways round every dimension.

    Parameters
    ----------
    shape
        The devices along each dimension. Device numbers run along the first, then the second, and so on.
    bandwidth, latency
        Of one link, each way. A list has one for each dimension, and makes the parameters `bandwidth_0`,
        `bandwidth_1` and so on.
    kinds
        How the devices along each dimension are joined: in a "ring", in a "line", by a link each to a
        "switch", or by a link between every two ("full").
    **parameters
        As for `System.with_parameters`. The system is ideal unless these say otherwise.

    Examples
    --------
    >>> torus([8, 8, 8], bandwidth="50 GB/s", latency="500 ns")
    <System torus8x8x8: 512 devices>
    """
    listed: Any = shape if _is_list(shape) else [shape]
    checked_count("shape: its length", len(listed), _MOST_DIMENSIONS)
    sizes = tuple(checked_count("shape", size, MAX_DEVICES) for size in listed)
    check_limit(math.prod(sizes), MAX_DEVICES, "devices", "use a smaller shape")
    lines = (
        checked_choice("kinds", kind, get_args(LineKind)) for kind in _one_each("kinds", kinds, len(sizes))
    )
    wiring = GridWiring(sizes, tuple(lines))
    check_limit(wiring.num_links, MAX_BUILT_LINKS, "one-way links", "use a smaller shape")
    own = []
    for usual, given in zip(_LINK_PARAMETERS, (bandwidth, latency), strict=True):
        values = _one_each(usual.name, given, len(sizes))
        if not _is_list(given) or len(sizes) == 1:
            own.append(usual.set_to(values[0]))
            continue
        for index, value in enumerate(values):
            meaning = f"{usual.meaning} along dimension {index}"
            own.append(Parameter.exact(f"{usual.name}_{index}", 0, usual.unit, meaning).set_to(value))
    name = wiring.summary().split()[1] + "x".join(map(str, sizes))
    return System(name, wiring, Parameters([*own, *IDEAL.values()])).with_parameters(**parameters)


@file_table("mesh")
def mesh(
    shape: Sequence[int],
    bandwidth: PerDimension = 50e9,
    latency: PerDimension = 500e-9,
    **parameters: float | str,
) -> System:
    """A `torus` without the links that close its rings.

    Examples
    --------
    >>> len(mesh([3, 3]).links)
    24
    """
    return torus(shape, bandwidth, latency, kinds="line", **parameters)


def ring(n: int, bandwidth: float | str = 50e9, latency: float | str = 500e-9, **parameters: Any) -> System:
    """n devices in a ring of full-duplex links: a `torus` of one dimension.

    Examples
    --------
    >>> ring(8, "100 Gb/s", step_overhead="3 us").step_overhead
    3e-06
    """
    return torus([checked_count("devices", n, MAX_DEVICES)], bandwidth, latency, **parameters)


@file_table("ring")
def _ring_table(devices: int, bandwidth: str, latency: str) -> System:
    return ring(devices, bandwidth, latency)
