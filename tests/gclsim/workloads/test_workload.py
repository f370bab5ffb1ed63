import pickle

import numpy as np
import pytest

import gcl
import topology
from gcl.calls.call import Call
from gcl.communications import collective_of
from gclsim.workloads import Workload, simulate
from gclsim_core.errors import InputError

MIB = 2**20


@pytest.mark.parametrize("system", ["pod16", "pod128", "dgx1", "two-tier"])
@pytest.mark.parametrize(
    ("collective", "keywords"),
    [
        ("all_reduce", {}),
        ("all_reduce", {"group": "orthogonal:2", "dtype": "half", "method": "tree"}),
        ("all_reduce", {"wire": "f143"}),
        ("all_gather", {"ranks": [5, 0, 2]}),
        ("reduce_scatter", {"group": "consecutive:4"}),
        ("all_to_all", {}),
        ("broadcast", {"root": 3}),
        ("gather", {"root": 1, "ranks": range(1, 7), "group": "consecutive:3"}),
    ],
)
def test_a_collective_alone_takes_exactly_what_predict_says(system, collective, keywords):
    timing = gcl.predict(collective, "3MiB", system, **keywords)
    w = Workload(topology.system(system).num_ipus)
    w.collective(collective, "3MiB", **keywords)
    result = simulate(w, system)
    assert (result.seconds, result.methods) == (timing.seconds, [timing.method])
    assert result.link_bytes == pytest.approx(timing.link_bytes)


def test_later_operations_that_tell_its_groups_apart_do_not_change_a_collective():
    w = Workload(16)
    first = w.collective("all_reduce", "1MiB", groups=np.arange(16).reshape(4, 4).T)
    w.send(0, 1, 4, after=[first])
    alone = gcl.predict("all_reduce", "1MiB", "pod16", group="orthogonal:4").seconds
    assert simulate(w, "pod16").ends(first) == pytest.approx(alone, rel=1e-12)


def test_uneven_sizes_and_wide_ranks_are_timed_as_predict_does():
    w = Workload(4, devices_per_rank=4)
    w.collective("all_gather_v", sizes := [4, "1MiB", 0, "2MiB"])
    assert (
        simulate(w, "pod16").seconds
        == gcl.predict("all_gather_v", sizes, "pod16", ipus_per_replica=4).seconds
    )


def test_a_recorded_call_follows_the_system_that_it_is_timed_on():
    communication, groups = collective_of(
        Call.of("all_reduce", [((MIB,), "float32")], system="pod16", replicas=8)
    )
    w = Workload(8)
    w.join(communication, groups)
    for system in ("pod16", "bow-pod16", "dgx1", topology.ring(8)):
        copied = pickle.loads(pickle.dumps(w))
        assert (
            simulate(copied, system).seconds == gcl.predict("all_reduce", 4 * MIB, system, replicas=8).seconds
        )


@pytest.mark.parametrize("system", [topology.ring(8), topology.system("pod16")])
def test_two_sends_into_one_link_take_what_one_exchange_of_both_does(system):
    pairs = [(0, 4), (2, 4)] if system.ladder else [(0, 2), (1, 2)]
    w = Workload(8)
    for pair in pairs:
        w.send(*pair, "4MiB")
    both = system.exchange_time([(*pair, 4 * MIB) for pair in pairs])
    assert simulate(w, system).seconds == pytest.approx(both, rel=1e-9)
    assert both > 1.9 * system.exchange_time([(*pairs[0], 4 * MIB)])


@pytest.mark.parametrize("pair", [(0, 1), (0, 32), (3, 3), ([0, 1, 2], [8, 9, 40]), ([0, 1], 2)])
def test_sends_alone_take_what_exchange_time_says(pair):
    w, pod = Workload(64), topology.system("pod64")
    w.send(*pair, 1000)
    transfers = np.column_stack(np.broadcast_arrays(*pair, 1000)).tolist()
    assert simulate(w, pod).seconds == pytest.approx(pod.exchange_time(transfers), rel=1e-12)


def test_collectives_on_two_streams_share_the_links_that_both_use():
    def seconds(second_method):
        w = Workload(8)
        w.collective("all_reduce", "1GiB", method="clockwise_ring")
        w.collective("all_reduce", "1GiB", method=second_method, stream="other")
        return simulate(w, topology.ring(8)).seconds

    alone = gcl.predict("all_reduce", "1GiB", topology.ring(8), method="clockwise_ring").seconds
    assert seconds("anticlockwise_ring") == pytest.approx(alone)
    assert seconds("clockwise_ring") == pytest.approx(2 * alone, rel=1e-3)


def test_a_pod_overlaps_only_as_a_what_if():
    w, pod = Workload(16), topology.system("pod16")
    w.collective("all_reduce", "4MiB", stream="gradients")
    w.compute("1 ms")
    assert simulate(w, pod).seconds == pytest.approx(1e-3 + gcl.predict("all_reduce", "4MiB", pod).seconds)
    assert simulate(w, pod.with_parameters(overlap=True)).seconds == 1e-3


@pytest.mark.parametrize("width", [1, 2])
def test_a_late_device_delays_what_its_rank_sends_but_not_what_it_receives(width):
    w, ring = Workload(4, devices_per_rank=width), topology.ring(4 * width)
    w.send(0, 1, "1MiB")
    w.send(3, 2, "1MiB")
    late = ring.with_late(width - 1, "1 ms").with_late(2 * width, "5 ms")
    assert simulate(w, late).finish - simulate(w, ring).finish == pytest.approx([1e-3, 1e-3, 0, 0])


def test_lateness_is_hidden_by_the_work_of_others():
    late = topology.system("pod4").with_late(0, "1 ms")
    w = Workload(4)
    w.collective("all_reduce", 64)
    assert simulate(w, late).seconds == gcl.predict("all_reduce", 64, late).seconds
    w = Workload(4)
    w.compute("5 ms", ranks=[1, 2, 3])
    w.collective("all_reduce", 64)
    busy = gcl.predict("all_reduce", 64, "pod4").seconds
    clock = simulate(w, late).clocks()[0]
    assert (clock.waiting, clock.communicating) == pytest.approx((5e-3, busy))


def test_a_method_is_used_for_the_collectives_that_it_does():
    w = Workload(8)
    w.collective("all_reduce", "1MiB")
    w.collective("all_to_all", "1MiB")
    w.compute(1e-3)
    ring = topology.ring(8)
    each = gcl.predict("all_reduce", "1MiB", ring, method="tree"), gcl.predict("all_to_all", "1MiB", ring)
    result = simulate(w, ring, method="tree", compute_scale=0.5)
    assert result.seconds == pytest.approx(sum(timing.seconds for timing in each) + 0.5e-3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda w: w.collective("all_reduced", 4), "did you mean"),
        (lambda w: w.collective("all_reduce", 4, group="consecutive:3"), "does not divide"),
        (lambda w: w.collective("all_reduce", 4, groups=[[0], [1, 2]]), "one size"),
        (lambda w: w.collective("all_reduce", 4, groups=[[0]], ranks=[0]), "not both"),
        (lambda w: w.send([0, 1], [2, 3, 4], 4), "as many destinations"),
        (lambda w: w.send(0, 1, -4), "bad size"),
        (lambda w: simulate(w, "pod4"), "8 replicas need 8 IPUs"),
        (lambda w: simulate(w, "pod16", compute_scale=-1), "scale on compute"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(Workload(8))


def test_each_message_on_a_link_gets_an_equal_share_whichever_operation_it_is_in():
    switch = topology.torus([5], 1e9, 0, kinds="switch")
    w = Workload(5)
    w.send([1, 2, 3], 0, 10**9)
    alone = w.send(4, 0, 10**8)
    assert simulate(w, switch).ends(alone)[4] == pytest.approx(4 * 0.1)
