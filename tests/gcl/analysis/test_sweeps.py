import networkx as nx
import pytest

import gcl
import topology
from gcl.analysis import sizes_between


def rows_of(swept):
    return [line.split() for line in str(swept).splitlines() if not line.startswith("#")]


def test_sizes_follow_nccl_tests():
    assert sizes_between(8, "1K", factor=4) == [8, 32, 128, 512]
    assert (
        sizes_between("1M", "3M", increment="1M") == sizes_between("1M", "3M", 1) == [2**20, 2**21, 3 * 2**20]
    )
    assert sizes_between(0, 4, factor=2, increment=1) == [0, 1, 2, 4]


@pytest.mark.parametrize("arguments", [(16, 8), (8, 16, 0.5), (8, 16, 1, 0), (8, "1G", None, 1)])
def test_ranges_that_are_empty_or_endless_are_refused(arguments):
    with pytest.raises(topology.InputError):
        sizes_between(*arguments)


def test_the_table_has_nccl_tests_columns():
    ring = topology.ring(16, bandwidth=50e9, latency=500e-9)
    (row,) = rows_of(gcl.sweep("all_reduce", ["64MiB"], ring, method="clockwise_ring"))
    assert row == ["67108864", "16777216", "float", "sum", "-1", *["2531.6", "26.51", "49.70", "N/A"] * 2]
    (row,) = rows_of(gcl.sweep("all_gather", [1000], ring, dtype="half"))
    assert row[:5] == ["768", "24", "half", "none", "-1"]


def test_a_check_counts_what_is_wrong():
    def forgets_an_element(inputs, in_place):
        outputs = gcl.all_reduce(inputs).outputs
        outputs[1, 0] = inputs[1, 0]
        return outputs

    assert gcl.sweep("all_reduce", [64], "pod4", check=True).wrong == ((0, 0),)
    swept = gcl.sweep("all_reduce", [64], "pod4", check=forgets_an_element)
    assert rows_of(swept)[0][8::4] == ["1", "1"] and "2 FAILED" in str(swept)


def test_a_crossover_is_where_the_formulas_meet():
    # On n fully joined devices, broadcast takes a + S/b, and a pair of rings 2(n - 1)(a + S/2n/b).
    n, a, b = 4, 1e-6, 1e9
    system = topology.from_networkx(nx.complete_graph(n), bandwidth=b, latency=a)
    methods = ["broadcast", "bidirectional_ring_pair"]
    comparison = gcl.compare("all_reduce", None, system, methods)
    (crossover,) = comparison.crossovers
    assert [crossover.below, crossover.above] == methods
    assert crossover.size == pytest.approx((2 * n - 3) * a * b / (1 - (n - 1) / n), rel=0.01)
    assert "<svg" in comparison._repr_html_()


def test_systems_compare_by_name_even_when_they_share_one():
    pod = topology.system("pod16")
    comparison = gcl.compare("all_reduce", "64MiB", [pod.with_slow_link(0, 2, 0.5), pod, "pod64"])
    assert list(comparison.timings) == ["pod16", "pod16 (2)", "pod64"] and comparison.leaders == (
        "pod16 (2)",
    )


def test_methods_that_cannot_run_are_left_out_with_the_reason():
    comparison = gcl.compare("all_reduce", "1MiB", "pod64", options={"syncful.useStoreAndForward": False})
    assert "cannot reach" in comparison.left_out["broadcast"] and "clockwise_ring" in comparison.timings


@pytest.mark.parametrize("collective", ["all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"])
def test_shards_are_rounded_down_to_16_bytes(collective):
    (row,) = rows_of(gcl.sweep(collective, ["1M"], replicas=6))
    assert row[0] == "1048512"


def test_a_method_that_is_slow_to_plan_is_compared_only_when_named():
    assert "too slow" in gcl.compare("all_reduce", "1KiB", "pod128").left_out["two_shot"]
    assert "two_shot" in gcl.compare("all_reduce", "1KiB", "pod128", ["two_shot"]).timings


def test_a_tie_between_auto_and_fastest_is_no_crossover():
    comparison = gcl.compare("all_reduce", ["64KiB", "1GiB"], topology.ring(6), ["auto", "fastest"])
    auto, fastest = ([each.seconds for each in row] for row in comparison.timings.values())
    assert fastest[0] < auto[0] and fastest[1] == pytest.approx(auto[1], rel=1e-9)
    assert comparison.leaders == ("fastest", "fastest") and not comparison.crossovers


def test_schedules_of_one_name_are_told_apart_by_their_files(tmp_path):
    files = [str(tmp_path / name) for name in ("before.json", "after.json")]
    for file in files:
        gcl.save_schedule(gcl.predict("broadcast", "1MiB", "pod4", method="direct").plan.group_schedule, file)
    assert list(gcl.compare("broadcast", "1MiB", "pod4", ["auto", *files]).timings) == ["auto", *files]
    assert list(gcl.compare("broadcast", "1MiB", "pod4", files[0]).timings) == ["direct"]
