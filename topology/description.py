"""A system in plain data, for printing."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from gclsim_core.units import format_seconds
from topology.model import System

__all__ = ["describe", "what_ifs"]


def describe(system: System) -> dict[str, Any]:
    """A system's shape, links, parameters and what-ifs, as plain data.

    Times are in seconds, and rates in bytes per second. Links are counted once for each direction.

    Examples
    --------
    >>> describe(topology.system("pod4"))["shape"]
    'an open ladder of 4 IPUs'
    """
    links = system.links
    columns = (column[~links.failed].tolist() for column in (links.kind, links.rate, links.latency))
    alike = Counter(zip(*columns, strict=True))
    return {
        "name": system.name,
        "shape": system.wiring.summary(),
        "ipus": system.num_ipus,
        "device": asdict(system.device),
        "overlap": system.overlap,
        "levels": [
            {"name": level.name, "shape": level.shape, "count": level.count} for level in system.levels
        ],
        "chip": asdict(system.chip),
        "ladder": asdict(system.ladder) if system.ladder else None,
        "default_method": system.default_method,
        "links": [
            {"kind": kind, "count": count, "rate": rate, "latency": latency}
            for (kind, rate, latency), count in alike.items()
        ],
        "parameters": [asdict(parameter) for parameter in system.parameters.values()],
        "protocols": [asdict(protocol) for protocol in system.protocols],
        "fit": system.fit and asdict(system.fit),
        "what_ifs": what_ifs(system),
    }


def what_ifs(system: System) -> list[str]:
    """Its failed links, late devices and slow links, in words."""
    links, name = system.links, system.wiring.node_name
    return [
        *(f"the link between {name(a)} and {name(b)} has failed" for a, b in system.failed_links),
        *(f"{name(ipu)} is {format_seconds(seconds)} late" for ipu, seconds in system.delays),
        *(f"{links.name(link)} runs at {factor:g} times its rate" for link, factor in system.slowed),
    ]
