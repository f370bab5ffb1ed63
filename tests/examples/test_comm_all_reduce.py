import pytest

import replicas
from examples.comm_all_reduce import STEPS, train


def test_every_replica_has_the_mean_and_waits_for_the_slow_one():
    with replicas.launch("pod16", backend="local") as cluster:
        assert cluster.run(train) == [7.5 + STEPS - 1] * 16
    waits = [clock.waiting for clock in cluster.clocks]
    assert waits == pytest.approx([0 if rank == 5 else STEPS * 100e-6 for rank in range(16)])
