import warnings
from xml.etree import ElementTree

import numpy as np
import pytest

import gcl
import topology
from gcl import ScheduleError
from gcl.collectives.declarations import COLLECTIVES
from gcl.schedules.msccl import ordering


def step(kind, source="i0", target="o0", count=1, after=(-1, -1), signals=0):
    return (
        f'type="{kind}" srcbuf="{source[0]}" srcoff="{source[1:]}" '
        f'dstbuf="{target[0]}" dstoff="{target[1:]}" '
        f'cnt="{count}" depid="{after[0]}" deps="{after[1]}" hasdep="{signals}"'
    )


def program(*ranks, collective="allreduce", chunks=1, in_place=0):
    """A rank is a list of thread blocks, and each is its two peers and then its steps."""
    lines = [
        f'<algo name="mine" ngpus="{len(ranks)}" coll="{collective}" '
        f'nchunksperloop="{chunks}" inplace="{in_place}">'
    ]
    for rank, blocks in enumerate(ranks):
        lines.append(f'<gpu id="{rank}" s_chunks="4">')
        for number, (send, receive, *steps) in enumerate(blocks):
            lines.append(f'<tb id="{number}" send="{send}" recv="{receive}" chan="0">')
            lines += [*(f'<step s="{place}" {each}/>' for place, each in enumerate(steps)), "</tb>"]
        lines.append("</gpu>")
    return "\n".join([*lines, "</algo>"])


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "given.XML").write_bytes(text.encode(encoding))
        return gcl.load_schedule(tmp_path / "given.XML")

    return load


SWAP = program(*([(peer, peer, step("s"), step("rrc"))] for peer in (1, 0)))
CHAIN = program(
    [(1, 3, step("s"), step("rcs"))],
    [(2, 0, step("rrs"), step("rcs"))],
    [(3, 1, step("rrs"), step("r"))],
    [(0, 2, step("rrcs"))],
)


def one_shot(ranks):
    """Every rank adds the others' inputs to its own, so no two sum in quite the same order."""

    def blocks(rank):
        peers = [peer for peer in range(ranks) if peer != rank]
        swaps = [(peer, peer, step("s"), step("r", target=f"s{peer}", signals=1)) for peer in peers]
        sums = [step("re", f"s{peer}", after=(block, 1)) for block, peer in enumerate(peers)]
        return [*swaps, (-1, -1, step("cpy"), *sums)]

    return program(*map(blocks, range(ranks)))


def test_fused_steps_sum_in_the_files_order(load):
    inputs = np.random.default_rng(0).standard_normal((4, 99), np.float32)
    result = gcl.all_reduce(inputs, method=load(CHAIN))
    np.testing.assert_array_equal(result.outputs, [((inputs[0] + inputs[1]) + inputs[2]) + inputs[3]] * 4)
    assert result.timing.steps == 6


def test_a_custom_collective_is_a_broadcast_from_whoever_is_copied(load):
    schedule = load(program([(-1, 1, step("r"))], [(0, -1, step("s"), step("cpy"))], collective="custom"))
    assert (schedule.collective.name, schedule.root) == ("broadcast", 1)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SWAP.replace("\n", "\r\n"), "utf-8-sig"),
        ('<?xml version="1.0" encoding="UTF-16"?><!-- mine -->' + SWAP, "utf-16"),
        (SWAP.replace("allreduce", "All_Reduce").replace('"rrc"', "' RRC '"), "utf-8"),
    ],
)
def test_a_file_saved_in_another_way_is_the_same(load, text, encoding):
    assert load(text, encoding).digest == load(SWAP).digest


def test_ranks_that_sum_in_different_orders_run_on_floats_only_when_asked(load):
    schedule, asked = load(one_shot(4)), {"allowMixedOrders": True}
    inputs = np.random.default_rng(0).standard_normal((4, 999), np.float32)
    whole = (inputs * 99).astype(np.int32)
    assert gcl.predict("all_reduce", "1MiB", "pod4", method=schedule).steps == 1
    assert (gcl.all_reduce(whole, method=schedule).outputs == whole.sum(axis=0)).all()
    assert (gcl.all_reduce(inputs, op="max", method=schedule).outputs == inputs.max(axis=0)).all()
    with pytest.raises(ScheduleError, match="allowMixedOrders"):
        gcl.all_reduce(inputs, method=schedule)
    due = [sum(np.delete(inputs, rank, axis=0), inputs[rank]) for rank in range(4)]
    assert (due[0] != due[3]).any()
    assert (
        gcl.sweep("all_reduce", ["4K"], "pod4", method=schedule, options=asked, check=True).total_wrong == 0
    )
    gcl.all_reduce(inputs, method=schedule, options=asked, out=inputs)
    np.testing.assert_array_equal(inputs, due)


def test_each_rank_gets_its_own_floats_on_ray(load, cluster):
    schedule, inputs = load(one_shot(4)), np.random.default_rng(0).standard_normal((16, 2**17), np.float32)
    how = {"method": schedule, "group": "consecutive:4", "options": {"allowMixedOrders": True}}
    results = cluster.run(lambda comm: comm.all_reduce(np.array(inputs[comm.rank]), **how))
    np.testing.assert_array_equal(results, gcl.all_reduce(inputs, **how).outputs)


GOOD = [(0, 0, step("s"), step("rrc"))]
FAULTS = {
    "a race: rank 0, thread block 1, step 0 writes o.0., and nothing orders that with .* 0, step 0": (
        program([(1, -1, step("s")), (-1, 1, step("rrc"))], GOOD, in_place=1)
    ),
    "rank 0, thread block 1, step 0 reads s.0. before anything is sure to have written it": program(
        [(1, 1, step("s"), step("r", target="s0")), (-1, -1, step("cpy", "s0"))], GOOD
    ),
    "a deadlock: rank 0, thread block 0, step 0 waits for rank 1, thread block 0, step 0": program(
        *([(peer, peer, step("rrc"), step("s"))] for peer in (1, 0))
    ),
    "rank 0, thread block 0, step 1 waits for a message that rank 1 never sends": program(
        [(1, 1, step("s"), step("rrc"))], [(-1, 0, step("rrc"))]
    ),
    "rank 0, thread block 1, step 0 waits for thread block 0, step 0, which never signals": program(
        [(1, -1, step("s")), (-1, 1, step("rrc", after=(0, 0)))], GOOD
    ),
    "step 0 waits for thread block 7, step 0, which does not exist": program(
        [(1, 1, step("s", after=(7, 0)))], GOOD
    ),
    "rank 1, thread block 0, step 0 sends what rank 0 never receives": program([(1, -1, step("s"))], GOOD),
    "thread blocks 0 and 1 of rank 0 both send to rank 1": program([(1, -1), (1, 1)], GOOD),
    "no thread block of rank 0 has a step that writes output chunk 0": SWAP.replace(
        'dstbuf="o"', 'dstbuf="s"', 2
    ),
    "missing the contribution of rank 0 .last written by rank 0, thread block 0, step 1": SWAP.replace(
        "rrc", "r", 1
    ),
    "rank 0, thread block 0, step 2 counts rank 0 twice": program(
        [(1, 1, step("s"), step("rrc"), step("re"))], GOOD
    ),
    "rank 0, thread block 0, step 0 reads i.1., but that buffer has 1 chunk": SWAP.replace(
        'cnt="1"', 'cnt="2"', 1
    ),
    "line 5: rank 0, thread block 0, step 1: its type is 'sum'": SWAP.replace("rrc", "sum"),
    "no <gpu> with id 2": SWAP.replace('ngpus="2"', 'ngpus="3"'),
    "not well-formed": SWAP[:-9],
    "no element found": "",
    "no DOCTYPE": '<!DOCTYPE algo [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>' + SWAP.replace("mine", "&b;"),
    "<gpu> is out of place": SWAP.split("\n")[0] + '<gpu id="0">' * 100_000,
    "chunks on all the ranks": SWAP.replace('nchunksperloop="1"', 'nchunksperloop="2000000000"'),
    "sent and received": SWAP.replace('cnt="1"', 'cnt="2000000000"'),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_place(load, message):
    with pytest.raises(gcl.InputError, match=message):
        load(FAULTS[message])


@pytest.mark.parametrize(
    ("collective", "method"),
    [(each, method) for each in COLLECTIVES for method in [*gcl.methods_for(each), "synthesized(size=4MiB)"]],
)
def test_our_methods_survive_a_round_trip_with_the_same_bits(collective, method, tmp_path):
    how = {"system": "pod16", "replicas": 6, "root": 2 if COLLECTIVES[collective].rooted else 0}
    before = gcl.predict(collective, "6MiB", method=method, **how)
    gcl.save_schedule(schedule := before.plan.group_schedule, path := tmp_path / "saved.xml")
    inputs = np.random.default_rng(0).standard_normal((6, 6, 101)).astype(np.float16)
    del how["replicas"]
    ours, again = (gcl.run(collective, inputs, method=each, **how).outputs for each in (schedule, path))
    np.testing.assert_equal(list(again), list(ours))
    after = gcl.predict(collective, "6MiB", method=path, replicas=6, **how)
    assert after.steps == before.steps and after.seconds == pytest.approx(before.seconds, rel=0.02)


def test_an_export_keeps_to_the_runtimes_limits_by_using_more_channels(tmp_path):
    ring = gcl.predict("all_reduce", "1MiB", topology.ring(48), method="clockwise_ring").plan.group_schedule
    with warnings.catch_warnings(action="error"):
        gcl.save_schedule(ring, tmp_path / "ring.xml")
    algo = ElementTree.parse(tmp_path / "ring.xml").getroot()
    assert (tmp_path / "ring.xml").read_text().startswith("<algo ") and algo.get("nchannels") == "2"
    assert max(map(len, algo.iter("tb"))) <= 64 < sum(map(len, algo[0]))
    assert all([int(block.get("id")) for block in gpu] == list(range(len(gpu))) for gpu in algo)
    assert gcl.verify(gcl.load_schedule(tmp_path / "ring.xml")).expression(5) == gcl.verify(ring).expression(
        5
    )


def test_an_export_says_which_limits_it_exceeds_and_that_it_drops_pins(tmp_path):
    direct = gcl.predict("all_to_all", "1MiB", topology.ring(40), method="direct").plan.group_schedule
    with pytest.warns(UserWarning, match="79 thread blocks on a rank, where they allow 64"):
        gcl.save_schedule(direct, tmp_path / "direct.xml")
    builder = gcl.ScheduleBuilder("broadcast", 2, 1, name='a "<b>" & \0')
    builder.send(0, 1, 0, via=[0])
    with pytest.warns(UserWarning, match="pinned routes"):
        gcl.save_schedule(builder.build(), tmp_path / "pinned.xml")
    assert gcl.load_schedule(tmp_path / "pinned.xml").name == 'a "<b>" &'


def test_no_file_is_written_that_could_not_be_loaded_again(tmp_path, monkeypatch):
    monkeypatch.setattr(ordering, "_MOST_CLOCK_ENTRIES", 10)
    ring = gcl.predict("all_reduce", "1MiB", "pod4", method="clockwise_ring").plan.group_schedule
    with pytest.raises(gcl.InputError, match="save it as JSON, since its XML could not be loaded again"):
        gcl.save_schedule(ring, tmp_path / "ring.xml")
    assert not list(tmp_path.iterdir())
