import dataclasses
import json
import math
import re
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import gcl
from gcl.analysis.accuracy import accuracy
from gclsim_core.errors import InputError
from topology import ring


def test_every_figure_agrees_with_rational_arithmetic():
    data = np.random.default_rng(0).standard_normal((8, 301))
    methods = ["clockwise_ring", "tree", "halving_doubling"]
    report = accuracy(data, formats=["half", "float64"], methods=methods)
    exact = [sum(map(Fraction, column)) for column in data.T]
    for row, (dtype, method) in zip(
        report.rows, [(d, m) for d in (np.float16, np.float64) for m in methods], strict=True
    ):
        result = gcl.all_reduce(data.astype(dtype), method=method)
        errors = np.array(
            [float(abs(Fraction(float(x)) - y)) for x, y in zip(result.outputs[0], exact, strict=True)]
        )
        info = np.finfo(dtype)
        ulps = errors / [2.0 ** (max(math.floor(math.log2(abs(y))), info.minexp) - info.nmant) for y in exact]
        assert (row.median_ulps, row.max_ulps) == pytest.approx((np.median(ulps), ulps.max()))
        assert row.relative_error == pytest.approx(math.hypot(*errors) / math.hypot(*exact), rel=1e-9, abs=0)
        assert (row.method, row.seconds) == (result.timing.method, result.timing.seconds)
    outputs = {
        m: gcl.all_reduce(data.astype(np.float16), method=m).outputs[0]
        for m in (row.method for row in report.rows)
    }
    for pair in report.differences[:3]:
        assert pair.elements == np.count_nonzero(outputs[pair.first] != outputs[pair.second])
    assert report.rows[1].differing == report.differences[0].elements > 0


@pytest.mark.parametrize("nanoo", [True, False])
def test_overflows_and_flushes_are_counted_in_either_mode(nanoo):
    data = np.tile([30000, 1e5, 1e-9, 0, 1, np.inf], (4, 1))
    report = accuracy(data, formats="half,float32", methods="clockwise_ring", options={"nanoo": nanoo})
    assert [(row.overflows, row.flushes, row.flushed_inputs) for row in report.rows] == [(2, 1, 4), (0, 0, 0)]
    assert report.ignored == 1
    assert (report.rows[0].relative_error < 1e-6) == nanoo  # Clamped results count towards the error.


def test_wire_and_accumulator_trade_error_for_time():
    formats = ["float32", "half::float32", "HALF", "f143"]
    rows = accuracy(system=ring(16, bandwidth=1e9, latency=0), formats=formats, methods="clockwise_ring").rows
    assert [row.format for row in rows] == [
        "float32",
        "half, float32 accumulator",
        "half",
        "float32, f143 wire",
    ]
    assert [row.relative_error for row in rows] == sorted(row.relative_error for row in rows)
    assert rows[0].input_error == 0 < rows[1].input_error < rows[1].relative_error
    assert rows[3].seconds == pytest.approx(rows[0].seconds / 4 * 257 / 256)


def test_each_group_has_its_own_mean():
    data = np.arange(24.0).reshape(8, 3)
    report = accuracy(data, "mean", group="orthogonal:4", formats="half", methods="auto")
    assert (report.elements, report.rows[0].max_ulps) == (6, 0)


@pytest.mark.parametrize("distribution", ["normal", "uniform", "LogNormal"])
def test_generated_data_repeats_and_the_report_is_plain_data(distribution):
    report = accuracy(replicas=6, size=1001, distribution=distribution)
    assert report == accuracy(replicas=6, size=1001, distribution=distribution)
    assert report != accuracy(replicas=6, size=1001, distribution=distribution, seed=1)
    assert {row.method.partition("(")[0] for row in report.rows} == set(gcl.methods_for("all_reduce"))
    assert json.loads(json.dumps(dataclasses.asdict(report)))["elements"] == 251
    assert "max ULPs" in repr(report) and "<td" in report._repr_html_()


def test_the_table_ranks_a_format_that_flushes_last_and_leads_with_the_error_that_shows_it():
    data = np.random.default_rng(0).normal(0, 1e-5, (16, 1000))
    report = accuracy(data, formats="f152(block=none),f143(block=none),f143,half", methods="two_shot")
    header, *lines = [re.split(r"  +", line.strip()) for line in repr(report).splitlines()[1:-1]]
    assert header[2] == "relative error" and [line[0] for line in lines] == [
        "half",
        "float32, f143 wire",
        "float32, f152(block=none) wire",
        "float32, f143(block=none) wire",
    ]
    assert report.rows[1].flushes == 1000 and report.rows[1].bias == -1


def test_a_long_table_is_cut_to_the_two_ends_of_each_format():
    report = accuracy(replicas=8, size=1024, formats="f143,float32,half")
    (table,) = report.tables()
    assert len(report.ranking().rows) == len(report.rows) > 40 and f"Of {len(report.rows)} rows" in table.note
    expected = []
    for format in ("float32", "half", "float32, f143 wire"):
        errors = [row.relative_error for row in report.rows if row.format == format]
        expected += [(format, min(errors)), (format, max(errors))]
    assert [(row[0], row[2]) for row in table.rows] == expected


def test_scale_multiplies_a_copy_of_the_users_arrays():
    data = np.random.default_rng(0).normal(0, 1e-7, (4, 100))
    how, before = {"formats": "half", "methods": "auto"}, data.copy()
    assert accuracy(data, scale=1024, **how) == accuracy(data * 1024, **how) != accuracy(data, **how)
    assert (data == before).all()


def test_only_nearest_rounding_is_biased_on_a_long_ring():
    formats = [gcl.Wire("f143"), gcl.Wire("f143", seed=1)]
    report = accuracy(replicas=64, distribution="uniform", formats=formats, methods="clockwise_ring")
    nearest, stochastic = (row.bias for row in report.rows)
    assert nearest < -0.2 and abs(stochastic) < 0.005


def test_memory_stays_near_the_size_of_the_data():
    how = {"replicas": 2, "formats": "half,f143", "methods": "clockwise_ring,tree,broadcast"}
    accuracy(size=64, **how)
    tracemalloc.start()
    accuracy(size="8MiB", **how)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * 2 * 8 * 2**20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"op": "max"}, "add or mean"),
        ({"formats": "int32"}, "float formats, not int32"),
        ({"formats": "half:half:half:half"}, "TYPE"),
        ({"methods": []}, "methods is empty"),
        ({"methods": "rign"}, "unknown method 'rign'"),
        ({"distribution": "cauchy"}, "normal, uniform, lognormal"),
        ({"size": "1024GiB"}, "smaller size"),
        ({"arrays": [np.ones(2), np.ones(3)]}, "same shape"),
        ({"arrays": np.ones((4, 0))}, "real numbers"),
        ({"arrays": np.ones((4, 2)), "replicas": 8}, "arrays for 4"),
        ({"arrays": np.ones((4, 2)), "seed": 0}, "seed is for generated data"),
        ({"arrays": np.ones((4, 2)), "size": "1KiB"}, "size is for generated data"),
        ({"scale": float("nan")}, "past the range"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        accuracy(**arguments)
