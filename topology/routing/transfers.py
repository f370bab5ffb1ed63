"""Checking the transfers that a caller gives."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from gclsim_core.errors import InputError

__all__ = ["checked_transfers", "transfer_columns"]


def checked_transfers(
    system: str,
    devices: int,
    sources: ArrayLike,
    destinations: ArrayLike,
    weights: ArrayLike,
    via: ArrayLike | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """The transfers as flat arrays of one length, and `via` with a row for each transfer."""
    try:
        a, b = _device_numbers(sources), _device_numbers(destinations)
        size = np.asarray(weights, float)
    except (TypeError, ValueError, OverflowError):
        raise InputError("each transfer is (source, destination, bytes), with whole device numbers") from None
    if not (a.ndim == 1 and a.shape == b.shape == size.shape):
        try:
            a, b, size = (column.ravel() for column in np.broadcast_arrays(a, b, size))
        except ValueError:
            raise InputError(
                f"there are {a.size} sources, {b.size} destinations and {size.size} sizes"
            ) from None
    for ends in (a, b):
        if ends.view(np.uintp).max(initial=0) >= devices:  # A negative number is huge as an unsigned one.
            stray = ends[(ends < 0) | (ends >= devices)][0]
            raise InputError(f"{system} has no device {stray}; its devices are 0 to {devices - 1}")
    if len(size) and not 0 <= size.min() <= size.max() < math.inf:
        raise InputError("the bytes of a transfer must be finite and not negative")
    if via is None:
        return a, b, size, None
    try:
        pins = np.asarray(via)
    except ValueError:
        pins = np.zeros(0)
    if pins.ndim != 2 or len(pins) != len(a) or pins.dtype.kind != "i":
        raise InputError(
            f"via must have a row of link ids for each of the {len(a)} transfers, padded with -1"
        )
    return a, b, size, pins


def _device_numbers(given: ArrayLike) -> np.ndarray:
    numbers = np.asarray(given)
    if numbers.dtype.kind not in "iu" and not ((abs(numbers) < 2**53) & (np.floor(numbers) == numbers)).all():
        raise ValueError("not whole numbers")
    return numbers.astype(np.intp, copy=False)


def transfer_columns(
    transfers: Iterable[tuple[int, int, float]],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sources, the destinations and the bytes in a list of such triples."""
    try:
        table = np.array(list(transfers) or np.empty((0, 3)), float)
        sources, destinations, nbytes = table.T
    except (TypeError, ValueError, OverflowError):
        table = np.empty(0)
    if table.ndim != 2:
        raise InputError("transfers must be a list of (source, destination, bytes)")
    return sources, destinations, nbytes
