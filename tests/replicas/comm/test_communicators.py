"""Subgroups, messages and asynchronous calls: their values, and their simulated times."""

import contextlib
import threading
import time
import tracemalloc

import numpy as np
import pytest

import gcl
import replicas
import topology
from gclsim_core.errors import InputError
from gclsim_core.timeline.simulator import simulate
from tests.replicas import programs

MIB = 2**20


def local(system="pod16", **settings):
    return replicas.launch(system, backend="local", **settings)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_give_numpys_values(seed):
    with local(replicas=6) as cluster:
        programs.assert_right(cluster, seed)


def test_random_programs_give_the_same_values_and_times_wherever_they_run(packed, cluster):
    for on_ray, seeds in ((packed, range(4)), (cluster, [4])):
        with local(on_ray.system, replicas=on_ray.size) as here:
            for seed in seeds:
                assert programs.outcome(on_ray, seed) == programs.outcome(here, seed)
            assert programs.outcome(on_ray, seed) == programs.outcome(here, seed)


def test_split_ranks_by_key_and_nests(either):
    def step(comm):
        half = comm.split(None if comm.rank == 5 else comm.rank % 2, key=-comm.rank)
        if half is None:
            return None
        ends = half.subgroup([half.size - 1, 0]) if half.rank in (0, half.size - 1) else None
        return half.all_gather(comm.rank).tolist(), ends and ends.ranks

    even, odd = ([4, 2, 0], (0, 4)), ([3, 1], (1, 3))
    assert either.run(step) == [even, odd, ([4, 2, 0], None), odd, even, None]


def test_compute_takes_a_time_as_text_as_a_workload_does():
    with replicas.launch("pod4", backend="local") as cluster:
        cluster.run(lambda comm: comm.compute("2 ms"))
    assert cluster.clocks[0].computing == 2e-3


def test_only_members_take_part(either):
    def step(comm):
        if comm.rank in (1, 4):
            total = int(comm.subgroup([4, 1]).all_reduce(comm.rank))
            comm.send(total, 0)
        return comm.rank == 0 and [int(comm.recv(4)), int(comm.recv(1))]

    assert either.run(step)[0] == [5, 5]


def test_tags_and_communicators_keep_messages_apart_and_each_stream_in_order(either):
    def step(comm):
        other = comm.subgroup(range(6), name="other")
        if comm.rank == 0:
            for value in range(3000):  # More than a socket holds.
                comm.send(np.full(100, value), 5, tag=value % 2)
            other.send(-1, 5)
        comm.barrier()
        if comm.rank == 5:
            return [int(other.recv(0))] + [int(comm.recv(0, tag)[0]) for tag in (1, 0) for _ in range(1500)]

    assert either.run(step)[5] == [-1, *range(1, 3000, 2), *range(0, 3000, 2)]


def test_a_receive_from_any_source_says_whose_it_was(either):
    def step(comm):
        if comm.rank:
            return comm.send(np.full(20_000, comm.rank), 0)
        works = [comm.recv(async_op=True) for _ in range(5)]
        return sorted((int(work.wait()[-1]), work.source) for work in reversed(works))

    assert either.run(step)[0] == [(rank, rank) for rank in range(1, 6)]
    assert either.clocks[0].communicating > 0


def test_asynchronous_calls_start_in_any_order_and_finish_with_no_wait(either):
    def step(comm):
        groups = [comm, comm.subgroup(range(6), name="twin")]
        works = [
            each.all_gather_v(np.arange(comm.rank), async_op=True) for each in groups[:: (-1) ** comm.rank]
        ]
        works.append(comm.recv((comm.rank + 1) % 6, async_op=True))
        works.append(comm.send(np.ones(50_000), (comm.rank - 1) % 6, async_op=True))
        finished = threading.Semaphore(0)
        for work in works:
            work.add_done_callback(lambda _: finished.release())
        assert all(finished.acquire(timeout=60) for _ in works)
        return [len(each) for each in works[0].result()], works[2].result().sum()

    assert either.run(step) == [(list(range(6)), 50_000)] * 6


@pytest.mark.parametrize("shared", [False, True])
def test_a_call_in_flight_has_its_own_copy_and_writes_out_at_the_wait(either, shared):
    def step(comm):
        x = comm.empty(100_000, np.int32) if shared else np.empty(100_000, np.int32)
        x[:] = comm.rank
        time.sleep(0.05 * (comm.rank == 3))
        work = comm.all_reduce(x, out=x, async_op=True)
        x[:] = -1
        comm.barrier()
        return set(x.tolist()), work.wait() is x is work.wait(), set(x.tolist())

    assert either.run(step) == [({-1}, True, {15})] * 6


def test_work_that_is_never_waited_for_is_waited_for_at_the_end(either):
    def step(comm):
        x = np.ones(1000, np.float32)
        comm.all_reduce(x, out=x, async_op=True)
        return x

    either.reset_clocks()
    assert [each[0] for each in either.run(step)] == [6] * 6
    seconds = gcl.predict("all_reduce", 4000, either.system, replicas=6).seconds
    assert [clock.now for clock in either.clocks] == pytest.approx([seconds] * 6)


def test_scatter_needs_nothing_from_the_others_and_reduce_scatter_takes_any_shape(either):
    def step(comm):
        rows = np.arange(12).reshape(6, 2) if comm.rank == 2 else None
        return comm.scatter(rows, root=2).tolist(), comm.reduce_scatter(np.ones((11, 3), int)).tolist()

    results = either.run(step)
    assert [row for row, _ in results] == np.arange(12).reshape(6, 2).tolist()
    assert [shard for _, shard in results] == [[[6] * 3] * 2] * 5 + [[[6] * 3, [0] * 3]]


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("members", [None, [9, 2, 14, 5]])
@pytest.mark.parametrize("kind", programs.EVEN)
def test_a_collective_alone_takes_exactly_what_predict_says(kind, members, async_op):
    size = len(members or range(16))
    shape = {"scatter": (size, 4096), "all_to_all": (size, 4096)}.get(kind, 4096 * size)
    data = np.ones(4096 if "gather" in kind else shape, np.float32)

    def step(comm):
        if members is None or comm.rank in members:
            result = getattr(comm.subgroup(members) if members else comm, kind)(data, async_op=async_op)
            return async_op and result.wait() is None, comm.clock.now

    with local() as cluster:
        _, own = cluster.run(step)[2]
    seconds = gcl.predict(kind, 4 * 4096 * size, "pod16", ranks=members).seconds
    assert own == cluster.clocks[2].now == simulate(cluster.workload, cluster.system).seconds == seconds


def test_uneven_calls_are_timed_by_their_real_bytes():
    def seconds(lengths):
        with local("pod4") as cluster:
            cluster.run(lambda comm: comm.all_to_all_v([np.ones(n, np.float32) for n in lengths[comm.rank]]))
        return cluster.clocks[0].now

    even = np.full((4, 4), 2**16)
    one_pair = np.zeros((4, 4), int)
    one_pair[0, 1] = 2**16
    assert seconds(one_pair) < seconds(even) < seconds(even + 8 * one_pair)


def test_a_run_can_be_timed_on_another_system_without_running_it():
    def step(comm):
        comm.compute(1e-3)
        comm.all_reduce(np.ones(MIB // 4, np.float32))

    with local() as cluster:
        cluster.run(step)
    other = topology.system("pod16").with_failed_link(0, 2)
    seconds = simulate(cluster.workload, other).seconds
    assert seconds == pytest.approx(1e-3 + gcl.predict("all_reduce", MIB, other).seconds)
    assert seconds > cluster.clocks[0].now


def test_two_sends_into_one_link_share_it_and_runs_add_up():
    line = topology.ring(8, bandwidth=1e9, latency=1e-6)

    def step(comm):
        if comm.rank in (0, 1):
            comm.send(np.zeros(4 * MIB, np.uint8), 2)
        elif comm.rank == 2:
            comm.recv(0), comm.recv(1)
        return comm.clock.now

    with local(line) as cluster:
        alone = cluster.run(step)[2]
        shared = line.exchange_time([(0, 2, 4 * MIB), (1, 2, 4 * MIB)])
        assert (alone, cluster.clocks[2].now) == pytest.approx((shared / 2, shared), rel=1e-3)
        cluster.run(step)
    assert cluster.clocks[2].now == pytest.approx(2 * shared, rel=1e-3)
    assert cluster.clocks[5].now == 0


@pytest.mark.parametrize("overlap", [False, True])
def test_compute_hides_a_collective_only_where_the_system_overlaps(overlap):
    system = topology.system("pod4").with_parameters(overlap=overlap)

    def step(comm):
        work = comm.all_reduce(np.ones(MIB, np.float32), async_op=True)
        comm.compute(1e-3)
        work.wait()
        return comm.clock.now

    with local(system) as cluster:
        own = cluster.run(step)[0]
    exposed = 0 if overlap else gcl.predict("all_reduce", 4 * MIB, system).seconds
    assert own == pytest.approx(1e-3 + exposed) == cluster.clocks[0].now


@pytest.mark.parametrize("group", [None, "consecutive:2"])
def test_lateness_is_waiting_and_only_in_the_late_replicas_group(group):
    def step(comm):
        comm.compute(5e-3 if comm.rank else 0)
        comm.all_reduce(np.ones(4, np.float32), group=group)
        comm.all_reduce(np.ones(4, np.float32), group=group)

    with local(topology.system("pod4").with_late(0, "1 ms")) as cluster:
        cluster.run(step)
    seconds = gcl.predict("all_reduce", 16, "pod4", group=group).seconds
    assert [clock.communicating for clock in cluster.clocks] == pytest.approx([2 * seconds] * 4)
    others = 0 if group else 1e-3
    assert [clock.waiting for clock in cluster.clocks] == pytest.approx([6e-3, 1e-3, others, others])


def test_a_late_replica_starts_each_send_late_on_both_clocks():
    def step(comm):
        for _ in range(2):
            if comm.rank == 0:
                comm.send(np.float32(1), 1)
            elif comm.rank == 1:
                comm.recv(0)
        return comm.clock.now

    with local(topology.system("pod4").with_late(0, "1 ms").with_late(1, "5 ms")) as cluster:
        during = cluster.run(step)
    end = 2 * (1e-3 + cluster.system.exchange_time([(0, 1, 4)]))
    assert [clock.now for clock in cluster.clocks] == pytest.approx([end, end, 0, 0])
    assert during == pytest.approx([end, end, 0, 0])
    assert cluster.clocks[0].waiting == pytest.approx(2e-3)


def test_a_send_keeps_to_the_systems_reach():
    with local("pod64") as cluster:
        cluster.run(
            lambda comm: {0: lambda: comm.send(np.float32(1), 32), 32: comm.recv}.get(comm.rank, int)()
        )
    assert cluster.clocks[32].now == pytest.approx(cluster.system.exchange_time([(0, 32, 4)]))
    assert cluster.clocks[32].now > 2 * cluster.system.exchange([0], [32], 4).seconds


def test_two_schedules_in_one_run_each_run_their_own():
    schedules = [
        gcl.predict("all_reduce", MIB, "pod4", method=name).plan.schedule
        for name in ("clockwise_ring", "anticlockwise_ring")
    ]
    arrays = np.random.default_rng(0).standard_normal((4, 1000), np.float32)

    def step(comm):
        return [comm.all_reduce(arrays[comm.rank], options={"method": each}).tobytes() for each in schedules]

    with local("pod4") as cluster:
        first, second = cluster.run(step)[0]
    assert [first, second] == [gcl.all_reduce(arrays, method=each).outputs[0].tobytes() for each in schedules]
    assert first != second


def test_a_long_loop_leaves_memory_flat():
    def step(comm, turns):
        x, sizes = np.ones(4, np.float32), []
        for turn in range(turns):
            work = comm.all_reduce(x, "max", async_op=True)
            comm.compute(1e-6)
            comm.send(x, 1 - comm.rank)
            comm.recv(1 - comm.rank)
            work.wait()
            if turn in (turns // 4, turns - 1):
                sizes.append(tracemalloc.get_traced_memory()[0])
        return sizes[1] - sizes[0]

    with local(replicas=2) as cluster, contextlib.ExitStack() as stack:
        cluster.run(step, 4)
        once = cluster.clocks[0].now / 4
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        assert max(cluster.run(step, 2000)) < 50_000
    assert cluster.clocks[0].now == pytest.approx(2004 * once)


def test_calls_that_never_repeat_are_compressed_and_timed_all_the_same():
    def step(comm):
        for seconds in np.random.default_rng(comm.rank).random(2500) * 1e-5:
            comm.compute(seconds)
            comm.all_reduce(1, async_op=True).wait()
        return comm.clock.now, len(comm.record.latest), sum(map(len, comm.record.packed))

    with local(replicas=2) as cluster:
        now, unpacked, nbytes = cluster.run(step)[0]
    assert unpacked < 4000 and nbytes < 20 * (7500 - unpacked)
    assert cluster.clocks[0].now == pytest.approx(now, rel=1e-9)


def test_torch_tensors_go_in_and_come_out():
    torch = pytest.importorskip("torch")

    def step(comm):
        x = torch.full((2, 3), comm.rank + 1, dtype=torch.bfloat16)
        gathered = comm.all_gather_v(x.to(torch.float8_e4m3fn)[: comm.rank])
        comm.all_reduce(x.T, out=x.T, async_op=True).wait()
        return x, comm.all_reduce([torch.ones(1, requires_grad=True)]), gathered

    with local(replicas=2) as cluster:
        x, [total], gathered = cluster.run(step)[0]
    assert torch.equal(x, torch.full((2, 3), 3, dtype=torch.bfloat16)) and total.item() == 2
    assert gathered[1].dtype == torch.float8_e4m3fn and gathered[1].float().tolist() == [[2, 2, 2]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda comm: comm.subgroup([0, 0]), "different ranks from 0 to 1"),
        (lambda comm: comm.subgroup([0, 2]), "different ranks from 0 to 1"),
        (lambda comm: comm.subgroup([1]), "rank 0 is not in the subgroup"),
        (lambda comm: comm.send(1, comm.rank), "give another rank"),
        (lambda comm: comm.recv(2), "cannot receive from 2"),
        (lambda comm: comm.send(1, 1 - comm.rank, tag=-1), "a tag is -1"),
        (lambda comm: comm.send(object(), 1 - comm.rank), "Python objects"),
        (lambda comm: comm.all_to_all_v([np.ones(1)]), "each of the 2 ranks, not a list of 1"),
        (lambda comm: comm.all_to_all_v([np.ones(1), np.ones(1, int)]), "one type"),
        (lambda comm: comm.scatter(None), "the root of a scatter"),
        (lambda comm: comm.all_reduce(np.ones(2), out=np.ones(3), async_op=True), "writable array"),
        (
            lambda comm: comm.recv(0, out=np.ones(3)) if comm.rank else comm.send(np.ones(2), 1),
            r"sent float64\[2\]",
        ),
    ],
)
def test_bad_arguments_name_the_cause(call, message):
    with local(replicas=2) as cluster, pytest.raises(InputError, match=message):
        cluster.run(call)


def test_a_subgroup_does_not_outlive_its_run():
    with local(replicas=2) as cluster:
        cluster.run(lambda comm: comm.state.update(pair=comm.split(0)))
        with pytest.raises(InputError, match="a run that has ended"):
            cluster.run(lambda comm: comm.state["pair"].barrier())
