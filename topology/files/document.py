"""From the keys of a system file to a System."""

import inspect
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, get_args

from msgspec.structs import asdict

from gclsim_core.errors import InputError, blaming
from gclsim_core.schema import checked_settings, respelt_keys
from gclsim_core.units import parse_size
from topology.builders.cluster import CLUSTER_PRESETS
from topology.builders.pod import POD_PRESETS
from topology.builders.registry import BUILDERS
from topology.chips import Chip, find_chip
from topology.files.fits import fit_of
from topology.files.graphs import GRAPH_KEYS, graph_system
from topology.files.structure import ChipTable, Node, SystemFile, UncertainValue, system_file
from topology.model import System
from topology.parameters import OPTIONAL, Protocol, Status, checked_choice, checked_count, checked_quantity

__all__ = ["build", "system_of"]


def system_of(document: dict[str, Any], name: str) -> System:
    """The system that a parsed TOML file describes, called `name` unless the file names it."""
    file = checked_settings(document, system_file())
    if file.version is None:
        raise InputError("version: missing; start the file with version = 1")
    with blaming("chip"):
        chip = None if file.chip is None else _chip(file.chip)
    name = name if file.name is None else file.name
    system = _shape(file, name, chip)
    for key, given in respelt_keys(file.parameters, [*system.parameters, *OPTIONAL], "parameters").items():
        with _blaming_table("parameters", [key]):
            system = _with_parameter(system, key, given)
    system = replace(
        system,
        name=name,
        chip=chip or system.chip,
        protocols=_protocols(file, system),
        default_method=file.default_method,
    )
    return _with_what_ifs(file, replace(system, fit=fit_of(file.fit, system)))


@contextmanager
def _blaming_table(where: str, keys: Collection[str]) -> Iterator[None]:
    """As `blaming`, but an error that starts with one of the table's keys becomes "table.key: ..."."""
    try:
        yield
    except InputError as error:
        names_key = str(error).partition(":")[0] in keys
        raise InputError(f"{where}{'.' if names_key else ': '}{error}") from None


def _shape(file: SystemFile, name: str, chip: Chip | None) -> System:
    """The devices and links, from the one preset, builder's table or graph that the file has."""
    tables = {kind: table for kind in BUILDERS if (table := getattr(file, kind)) is not None}
    usual: dict[str, Any] = {}
    if file.preset is not None:
        preset = checked_choice("preset", file.preset, [*POD_PRESETS, *CLUSTER_PRESETS])
        tables.setdefault("pod" if preset in POD_PRESETS else "cluster", {})
        usual = POD_PRESETS.get(preset, {"preset": preset})
    kinds = [*tables, *(["graph"] if any(getattr(file, key) is not None for key in GRAPH_KEYS) else [])]
    if len(kinds) != 1:
        choices = f"a preset, {', '.join(f'[{kind}]' for kind in BUILDERS)} or a graph (devices and links)"
        found = " and ".join(f"a {kind.replace('pod', 'POD')}" for kind in kinds)
        raise InputError(f"a file describes one of {choices}; this one has {found or 'none'}")
    if not tables:
        return graph_system(file, name)
    return build(kinds[0], tables[kinds[0]], chip, usual)


def build(kind: str, table: dict[str, Any], chip: Chip | None, usual: dict[str, Any]) -> System:
    """Call a builder with its table's keys, or else the `usual` ones. Other keys are parameters."""
    arguments = inspect.signature(BUILDERS[kind]).parameters
    named = [name for name, argument in arguments.items() if argument.kind is not argument.VAR_KEYWORD]
    given = respelt_keys({key: _as_text(value) for key, value in table.items()}, named, kind, others=True)
    own = usual | {key: given.pop(key) for key in named if key in given}
    if chip and "chip" in arguments:
        own["chip"] = chip
    for name in named:
        if name not in own and arguments[name].default is inspect.Parameter.empty:
            respelt_keys(given, named, kind)  # A misspelt key is the likelier fault.
            raise InputError(f"{kind}.{name}: missing")
    with _blaming_table(kind, named):
        system = BUILDERS[kind](**own)
    parameters = respelt_keys(given, [*named, *system.parameters, *OPTIONAL], kind)
    with _blaming_table(kind, parameters):
        return system.with_parameters(**parameters)


def _as_text(value: Any) -> Any:
    """As text, a bare number is refused where it needs a unit."""
    if isinstance(value, list | tuple):
        return [_as_text(each) for each in value]
    return str(value) if type(value) in (int, float) else value


def _chip(given: str | ChipTable) -> Chip:
    if isinstance(given, str):
        return find_chip(given)
    changes = {key: value for key, value in asdict(given).items() if value is not None}
    for key, value in changes.items():
        if key == "clock" or key.endswith("flops"):
            changes[key] = checked_quantity(key, str(value), "Hz" if key == "clock" else "FLOP/s")
            if math.isinf(changes[key]):
                raise InputError(f"{key}: must be finite")
        elif type(value) is int:
            checked_count(key, value, 1 << 40)
    return replace(find_chip("mk2"), **changes)


def _with_parameter(system: System, key: str, given: Any) -> System:
    """Either a value, which is taken as certain, or a table that also says how well it is known."""
    if not isinstance(given, UncertainValue):
        return system.with_parameters(**{key: _as_text(given)})
    changed = [system.with_parameters(**{key: str(each)}) for each in (given.low, given.value, given.high)]
    low, value, high = (each.parameters[key].value for each in changed)
    if not low <= value <= high:
        raise InputError(f"{key}: the value must lie from low to high")
    status: Status = checked_choice(f"{key}: its status", given.status, get_args(Status))
    system = changed[1]
    parameter = replace(system.parameters[key], low=low, high=high, status=status)
    return replace(system, parameters=system.parameters.replacing(parameter))


def _protocols(file: SystemFile, system: System) -> tuple[Protocol, ...]:
    protocols: dict[str, Protocol] = {}
    for index, table in enumerate(file.protocols, 1):
        where = f"protocols[{index}]"
        if table.name in protocols:
            raise InputError(f"{where}.name: two protocols are called {table.name!r}")
        with blaming(f"{where}.up_to"):
            up_to = math.inf if table.up_to is None else parse_size(str(table.up_to))
        latency = checked_quantity(f"{where}.latency", str(table.latency), "s")
        rate = checked_quantity(f"{where}.bandwidth", str(table.bandwidth), "B/s")
        if (efficiency := checked_quantity(f"{where}.efficiency", str(table.efficiency), "")) > 1:
            raise InputError(f"{where}.efficiency: a fraction must be at most 1, but it is {efficiency}")
        scalable = [name for name, each in system.parameters.items() if each.unit in ("s", "B/s")]
        scales = tuple(
            (name, checked_quantity(f"{where}.scales.{name}", str(factor), ""))
            for name, factor in respelt_keys(table.scales, scalable, f"{where}.scales").items()
        )
        if any(math.isinf(factor) for _, factor in scales):
            raise InputError(f"{where}.scales: a factor must be finite")
        protocols[table.name] = Protocol(table.name, latency, rate, up_to, efficiency, scales)
    if protocols and all(one.up_to < math.inf for one in protocols.values()):
        raise InputError("protocols: leave up_to out of at least one, to serve the largest sizes")
    return tuple(protocols.values())


def _with_what_ifs(file: SystemFile, system: System) -> System:
    def node(key: str, given: Node | None) -> int:
        with blaming(key):
            if given is None:
                raise InputError("missing")
            return system.node(str(given))

    for index, slow in enumerate(file.slow_links, 1):
        where = f"slow_links[{index}]"
        factor = checked_quantity(f"{where}.factor", str(slow.factor), "")
        if slow.ids is None:
            a, b = node(f"{where}.from", slow.source), node(f"{where}.to", slow.to)
            with blaming(where):
                system = system.with_slow_link(a, b, factor)
        elif (slow.source, slow.to) != (None, None):
            raise InputError(f"{where}.ids: give either ids, or from and to")
        else:
            with blaming(f"{where}.ids"):
                system = system.with_slow_link_id(slow.ids, factor)
    failures = [
        (node(f"failed_links[{index}].from", failed.source), node(f"failed_links[{index}].to", failed.to))
        for index, failed in enumerate(file.failed_links, 1)
    ]
    with blaming("failed_links"):
        system = system.with_failed_links(failures)
    for index, late in enumerate(file.late, 1):
        where = f"late[{index}]"
        key, given = ("ipu", late.ipu) if late.device is None else ("device", late.device)
        device, seconds = node(f"{where}.{key}", given), checked_quantity(f"{where}.by", str(late.by), "s")
        with blaming(f"{where}.{key}"):
            system = system.with_late(device, seconds)
    return system
