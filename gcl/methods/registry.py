"""The methods that have names, and reading a method from the text that `str` gives for it."""

import re
from collections.abc import Iterator
from dataclasses import fields
from typing import Any, TypeVar, get_type_hints

from gcl.collectives.declarations import Collective, collective_named
from gcl.methods.method import Method, SplitAllReduce
from gcl.methods.two_level import level_by_level
from gclsim_core.names import find_named, letters
from poplar_core.errors import InvalidOption

__all__ = [
    "METHODS",
    "RULES",
    "Choice",
    "methods_for",
    "parse_method",
    "register_method",
    "split_outside_brackets",
]

M = TypeVar("M", bound=type[Method])

METHODS: dict[str, type[Method]] = {}
RULES = ("auto", "fastest")
"""These can be given as `method=`. Each is a way to choose a method, and is not itself one."""

Choice = Method | type[Method] | str
"""Exactly this method; or the quickest tuning of this class; or one of RULES."""

_MOST_TUNING = 2**16
_LONGEST_SPELLING = 1000


def register_method(method: M) -> M:
    """Give a method's class a name in every interface, and make it a candidate for `fastest`.

    Parameters
    ----------
    method
        A subclass of `Method`. Registering a name again replaces the user's earlier class.

    Returns
    -------
    The same class, so that this can be a decorator.

    Raises
    ------
    InvalidOption
        If it is no such class, or its name is that of a built-in method or not a plain word.

    Examples
    --------
    >>> import gcl
    >>> from gcl.methods.ring import Arm, RingMethod
    >>> @gcl.register_method
    ... class InOrder(RingMethod):
    ...     name = "in_order"
    ...     def arms(self, layout):
    ...         return [Arm("up", np.arange(layout.ranks), layout.ranks - 1)]
    >>> gcl.predict("all_reduce", "1MiB", "pod4", method="in_order").steps
    6
    """
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InvalidOption(f"register_method takes a subclass of gcl.Method, not {method!r}")
    if not re.fullmatch(r"[A-Za-z]\w*", method.name):
        raise InvalidOption(f"a method's name is letters, digits and underscores, not {method.name!r}")
    built_in = [name for name, known in METHODS.items() if known.__module__.startswith("gcl.")]
    if letters(method.name) in map(letters, [*RULES, *built_in]):
        raise InvalidOption(f"the name {method.name!r} is taken; give the class a name of its own")
    METHODS[method.name] = method
    return method


def methods_for(collective: Collective | str) -> list[str]:
    """The names of the methods that can do a collective. `auto` and `fastest` choose among them.

    Parameters
    ----------
    collective
        Such as "all_reduce".

    Examples
    --------
    >>> import gcl
    >>> "tree" in gcl.methods_for("broadcast"), "tree" in gcl.methods_for("all_to_all")
    (True, False)
    """
    kind = collective_named(collective)
    serving = {name: method for name, method in METHODS.items() if kind in method.collectives}
    return [name for name, method in serving.items() if not method.required_settings()]


def parse_method(text: str) -> Choice:
    """Read a name in any letter case, `name(key=value,...)`, `first+second` or `within/across`."""
    if len(text) > _LONGEST_SPELLING or text.count("(") != text.count(")"):
        raise InvalidOption(f"cannot read the method {text!r:.100}; write it like tree(radix=2,pieces=16)")
    if re.search(r"[(+/]", text):
        return _exactly(text)
    named: Choice = find_named(text, {rule: rule for rule in RULES} | METHODS, "method", InvalidOption)
    return _exactly(text) if isinstance(named, type) and named.required_settings() else named


def _exactly(text: str) -> Method:
    """Read one exact method. Here a bare name stands for its method's default tuning."""
    if len(levels := list(split_outside_brackets(text, "/"))) > 1:
        return level_by_level([_exactly(level) for level in levels])
    if len(halves := list(split_outside_brackets(text, "+"))) == 2:
        return SplitAllReduce(*map(_exactly, halves))
    name, _, inside = text.strip().removesuffix(")").partition("(")
    method = find_named(name.strip(), METHODS, "method", InvalidOption)
    hints = get_type_hints(method)
    settings = {each.name: each.name for each in fields(method) if each.init}
    tuning = {}
    for given in filter(str.strip, split_outside_brackets(inside, ",")):
        key, _, value = given.partition("=")
        if not settings:
            raise InvalidOption(f"method {method.name} has no tuning, but was given {given!r}")
        setting = find_named(key.strip(), settings, f"{method.name} setting", InvalidOption)
        tuning[setting] = _value(f"{method.name}'s {setting}", value.strip(), hints[setting])
    if missing := [name for name in method.required_settings() if name not in tuning]:
        raise InvalidOption(
            f"method {method.name} needs its {' and '.join(missing)}, as in {missing[0]}=tree"
        )
    return method(**tuning)


def _value(what: str, text: str, kind: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, Method):
        if not isinstance(method := _exactly(text), kind):
            raise InvalidOption(f"{what} must be a {kind.__name__}, and {method} is not")
        return method
    if kind is bool:
        return find_named(text, {"true": True, "false": False}, "truth value", InvalidOption)
    if kind is int and not (text.isdecimal() and int(text) <= _MOST_TUNING):
        raise InvalidOption(f"{what} must be a whole number up to {_MOST_TUNING:,}, not {text!r}")
    try:
        return kind(text)
    except (TypeError, ValueError):
        raise InvalidOption(f"{what} cannot be {text!r}") from None


def split_outside_brackets(text: str, separator: str) -> Iterator[str]:
    """Split the text at each separator that no brackets enclose."""
    depth = start = 0
    for place, letter in enumerate(text):
        depth += {"(": 1, ")": -1}.get(letter, 0)
        if letter == separator and depth == 0:
            yield text[start:place]
            start = place + 1
    yield text[start:]
