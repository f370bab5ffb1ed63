"""GCL's overloads that have a debug context and no group."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar

from gcl.groups.comm_group import CommGroupType
from poplar_core import DebugContext
from poplar_core.overloads import alternative

__all__ = ["group_may_be_left_out"]

F = TypeVar("F", bound=Callable[..., Any])


def _is_debug_context(rest: Sequence[Any]) -> bool:
    """Whether the arguments from the place of `group` on start with a debug context.

    Both can be text. Text that looks at all like a group is taken for one, so that a slip is an error.
    """
    first, *after = rest
    if not isinstance(first, str):
        return isinstance(first, DebugContext)
    if after:
        return isinstance(after[0], Mapping)
    kinds = [kind.name.lower() for kind in CommGroupType]
    is_numbered = re.fullmatch(r"(.*:)?[\s\d]+", first)
    return not is_numbered and not get_close_matches(first.split(":")[0].strip().lower(), kinds, cutoff=0.8)


def group_may_be_left_out(function: F) -> F:
    """Let a call give its debug context in the place of `group`, and its later arguments after that."""
    position = list(inspect.signature(function).parameters).index("group")

    def without_group(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments[:position], None, *arguments[position:], **keywords)

    return alternative(position, _is_debug_context, without_group)(function)
