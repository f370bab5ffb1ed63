"""Sizes, rates and times as people write them, read and written."""

import math
import re
from decimal import Decimal
from numbers import Real
from typing import TypeVar

import numpy as np

from gclsim_core.errors import InputError
from gclsim_core.names import shown

__all__ = [
    "ceil_div",
    "counted",
    "format_quantity",
    "format_rate",
    "format_seconds",
    "format_size",
    "parse_quantity",
    "parse_size",
    "spell_quantity",
]

Whole = TypeVar("Whole", int, np.ndarray)

_QUANTITY = re.compile(r"\s*([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s*(.*?)\s*", re.IGNORECASE)
_SIZE = re.compile(r"([kmgt]?)(i?)(b|bytes?|)", re.IGNORECASE)
_RATE = re.compile(r"([kmgt]?)(i?)(b|bits?|bytes?)\s*(/\s*s|/\s*sec|ps)", re.IGNORECASE)
_PREFIXES = ["", "k", "m", "g", "t"]
_POWERS_OF_TEN = {
    "s": {"ps": -12, "ns": -9, "us": -6, "ms": -3, "s": 0},
    "B/s": {"B/s": 0, "kB/s": 3, "MB/s": 6, "GB/s": 9, "TB/s": 12},
    "Hz": {"Hz": 0, "kHz": 3, "MHz": 6, "GHz": 9},
    "FLOP/s": {"FLOP/s": 0, "GFLOP/s": 9, "TFLOP/s": 12, "PFLOP/s": 15},
}
_EXAMPLES = {"s": '"500 ns" or "2 us"', "B/s": '"12.5 GB/s" or "100 Gb/s"', "Hz": '"1.5 GHz"'}


def parse_size(size: int | str) -> int:
    """Bytes from 4096, "64MiB", "64M" (binary, as in nccl-tests) or "6MB" (decimal)."""
    if type(size) is int and 0 <= size < 2**63:  # The usual case, and far quicker to check.
        return size
    number = _QUANTITY.fullmatch(shown(size) if isinstance(size, int) else str(size))
    unit = number and _SIZE.fullmatch(number[2])
    if number and unit:
        prefix, binary, suffix = unit.groups()
        base = 1000 if suffix and not binary else 1024
        count = Decimal(number[1]) * base ** _PREFIXES.index(prefix.lower())
        if 0 <= count < 2**63 and (prefix or count == int(count)):
            return round(count)
    raise InputError(
        f"bad size {shown(size)}; give a whole number of bytes, or a size such as 64MiB, 64M or 6MB"
    )


def parse_quantity(given: object, unit: str) -> float:
    """A value in `unit` ("s", "B/s", "Hz", "FLOP/s", "B" or a plain count), from a number or from text."""
    spelt_unlimited = isinstance(given, str) and given.strip().lower() in ("inf", "unlimited")
    if spelt_unlimited or (isinstance(given, Real) and given == math.inf):
        return math.inf
    try:
        value = _finite_quantity(given, unit)
    except ArithmeticError:
        value = math.inf
    if math.isinf(value):
        raise InputError(f"{shown(given)} is out of range")
    return value


def _finite_quantity(given: object, unit: str) -> float:
    if isinstance(given, Real) and not isinstance(given, bool) and not math.isnan(given):
        return float(given)
    if isinstance(given, str) and unit == "B":
        return float(parse_size(given))
    if isinstance(given, str) and (match := _QUANTITY.fullmatch(given)):
        number, written = Decimal(match[1]), match[2]
        if not written and (unit not in _EXAMPLES or number == 0):
            return float(number)
        if not written:
            raise InputError(f"{shown(given)} has no unit; write it like {_EXAMPLES[unit]}")
        if unit == "B/s" and (rate := _RATE.fullmatch(written)):
            return float(number * _bytes_per_second(rate))
        plain = re.sub("sec(onds?)?$", "s", written.casefold().replace("\N{GREEK SMALL LETTER MU}", "u"))
        plain = re.sub("flops$", "flop/s", plain)
        for name, power in _POWERS_OF_TEN.get(unit, {}).items():
            if plain == name.lower():
                return float(number.scaleb(power))
    raise InputError(f"cannot read {shown(given)}; write it like {_EXAMPLES.get(unit, '2 or 0.85')}")


def _bytes_per_second(unit: re.Match[str]) -> Decimal:
    prefix, binary, what, _ = unit.groups()
    # Only its case tells a bit from a byte, and in these spellings the case may be an accident.
    if re.fullmatch(r"[kmgt]i?b\s*/\s*s(ec)?|[KMGT]BPS", unit[0]):
        big = prefix.upper() + binary
        raise InputError(f"{unit[0]!r} could be bits or bytes; write {big}b/s for bits or {big}B/s for bytes")
    scale = Decimal(1024 if binary else 1000) ** _PREFIXES.index(prefix.lower())
    return scale / 8 if what == "b" or what.lower().startswith("bit") else scale


def spell_quantity(value: float, unit: str) -> str | float:
    """What `parse_quantity` reads back as exactly `value`."""
    if math.isinf(value):
        return "unlimited"
    if unit == "flag":
        return bool(value)
    if unit == "B":
        return f"{value / 2**30:.0f} GiB" if value % 2**30 == 0 else int(value)
    if unit not in _POWERS_OF_TEN:
        return int(value) if value == int(value) else value
    name, power = _best_unit(value, unit)
    return f"{Decimal(repr(float(value))).scaleb(-power).normalize():f} {name}"


def _best_unit(value: float, unit: str) -> tuple[str, int]:
    units = list(_POWERS_OF_TEN[unit].items())
    fitting = [(name, power) for name, power in units if abs(value) >= float(f"1e{power}")]
    return fitting[-1] if fitting else units[0] if value else (unit, 0)


def format_quantity(value: float, unit: str) -> str:
    """Four significant figures, in the unit that suits them."""
    if math.isinf(value):
        return "unlimited"
    if unit == "flag":
        return "on" if value else "off"
    if unit == "B":
        return format_size(value)
    if unit not in _POWERS_OF_TEN:
        return f"{value:.4g} {unit}".strip()
    value = float(f"{value:.4g}")
    name, power = _best_unit(value, unit)
    return f"{value / 10.0**power:g} {name}"


def format_seconds(seconds: float) -> str:
    """Such as "3.077 ms"."""
    return format_quantity(seconds, "s")


def format_rate(bytes_per_second: float) -> str:
    """Such as "12.5 GB/s"."""
    return format_quantity(bytes_per_second, "B/s")


def format_size(nbytes: float) -> str:
    """In binary units, such as "64 MiB"."""
    power = min(max(int(nbytes).bit_length() - 1, 0) // 10, 5)
    return f"{float(f'{nbytes / 1024**power:.4g}'):g} {['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'][power]}"


def counted(count: int, noun: str, plural: str = "") -> str:
    """For example "1 step" or "4,096 steps"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def ceil_div(dividend: Whole, divisor: Whole | int) -> Whole:
    """Division that rounds up, of whole numbers or of arrays of them."""
    return -(-dividend // divisor)
