"""Options, the environment, and what is said of a bad call."""

from dataclasses import replace

import numpy as np
import pytest

import gcl
import topology
from gclsim_core.errors import GclSimError
from poplibs_core.popops import Operation

DATA = np.ones((4, 8), np.int32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: gcl.all_reduce(DATA, "mean"),
            "MEAN takes float types, not int32; operators that take int32: ADD, MUL",
        ),
        (lambda: gcl.all_reduce(DATA, "logical_or"), "LOGICAL_OR takes bool"),
        (lambda: gcl.all_reduce(DATA > 0), "operators that take bool: LOGICAL_AND, LOGICAL_OR, LOCAL"),
        (lambda: gcl.all_reduce(DATA, "total"), "'total'.* add, mean"),
        (lambda: gcl.all_gather(DATA.astype(complex)), "complex128"),
        (
            lambda: gcl.all_reduce([DATA[0], DATA[1, :3]]),
            r"replica 1 has int32\[3\] but replica 0 has int32\[8\]",
        ),
        (lambda: gcl.all_reduce([DATA[0], DATA[1] * 1.0]), r"replica 1 has float64\[8\]"),
        (lambda: gcl.all_reduce([]), "an array for each replica"),
        (lambda: gcl.all_to_all(DATA), "must start with 4"),
        (lambda: gcl.broadcast(DATA, 2, group="consecutive:2"), "root 2 is out of range.* 0 to 1"),
        (
            lambda: gcl.all_reduce(DATA, group="ring:2"),
            r"write all, consecutive:K\[:STRIDE\] or orthogonal:K",
        ),
        (lambda: gcl.all_reduce(DATA, method="spiral"), "unknown method 'spiral'.* clockwise_ring"),
        (lambda: gcl.all_gather(DATA, method="tree"), "tree does not do all-gather; methods that do: auto"),
        (lambda: gcl.all_reduce(DATA, options={"methd": "auto"}), "did you mean .method"),
        (lambda: gcl.all_reduce(DATA, options={"method": "AUTO"}), "one of auto, fastest"),
        (lambda: gcl.all_reduce(DATA, options={"syncful.allToAll": "x"}), "auto, single_step, drop_off"),
        (
            lambda: gcl.all_reduce(DATA, options={"topology": "rung-ring-4"}),
            "layouts that do: peripheral-ring",
        ),
        (lambda: gcl.all_reduce(DATA, wire="half"), "need a float tensor"),
        (lambda: gcl.all_reduce(np.ones((5, 1)), system="pod4"), "5 replicas need 5 IPUs but pod4 has 4"),
        (lambda: gcl.predict("all_reduce", 8, "pod16", ipus_per_replica=3), "not 3"),
        (lambda: gcl.predict("scan", 8, "pod16"), "collectives are all-reduce"),
        (lambda: gcl.predict("all_reduce", 2**60, "pod16"), "the limit is"),
        (
            lambda: gcl.predict(
                "all_reduce", 8, topology.ring(65536, bandwidth=1e9, latency=0), method="broadcast"
            ),
            "the limit is",
        ),
        (lambda: gcl.all_reduce(np.ones((8192, 1)), method="clockwise_ring"), "predict needs no proof"),
        (lambda: gcl.predict("all_reduce", 8, "pod16", ipus_per_replica=32), "32 IPUs does not fit pod16"),
        (
            lambda: gcl.all_reduce(
                DATA, system=topology.ring(4, bandwidth=1e9, latency=0), options={"topology": "barley-twist"}
            ),
            "layouts that do: auto",
        ),
        (lambda: gcl.all_reduce(DATA, method=gcl.ScheduleBuilder("all_reduce", 4)), r"its build\(\) returns"),
        (lambda: gcl.verify(gcl.ScheduleBuilder("all_reduce", 4)), "is no schedule"),
        (lambda: gcl.save_schedule("tree", "tree.json"), "is no schedule"),
        (lambda: gcl.ScheduleBuilder("all_reduce", 4).scratch(-1), "0 or more"),
        (
            lambda: gcl.predict("all_to_all", 8, replicas=6001, method="direct"),
            "distinct transfers and the limit is",
        ),
        (lambda: gcl.prepare("all_reduce", [((-3,), "float32")], 4), "a length in a shape is -3"),
        (lambda: gcl.prepare("all_reduce", [((2.5,), "float32")], 4), "a length in a shape is 2.5"),
        (lambda: gcl.prepare("all_reduce", [(3, "float32")], 4), "a shape and a type"),
        (lambda: gcl.prepare("all_reduce", ((3,), "float32"), 4), "a shape and a type"),
        (lambda: gcl.predict("all_reduce", 8, "pod4", root=np.arange(2)), "has no root"),
        (lambda: gcl.predict("all_to_all_v", [[1, 2], [3]], "pod4"), "rows of sizes differ in length"),
        (lambda: gcl.to_popops_operation("mean"), "operators that convert: ADD, MUL"),
    ],
)
def test_an_error_names_the_cause_and_the_choices(call, message):
    with pytest.raises(GclSimError, match=message):
        call()


def test_a_systems_default_method_applies_where_it_can():
    ring = replace(topology.ring(4), default_method="Tree")
    assert [gcl.predict(each, "1MiB", ring).method for each in ("broadcast", "all_gather")] == [
        "tree(radix=4,pieces=1)",
        "bidirectional_ring_pair",
    ]
    with pytest.raises(GclSimError, match="default_method of system ring4: unknown method 'spiral'"):
        gcl.predict("all_reduce", 8, replace(ring, default_method="spiral"))


def test_names_take_any_case():
    timing = gcl.predict(
        "AllReduce", "1mib", "POD16", method="Clockwise-Ring", op="Max", group="Consecutive:4"
    )
    assert (timing.method, timing.steps) == ("clockwise_ring", 6)
    assert gcl.to_popops_operation("square_add") is Operation.SQUARE_ADD


def test_the_environment_overrides_the_program(monkeypatch):
    assert gcl.all_reduce(DATA, method="tree", options={"method": "flood"}).timing.algorithm.name == "tree"
    monkeypatch.setenv("GCL_OPTIONS", '{"method": "anticlockwise_ring", "syncful.maxBroadcastSize": 100000}')
    assert (
        gcl.all_reduce(DATA, method="tree", options={"method": "flood"}).timing.method == "anticlockwise_ring"
    )
    monkeypatch.setenv("GCL_OPTIONS", "method=auto")
    with pytest.raises(GclSimError, match=r"GCL_OPTIONS .* JSON object"):
        gcl.all_reduce(DATA)


def test_the_log_shows_the_method_the_true_group_size_and_the_phases(monkeypatch, capsys):
    monkeypatch.setenv("GCL_LOG_LEVEL", "INFO")
    gcl.predict("all_reduce", "1MiB", "pod256", group="orthogonal:128")
    log = capsys.readouterr().err
    assert "2 groups of 128, stride 2: method meet_in_middle_ring" in log
    assert "in-rack reduce-scatter, cross-rack reduce-scatter" in log


def test_the_environment_asks_for_copy_maps(monkeypatch, tmp_path):
    monkeypatch.setenv("GCL_CROSS_REPLICA_COPY_GRAPH_PATH", str(tmp_path))
    gcl.all_reduce(DATA, method="bidirectional_ring_pair")
    assert len(list(tmp_path.glob("*.gv"))) == 2


def test_with_data_fastest_takes_a_schedule_that_can_be_proved(monkeypatch):
    monkeypatch.setattr("gcl.schedules.verify.MAX_SLOTS", 100)
    system = topology.ring(11, bandwidth=1e9, latency=1e-9)
    assert gcl.predict("all_reduce", 44_000, system, method="fastest").plan.chunks * 11 > 100
    result = gcl.all_reduce(np.ones((11, 11_000), np.float32), system=system, method="fastest")
    assert (result.outputs == 11).all()


def test_a_size_may_be_an_array_of_no_dimensions():
    assert gcl.predict("all_reduce", np.array(4096), "pod4").size == 4096


def test_a_repeated_rank_is_named_even_at_the_end_of_a_long_list():
    with pytest.raises(GclSimError, match="rank 65534 is listed twice"):
        gcl.predict("all_reduce", 8, replicas=65536, ranks=[*range(65535), 65534])
