"""Reading a wire format from a name, or from the text that `str` gives for it."""

import re
from collections.abc import Callable, Hashable
from functools import partial
from inspect import signature
from typing import Any

from numpy.typing import DTypeLike

from gcl.wires.codec import Codec
from gcl.wires.floats import Wire
from gcl.wires.int8 import Int8Wire
from gclsim_core.errors import InputError
from gclsim_core.names import find_named, letters

__all__ = ["CODECS", "WireLike", "wire_from"]

WireLike = Codec | DTypeLike | None
"""A codec, its spelling, or a float type."""

CODECS: dict[str, Callable[..., Codec]] = {"int8": Int8Wire}
"""By name. Any other name is that of a float format, for `Wire`."""

_SPELLING = re.compile(r"([^()]+)(?:\(([^()]*)\))?")


def wire_from(given: WireLike) -> Codec | None:
    """The codec that a `wire=` argument stands for, or None for no wire."""
    if given is None:
        return None
    if isinstance(given, Codec):
        if not isinstance(given, Hashable) or type(given).__eq__ is object.__eq__:
            raise InputError(f"the codec {type(given).__name__} must be a frozen dataclass")
        return given
    if not isinstance(given, str):
        return Wire(given)
    if not (spelt := _SPELLING.fullmatch(given.strip())):
        raise InputError(f"cannot read the wire {given!r}; write it like f143 or f143(block=32,seed=1)")
    name = spelt[1].strip()
    make = CODECS.get(letters(name), partial(Wire, name))
    known = {setting: setting for setting in signature(make).parameters}
    settings = {}
    for setting in filter(str.strip, (spelt[2] or "").split(",")):
        key, _, value = setting.partition("=")
        settings[find_named(key.strip(), known, f"{name} wire setting")] = _value(value.strip())
    return make(**settings)


def _value(text: str) -> Any:
    if re.fullmatch(r"[0-9]{1,40}", text):
        return int(text)
    return None if letters(text) == "none" else text
