"""Option flags, and the one parser that every library reads them with."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, TextIO, TypeVar

import numpy as np

from gclsim_core.names import find_named, suggestion
from poplar_core.errors import InvalidOption

__all__ = [
    "Option",
    "OptionFlags",
    "Options",
    "boolean",
    "choice",
    "decimal",
    "enum_member",
    "environment_options",
    "given_options",
    "integer",
    "json_value",
    "list_of",
    "parse_options",
    "read_json",
    "text",
    "without_effect",
]

T = TypeVar("T")
E = TypeVar("E", bound=Enum)

Options = Mapping[str, Any] | None
"""What a call takes as its options: OptionFlags, a plain dict or nothing."""


def _spell(value: object) -> str:
    """A Python value as Poplar's options write it."""
    match value:
        case Enum():
            return value.value if isinstance(value.value, str) else value.name.lower()
        case bool() | np.bool_():
            return "true" if value else "false"
        case list() | tuple():
            return ",".join(map(_spell, value))
        case dict():
            return json.dumps(value)
    return str(value)


class OptionFlags(dict[str, str]):
    """Option names and their values, all text."""

    def __init__(self, flags: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        super().__init__((name, _spell(value)) for name, value in dict(flags).items())

    def set(self, name: str, value: object) -> None:
        self[name] = _spell(value)


@dataclass(frozen=True)
class Option:
    """A parser raises ValueError with what is allowed. The default is a value, and is not parsed."""

    parser: Callable[[str], Any]
    default: Any = None


def boolean(value: str) -> bool:
    return choice("true", "false")(value) == "true"


def _ranged(kind: str, read: Callable[[str], Any], low: float | None, high: float | None) -> Any:
    if low is not None and high is not None:
        kind += f" from {low} to {high}"
    elif low is not None or high is not None:
        kind += f" of at least {low}" if high is None else f" of at most {high}"

    def parse(value: str) -> Any:
        number = read(value)
        if number is None or (low is not None and number < low) or (high is not None and number > high):
            raise ValueError(kind)
        return number

    return parse


def integer(low: int | None = None, high: int | None = None) -> Callable[[str], int]:
    """Decimal, or hexadecimal after 0x."""

    def read(value: str) -> int | None:
        found = re.fullmatch(r"[+-]?(?:(0[xX][0-9a-fA-F]+)|[0-9]+)", value)
        return int(value, 16 if found[1] else 10) if found else None

    return _ranged("an integer", read, low, high)


def decimal(low: float | None = None, high: float | None = None) -> Callable[[str], float]:
    def read(value: str) -> float | None:
        return float(value) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", value) else None

    return _ranged("a decimal", read, low, high)


def choice(*names: str) -> Callable[[str], str]:
    """One of these, in exactly this letter case."""

    def parse(value: str) -> str:
        if value not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return value

    return parse


def list_of(item: Callable[[str], T]) -> Callable[[str], tuple[T, ...]]:
    def parse(value: str) -> tuple[T, ...]:
        try:
            return tuple(item(part.strip()) for part in value.split(",")) if value.strip() else ()
        except ValueError as allowed:
            raise ValueError(f"a comma-separated list, each item {allowed}") from None

    return parse


def json_value(value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError as reason:
        raise ValueError(f"JSON ({reason})") from None


def text(value: str) -> str:
    return value


def without_effect(parser: Callable[[str], Any], names: str) -> dict[str, Option]:
    """Options, separated by spaces, that only tune Graphcore's compiler. They are checked, and never read."""
    return dict.fromkeys(names.split(), Option(parser))


def _json_flags(text: str, source: str) -> OptionFlags:
    try:
        flags = json.loads(text) if text.strip() else {}
        if not isinstance(flags, dict):
            raise ValueError("not an object")
    except ValueError as reason:
        raise InvalidOption(
            f'{source} holds {text!r} ({reason}); it must be a JSON object, such as {{"name": "value"}}'
        ) from None
    return OptionFlags(flags)


def environment_options(variable: str) -> OptionFlags:
    """The JSON object that an environment variable holds."""
    return _json_flags(os.environ.get(variable, ""), variable)


def read_json(source: str | TextIO, flags: OptionFlags) -> None:
    """Add the options in a JSON object, given as text or as an open file, to `flags`."""
    flags.update(_json_flags(source if isinstance(source, str) else source.read(), "the text"))


def given_options(
    table: Mapping[str, Option], options: Options, *, owner: str, environment: str | None = None
) -> dict[str, Any]:
    """The options that were set, parsed. Those in the environment variable override the program's."""
    if options is not None and not isinstance(options, Mapping):
        raise InvalidOption(f"{owner} options must map names to values, but are {options!r}")
    layers = [("", options or {})]
    if environment and environment in os.environ:
        layers.append((f" in {environment}", environment_options(environment)))
    values = {}
    for where, flags in layers:
        for name, value in flags.items():
            if name not in table:
                advice = suggestion(str(name), sorted(table), "options") if table else "it takes none"
                raise InvalidOption(f"unknown {owner} option {name!r}{where}; {advice}")
            try:
                values[name] = table[name].parser(_spell(value))
            except ValueError as allowed:
                raise InvalidOption(
                    f"{owner} option {name}{where} cannot be {_spell(value)!r}; it must be {allowed}"
                ) from None
    return values


def parse_options(
    table: Mapping[str, Option], options: Options, *, owner: str, environment: str | None = None
) -> dict[str, Any]:
    """A value for every option in the table: the environment's, else the program's, else the default."""
    defaults = {name: option.default for name, option in table.items()}
    return defaults | given_options(table, options, owner=owner, environment=environment)


def enum_member(kind: type[E], value: object) -> E:
    """A member, given itself, its value, or its name in any spelling that `find_named` allows."""
    if isinstance(value, kind):
        return value
    try:
        return kind(value)
    except ValueError:
        members = {name.lower(): member for name, member in kind.__members__.items()}
        return find_named(value, members, kind.__name__, InvalidOption)
