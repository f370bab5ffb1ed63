"""GCL's options, and the method that a call asks for.

The GCL_OPTIONS environment variable overrides the program's options, key by key.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property

from gcl.collectives.declarations import Collective
from gcl.groups.layout import RING_LAYOUTS
from gcl.methods import METHODS, Method
from gcl.methods.custom import CustomSchedule
from gcl.methods.registry import RULES, Choice, parse_method
from gcl.schedules.builder import ScheduleBuilder
from gcl.schedules.files import SUFFIXES, ScheduleFile
from gcl.schedules.schedule import Schedule
from gclsim_core.errors import InputError
from poplar_core.errors import InvalidOption
from poplar_core.options import Option, Options, boolean, choice, given_options, integer
from topology import System

__all__ = [
    "ENVIRONMENT",
    "MethodLike",
    "Settings",
    "is_schedule_path",
    "method_from",
    "serves",
    "settings_from",
]

MethodLike = str | os.PathLike[str] | Method | type[Method] | Schedule | None
"""A method or its spelling, a method's class, a schedule, or the path of a schedule's file."""

ENVIRONMENT = "GCL_OPTIONS"


def _spelt_exactly(value: str) -> str:
    """As with all of GCL's options, letter case counts."""
    names = [*RULES, *METHODS]
    if value.replace("-", "_").isidentifier() and value not in names:
        raise ValueError(f"one of {', '.join(names)}, or a schedule's file")
    return value


OPTIONS = {
    "method": Option(_spelt_exactly),
    "topology": Option(choice("auto", *RING_LAYOUTS), "auto"),
    "syncful.allToAll": Option(choice("auto", "single_step", "drop_off"), "auto"),
    "syncful.maxBroadcastSize": Option(integer(0), 2048),
    "syncful.useOptimisedLayout": Option(boolean, True),
    "syncful.useStoreAndForward": Option(choice("auto", "true", "false"), "auto"),
    "syncful.useForwardingToSupportStridedGroups": Option(choice("auto", "true", "false"), "auto"),
    "nanoo": Option(boolean),
    "allowMixedOrders": Option(boolean, False),
    # The rest choose among implementations and hardware that have no counterpart here.
    "collectiveImplementation": Option(choice("auto", "Syncless", "Syncful", "Hybrid")),
    "useReplicatedImplementation": Option(boolean),
    "link": Option(choice("auto-link", "ipu-link", "gw-link")),
    "maxBytesPerTile": Option(integer(1, 64000)),
    "useSynclessCollectives": Option(
        choice("auto", "true", "false", "hybrid", "Syncless", "Syncful", "Hybrid")
    ),
}
_FORWARDING = ("syncful.useStoreAndForward", "syncful.useForwardingToSupportStridedGroups")


@dataclass(frozen=True)
class Settings:
    """A call's method and options, once the program, the environment and the defaults are combined."""

    method: Choice
    ring_layout: str
    all_to_all: str
    max_broadcast_size: int
    optimised_layout: bool
    store_and_forward: bool
    nanoo: bool | None
    """Whether a narrow float overflows to NaN or clamps. None leaves it to the caller's default."""
    mixed_orders: bool = False
    """Whether floats may be reduced by a schedule whose ranks sum in different orders."""
    method_origin: str = "it was asked for"
    """Who asked for the method, worded as the reason that a timing gives."""
    in_force: tuple[str, ...] = field(default=())
    """The options that were set, as `name=value`, to be shown with the answer."""


def settings_from(method: MethodLike, options: Options, system: System, collective: Collective) -> Settings:
    """GCL_OPTIONS beats `method`, which beats `options`, which beats the system's default."""
    if isinstance(options, Mapping) and not isinstance(options.get("method", ""), str):
        method = options["method"] if method is None else method
        options = {name: value for name, value in options.items() if name != "method"}
    program = given_options(OPTIONS, options, owner="GCL")
    environment = given_options(OPTIONS, None, owner="GCL", environment=ENVIRONMENT)
    values = {name: option.default for name, option in OPTIONS.items()} | program | environment

    asked = program.get("method") if method is None else method
    chosen, origin = None if asked is None else method_from(asked), Settings.method_origin
    if "method" in environment:
        chosen, origin = method_from(environment["method"]), f"{ENVIRONMENT} asked for it"
    elif chosen is None:
        chosen, origin = _default_method(system, collective), f"it is the default of {system.name}"
    in_force = [
        f"{name}={str(value).lower() if isinstance(value, bool) else value}{where}"
        for given, where in ((program, ""), (environment, f" (from {ENVIRONMENT})"))
        for name, value in given.items()
        if given is environment or (name != "method" and name not in environment)
    ]
    return Settings(
        chosen,
        ring_layout=values["topology"],
        all_to_all=values["syncful.allToAll"],
        max_broadcast_size=values["syncful.maxBroadcastSize"],
        optimised_layout=values["syncful.useOptimisedLayout"],
        store_and_forward="false" not in (values[name] for name in _FORWARDING),
        nanoo=values["nanoo"],
        mixed_orders=values["allowMixedOrders"],
        method_origin=origin,
        in_force=tuple(in_force),
    )


def is_schedule_path(method: object) -> bool:
    return isinstance(method, str | os.PathLike) and str(method).strip().lower().endswith(SUFFIXES)


def method_from(method: object) -> Choice:
    """The choice that is meant by anything that can be given as `method=`."""
    if isinstance(method, type) and issubclass(method, Method):
        if left_to_subclasses := getattr(method, "__abstractmethods__", ()):
            raise method.unwritten(min(left_to_subclasses))
        return method
    if isinstance(method, Method):
        return _checked_value(method)
    if isinstance(method, Schedule):
        return CustomSchedule.of(method)
    if is_schedule_path(method):
        return CustomSchedule.of(ScheduleFile.read(str(method).strip()))
    if isinstance(method, ScheduleBuilder):
        raise InvalidOption("the method is a ScheduleBuilder; give the schedule that its build() returns")
    return parse_method(str(method).strip())


def serves(choice: Choice, collective: Collective) -> bool:
    """Whether what `method_from` gave can do a collective. A rule, such as "auto", does them all."""
    if isinstance(choice, str):
        return True
    return collective in choice.collectives if isinstance(choice, type) else choice.serves(collective)


def _checked_value(method: Method) -> Method:
    """Plans are cached by a method's fields, so it must have no other state."""
    kind = type(method)
    declared = {each.name for each in fields(method)}
    derived = {name for name in vars(method) if isinstance(getattr(kind, name, None), cached_property)}
    if strays := sorted(vars(method).keys() - declared - derived):
        raise InvalidOption(
            f"method {kind.name} keeps {strays[0]!r} outside its fields; "
            "declare the class with @dataclass(frozen=True), with a field for each setting"
        )
    try:
        hash(method)
    except TypeError:
        raise InvalidOption(
            f"method {kind.name} has a field that can change; use tuples, not lists"
        ) from None
    return method


def _default_method(system: System, collective: Collective) -> Choice:
    """A default that does not do this collective leaves the choice to `auto`."""
    try:
        default = method_from(system.default_method)
    except InvalidOption as error:
        raise InputError(f"the default_method of system {system.name}: {error}") from None
    return default if serves(default, collective) else "auto"
