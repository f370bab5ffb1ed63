"""IPU-PODs: their parameters and presets. `ladder` has their wiring."""

from dataclasses import replace
from functools import cache
from typing import Any, get_args

from gclsim_core.errors import InputError
from gclsim_core.units import ceil_div
from topology.builders.ladder import IPUS_PER_MACHINE, Gateways, Ladder, Routing
from topology.builders.registry import file_table
from topology.chips import Chip, find_chip
from topology.model import System
from topology.parameters import IDEAL, Parameter, Parameters, checked_choice, checked_count, checked_flag
from topology.wiring import MAX_DEVICES

__all__ = ["POD_PRESETS", "pod", "pod_preset", "smallest_pod"]

_RACK = 64  # IPUs in a full rack, the largest IPU-Link domain.


def _parameters(chip: Chip, ladder: Ladder) -> Parameters:
    """docs/systems.md gives each one's source. What was measured on Mk1 is only assumed on later chips."""
    mk1 = chip.name == "mk1"

    def from_mk1(name: str, value: float, unit: str, low: float, high: float, meaning: str) -> Parameter:
        if mk1:
            return Parameter.exact(name, value, unit, meaning, "measured")
        return Parameter(name, value, unit, "assumed", low, high, meaning)

    def assumed(name: str, value: float, unit: str, low: float, high: float, meaning: str) -> Parameter:
        return Parameter(name, value, unit, "assumed", low, high, meaning)

    def datasheet(name: str, value: float, unit: str, meaning: str) -> Parameter:
        return Parameter.exact(name, value, unit, meaning, "datasheet")

    fixed, overhead, reduction = (parameter.meaning for parameter in IDEAL.values())
    cycle = 1 / chip.clock
    tile_cycles = chip.tiles * chip.clock  # In a second, on all the tiles together.
    table = [
        datasheet("link_rate", 16e9, "B/s", "one x8 IPU-Link, each way"),
        Parameter("link_efficiency", 0.86, "", "measured", 0.83, 0.87, "share of that rate left for data"),
        datasheet("rail_links", 2, "links", "x8 links in a rail"),
        from_mk1("rung_links", 4, "links", 2, 6, "x8 links of a rung that serve its own two IPUs"),
        from_mk1("through_links", 2, "links", 2, 6, "x8 links of a rung that serve passing traffic"),
        from_mk1("fixed_cost", 0.51e-6, "s", 0.25e-6, 1e-6, fixed),
        from_mk1("rail_latency", 146e-9, "s", 100e-9, 300e-9, "one hop along a rail"),
        from_mk1("rung_latency", 202e-9, "s", 100e-9, 400e-9, "one hop across a rung"),
        assumed("step_overhead", 4800 * cycle, "s", 0, 6600 * cycle, overhead),
        assumed(
            "reduction_rate",
            3.5 * tile_cycles,
            "B/s",
            2 * tile_cycles,
            8 * tile_cycles,
            reduction.replace("device", "IPU"),
        ),
    ]
    if ladder.routing == "sliding-window":
        table.append(assumed("reach", 2, "rungs", 2, 16, "furthest that sliding-window routing delivers"))
    if ladder.gateways:
        table += [
            datasheet("gw_rate", 12.5e9, "B/s", "one GW-Link port, each way"),
            assumed("gw_efficiency", 0.85, "", 0.6, 0.95, "share of that rate left for data"),
            assumed("gateway_rate", 16e9, "B/s", 8e9, 16e9, "between an IPU and its gateway, each way"),
            assumed("gw_latency", 2e-6, "s", 1e-6, 10e-6, "from one gateway to the next"),
            assumed("rack_barrier", 5e-6, "s", 2e-6, 20e-6, "added to an exchange that crosses racks"),
        ]
    if ladder.gateways == "switched":
        table.append(assumed("switch_latency", 1e-6, "s", 0.5e-6, 3e-6, "added by a switch"))
    return Parameters(table)


@file_table("pod")
def pod(
    racks: int = 1,
    *,
    ipus_per_rack: int = _RACK,
    gateways: str | None = None,
    routing: str | None = None,
    torus: bool | None = None,
    chip: Chip | str = "mk2",
    name: str | None = None,
) -> System:
    """An IPU-POD of any size, built as Graphcore builds them unless told otherwise.

    Parameters
    ----------
    racks, ipus_per_rack
        A rack is one IPU-Link domain, of up to 64 IPUs.
    gateways
        "looped" or "switched". Two racks are looped, and more are switched.
    routing
        "default", "sliding-window" or "barley-twist". A full rack has a sliding window.
    torus
        Whether each rack's ladder is closed. A full rack's is.
    chip
        "mk1", "mk2", "bow", "c600" or a `Chip`.

    Examples
    --------
    >>> pod(racks=6, gateways="looped", chip="bow")
    <System bow-pod384: 384 IPUs>
    """
    racks = checked_count("racks", racks, MAX_DEVICES // _RACK)
    size = checked_count("ipus_per_rack", ipus_per_rack, _RACK)
    if size % (unit := IPUS_PER_MACHINE if racks > 1 else 2):
        raise InputError(f"ipus_per_rack: must be a multiple of {unit}, but it is {size}")
    usual_gateways = "looped" if racks == 2 else "switched"
    usual_routing = "sliding-window" if size == _RACK else "default"
    joined: Gateways = checked_choice("gateways", gateways or usual_gateways, get_args(Gateways))
    routed: Routing = checked_choice("routing", routing or usual_routing, get_args(Routing))
    chip = find_chip(chip)
    closed = size == _RACK if torus is None else checked_flag("torus", torus) and size > 2
    ladder = Ladder(size, racks, closed, routed, gateways=joined if racks > 1 else None)
    parameters = _parameters(chip, ladder)
    reach = int(parameters["reach"].value) if "reach" in parameters else None
    family = "" if chip.name == "mk2" else f"{chip.name}-"
    return System(name or f"{family}pod{ladder.num_devices}", replace(ladder, reach=reach), parameters, chip)


def _sized(ipus: int, chip: str) -> dict[str, Any]:
    return {"racks": max(1, ipus // _RACK), "ipus_per_rack": min(ipus, _RACK), "chip": chip}


POD_PRESETS = {
    **{f"pod{ipus}": _sized(ipus, "mk2") for ipus in (4, 16, 32, 64, 128, 256)},
    **{f"bow-pod{ipus}": _sized(ipus, "bow") for ipus in (16, 32, 64, 128, 256, 512, 1024)},
    "mk1-16": _sized(16, "mk1"),
}
"""Each preset's arguments to `pod`."""


@cache
def pod_preset(name: str) -> System:
    return pod(**POD_PRESETS[name], name=name)


def smallest_pod(ipus: int) -> System:
    """The smallest Mk2 preset that holds so many IPUs; past the largest, as many racks as it takes."""
    ipus = checked_count("the number of IPUs", ipus, MAX_DEVICES)
    presets = (pod_preset(name) for name in POD_PRESETS if name.startswith("pod"))
    return next((each for each in presets if each.num_ipus >= ipus), None) or pod(racks=ceil_div(ipus, _RACK))
