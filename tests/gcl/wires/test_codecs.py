"""Codecs by themselves: their values, sizes and spellings."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gcl
from gcl.wires import wire_from
from tests.gcl.wires.oracle import through

SPELLINGS = [
    "f143",
    "f152(block=32)",
    "f143(block=7,seed=1)",
    "f143(block=tensor)",
    "f152(block=none,seed=0)",
    "e4m3fn",
    "e5m2",
    "half",
    "half(block=16)",
    "bfloat16(seed=5)",
]


def spread(dtype=np.float32, decades=3):
    rng = np.random.default_rng(0)
    return (rng.standard_normal(1001) * 10.0 ** np.linspace(-decades, 2, 1001)).astype(dtype)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_values_are_those_of_ml_dtypes_under_the_least_scale(spelling, dtype):
    wire, values = wire_from(spelling), spread(dtype)
    assert_array_equal(wire.round_trip(values), through(wire, values), strict=True)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("nanoo", [True, False])
def test_the_one_pass_loop_gives_the_bits_of_encode_then_decode_for_any_float32(spelling, nanoo):
    wire, rng = wire_from(spelling), np.random.default_rng(1)
    bits = rng.integers(0, 2**32, (40, 300), np.uint32)
    bits[:20] = bits[:20] & 0x83FFFFFF | np.linspace(0, 31, 20).astype(np.uint32)[:, None] << 26
    values, draws = bits.view(np.float32), np.arange(40) * 1000
    values[0, :4], values[19, :3] = [0, -0.0, np.inf, np.nan], [np.finfo(np.float32).max, -np.inf, 1]
    with np.errstate(all="ignore"):
        slow = wire.decode(wire.encode(values, draw=draws, nanoo=nanoo))
    assert_array_equal(wire.round_trip(values, draw=draws, nanoo=nanoo), slow, strict=True)


@pytest.mark.parametrize("spelling", ["f143", "f152", "int8"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_the_ends_of_a_types_range_stay_finite_and_a_nan_stays_alone(spelling, dtype):
    info = ml_dtypes.finfo(dtype)
    values = np.array([info.max, -info.max, np.nan, 0], dtype)
    with np.errstate(all="ignore"):
        arrived = wire_from(spelling).round_trip(values)
    assert_array_equal(arrived.astype(float), values.astype(float))


def test_float64_is_rounded_once():
    just_above_a_tie = np.array([128 + 8 + 1e-9, 200])
    assert gcl.Wire("f143").round_trip(just_above_a_tie).tolist() == [144, 192]


def test_int8_is_within_half_a_step_of_each_blocks_peak():
    values = spread(decades=30)[:1000].reshape(10, 100)
    errors = abs(wire_from("int8(block=100)").round_trip(values.ravel()).reshape(10, 100) - values)
    assert 0.45 < (errors / abs(values).max(axis=1, keepdims=True) * 127).max() < 0.5001


def test_stochastic_rounding_is_unbiased_where_nearest_is_not():
    values = np.full(100_000, 1.03e-6, np.float32)
    assert abs(gcl.Wire("f143").round_trip(values).mean() / 1.03e-6 - 1) > 0.03
    assert abs(gcl.Wire("f143", seed=1).round_trip(values).mean() / 1.03e-6 - 1) < 0.001


@pytest.mark.parametrize("spelling", [*SPELLINGS, "int8", "int8(block=tensor)", "float32"])
def test_a_codec_counts_its_bytes_and_its_text_reads_back(spelling):
    wire = wire_from(spelling)
    codes, scales, _ = wire.encode(spread())
    assert wire.nbytes(1001) == codes.nbytes + (0 if scales is None else scales.nbytes)
    assert str(wire) == spelling
    assert {wire} == {
        wire_from(f" {spelling.upper().replace(',', ' , ')} "),
        pickle.loads(pickle.dumps(wire)),
    }


def test_only_fp8_is_scaled_by_default():
    assert [wire_from(each).block for each in ("f143", ml_dtypes.float8_e5m2, np.float16)] == [256, 256, None]


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("int32", "is a float type"),
        ("f144", "unknown number type"),
        ("f143(block=0)", "1 or more"),
        ("f143(block=big)", "'tensor' or None"),
        ("f143(blok=3)", "did you mean 'block'"),
        ("f143(seed=-1)", "0 or more"),
        ("f143(block=3", "write it like"),
        ("bfloat16(block=32)", "no block scale"),
        ("float32(seed=1)", "8 or 16 bits"),
        ("int8(block=none)", "needs a scale"),
    ],
)
def test_a_bad_wire_is_named(spelling, message):
    with pytest.raises(gcl.InputError, match=message):
        gcl.predict("all_reduce", 1024, "pod4", wire=spelling)


@pytest.mark.parametrize("spelling", ["f143", "half", "int8"])
def test_a_codec_takes_floats_as_users_have_them(spelling):
    wire, values = wire_from(spelling), np.array([1.1, -300.7], np.float32)
    np.testing.assert_array_equal(wire.round_trip(values.astype(">f4")), wire.round_trip(values), strict=True)
    np.testing.assert_array_equal(wire.round_trip(values.tolist()), wire.round_trip(values.astype(float)))
    assert wire.round_trip(values[0]) == wire.round_trip(values[:1])
    with pytest.raises(gcl.InputError, match="carries floats, not int32"):
        wire.round_trip(values.astype(np.int32))


@pytest.mark.parametrize("name", ["f143", "f152", "e4m3fn", "f143(block=tensor)", "half(block=4)"])
def test_a_scale_carries_float64_values_past_the_range_of_float32(name):
    values = np.array([2.0**130, -(2.0**132), 2.0**128, 0])
    assert_array_equal(wire_from(name).round_trip(values), values)
    total = gcl.all_reduce(np.array([values / 2, values / 2]), wire=name)
    assert_array_equal(total.outputs[0], values)


@pytest.mark.parametrize(
    ("name", "neighbour", "largest"),
    [("int8", 2.0, float(np.finfo(np.float32).max)), ("f143", 2.0**126, 240 * 2.0**126)],
)
def test_a_float64_that_no_scale_holds_overflows_alone(name, neighbour, largest):
    wire, values = wire_from(name), np.array([-1e300, neighbour, 0])
    assert_array_equal(wire.round_trip(values), [np.nan, neighbour, 0])
    assert wire.round_trip(values, nanoo=False)[[0, 2]].tolist() == [-largest, 0]
