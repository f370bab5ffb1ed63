"""Knowing a call again by its arguments as they were spelt.

Checking the arguments takes longer than timing a new size, or than running a small collective. So what comes
of them is cached, unless the same spelling could mean something else next time.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import topology
from gcl.calls.call import Call
from gcl.calls.options import ENVIRONMENT, is_schedule_path
from gcl.collectives.declarations import Collective
from gcl.methods import METHODS
from gcl.planning.planner import PLANNER

__all__ = ["by_spelling", "checked_call"]

T = TypeVar("T")


def checked_call(collective: Collective | str, **keywords: Any) -> Call:
    """The same as `Call.of` with no tensors, but quick when the arguments have been seen before."""
    return by_spelling(Call.of, collective, **keywords)


def by_spelling(
    make: Callable[..., T], *arguments: Any, system: Any = None, options: Any = None, **keywords: Any
) -> T:
    """Call `make`, which takes the keywords of `Call.of`, or give what it returned for them before."""
    if system is not None:
        system = topology.system(system)  # A system's file may have changed, so its name is no key.

    def made() -> T:
        return make(*arguments, system=system, options=options, **keywords)

    given = {} if options is None else options
    environment = os.environ.get(ENVIRONMENT, "")
    if not isinstance(given, Mapping) or "method" in environment:
        return made()
    methods = keywords.get("method"), given.get("method"), system and system.default_method
    if any(map(is_schedule_path, methods)):  # A schedule's file may have changed too.
        return made()
    values = *arguments, *keywords.values(), *given.values()
    types = tuple(map(type, values))  # 1 equals 1.0 and True, but they are not all allowed.
    key: Any = make, system, *keywords, *given, values, types, environment, *METHODS.values()
    try:
        hash(values)
    except TypeError:
        return made()
    return PLANNER.cache.get(key, made)
