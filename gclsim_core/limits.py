"""Checking counts, so that a job that is too large is refused before it runs out of memory."""

from numbers import Integral

from gclsim_core.errors import InputError
from gclsim_core.names import shown

__all__ = ["TooLargeError", "check_limit", "whole_number"]

_LARGEST = 2**1000
"""Larger numbers are refused, since arithmetic in floats would overflow on them."""


class TooLargeError(InputError):
    """A job past one of the limits."""


def check_limit(count: int, limit: int, what: str, advice: str) -> None:
    """Refuse a job that needs more than `limit` of something. `what` names it, in the plural."""
    if count > limit:
        raise TooLargeError(f"this needs {count:,} {what} and the limit is {limit:,}; {advice}")


def whole_number(what: str, value: object, least: int = 1) -> int:
    """`value` as an int, provided that it is a whole number of `least` or more. `what` names it in errors."""
    if type(value) is int and least <= value <= _LARGEST:  # The usual case, and ten times quicker to check.
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} is {shown(value)}; it must be a whole number, {least} or more")
    if int(value) > _LARGEST:
        raise TooLargeError(f"{what} is {shown(value)}, which is too large")
    return int(value)
