"""The short cuts of a search must not change what it finds."""

import pytest

import gcl
import topology
from gcl.collectives.declarations import COLLECTIVES
from gcl.planning.planner import Planner

CALLS = [
    {"system": topology.pod(2, ipus_per_rack=16), "wire": "f143"},
    {"system": "pod64", "ipus_per_replica": 2, "group": "orthogonal:8"},
    {"system": topology.cluster("dgx-h100", 3), "ranks": [*range(20, 1, -1)]},
    {"system": topology.torus([3, 5]).with_slow_link(0, 1, 0.1)},
]


@pytest.mark.parametrize("how", CALLS)
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_a_sample_rules_out_no_method_that_ties_and_some_that_lose(collective, how, monkeypatch):
    monkeypatch.setattr("gcl.planning.sampling._LEAST_TRANSFERS", 1)
    monkeypatch.setattr("gcl.planning.sampling._MOST_FLOWS", 10)
    search = Planner().search(gcl.Call.of(collective, **how).with_size("4MiB"))
    for method in search.candidates()[::3]:
        seconds = search.seconds_by(method)
        assert search.seconds_by(method, to_beat=seconds) == seconds
    assert search.seconds_by(search.candidates()[0], to_beat=1e-9) == float("inf")


@pytest.mark.parametrize("pod", ["pod128", "pod256"])
def test_synthesis_would_lose_where_fastest_skips_it_on_a_stock_pod(pod):
    fastest = gcl.predict("all_reduce", "96MiB", pod, method="fastest")
    assert "gains only for larger arrays" in fastest.reason
    assert fastest.seconds < gcl.predict("all_reduce", "96MiB", pod, method="synthesized").seconds
