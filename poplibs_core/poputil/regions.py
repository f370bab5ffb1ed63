"""Sharing the intervals of a tensor out among vertices."""

from collections.abc import Iterable
from collections.abc import Sequence as Many
from math import prod
from typing import Any

import numpy as np

from gclsim_core.units import ceil_div
from poplar_core import Interval, Target
from poplar_core.graph.tiles import even_starts
from poplibs_core.poputil.call import PoplibsError

__all__ = [
    "flatten_index",
    "interval_sequence_num_elements",
    "split_regions",
    "split_regions_between_workers",
    "unflatten_index",
]

_NO_LIMIT = 2**32 - 1


def _between(run: Iterable[tuple[int, int]], low: int, high: int) -> list[Interval]:
    """The intervals that hold elements [low, high) of these intervals, laid end to end."""
    found = []
    passed = 0
    for begin, end in run:
        first = max(low - passed, 0)
        last = min(high - passed, end - begin)
        if first < last:
            found.append(Interval(begin + first, begin + last))
        passed += end - begin
    return found


def interval_sequence_num_elements(runs: Iterable[Iterable[tuple[int, int]]]) -> int:
    """The elements in all of these lists of intervals."""
    return sum(end - begin for run in runs for begin, end in run)


def split_regions(
    regions: Many[Any],
    grain_size: int,
    max_partitions: int,
    min_elements_per_partition: int = 0,
    max_elements_per_partition: int = _NO_LIMIT,
    max_elements_per_region: int = _NO_LIMIT,
) -> list[list[Any]]:
    """Share regions out, in order and in whole grains, among partitions that are as equal as they can be.

    Parameters
    ----------
    regions
        Intervals, or the lists of intervals that `graph.get_sorted_contiguous_regions` gives.
    max_partitions
        There are more than this only if `max_elements_per_partition` needs them.

    Returns
    -------
    For each partition, its regions in the form that they were given.

    Examples
    --------
    >>> split_regions([(0, 6), (10, 16)], 4, 2)
    [[(0, 4)], [(4, 6), (10, 16)]]
    """
    if not 1 <= grain_size <= min(max_elements_per_partition, max_elements_per_region) or max_partitions < 1:
        raise PoplibsError("poputil.split_regions needs a partition, and a grain from 1 to the limits given")
    is_nested = any(np.ndim(region) == 2 for region in regions)
    runs = regions if is_nested else [[region] for region in regions]
    total = interval_sequence_num_elements(runs)
    needed = ceil_div(ceil_div(total, grain_size), max_elements_per_partition // grain_size)
    starts = even_starts(total, grain_size, min_elements_per_partition, max(max_partitions, needed))
    ends = [*starts[1:].tolist(), total]
    longest = max_elements_per_region // grain_size * grain_size
    partitions: list[list[Any]] = [[] for _ in starts]
    part = passed = 0
    for run in runs:
        size = interval_sequence_num_elements([run])
        taken = 0
        while taken < size:
            length = min(size - taken, ends[part] - passed, longest)
            piece = _between(run, taken, taken + length)
            partitions[part].append(piece if is_nested else piece[0])
            taken += length
            passed += length
            if passed == ends[part]:
                part += 1
    return partitions


def split_regions_between_workers(
    target: Target,
    regions: Many[Any],
    grain_size: int,
    min_elements_per_partition: int = 0,
    max_elements_per_partition: int = _NO_LIMIT,
    max_elements_per_region: int = _NO_LIMIT,
) -> list[list[Any]]:
    """`split_regions`, with a partition for each of a tile's workers."""
    limits = min_elements_per_partition, max_elements_per_partition, max_elements_per_region
    return split_regions(regions, grain_size, target.workers, *limits)


def flatten_index(shape: Many[int], indices: Many[int]) -> int:
    """An element's place in the flattened tensor."""
    try:
        return int(np.ravel_multi_index(tuple(indices), tuple(shape)))
    except ValueError:
        raise PoplibsError(
            f"poputil.flatten_index: shape {list(shape)} has no element {list(indices)}"
        ) from None


def unflatten_index(shape: Many[int], index: int) -> list[int]:
    """The coordinates of an element of the flattened tensor."""
    if not 0 <= index < prod(shape):
        raise PoplibsError(f"poputil.unflatten_index: shape {list(shape)} has no element {index}")
    return [int(coordinate) for coordinate in np.unravel_index(index, tuple(shape))]
