"""A schedule that is timed from a few of its transfers takes the time of all of them."""

import numpy as np
import pytest

import gcl
import topology
from gcl.timing import thinning
from gcl.timing.costs import costs_of

CLUSTER = topology.cluster(nodes=6, nics=4, nodes_per_leaf=2, oversubscription=3, reduction_rate=1e11)


@pytest.mark.parametrize(
    ("collective", "system", "how"),
    [
        ("all_reduce", CLUSTER, {"method": "by_level(pieces=8)"}),
        (
            "all_reduce",
            CLUSTER.with_slow_link("GPU 21", "switch 2", 0.1),
            {"method": "double_tree(pieces=9)"},
        ),
        (
            "reduce",
            CLUSTER.with_failed_link("NIC 5", "leaf 1"),
            {"method": "double_tree(pieces=9)", "root": 7},
        ),
        ("all_gather", CLUSTER, {"method": "by_level(direct=true,pieces=5)", "ipus_per_replica": 2}),
        # The parts list the same pairs in different orders.
        ("all_reduce", topology.torus([4, 4, 4]).with_slow_link(21, 22, 0.3), {"method": "by_dimension"}),
        ("all_to_all", topology.ring(40).with_slow_link(7, 8, 0.7), {"method": "drop_off"}),
        ("all_reduce", topology.pod(racks=3).with_slow_link(70, 72, 0.5), {"method": "meet_in_middle_ring"}),
        (
            "all_reduce",
            topology.system("two-tier"),
            {"method": "by_level(pieces=4)", "group": "orthogonal:8"},
        ),
    ],
)
def test_thinning_changes_no_step_and_no_load(collective, system, how, monkeypatch):
    timing = gcl.predict(collective, "3MiB", system, **how)
    job = timing.plan.schedule, timing.call.placement
    monkeypatch.setattr(thinning, "_LEAST_TRANSFERS", np.inf)
    (whole,) = costs_of(*job)
    monkeypatch.setattr(thinning, "_LEAST_TRANSFERS", 0)
    monkeypatch.setattr(thinning, "_LEAST_PER_FLOW", 0)
    (thin,) = costs_of(*job)
    assert thinning.thinned(*job).schedule.moves < job[0].moves
    np.testing.assert_allclose(thin.step_times(timing.chunk), whole.step_times(timing.chunk), rtol=1e-9)
    np.testing.assert_allclose(thin.sent, whole.sent)
    for ours, theirs in zip(thin.phase_loads, whole.phase_loads, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)
