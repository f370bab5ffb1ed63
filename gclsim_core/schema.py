"""Checking a document that was read from JSON, TOML or YAML against the structure that it should have.

A structure is a `msgspec.Struct`. Import this module late: a job that reads no file has no need of it.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from gclsim_core.errors import InputError
from gclsim_core.names import letters, printable, shown, suggestion

__all__ = ["checked", "checked_settings", "read_versioned_json", "respelt_keys"]

T = TypeVar("T")

_DEEPEST = 16
_PLAIN_WORDS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table of keys",
}


def checked(document: Any, structure: type[T], error: type[Exception] = InputError, strict: bool = True) -> T:
    """The document as an instance of `structure`, or else `error`, naming the key that is at fault.

    Unless `strict`, a number may be written as text, and a whole number with a point.
    """
    try:
        return msgspec.convert(document, structure, strict=strict)
    except msgspec.ValidationError as fault:
        problem, _, place = str(fault).partition(" - at `$")
        problem = problem[0].lower() + problem[1:].replace("`", "'")
        key = place.strip("`.")
        raise error(f"{key}: {problem}" if key else problem) from None


def checked_settings(document: Any, structure: type[T]) -> T:
    """As `checked`, for a file that people write by hand.

    Keys may be in any letter case, and a lone table serves for a list of one. An unknown key is refused with
    the nearest known one, and errors count the entries of a list from 1.
    """
    try:
        return msgspec.convert(_respelt(document, inspect.type_info(structure), "", _DEEPEST), structure)
    except msgspec.ValidationError as fault:
        problem, _, place = str(fault).partition(" - at `$")
        place = re.sub(r"\[(\d+)]", lambda index: f"[{int(index[1]) + 1}]", place.strip("`."))
        if missing := re.fullmatch("Object missing required field `(.*)`", problem):
            raise InputError(f"{place}.{missing[1]}: missing".lstrip(".")) from None
        if mismatch := re.fullmatch("Expected `(.*)`, got `(.*)`", problem):
            wanted = [_PLAIN_WORDS[kind] for kind in mismatch[1].split(" | ") if kind in _PLAIN_WORDS]
            problem = f"must be {' or '.join(wanted)}, but it is {_PLAIN_WORDS.get(mismatch[2], mismatch[2])}"
        raise InputError(f"{place.replace('[...]', '')}: {problem}") from None


def respelt_keys(
    table: Mapping[str, T], known: Iterable[str], where: str, *, others: bool = False
) -> dict[str, T]:
    """The table with its keys spelt as they are in `known`. Any other key is refused, unless `others`."""
    spellings = {letters(key): key for key in known}
    result = {}
    for key, value in table.items():
        proper = spellings.get(letters(key), key if others else None)
        if proper is None or proper in result:
            advice = suggestion(key, spellings.values(), "keys here")
            problem = "given twice" if proper else f"unknown key; {advice}"
            raise InputError(f"{where}.{printable(key)}: {problem}".lstrip("."))
        result[proper] = value
    return result


def _respelt(value: Any, expected: inspect.Type | None, where: str, depth: int) -> Any:
    """`value` as `checked_settings` takes it. Whatever has the wrong type is left for msgspec to refuse."""
    if isinstance(value, int) and abs(value) >= 2**63:
        raise InputError(f"{where}: {shown(value)} is too large")
    if not isinstance(value, dict | list):
        return value
    if not depth:
        raise InputError(f"{where}: nested too deeply")
    options = {type(option): option for option in getattr(expected, "types", [expected])}
    fields = getattr(options.get(inspect.StructType), "fields", None)
    item = getattr(options.get(inspect.ListType), "item_type", None)
    if isinstance(value, list) or (isinstance(item, inspect.StructType) and fields is None):
        items = enumerate(value if isinstance(value, list) else [value], 1)
        return [_respelt(each, item, f"{where}[{index}]", depth - 1) for index, each in items]
    if fields is None:
        types = dict.fromkeys(value, getattr(options.get(inspect.DictType), "value_type", None))
    else:
        types = {field.encode_name: field.type for field in fields}
        value = value if value.keys() <= types.keys() else respelt_keys(value, types, where)
    return {
        key: _respelt(each, types[key], f"{where}.{key}".lstrip("."), depth - 1)
        for key, each in value.items()
    }


def read_versioned_json(
    text: str | bytes, format: str, version: int, structure: type[T], error: type[Exception] = InputError
) -> T:
    """Read one of our own JSON formats, whose "format" and "version" keys say what it is.

    Those two are checked first, because a newer file may have keys that this release has never met.
    They are not passed on to `structure`.
    """
    try:
        document = json.loads(text)
    except (TypeError, ValueError, RecursionError) as fault:
        raise error(f"not JSON: {fault}") from None
    if not isinstance(document, dict) or document.pop("format", None) != format:
        raise error(f'not a {format}, which is a JSON object with "format": "{format}"')
    if (found := document.pop("version", None)) not in range(1, version + 1):
        raise error(f"version {found!r} is unknown; this release reads up to version {version}")
    return checked(document, structure, error)
