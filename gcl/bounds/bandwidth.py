"""The floor on bandwidth: what must cross between parts of a system, over the rates of the links there.

Any way to part the system gives a true floor. So a search that misses the narrowest only loosens it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gcl.calls.call import Call
from gclsim_core.units import ceil_div
from topology import IPUS_PER_MACHINE, System

__all__ = ["BandwidthFloor", "bandwidth_floor"]

_MOST_LINKS_SEARCHED = 2**15


class BandwidthFloor(NamedTuple):
    seconds_per_byte: float
    """For each byte of the share of the whole array that one IPU of a replica has."""
    cut: str
    """The links that set it, in words."""


def bandwidth_floor(call: Call, system: System, *, searching: bool) -> BandwidthFloor:
    """`system` is the call's, under one protocol. Without `searching`, only its plain parts are tried."""
    ranks, width = call.groups.size, call.placement.ipus_per_replica
    # Each IPU of a replica works with its opposite numbers, as a group of their own, on its part alone.
    members = (call.membership.replicas[:, None] * width + np.arange(width)[:, None]).reshape(-1, ranks)
    floors = [BandwidthFloor(_crossing(call, system, members, parts), name) for name, parts in _plain(system)]
    # A healthy POD is so regular that its narrowest cuts are among the plain ones.
    is_regular = system.ladder and not (system.failed_links or system.slowed)
    if searching and not is_regular and len(system.links) <= _MOST_LINKS_SEARCHED:
        floors += _searched(call, system, members, max(floor.seconds_per_byte for floor in floors))
    highest = max(floor.seconds_per_byte for floor in floors)
    return next(floor for floor in floors if floor.seconds_per_byte >= highest * (1 - 1e-12))


def _searched(call: Call, system: System, members: np.ndarray, known: float) -> Iterator[BandwidthFloor]:
    from gcl.bounds import cuts, prices

    collective = call.collective
    if collective.transposes:
        if call.counts is None:
            yield BandwidthFloor(prices.all_to_all_floor(system, members, known), "the busiest links")
        return
    for side in cuts.narrow_cuts(collective, system, members[0], call.root):
        fewer = min(side[: system.num_ipus].sum(), (~side[: system.num_ipus]).sum())
        name = f"the narrowest cut, around {fewer} of the {system.device.word}s"
        yield BandwidthFloor(_crossing(call, system, members, side.astype(int)), name)
    if collective.sums_for_all:
        for parts in prices.loosely_joined_parts(system):
            name = f"the links between {len(np.unique(parts[members]))} loosely joined parts"
            yield BandwidthFloor(_crossing(call, system, members, parts), name)


def _plain(system: System) -> Iterator[tuple[str, np.ndarray]]:
    """Ways to part the system that are likely to be tight, as a part's number for each node."""
    ipus, ladder = system.num_ipus, system.ladder
    nodes = np.arange(system.num_nodes)
    names = {1: "devices"}
    blocks = {2**power for power in range((ipus - 1).bit_length())} | {ceil_div(ipus, 2)}
    if ladder:
        names = {1: "IPUs", 2: "rungs", IPUS_PER_MACHINE: "machines", ladder.domain_size: "racks"}
        blocks = {block for block in blocks if block < ladder.domain_size} | {ladder.domain_size}
    for block in sorted(blocks):
        parts = np.where(nodes < ipus, nodes // block, nodes)
        if ladder and block >= IPUS_PER_MACHINE:
            machines = np.arange(ladder.num_gateways)
            parts[ipus + machines] = machines * IPUS_PER_MACHINE // block
        yield f"the links between {names.get(block, f'blocks of {block}')}", parts
    for level in () if ladder else system.levels[:-1]:
        yield f"the links out of each {level.name}", _with_own_switches(system, level.parts)


def _with_own_switches(system: System, part_of_device: np.ndarray) -> np.ndarray:
    """A switch joins a part if that is the only one which it has links from, tier by tier."""
    links, count = system.links, system.num_nodes
    parts = np.append(part_of_device, np.arange(system.num_ipus, count))
    settled = np.arange(count) < system.num_ipus
    while (inward := settled[links.source] & ~settled[links.target]).any():
        lowest, highest = np.full(count, count), np.full(count, -1)
        np.minimum.at(lowest, links.target[inward], parts[links.source[inward]])
        np.maximum.at(highest, links.target[inward], parts[links.source[inward]])
        parts, settled = np.where(lowest == highest, lowest, parts), settled | (highest >= 0)
    return parts


def _crossing(call: Call, system: System, members: np.ndarray, parts: np.ndarray) -> float:
    """Seconds per byte of the array: the bytes that must cross between parts, over their links' rates."""
    links, count, ranks = system.links, len(parts), members.shape[1]
    rates = np.where((parts[links.source] != parts[links.target]) & ~links.failed, links.rate, 0)
    out_of = np.bincount(parts[links.source], rates, count)
    unfed = 0.0
    if system.ladder and not system.failed_links:  # Only a detour uses a POD's links in other ways.
        # A rung's through share passes traffic on, and so delivers nothing to a lone IPU.
        rates[(links.kind == "rung-through") & (np.bincount(parts)[parts[links.target]] == 1)] = 0
        unfed = _unfed_by_gateways(system, np.where(np.isin(parts[links.target], parts[members]), rates, 0))
    into = np.bincount(parts[links.target], rates, count)

    # One entry for each group in each part that holds some of its members but not all.
    keys, inside = np.unique(np.arange(len(members))[:, None] * count + parts[members], return_counts=True)
    (group, part), inside = np.divmod(keys[inside < ranks], count), inside[inside < ranks]
    if not len(part):
        return 0.0
    has_root = parts[members[group, call.root]] == part
    if call.counts is None:
        leaves, enters = call.collective.cut_traffic(inside, has_root, ranks)
        in_all = call.collective.total_traffic(inside, has_root, ranks, groups=len(np.unique(group)))
    else:
        leaves, enters = _uneven_traffic(call, parts[members[group]] == part[:, None], has_root)
        in_all = max(leaves.sum(), enters.sum())
    held = np.unique(part)
    used = np.unique(parts[members])
    sides = (leaves, out_of), (enters, into)
    busiest = max((np.bincount(part, need, count)[held] / rate[held]).max() for need, rate in sides)
    return float(max(busiest, in_all / min(out_of[used].sum(), into[used].sum() - unfed)))


def _unfed_by_gateways(system: System, rates: np.ndarray) -> float:
    """A gateway hands its IPUs only what GW-Links bring it. This much of `rates` is more than they can."""
    links, nodes = system.links, system.num_nodes
    down = (links.kind == "gateway") & (links.target < system.num_ipus)
    brought = np.bincount(links.target, np.where(links.kind == "gw-link", links.rate, 0), nodes)
    return float(np.maximum(np.bincount(links.source, np.where(down, rates, 0), nodes) - brought, 0).sum())


def _uneven_traffic(call: Call, within: np.ndarray, has_root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What leaves and enters each part, as `Collective.cut_traffic` gives it. `within` is [part, rank]."""
    shares = np.array(call.counts) / max(call.tensors[0].elements, 1)
    if not call.collective.transposes:
        return call.collective.cut_traffic(within @ shares, has_root, 1)
    return (within @ shares * ~within).sum(axis=1), (~within @ shares * within).sum(axis=1)
