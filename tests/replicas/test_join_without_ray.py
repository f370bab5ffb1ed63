"""Members that share only a key-value store. Here they are threads, with real sockets between them."""

import threading
import time
import weakref

import numpy as np
import pytest

import replicas
from gclsim_core.garbage import without_garbage_collection
from gclsim_core.timeline.simulator import simulate
from tests.replicas import programs, scripts


def test_random_programs_give_what_a_cluster_gives(run_members):
    for seed in range(3):
        steps = programs.program(seed, 5)
        results, records = zip(
            *run_members(lambda comm, steps=steps: (programs.run(comm, steps), comm.record)), strict=True
        )
        with replicas.launch("pod16", replicas=5, backend="local") as cluster:
            assert list(results) == cluster.run(programs.run, steps)
        assert simulate(replicas.workload_of(records), cluster.system).clocks() == cluster.clocks


def test_large_messages_cross_in_both_directions_and_outlive_their_sender(run_members):
    def step(comm):
        data = np.arange(2**21) + comm.rank
        comm.send(data, (comm.rank + 1) % 3)
        comm.send(data, (comm.rank + 2) % 3) if comm.rank == 0 else time.sleep(0.2)
        data[:] = 0
        senders = [2] if comm.rank == 0 else {0, comm.rank - 1}
        return all(np.array_equal(comm.recv(each), np.arange(2**21) + each) for each in senders)

    assert run_members(step, size=3) == [True] * 3


@pytest.mark.parametrize("group", [None, "orthogonal:2"])
def test_large_reductions_of_ordinary_and_shared_arrays_together(run_members, group):
    ramp = np.arange(2**19 + 7)

    def step(comm):
        data = [ramp * comm.rank, np.ones(3)]
        out = [comm.empty(len(ramp), int) if comm.rank == 2 else data[0], data[1]]
        at_root = comm.reduce(data[0], root=3)
        alone = comm.empty(len(ramp), int) if comm.rank == 1 else data[0].copy()
        alone[:] = data[0]
        alone = comm.all_reduce(alone, out=[alone, np.empty_like(ramp), None, alone][comm.rank], group=group)
        comm.all_reduce(data, out=out, group=group)
        assert np.array_equal(alone, out[0])
        assert np.array_equal(at_root, 6 * ramp) if comm.rank == 3 else at_root is None
        return np.array_equal(out[0], ramp * out[0][1]), out[0][1], out[1][0]

    assert run_members(step, size=4) == ([(True, 2, 2), (True, 4, 2)] * 2 if group else [(True, 6, 4)] * 4)


def test_members_find_a_deadlock_among_themselves_and_can_join_again(run_members):
    def step(comm):
        return comm.recv((comm.rank + 1) % 3) if comm.rank < 3 else comm.barrier()

    for error in run_members(step):
        assert error.replicas == (0, 1, 2) and "replica 2 called recv(from=0) at test_join" in str(error)
    assert run_members(lambda comm: int(comm.all_reduce(1))) == [5] * 5


def test_a_fault_reaches_work_that_is_followed_only_by_a_callback(run_members):
    def step(comm):
        completed = threading.Event()
        work = comm.all_reduce(np.ones(1 + (comm.rank == 1)), async_op=True)
        work.add_done_callback(lambda _: completed.set())
        assert completed.wait(60)
        return work.result()

    assert [error.replicas for error in run_members(step, size=3)] == [(1,)] * 3


def test_processes_join_with_no_ray_and_a_death_is_named(tmp_path):
    program = """
        import multiprocessing, os, sys, replicas

        class Store:
            def __init__(self, shared):
                self.set, self.get = shared.__setitem__, shared.get

        def member(shared, rank):
            comm = replicas.join("job", rank, 3, store=Store(shared))
            assert comm.all_reduce(rank) == 3 and "ray" not in sys.modules
            if rank == 1:
                os._exit(0)
            try:
                comm.barrier()
            except replicas.ReplicaError as error:
                print(error.replicas, flush=True)

        with multiprocessing.Manager() as manager:
            shared = manager.dict()
            members = [multiprocessing.Process(target=member, args=(shared, rank)) for rank in range(3)]
            [each.start() for each in members], [each.join() for each in members]
    """
    assert scripts.run(tmp_path, program).stdout.count("(1,)") == 2


def test_a_member_that_has_waited_long_enough_to_be_looked_at_keeps_none_of_its_arrays(run_members):
    def wait(comm):
        array = np.ones(3)
        time.sleep(0.6 if comm.rank == 0 else 0)
        comm.barrier()
        return weakref.ref(array)

    with without_garbage_collection():
        assert run_members(lambda comm: wait(comm)() is None, size=2) == [True] * 2
