import json
import random
from itertools import pairwise, permutations

import numpy as np
import pytest

from gclsim_core.errors import InputError
from gclsim_core.timeline import loops, sharing
from gclsim_core.timeline.graph import OperationGraph
from gclsim_core.timeline.prices import FixedTime
from gclsim_core.timeline.simulator import simulate
from gclsim_core.timeline.summary import path_table
from tests.gclsim_core.timeline.toys import Flow, Toy, slow_finish


def add_random_operations(graph, rng, count, links=True):
    """With links, a communication has one group, since a toy's links do not depend on its ranks."""
    for _ in range(count):
        ranks = rng.sample(range(graph.ranks), rng.choice([2, 4, graph.ranks]))
        earlier = range(len(graph))[-8:]
        after = rng.sample(earlier, min(len(earlier), rng.choice([0, 1, 1, 2, 6])))
        where = {"after": after, "stream": rng.choice("ab")}
        flow = Flow(
            rng.randrange(1, 900), tuple(rng.sample(range(4), 2)) if links else (), rng.uniform(1, 90)
        )
        pairs = [ranks[:2]] if links else list(zip(ranks[::2], ranks[1::2], strict=True))
        match rng.randrange(7):
            case 0 | 1:
                graph.compute(rng.uniform(1, 500), ranks, **where)
            case 2:
                graph.compute(rng.uniform(1, 500), ranks, after=after, stream="cpu", host=True)
            case 3:
                graph.join(flow, [ranks] if links else pairs, **where)
            case 4 | 5:
                graph.transfer(flow, pairs, **where)
            case 6:
                graph.wait(ranks, after=after)


def assert_consistent(result):
    assert result.compute + result.exposed_communication + result.idle == pytest.approx(result.seconds)
    assert sum(
        result.exposed_by(lambda one: one.kind).values(), np.zeros(result.workload.ranks)
    ) == pytest.approx(result.exposed_communication)
    path = result.critical_path
    assert [0, *(one.end for one in path)] == pytest.approx([*(one.start for one in path), result.seconds])


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize("links", [True, False])
def test_random_workloads_take_what_the_rules_say(overlap, links):
    for seed in range(25):
        rng = random.Random(seed)
        graph = OperationGraph(6)
        add_random_operations(graph, rng, rng.choice([3, 20]), links)
        system = Toy(tuple(rng.choice([1.0, 2.0, 7.0]) for _ in range(4)), overlap)
        result = simulate(graph, system)
        assert result.finish == pytest.approx(slow_finish(graph, system)), seed
        assert_consistent(result)


def test_a_stream_takes_the_ready_operation_that_was_listed_first():
    graph = OperationGraph(1)
    slow = graph.compute(5.0, stream="other")
    graph.compute(1.0, after=[slow], name="blocked")
    graph.compute(2.0, name="first")
    graph.compute(4.0, name="second")
    graph.compute(1.0, name="last")
    starts = {one.name: one.start for one in simulate(graph, Toy()).intervals()}
    assert starts == {"compute": 0, "first": 0, "second": 2, "blocked": 6, "last": 7}


def test_a_flow_that_is_slow_elsewhere_leaves_the_rest_of_a_link_to_another():
    graph = OperationGraph(4)
    graph.transfer(Flow(100, (0, 1)), [(0, 1)])
    graph.transfer(Flow(450, (1,)), [(2, 3)])
    result = simulate(graph, Toy((10.0, 100.0)))
    assert result.finish == pytest.approx([10, 10, 5, 5])
    assert result.link_bytes.tolist() == [100, 550]
    assert result.link_busy.tolist() == [10, 5.5]


@pytest.mark.parametrize("seed", range(6))
def test_many_flows_that_hold_each_other_up_get_textbook_shares(seed):
    rng = random.Random(seed)
    system = Toy(tuple(rng.choice([1.0, 1.0, 2.0, 7.0]) for _ in range(8)))
    graph = OperationGraph(40)
    for rank in range(graph.ranks):
        links = tuple(rng.sample(range(8), rng.choice([1, 2, 3, 8])))
        graph.transfer(Flow(rng.randrange(1, 900), links, rng.choice([1, 50, 900])), [(rank, rank)])
    assert simulate(graph, system).finish == pytest.approx(slow_finish(graph, system))


@pytest.fixture
def asked(monkeypatch):
    """It gains an entry each time that a link is shared out."""
    turns, fair_rate = [], sharing._Bundle.fair_rate
    monkeypatch.setattr(sharing._Bundle, "fair_rate", lambda self: turns.append(1) or fair_rate(self))
    return turns


def test_among_sends_between_all_pairs_an_end_shares_out_few_links_twice(asked):
    rng, ranks = random.Random(0), 24
    graph = OperationGraph(ranks)
    for source, target in permutations(range(ranks), 2):
        flow = Flow(rng.randrange(500, 2000), (source, ranks + target))
        graph.transfer(flow, [(source, source)], stream=f"to {target}")
    simulate(graph, Toy((1.0,) * 2 * ranks))
    assert len(asked) < 30 * len(graph)  # In the order in which they were disturbed, it would be 50.


@pytest.mark.parametrize("order", [1, -1])
def test_the_end_of_one_send_under_a_collective_does_not_disturb_the_others(order, asked):
    graph = OperationGraph(400)
    graph.join(Flow(1000, tuple(range(400))), [range(400)], stream="collective")
    for link, nbytes in enumerate(range(1, 401)[::order]):
        graph.transfer(Flow(nbytes, (link,)), [(link, link)])
    result = simulate(graph, Toy((1.0,) * 400))
    assert result.seconds == pytest.approx(1400)
    assert len(asked) < 20 * 400  # All of them at every end would be 200 * 400.


@pytest.mark.parametrize(("overlap", "seconds", "exposed"), [(True, 5, 2), (False, 8, 5)])
def test_only_a_system_with_overlap_hides_communication(overlap, seconds, exposed):
    graph = OperationGraph(2)
    graph.join(Flow(5), [[0, 1]], stream="gradients")
    graph.compute(3.0)
    result = simulate(graph, Toy(overlap=overlap))
    assert (result.seconds, result.compute[0], result.exposed_communication[0]) == (seconds, 3, exposed)


def test_a_late_device_is_waited_for_once_and_only_by_its_group():
    graph = OperationGraph(4)
    work = graph.compute(5.0, [1])
    graph.join(Flow(2), [[0, 1], [2, 3]], after=graph.wait(after=graph.compute(0.0)))
    clocks = simulate(graph, Toy(late={0: 1.0})).clocks()
    assert [(clock.computing, clock.waiting, clock.communicating) for clock in clocks] == [
        (0, 5, 2),
        (5, 0, 2),
        (0, 0, 2),
        (0, 0, 2),
    ]
    result = simulate(graph, Toy(late={3: 9.0}))
    assert (result.finish.tolist(), result.ends(work)[1]) == ([7, 7, 11, 11], 5)
    assert [one.kind for one in result.critical_path if one.seconds] == ["late", "collective"]


def test_ranks_can_start_at_their_own_times():
    graph = OperationGraph(3)
    graph.join(Flow(2), [[0, 1]])
    result = simulate(graph, Toy(), starts=[1.0, 4.0, 3.0])
    assert (result.finish.tolist(), [clock.waiting for clock in result.clocks()]) == ([6, 6, 3], [4, 4, 3])


def test_ranks_that_do_the_same_are_simulated_once():
    graph = OperationGraph(4096)
    rows, columns = np.arange(4096).reshape(64, 64), np.arange(4096).reshape(64, 64).T
    graph.join(Flow(1), columns, after=graph.join(Flow(1), rows, after=graph.compute(1.0)))
    assert len(simulate(graph, Toy()).cohorts) == 1
    late = simulate(graph, Toy(late={0: 1.0}))
    assert [len(ranks) for ranks in late.cohorts.members] == [1, 63, 63, 63 * 63]
    assert late.finish[[0, 1, 64, 65]].tolist() == [5, 4, 5, 4]


def test_a_delay_travels_along_a_chain_that_is_longer_than_refinement_follows():
    graph = OperationGraph(100)
    last = graph.compute(1000.0, [0])
    for _ in range(60):
        last = graph.transfer(Flow(1), list(pairwise(range(100))), after=[last] if last else [])
    assert simulate(graph, Toy()).finish[[59, 60, 61, 99]].tolist() == [1060, 1060, 60, 60]


def test_a_pipeline_in_a_loop_of_a_million_is_timed_from_a_few_passes():
    graph = OperationGraph(4)
    with graph.repeat(10**6):
        last = graph.compute(1e-3, 0)
        for stage in range(1, 4):
            sent = graph.transfer(Flow(0, latency=1e-4), [(stage - 1, stage)], after=last, stream="out")
            last = graph.compute(1e-3, stage, after=sent)
    result = simulate(graph, Toy())
    assert result.seconds == pytest.approx((10**6 + 2) * 1.1e-3 + 1e-3, rel=1e-9)
    assert result.compute == pytest.approx(1000)
    assert len(list(result.intervals())) < 200
    assert_consistent(result)


def test_a_long_loop_inside_a_loop_of_one_pass_is_not_unrolled():
    graph = OperationGraph(2)
    graph.compute(5.0, 1, stream="before")
    with graph.repeat(1):
        graph.compute(2.0)
        with graph.repeat(10**9):
            graph.compute(1.0)
        graph.compute(3.0, stream="inside")
    graph.compute(4.0)
    assert simulate(graph, Toy()).finish.tolist() == [10**9 + 9, 10**9 + 14]


def test_a_rank_that_catches_up_far_into_a_loop_then_keeps_the_slower_pace():
    graph = OperationGraph(2)
    graph.compute(5e5, 1)
    with graph.repeat(10**6):
        graph.compute(1.0, 1, after=graph.transfer(Flow(2), [(0, 1)]))
    assert simulate(graph, Toy()).finish.tolist() == [2e6, 2e6 + 1]


@pytest.mark.parametrize("seed", range(12))
def test_skipping_passes_gives_what_unrolling_does(seed, monkeypatch):
    rng = random.Random(seed)
    graph = OperationGraph(6)
    add_random_operations(graph, rng, 4, links=False)
    with graph.repeat(30):
        add_random_operations(graph, rng, 3, links=False)
        with graph.repeat(9):
            add_random_operations(graph, rng, 3, links=False)
    add_random_operations(graph, rng, 4, links=False)
    monkeypatch.setattr(loops, "_SHORT_LOOP", 10**9)
    unrolled = simulate(graph, Toy())
    monkeypatch.setattr(loops, "_SHORT_LOOP", 0)
    skipped = simulate(graph, Toy())
    assert skipped.finish == pytest.approx(unrolled.finish)
    assert skipped.compute == pytest.approx(unrolled.compute)
    assert_consistent(skipped)


def test_groups_that_drift_apart_in_a_loop_still_share_their_link():
    def looped(passes):
        graph = OperationGraph(4)
        with graph.repeat(passes):
            graph.join(Flow(1, (0,)), [[0, 1]])
            graph.join(Flow(3, (0,)), [[2, 3]])
        return simulate(graph, Toy())

    assert (looped(2000).seconds, looped(2000).assumptions) == (pytest.approx(8000), [])
    assert looped(10**7).assumptions == [loops.PASSES_APART]
    assert looped(10**7).link_bytes[0] == pytest.approx(4e7)


def test_a_trace_has_a_track_for_each_stream(tmp_path):
    graph = OperationGraph(2)
    graph.join(FixedTime(2e-6), [[0, 1]], stream="gradients", after=graph.compute(1e-6, name="<forward>"))
    events = json.loads(simulate(graph, Toy()).write_trace(tmp_path / "t.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    spans = {(tracks[event["tid"]], event["name"], event["ts"]) for event in events if event["ph"] == "X"}
    assert spans == {
        (f"rank {rank}: {stream}", name, start)
        for rank in (0, 1)
        for stream, name, start in [("main", "<forward>", 0), ("gradients", "barrier", 1)]
    }


def test_an_empty_workload_takes_no_time():
    result = simulate(OperationGraph(2), Toy())
    assert (result.as_dict()["seconds"], result.critical_path) == (0, [])
    assert "0 operations" in repr(result)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda graph: graph.compute(-1.0), "not negative"),
        (lambda graph: graph.compute(float("nan")), "finite"),
        (lambda graph: graph.compute(1.0, [4]), "no rank 4; the ranks are 0 to 3"),
        (lambda graph: graph.compute(1.0, [-1]), "no rank -1"),
        (lambda graph: graph.compute(1.0, []), "at least one rank"),
        (lambda graph: graph.compute(1.0, [0.5]), "whole numbers"),
        (lambda graph: graph.compute(1.0, after=[0]), "does not have yet"),
        (lambda graph: graph.compute(1.0, after=["a"]), "what earlier operations returned"),
        (lambda graph: graph.join(Flow(1), [[0, 1], [1, 2]]), "rank 1 is listed twice"),
        (lambda graph: graph.transfer(Flow(1), [(0, 1), (0, 2)]), "rank 0 sends twice"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(OperationGraph(4))


def test_the_critical_path_names_kernels_and_gives_each_kinds_share():
    graph = OperationGraph(2)
    kernel = "std::enable_if<!(false), void>::type internal::gemv<int, Params<float const> >(Params<float>)"
    graph.compute(10.0, name=kernel)
    for layer in range(5):
        graph.compute(1.0, name=f"layer {layer}")
    graph.join(Flow(5, (0,)), [range(2)])
    table = path_table(simulate(graph, Toy()))
    assert table.rows[0][0] == "internal::gemv"
    assert table.note.strip() == "The whole path: 75.0% compute, 25.0% collective."
