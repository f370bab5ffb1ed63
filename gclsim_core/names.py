"""Names as users write them: matching one, listing many, and making one safe for a file."""

import re
import reprlib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TypeVar

from gclsim_core.errors import InputError

__all__ = ["abridged", "find_named", "letters", "listed", "printable", "shown", "slug", "suggestion"]

T = TypeVar("T")

_MOST_LISTED = 32
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 200


def letters(name: object) -> str:
    """What counts when names are compared: not letter case, spaces, hyphens or underscores."""
    return re.sub(r"[-_\s]", "", str(name).casefold())


def printable(text: str) -> str:
    """`text` with a space for each control character, which no terminal, XML or DOT file should be given."""
    return _UNPRINTABLE.sub(" ", text)


def shown(value: object) -> str:
    """A value for an error's message: its repr, cut short if it is long or deeply nested."""
    try:
        return _BRIEF.repr(value)
    except ValueError:  # Python refuses to write out a whole number of over 4,300 digits.
        return "a number of thousands of digits"


def find_named(name: object, known: Mapping[str, T], what: str, error: type[InputError] = InputError) -> T:
    """The entry of `known` that `name` spells. `what` is the kind of thing, for the error's message."""
    if isinstance(name, str) and name in known:
        return known[name]
    spelling = shown(name) if isinstance(name, int) else str(name)
    wanted = letters(spelling)
    for proper_name, entry in known.items():
        if letters(proper_name) == wanted:
            return entry
    raise error(f"unknown {what} {shown(name)}; {suggestion(spelling, known, f'{what}s')}")


def suggestion(given: str, known: Iterable[str], what: str) -> str:
    """The end of a message about an unknown name: the nearest known one, and then all of them."""
    names = list(known)
    choices = ", ".join(names if len(names) <= _MOST_LISTED else [*names[:_MOST_LISTED], "..."])
    if close := get_close_matches(given, names, n=1):
        return f"did you mean {close[0]!r}? The {what} are {choices}"
    return f"the {what} are {choices}"


def slug(text: str) -> str:
    """`text` as part of a file name: letters, digits and underscores, 40 at most."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:40]


def listed(words: Iterable[str]) -> str:
    """The words joined as in "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def abridged(items: list[str], joint: str = ", ") -> str:
    """The items joined, for a message. A long list keeps its first four and its last, and counts the rest."""
    return joint.join(items if len(items) <= 12 else [*items[:4], f"{len(items) - 5} more", items[-1]])
