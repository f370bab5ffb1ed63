"""The ways that a reduction can combine values."""

from enum import Enum

__all__ = ["Operation"]


class Operation(Enum):
    """How a reduction combines values. SQUARE_ADD sums their squares, and LOG_ADD is log(sum(exp(x)))."""

    ADD = "add"
    MUL = "mul"
    MIN = "min"
    MAX = "max"
    LOGICAL_AND = "logical_and"
    LOGICAL_OR = "logical_or"
    SQUARE_ADD = "square_add"
    LOG_ADD = "log_add"
