"""The parameters that the timing model rests on, each with how well it is known."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal, TypeVar

from gclsim_core.errors import InputError, blaming
from gclsim_core.names import letters, shown
from gclsim_core.units import parse_quantity

__all__ = [
    "IDEAL",
    "OPTIONAL",
    "Parameter",
    "Parameters",
    "Protocol",
    "Status",
    "checked_choice",
    "checked_count",
    "checked_flag",
    "checked_quantity",
]

Status = Literal["datasheet", "measured", "assumed", "given"]
Choice = TypeVar("Choice", bound=str)

# Far beyond any hardware, and close enough that no product of them overflows or comes to 0.
_LONGEST_TIME = 1e9
_SMALLEST, _LARGEST = 1e-12, 1e30
_FLAGS = {
    "true": True,
    "on": True,
    "yes": True,
    "1": True,
    "false": False,
    "off": False,
    "no": False,
    "0": False,
}


def checked_quantity(what: str, given: object, unit: str) -> float:
    """A time of 0 or more, or any other quantity above 0 or unlimited. Errors start with `what`."""
    with blaming(what):
        value = parse_quantity(given, unit)
    if unit == "s":
        if not 0 <= value <= _LONGEST_TIME:
            limit = f"not negative and at most {_LONGEST_TIME:g} s"
            raise InputError(f"{what}: a time must be {limit}, but it is {shown(given)}")
    elif value <= 0:
        raise InputError(f"{what}: must be above 0, but it is {shown(given)}")
    elif not _SMALLEST <= value <= _LARGEST and value != math.inf:
        raise InputError(f"{what}: must be from {_SMALLEST:g} to {_LARGEST:g}, but it is {shown(given)}")
    return value


def checked_count(what: str, given: object, most: int) -> int:
    """A whole number, which may be written as text."""
    if isinstance(given, str) and given.strip().isdecimal() and len(given) < 20:
        given = int(given)
    if isinstance(given, bool) or not isinstance(given, Integral) or not 1 <= int(given) <= most:
        raise InputError(f"{what}: must be a whole number from 1 to {most:,}, but it is {shown(given)}")
    return int(given)


def checked_flag(what: str, given: object) -> bool:
    """True or false, from a bool, a number or a word such as "on". Errors start with `what`."""
    spelling = letters(given if isinstance(given, str) else shown(given)).removesuffix(".0")
    if (flag := _FLAGS.get(spelling.removeprefix("np."))) is None:
        raise InputError(f"{what}: must be true or false, but it is {shown(given)}")
    return flag


def checked_choice(what: str, given: object, choices: Iterable[Choice]) -> Choice:
    """The choice that `given` spells, in any letter case. Errors start with `what`."""
    spellings = {letters(choice): choice for choice in choices}
    if not isinstance(given, str) or letters(given) not in spellings:
        raise InputError(f"{what}: must be one of {', '.join(spellings.values())}, but it is {shown(given)}")
    return spellings[letters(given)]


@dataclass(frozen=True)
class Parameter:
    """One number of the timing model, with how well it is known."""

    name: str
    value: float
    unit: str
    """"s", "B/s", "FLOP/s", "B", the thing counted, "" for a fraction, ": 1" for a ratio, or "flag"."""
    status: Status
    low: float
    high: float
    meaning: str

    @classmethod
    def exact(cls, name: str, value: float, unit: str, meaning: str, status: Status = "given") -> "Parameter":
        return cls(name, value, unit, status, value, value, meaning)

    def set_to(self, given: object) -> "Parameter":
        """The user's own value, which is taken as certain."""
        if self.unit == "flag":
            value = float(checked_flag(self.name, given))
        else:
            value = checked_quantity(self.name, given, self.unit)
        if self.unit == "" and value > 1:
            raise InputError(f"{self.name}: a fraction must be at most 1, but it is {shown(given)}")
        if self.unit == ": 1" and not 1 <= value < math.inf:
            raise InputError(f"{self.name}: must be a ratio of 1 or more, but it is {shown(given)}")
        if self.unit == "rungs" and value < math.inf and value != int(value):
            raise InputError(f"{self.name}: must be a whole number of rungs, but it is {shown(given)}")
        return replace(self, value=value, status="given", low=value, high=value)


class Parameters(Mapping[str, Parameter]):
    """A read-only mapping of parameters by name. If two are given with one name, the later is kept."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self._by_name = {parameter.name: parameter for parameter in parameters}

    def __getitem__(self, name: str) -> Parameter:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __hash__(self) -> int:
        return hash(frozenset(self._by_name.values()))

    def __repr__(self) -> str:
        return repr(self._by_name)

    def replacing(self, *changed: Parameter) -> "Parameters":
        return Parameters([*self._by_name.values(), *changed])


@dataclass(frozen=True)
class Protocol:
    """One way of driving the links. A collective takes the quickest of those that serve its size."""

    name: str
    latency: float
    """Seconds added to the latency of every step."""
    rate: float
    """Bytes per second that no link exceeds."""
    up_to: float = math.inf
    """The bytes of a whole array past which the library switches to the protocol with the next limit."""
    efficiency: float = 1.0
    """The share of every link's rate that is left for data."""
    scales: tuple[tuple[str, float], ...] = ()
    """(a parameter of the system, the factor on it), for a protocol that treats some links differently."""


IDEAL = Parameters(
    [
        Parameter.exact("fixed_cost", 0.0, "s", "barrier and start-up of one exchange"),
        Parameter.exact("step_overhead", 0.0, "s", "library code per step"),
        Parameter.exact("reduction_rate", math.inf, "B/s", "input that one device reduces"),
    ]
)
"""The parameters that every system has, at the values that cost no time."""

OPTIONAL = Parameters(
    [
        Parameter.exact("overlap", 1.0, "flag", "whether a device computes during its own collectives"),
        Parameter.exact("launch_overhead", 0.0, "s", "starting a collective or a send, once for each"),
        Parameter.exact("half_flops", 1.0, "FLOP/s", "one device's peak in 16-bit matrix products"),
        Parameter.exact("float_flops", 1.0, "FLOP/s", "one device's peak in float32"),
        Parameter.exact("fp8_flops", 1.0, "FLOP/s", "one device's peak in FP8 matrix products"),
        Parameter.exact("memory", 1.0, "B", "one device's memory"),
        Parameter.exact("memory_rate", 1.0, "B/s", "between a device and its memory"),
    ]
)
"""Parameters that any system may be given. The values here are never used: `System` has its own defaults."""
