"""The parameters that a fit may move, what is believed of them beforehand, and the cluster that they make."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

import topology
from topology import Fit, MeasuredRun, Protocol, System

__all__ = [
    "NCCL_METHODS",
    "NETWORK",
    "PRIORS",
    "Prior",
    "bare_cluster",
    "cluster_with",
    "protocols_of",
    "rounded",
]


class Prior(NamedTuple):
    """What is believed of a parameter beforehand: a log-normal, so wide that a few rows outweigh it."""

    value: float
    factor: float
    """One standard deviation, as a factor on the value."""
    most: float = inf


PRIORS = {
    "nic_rate": Prior(25e9, 3),
    "node_rate": Prior(240e9, 3),
    "network_latency": Prior(4e-6, 2),
    "launch_overhead": Prior(6.6e-6, 3),
    "node_latency": Prior(0.6e-6, 2),
    "simple_latency": Prior(4e-6, 2),
    "ll_efficiency": Prior(0.35, 2, most=1),
    "ll128_latency": Prior(1.3e-6, 2),
    "ll_network_efficiency": Prior(0.5, 3, most=1),
    "ll128_network_factor": Prior(1.5, 2),
    "ll128_efficiency": Prior(0.92, 1.2, most=1),
}
"""With few rows, only the first of these are fitted. The rates are a DGX A100's, and the rest are near the
constants by which NCCL chooses (src/graph/tuning.cc). A protocol's latency adds to that of the one before."""

NETWORK = ("nic_rate", "network_latency", "ll_network_efficiency", "ll128_network_factor")

NCCL_METHODS = {
    "all_reduce": ("multi_ring", "double_tree"),
    "reduce_scatter": ("multi_ring",),
    "all_gather": ("multi_ring",),
    "all_to_all": ("direct",),
    "gather": ("direct",),
    "scatter": ("direct",),
}
"""A broadcast and a reduce are left to `auto`, which knows how finely to cut their pipelines."""


def bare_cluster(runs: Sequence[MeasuredRun], devices_per_node: int | None, nics: int | None) -> System:
    """The wiring and the methods of a fit to these runs, before any parameter is known."""
    width = devices_per_node or max(run.per_node * run.groups for run in runs)
    system = topology.cluster(nodes=max(run.nodes for run in runs), devices_per_node=width, nics=nics)
    # No log shows which switches its ranks shared, so the fitted latency and rate include any spine's.
    spine = replace(system.parameters["spine_latency"], value=0.0, low=0.0)
    uplinks = replace(system.parameters["oversubscription"], status="assumed", high=2.0)
    fit = Fit(tuple(runs), tuple(NCCL_METHODS.items()))
    return replace(system, parameters=system.parameters.replacing(spine, uplinks), fit=fit)


def protocols_of(values: dict[str, float]) -> tuple[Protocol, ...]:
    """NCCL's three. Each adds latency to a step and leaves more of the links' rates for data.

    The network has two parameters of its own: LL is slower still on it, and the other two are later.
    """
    ll128 = values["ll128_latency"]
    slower = (("nic_rate", values["ll_network_efficiency"]),)
    later = (("network_latency", values["ll128_network_factor"]),)
    return (
        Protocol("LL", 0.0, inf, efficiency=values["ll_efficiency"], scales=slower),
        Protocol("LL128", ll128, inf, efficiency=values["ll128_efficiency"], scales=later),
        Protocol("Simple", rounded(ll128 + values["simple_latency"]), inf, scales=later),
    )


def cluster_with(bare: System, values: dict[str, float]) -> System:
    """The cluster with these values, some of which are its own parameters and the rest its protocols'."""
    own = {name: value for name, value in values.items() if not name.startswith(("ll", "simple"))}
    return replace(bare.with_parameters(**own), protocols=protocols_of(values))


def rounded(value: float) -> float:
    """Logs have about five significant figures."""
    return float(f"{value:.5g}")
