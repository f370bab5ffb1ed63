"""Arrays and arguments that would give a wrong result without a word are refused."""

import numpy as np
import pytest

import gcl
from poplibs_core.popops import Operation

DATA = np.ones((3, 4), np.float32)
MASKED = np.ma.masked_array(DATA, DATA > 0)


@pytest.mark.parametrize("arrays", [MASKED, list(MASKED), [[row] for row in MASKED]])
def test_a_masked_array_is_refused(arrays):
    for call in (gcl.all_reduce, gcl.accuracy, lambda given: gcl.reference("all_reduce", given)):
        with pytest.raises(gcl.InputError, match="mask"):
            call(arrays)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_matrices_are_taken_as_arrays():
    matrices = [np.matrix([[1, 2], [3, 4]]) for _ in range(2)]
    assert gcl.all_reduce([[each] for each in matrices]).outputs[0][0].tolist() == [[2, 4], [6, 8]]
    gcl.all_reduce(matrices, out=matrices)
    assert matrices[1].tolist() == [[2, 4], [6, 8]]


def test_destinations_are_refused_exactly_when_they_share_an_element():
    random, verdicts = np.random.default_rng(0), set()
    for _ in range(200):
        memory = np.zeros(40, np.float32)
        starts, strides = random.integers(12, 20, 3), random.choice([-3, 1, 2, 3, 4], 3)
        places = [start + stride * np.arange(4) for start, stride in zip(starts, strides, strict=True)]
        out = [memory[start::stride][:4] for start, stride in zip(starts, strides, strict=True)]
        verdicts.add(apart := len(np.unique(places)) == 12)
        if apart:
            assert (np.array(gcl.all_reduce(DATA, out=out).outputs) == 3).all()
        else:
            with pytest.raises(gcl.InputError, match="share memory"):
                gcl.all_reduce(DATA, out=out)
            assert not memory.any()
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("dtype", "accumulator"), [("bfloat16", "half"), ("half", "bfloat16"), ("float32", "half")]
)
def test_an_accumulator_needs_the_range_and_the_precision(dtype, accumulator):
    with pytest.raises(gcl.InputError, match="in range and in precision"):
        gcl.predict("all_reduce", 64, "pod4", dtype=dtype, accumulator=accumulator)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: gcl.all_gather(DATA, op="nonsense"), "'op'"),
        (lambda: gcl.all_reduce(DATA, root=3), "'root'"),
        (lambda: gcl.all_reduce(DATA, methd="tree"), "all_reduce.*'methd'"),
        (lambda: gcl.sweep("all_reduce", [8], "pod4", methd="tree"), "sweep.*'methd'"),
        (lambda: gcl.predict("all_gather", 64, "pod4", op="max"), "op belongs to reductions"),
        (lambda: gcl.predict("all_reduce", 64, "pod4", root=3), "has no root"),
    ],
)
def test_an_argument_that_does_not_apply_is_refused_by_name(call, name):
    with pytest.raises((TypeError, gcl.InputError), match=name):
        call()


def test_nccls_names_for_operators_work():
    assert [gcl.all_reduce(2 * DATA, op).outputs[0, 0] for op in ("sum", "avg", "Prod")] == [6, 2, 8]


def test_popops_operations_work_where_gcl_has_their_like():
    assert gcl.all_reduce(2 * DATA, Operation.MUL).outputs[0, 0] == 8
    with pytest.raises(gcl.InputError, match="unknown operator 'LOG_ADD'"):
        gcl.all_reduce(DATA, Operation.LOG_ADD)
