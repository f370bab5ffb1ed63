import os
import subprocess
import sys

import pytest
from threadpoolctl import threadpool_limits

from poplar_core import LocalDevice, Target
from poplar_core.blas_threads import _blas_libraries, sharing_cores


def threads():
    return max(library.get_num_threads() for library in _blas_libraries())


def threads_in(replicas):
    return LocalDevice(Target.create_ipu_target(8)).execute(lambda *_: threads(), range(replicas))


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    if not _blas_libraries():
        pytest.skip("this BLAS has no setting for its threads")
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    with threadpool_limits(4, "blas"):
        yield


@pytest.mark.parametrize(("replicas", "share"), [(1, 4), (2, 2), (8, 1)])
def test_replicas_share_the_cores_only_while_they_run(replicas, share):
    assert threads_in(replicas) == [share] * replicas
    assert threads() == 4


def test_a_lower_limit_of_the_users_stands():
    with threadpool_limits(1, "blas"):
        assert threads_in(2) == [1, 1]


def test_runs_that_overlap_lift_the_limit_when_the_last_ends():
    first, second = sharing_cores(2), sharing_cores(4)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert threads() == 1
    assert threads() == 4


def test_the_environment_is_left_as_it_was():
    script = """
import os
from poplar_core.blas_threads import sharing_cores
os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
before = dict(os.environ)
with sharing_cores(2):
    assert dict(os.environ) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
