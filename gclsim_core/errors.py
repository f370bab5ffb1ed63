"""The root of every exception that the simulator raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["GclSimError", "InputError", "blaming"]


class GclSimError(Exception):
    """Something that the user can put right. The command line prints it without a traceback."""


class InputError(GclSimError, ValueError):
    """A value or a file that cannot be used. The message says what was given and what is allowed."""


@contextmanager
def blaming(where: object) -> Iterator[None]:
    """Start the message of any `InputError` in the block with `where`, such as a file's name or a key."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
