"""Limits on the size of a job. A job past one is refused at once, rather than running out of memory."""

__all__ = ["MAX_BYTES", "MAX_MOVES", "MAX_SLOTS", "MAX_TRANSFERS"]

MAX_BYTES = 2**50
"""The size of one collective."""
MAX_TRANSFERS = 2**25
"""Transfers that a schedule stores. A repeated step counts once."""
MAX_SLOTS = 2**25
"""Replicas times slots, in a schedule that is verified, as every schedule is before it moves data."""
MAX_MOVES = 2**29
"""Chunks that a verified schedule moves in all."""
