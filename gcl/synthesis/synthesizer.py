"""From a collective and a group's place on a system to a schedule."""

from dataclasses import replace

from gcl.collectives.declarations import Collective, Holding
from gcl.groups.connectivity import can_pin
from gcl.groups.membership import Membership
from gcl.methods.synthesized import Synthesized
from gcl.schedules.schedule import Schedule
from gcl.synthesis import assembly
from gcl.synthesis.climb import Goal, Progress
from gcl.synthesis.hops import link_network, rank_network
from gcl.synthesis.path_search import PathSearch
from gcl.synthesis.tree_search import TreeSearch
from gclsim_core.limits import check_limit
from topology import System

__all__ = ["synthesized"]

# The peers that a rank is offered through a switch. Few will do where chunks start on every rank.
_MANY_PEERS, _FEW_PEERS = 64, 16
_MOST_RANKS = 2048
_MOST_NODES = 2**14
_MOST_PATH_ENTRIES = 2**25  # Paths, times the nodes that one could pass.


def synthesized(
    collective: Collective, membership: Membership, root: int, method: Synthesized, progress: Progress | None
) -> Schedule:
    """Search for one schedule, between ranks, that all the groups will run."""
    goal = Goal(collective, membership.groups.size, root, int(method.size), method.effort)
    found = assembly.alone(goal) if goal.ranks == 1 else _searched(goal, membership, progress)
    return replace(found, name=str(method))


def _searched(goal: Goal, membership: Membership, progress: Progress | None) -> Schedule:
    collective = goal.collective
    advice = "use smaller groups, or a method such as auto"
    system = _under_quickest_protocol(membership.placement.system, goal.size)
    check_limit(goal.ranks, _MOST_RANKS, "ranks to synthesize for", advice)
    check_limit(system.num_nodes, _MOST_NODES, "nodes to synthesize on", "use a smaller system")
    if collective.reduces or (collective.after is Holding.WHOLE and not collective.transposes):
        network = rank_network(membership, system, _MANY_PEERS if collective.rooted else _FEW_PEERS)
        return assembly.of_trees(goal, network, TreeSearch(network, goal, progress).run())

    paths = goal.ranks if collective.rooted else goal.ranks**2
    check_limit(paths * goal.ranks, _MOST_PATH_ENTRIES, "path entries to search", advice)
    if can_pin(membership) and system.forwards.all() and paths * system.num_nodes <= _MOST_PATH_ENTRIES:
        network = link_network(membership, system)
        found = PathSearch(network, goal, progress, pinned=True).run()
        return assembly.of_pinned_paths(goal, network, found, system, membership.replicas[0])
    network = rank_network(membership, system, _MANY_PEERS)
    return assembly.of_relayed_paths(goal, network, PathSearch(network, goal, progress, pinned=False).run())


def _under_quickest_protocol(system: System, size: int) -> System:
    """The system under the protocol that sends the whole array soonest from one device to the next."""
    variants = [variant for name, variant in system.protocol_variants() if name in system.protocols_at(size)]
    return min(variants, key=lambda variant: variant.exchange(0, 1, size).seconds)
