"""Systems as graphs: devices, links, levels, routes, and the time that one exchange takes."""

from gclsim_core.units import format_rate, format_seconds, format_size, parse_size
from topology.builders.cluster import ClusterWiring, cluster
from topology.builders.dragonfly import dragonfly
from topology.builders.fat_tree import fat_tree
from topology.builders.graph import GraphWiring, from_networkx
from topology.builders.grid import mesh, ring, torus
from topology.builders.ladder import IPUS_PER_MACHINE, Ladder
from topology.builders.pod import pod, smallest_pod
from topology.catalogue import system, system_names
from topology.chips import CHIPS, Chip, DeviceSpec
from topology.description import describe
from topology.errors import GclSimError, InputError, OutOfReachError
from topology.files import from_toml, load, save, to_toml
from topology.fit import Fit, MeasuredRun
from topology.levels import Level
from topology.links import Links
from topology.model import System
from topology.parameters import Parameter, Parameters, Protocol
from topology.routing.all_pairs import AllPairs
from topology.routing.envelopes import Envelopes
from topology.routing.exchange import ExchangeTime, ExchangeTimes
from topology.routing.pinned import padded_routes
from topology.routing.reach import RelayedTransfers
from topology.routing.router import Routes

__all__ = [
    "CHIPS",
    "IPUS_PER_MACHINE",
    "AllPairs",
    "Chip",
    "ClusterWiring",
    "DeviceSpec",
    "Envelopes",
    "ExchangeTime",
    "ExchangeTimes",
    "Fit",
    "GclSimError",
    "GraphWiring",
    "InputError",
    "Ladder",
    "Level",
    "Links",
    "MeasuredRun",
    "OutOfReachError",
    "Parameter",
    "Parameters",
    "Protocol",
    "RelayedTransfers",
    "Routes",
    "System",
    "cluster",
    "describe",
    "dragonfly",
    "fat_tree",
    "format_rate",
    "format_seconds",
    "format_size",
    "from_networkx",
    "from_toml",
    "load",
    "mesh",
    "padded_routes",
    "parse_size",
    "pod",
    "ring",
    "save",
    "smallest_pod",
    "system",
    "system_names",
    "to_toml",
    "torus",
]
