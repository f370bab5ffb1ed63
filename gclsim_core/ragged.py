"""Many ranges of different lengths, as flat arrays."""

import numpy as np

__all__ = ["ragged_ranges"]


def ragged_ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay ranges end to end. Range i has `lengths[i]` numbers, from `starts[i]` on.

    Returns
    -------
    For each number, the range that it is in; and the numbers.

    Examples
    --------
    >>> ragged_ranges(np.array([10, 50, 20]), np.array([2, 0, 3]))
    (array([0, 0, 2, 2, 2]), array([10, 11, 20, 21, 22]))
    """
    owner = np.repeat(np.arange(len(starts)), lengths)
    return owner, np.arange(len(owner)) + (starts + lengths - lengths.cumsum())[owner]
