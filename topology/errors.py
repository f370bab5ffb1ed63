"""The errors that a system raises."""

from gclsim_core.errors import GclSimError, InputError

__all__ = ["GclSimError", "InputError", "OutOfReachError"]


class OutOfReachError(InputError):
    """A transfer that needs a relay where none is allowed."""
