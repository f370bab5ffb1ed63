"""ASTRA-sim's network YAML: a grid, with a ring, a switch or a full mesh along each dimension."""

from dataclasses import replace
from typing import Annotated, Any

import msgspec
import yaml

from gclsim_core.errors import InputError
from gclsim_core.names import find_named, letters, shown, suggestion
from gclsim_core.schema import checked
from topology.builders.grid import torus
from topology.model import System

__all__ = ["from_astra_yaml"]

_KINDS = {"Ring": "ring", "Switch": "switch", "FullyConnected": "full"}
_GB = 2**30  # ASTRA-sim's "GB/s" means so many bytes a second.
_MOST_LETTERS = 100_000

_Figure = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class _NetworkFile(msgspec.Struct):
    topology: list[str]
    npus_count: list[Annotated[int, msgspec.Meta(ge=1)]]
    bandwidth: list[_Figure]
    latency: list[_Figure]


def from_astra_yaml(text: str, name: str) -> System:
    """The bandwidths are 2^30 bytes a second each way, and the latencies are nanoseconds a hop."""
    network = checked(_document(text), _NetworkFile)
    lengths = {key: len(values) for key, values in msgspec.structs.asdict(network).items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{key} has {length}" for key, length in lengths.items())
        raise InputError(f"each list needs an entry for each dimension, but {listed}")
    system = torus(
        network.npus_count,
        [rate * _GB for rate in network.bandwidth],
        [nanoseconds / 1e9 for nanoseconds in network.latency],
        kinds=[find_named(kind, _KINDS, "topology type") for kind in network.topology],
    )
    return replace(system, name=name)


def _document(text: str) -> dict[str, list[Any]]:
    """Every value is read as text, since YAML 1.1 takes 1e3 for a word where ASTRA-sim sees a number."""
    keys = _NetworkFile.__struct_fields__
    if len(text) > _MOST_LETTERS:
        raise InputError(f"ASTRA-sim's network file is four short lists, and this has {len(text):,} letters")
    try:
        document = yaml.load(text, yaml.BaseLoader)
        # Unlike the document, the tree keeps a key that is repeated.
        tree: Any = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise InputError(f"not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise InputError(f"ASTRA-sim's network file has the keys {', '.join(keys)}")
    known, lists = {letters(key): key for key in keys}, {}
    for key in (key_node.value for key_node, _ in tree.value):
        if letters(key) not in known:
            raise InputError(f"unknown key {shown(key)}; {suggestion(key, keys, 'keys')}")
        if known[letters(key)] in lists:
            raise InputError(f"{key} is given twice")
        values = document[key]
        listed = values if isinstance(values, list) else [values]
        lists[known[letters(key)]] = [_number_or_text(value) for value in listed]
    return lists


def _number_or_text(value: Any) -> Any:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return value
    return int(number) if number.is_integer() else number
