import json
import random
from dataclasses import dataclass

import pytest

import topology
from gclsim import training
from gclsim.workloads import Workload, read_chakra, simulate, write_chakra
from gclsim.workloads.chakra.messages import NodeType, decode
from gclsim.workloads.roofline import Roofline
from gclsim_core.errors import InputError
from gclsim_core.timeline.prices import Price


def add_random_operations(w, rng, count):
    for _ in range(count):
        ranks = rng.sample(range(w.ranks), rng.choice([2, 4, w.ranks]))
        earlier = range(len(w))[-6:]
        where = {
            "after": rng.sample(earlier, min(len(earlier), rng.randrange(3))),
            "stream": rng.choice("ab"),
        }
        size = rng.randrange(1 << 22)
        match rng.randrange(8):
            case 0 | 1:
                w.compute(rng.uniform(0, 1e-4), ranks, host=rng.random() < 0.2, **where)
            case 2:
                how = rng.choice(
                    [{}, {"method": "tree(radix=4)"}, {"dtype": "half"}, {"wire": "f143"}, {"op": "max"}]
                )
                w.collective("all_reduce", size, ranks=ranks, **how, **where)
            case 3:
                w.collective(rng.choice(["all_gather", "all_to_all"]), size, group="orthogonal:2", **where)
            case 4:
                w.collective("gather", [rng.randrange(1 << 20) for _ in ranks], ranks=ranks, root=1, **where)
            case 5:
                w.send(ranks[::2], ranks[1::2], size, **where)
            case 6:
                w.barrier(ranks, **where)
            case 7:
                w.wait(ranks, after=where["after"])


@pytest.mark.parametrize("seed", range(8))
def test_what_we_write_reads_back_to_the_same_times(tmp_path, seed):
    rng, w = random.Random(seed), Workload(8, devices_per_rank=1 + seed % 2)
    add_random_operations(w, rng, 8)
    with w.repeat(3):
        add_random_operations(w, rng, 4)
    add_random_operations(w, rng, 4)
    write_chakra(w, tmp_path / "job")
    for system in ("pod16", topology.ring(16)):
        first, again = simulate(w, system), simulate(read_chakra(tmp_path), system)
        assert again.finish == pytest.approx(first.finish, rel=1e-9)
        assert again.compute == pytest.approx(first.compute, rel=1e-9)


@dataclass(frozen=True)
class Exchange:
    collective = "exchange"
    nbytes = 12

    def price(self, system, groups):
        return Price(system.step_overhead)


def test_what_chakra_cannot_describe_is_written_as_its_time_on_a_system(tmp_path):
    w = Workload(2)
    w.join(Exchange(), [[0, 1]], after=[w.compute(Roofline(10**9, 0))])
    write_chakra(w, tmp_path / "job", "bow-pod16")
    assert simulate(read_chakra(tmp_path), "pod16").seconds == simulate(w, "bow-pod16").seconds


def test_other_tools_find_the_sizes_the_groups_and_the_order_of_a_stream(tmp_path):
    w = Workload(4)
    w.compute("2.4 us")
    w.collective("all_gather", 4096, group="consecutive:2")
    write_chakra(w, tmp_path / "job")
    work, gather = decode((tmp_path / "job.3.et").read_bytes())[1]
    assert (work.type, work.microseconds) == (NodeType.COMPUTE, 2)
    assert (gather.control_dependencies, gather.attributes["comm_type"], gather.attributes["comm_size"]) == (
        (0,),
        2,
        2048,
    )
    assert json.loads((tmp_path / "job.groups.json").read_text())[gather.attributes["pg_name"]] == [2, 3]


def test_a_smaller_job_under_an_old_prefix_is_read_alone_and_a_lost_last_rank_is_noticed(tmp_path):
    for ranks in (4, 3):
        write_chakra(Workload(ranks), tmp_path / "job")
    assert read_chakra(tmp_path).ranks == 3
    (tmp_path / "job.2.et").unlink()
    with pytest.raises(InputError, match="rank 2 of 3 has no trace"):
        read_chakra(tmp_path)


def test_nothing_is_written_if_any_file_cannot_be(tmp_path):
    w = Workload(2)
    (tmp_path / "job.1.et").mkdir()
    with pytest.raises(InputError, match="cannot write"):
        write_chakra(w, tmp_path / "job")
    with w.repeat(10**8):
        w.compute(1.0)
    with pytest.raises(InputError, match="Chakra has no loops"):
        write_chakra(w, tmp_path / "job")
    assert [path.name for path in tmp_path.iterdir()] == ["job.1.et"]


def planned_step():
    """Its replicas have four IPUs, and the stages' reductions share links."""
    return training.plan("bert-base", "pod16", batch=16, sequence=128, tensor=2, pipeline=2).workload()


def test_collectives_between_replicas_of_several_ipus_read_back_as_collectives(tmp_path):
    w = planned_step()
    write_chakra(w, tmp_path / "job", "pod16")
    for system in ("pod16", topology.ring(16)):
        first, again = simulate(w, system), simulate(read_chakra(tmp_path), system)
        assert again.finish == pytest.approx(first.finish, rel=1e-9)
        assert again.link_bytes == pytest.approx(first.link_bytes, rel=1e-9)


@pytest.mark.parametrize(
    "shares", [b"[0.25,0.25,0.50     ]", b"[1,0,0,0,0,0,0,0    ]", b"[0.25,0.25,0.25,-0.5]"]
)
def test_shares_that_do_not_fit_the_ranks_are_refused(tmp_path, shares):
    for path in write_chakra(planned_step(), tmp_path / "job", "pod16"):
        path.write_bytes(path.read_bytes().replace(b"[0.25,0.25,0.25,0.25]", shares))
    with pytest.raises(InputError, match="gclsim_call"):
        read_chakra(tmp_path)
