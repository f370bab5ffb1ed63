"""The errors that a system raises."""

from gclsim_core.errors import InputError

__all__ = ["OutOfReachError"]


class OutOfReachError(InputError):
    """A transfer that needs a relay where none is allowed."""
