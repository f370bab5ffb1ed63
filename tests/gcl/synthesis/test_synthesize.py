import gc
import json
import subprocess
import sys
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gcl
import topology
from gcl.collectives.declarations import COLLECTIVES
from gcl.planning.planner import PLANNER
from gcl.synthesis import synthesizer
from gcl.synthesis.climb import Climb
from gclsim.cli.main import main
from gclsim_core.garbage import without_garbage_collection

TARGETS = {
    "all_gather": 1.07,
    "reduce_scatter": 1.07,
    "all_reduce": 1.10,
    "broadcast": 1.20,
    "all_to_all": 1.05,
}


def system_of(graph, **keywords):
    return topology.from_networkx(graph, **{"bandwidth": 50e9, "latency": 500e-9, **keywords})


def with_rates(graph, rates, seed=0):
    random = np.random.default_rng(seed)
    nx.set_edge_attributes(graph, {edge: float(random.choice(rates)) for edge in graph.edges}, "bandwidth")
    return graph


def two_clusters():
    graph = nx.disjoint_union(nx.hypercube_graph(3), nx.hypercube_graph(3))
    graph.add_edges_from([(0, 11), (5, 14)])
    return graph


def over_the_bound(collective, system, method):
    timing = gcl.predict(collective, "256MiB", system, method=method)
    return timing.seconds / gcl.lower_bound(collective, "256MiB", system).seconds


@pytest.mark.parametrize("collective", TARGETS)
@pytest.mark.parametrize(
    "system",
    [
        system_of(nx.grid_graph([4, 4]), name="mesh"),
        system_of(nx.random_regular_graph(3, 18, seed=1), name="regular"),
        system_of(with_rates(nx.grid_graph([3, 4]), [25e9, 50e9, 100e9]), name="uneven"),
        system_of(two_clusters(), name="clusters"),
        topology.torus([4, 4], bandwidth=50e9, latency=500e-9)
        .with_failed_link(0, 1)
        .with_slow_link(5, 6, 0.5),
    ],
    ids=lambda system: system.name,
)
def test_large_collectives_on_graphs_come_near_the_bound(collective, system):
    assert 1 <= over_the_bound(collective, system, "synthesized") <= TARGETS[collective]


@pytest.mark.parametrize(
    ("collective", "pod", "target"), [("all_reduce", "pod16", 1.22), ("broadcast", "pod64", 1.40)]
)
def test_fastest_comes_near_the_bound_on_pods_with_no_relay(collective, pod, target):
    assert over_the_bound(collective, pod, "fastest") <= target
    options = {"syncful.useStoreAndForward": "false"}
    assert gcl.predict(collective, "256MiB", pod, method="synthesized", options=options).steps


SYSTEMS = [
    *map(topology.system, ["pod4", "pod16", "dgx1", "switched-8gpu", "two-tier", "four-plus-six"]),
    topology.pod(3, ipus_per_rack=8, gateways="looped").with_failed_link(0, 2),
    topology.pod(1, ipus_per_rack=24, routing="sliding-window", torus=True),
    topology.cluster("dgx-a100", nodes=2, nics=2),
    topology.ring(2),
    topology.ring(7, latency=0, reduction_rate=1e10),
    replace(topology.ring(6), protocols=(topology.Protocol("a", 0, 1e9), topology.Protocol("b", 1e-5, 1e11))),
    system_of(nx.cycle_graph(5, nx.DiGraph)),
    system_of(nx.MultiGraph([(0, 1), (0, 1), (1, 2), (2, 3), (3, 0, {"bandwidth": 1e9}), (1, 3)])),
    system_of(with_rates(nx.wheel_graph(7), [1e9, 30e9, np.inf])),
    system_of(nx.path_graph(6)),
]
nx.set_node_attributes(stubborn := nx.cycle_graph(8), False, "forwards")
SYSTEMS.append(system_of(stubborn))


@settings(max_examples=120)
@given(st.data(), st.sampled_from(SYSTEMS), st.sampled_from(list(COLLECTIVES)))
def test_any_group_on_any_system_is_proved_and_no_sooner_than_the_bound(data, system, collective):
    width = data.draw(st.sampled_from([1, 1, 1, 2])) if system.forwards.all() else 1
    replicas = system.num_ipus // width
    ranks = data.draw(st.permutations(range(replicas)))[
        : data.draw(st.just(replicas) | st.integers(1, replicas))
    ]
    size = data.draw(st.sampled_from([each for each in range(len(ranks), 0, -1) if len(ranks) % each == 0]))
    how = {
        "replicas": replicas,
        "ipus_per_replica": width,
        "ranks": ranks,
        "group": f"consecutive:{size}",
        "root": data.draw(st.integers(0, size - 1)) if COLLECTIVES[collective].rooted else 0,
    }
    nbytes = data.draw(st.sampled_from([1, 2**12, 2**21]))
    method = f"synthesized(size={nbytes})"
    timing = gcl.predict(collective, nbytes, system, method=method, **how)
    gcl.verify(timing.plan.schedule)
    assert gcl.lower_bound(collective, nbytes, system, **how).seconds <= timing.seconds * (1 + 1e-9)


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_a_schedule_moves_real_data(collective):
    system = system_of(with_rates(nx.grid_graph([2, 3]), [25e9, 50e9]))
    root = 4 if COLLECTIVES[collective].rooted else 0
    schedule = gcl.synthesize(collective, "8MiB", system, root=root, effort=1)
    inputs = np.random.default_rng(0).integers(-99, 99, (6, 6, 211), np.int32)
    found = gcl.run(collective, inputs, system=system, method=schedule, root=root).outputs
    np.testing.assert_equal(list(found), list(gcl.run(collective, inputs, system=system, root=root).outputs))


def test_schedules_give_right_values_on_ray(cluster):
    schedule = gcl.synthesize("all_reduce", "64MiB", "pod16", effort=1)
    inputs = np.random.default_rng(0).standard_normal((16, 5000), np.float32)

    def step(comm):
        return comm.all_reduce(inputs[comm.rank], method=schedule)

    assert schedule.name.startswith("synthesized")
    results = np.array(cluster.run(step))
    np.testing.assert_array_equal(results, gcl.all_reduce(inputs, method=schedule).outputs)
    np.testing.assert_allclose(results[3], inputs.sum(axis=0, dtype=float), atol=1e-5)


def test_another_process_finds_the_same_schedule_from_its_name():
    timing = gcl.predict("all_reduce", "100MB", "pod16", method="fastest")
    assert timing.method == "synthesized(size=256MiB,effort=1)"
    again = f"gcl.predict('all_reduce', 8, 'pod16', method={timing.method!r})"
    program = f"import gcl; print({again}.plan.schedule.digest)"
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert printed.strip() == timing.plan.schedule.digest


@pytest.fixture
def searches(monkeypatch):
    sizes, search = [], synthesizer._searched
    monkeypatch.setattr(
        synthesizer, "_searched", lambda goal, *rest: sizes.append(goal.size) or search(goal, *rest)
    )
    PLANNER.cache.clear()
    return sizes


def test_a_sweep_a_comparison_and_a_report_share_a_few_searches(searches, tmp_path):
    sweep = gcl.sweep("broadcast", gcl.analysis.sizes_between(8, "1G", 2), "dgx1", method="fastest")
    gcl.compare("broadcast", ["1MiB", "64MiB"], "dgx1", ["auto", "fastest"]).crossovers  # noqa: B018
    gcl.write_report(sweep.timings[-3], tmp_path / "report.html")
    assert len(sweep.timings) == 28 and len(searches) == len(set(searches)) <= 5


def test_fastest_does_not_search_near_the_bound_or_where_latency_rules(searches):
    assert (
        "within 5% of the lower bound"
        in gcl.predict("all_gather", "1GiB", topology.ring(8), method="fastest").reason
    )
    assert "latency rules" in gcl.predict("all_reduce", "64KiB", "pod16", method="fastest").reason
    assert not searches


@pytest.mark.parametrize("collective", ["all_reduce", "all_to_all"])
def test_a_search_frees_its_arrays_without_waiting_for_the_collector(collective, searches):
    with without_garbage_collection():
        gcl.predict(collective, "1MiB", "pod4", method="synthesized")
        assert searches and not [each for each in gc.get_objects() if Climb in type(each).__mro__]


def test_a_hand_written_method_is_returned_where_it_wins():
    schedule = gcl.synthesize("all_reduce", "1KiB", "pod16")
    assert schedule.name == gcl.predict("all_reduce", "1KiB", "pod16", method="fastest").method


@pytest.mark.parametrize("seed", range(5))
def test_a_far_slower_link_leaves_the_search_as_it_was(seed):
    graph = with_rates(nx.connected_watts_strogatz_graph(8, 3, 0.5, seed=seed), [10e9, 25e9, 50e9], seed)
    before, collective = system_of(graph), list(TARGETS)[seed]
    graph.add_edge(*next(nx.non_edges(graph)), bandwidth=0.5e9)
    old, new = (
        gcl.predict(collective, "16MiB", each, method="synthesized") for each in (before, system_of(graph))
    )
    assert new.seconds == pytest.approx(old.seconds)


def test_progress_is_told_and_bad_questions_are_refused():
    lines = []
    gcl.synthesize("broadcast", "3MiB", "pod4", progress=lines.append)
    assert "of the effort spent" in lines[0] and len(lines) > 3
    with pytest.raises(gcl.InputError, match="effort"):
        gcl.synthesize("broadcast", "3MiB", "pod4", effort=0)
    with pytest.raises(gcl.TooLargeError, match="ranks to synthesize for"):
        gcl.predict("broadcast", "3MiB", topology.ring(5000), method="synthesized")
    with pytest.raises(gcl.InputError, match="does not do"):
        gcl.predict("all_reduce", "3MiB", "pod128", method="tree/synthesized")


def test_the_command_saves_what_it_found(tmp_path, capsys):
    path = tmp_path / "found.xml"
    with pytest.raises(SystemExit, match="0"):
        main(["synthesize", "all-gather", "--system", "pod16", "--size", "16MiB", "--json", "-o", str(path)])
    answer = json.loads(capsys.readouterr().out)
    assert answer["lower_bound"] < answer["seconds"] < answer["auto_seconds"]
    assert gcl.predict("all_gather", "16MiB", "pod16", method=path).seconds == pytest.approx(
        answer["seconds"]
    )


def printed_by_the_command(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        main(["synthesize", "all-gather", *map(str, arguments)])
    return capsys.readouterr().out


@pytest.mark.parametrize(("name", "loses_routes"), [("found.json", False), ("found.XML", True)])
def test_the_command_gives_the_time_of_the_file_that_it_wrote(tmp_path, capsys, name, loses_routes):
    system, path = tmp_path / "triangle.toml", tmp_path / name
    # The usual routes go round the slow link, so only a pinned transfer uses it.
    topology.save(system_of(nx.Graph([(0, 1, {"bandwidth": 15e9}), (0, 2), (2, 1)])), system)
    assert ("as saved" in printed_by_the_command(capsys, "--system", system, "-o", path)) == loses_routes
    answer = json.loads(printed_by_the_command(capsys, "--system", system, "-o", path, "--json"))
    loaded = gcl.predict("all_gather", "256MiB", system, method=path)
    assert answer["saved_seconds"] == pytest.approx(loaded.seconds, rel=1e-3)
    assert (answer["saved_seconds"] > 1.1 * answer["seconds"]) == loses_routes


@pytest.mark.parametrize(("size", "limit"), [("64", "the latency"), ("16MiB", "the links")])
def test_the_command_says_what_sets_the_bound(capsys, size, limit):
    assert limit in printed_by_the_command(capsys, "--system", "pod4", "--size", size).splitlines()[-1]


def test_a_small_message_takes_the_way_of_least_latency():
    system = system_of(nx.Graph([(0, 1, {"bandwidth": 15e9}), (0, 2), (2, 1)]))
    timing = gcl.predict("all_to_all", 12, system, ranks=[2, 0, 1], method="fastest")
    assert timing.method == "least_latency(inner=direct)"
    assert timing.seconds == pytest.approx(500e-9 + 4 / 15e9)
    assert gcl.predict("all_to_all", 12, system, method=timing.method).seconds == timing.seconds
