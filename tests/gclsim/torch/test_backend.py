"""The values that scripts get from the back end."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gcl
from gclsim import workloads

SCRIPTS = Path(__file__).with_name("scripts")
FORMS = re.findall(r"^def (\w+)\(\):", (SCRIPTS / "collectives.py").read_text(), re.M)
WAYS = ["ddp", "fsdp", "fsdp1", "tensor_parallel", "fsdp_and_tensor_parallel", "pipeline", "experts", "gpt2"]


def under_torchrun(*arguments, **variables):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", "--local-addr=127.0.0.1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-conf=is_host=1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    environment = os.environ | loopback | variables
    done = subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def losses_in(lines, backend):
    rows = sorted(map(json.loads, lines), key=lambda row: row["rank"])
    assert {row["backend"] for row in rows} == {backend}
    return {way: np.array([row["losses"] for row in rows if row["name"] == way]) for way in WAYS}


@pytest.fixture(scope="module")
def checked(launch):
    return launch("collectives.py", *FORMS)


@pytest.fixture(scope="module")
def ours(launch):
    return losses_in(launch("training.py", *WAYS)[1], "gcl")


@pytest.fixture(scope="module")
def gloos():
    return losses_in(under_torchrun(SCRIPTS / "training.py", *WAYS), "gloo")


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_collective_gives_the_right_values_on_every_rank(checked, form):
    assert checked[1].count(form) == 4


def test_every_form_is_recorded_and_can_be_timed(checked):
    names = {call.collective for call in checked[0].collectives(1)}
    rooted = {"broadcast", "reduce", "gather", "scatter"}
    assert names == {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier", "send", *rooted}
    assert workloads.simulate(checked[0].workload, "pod4").seconds > 0


@pytest.mark.parametrize("way", WAYS)
def test_training_gives_gloos_losses(ours, gloos, way):
    assert ours[way].shape == (4, 5)
    assert ours[way][3, -1] < 0.95 * ours[way][3, 0]
    np.testing.assert_allclose(ours[way], gloos[way], rtol=0, atol=1e-4)


def test_a_wire_format_moves_the_losses_a_little(launch, ours):
    compressed = losses_in(launch("training.py", "ddp", wire="f143")[1], "gcl")["ddp"]
    assert np.array_equal(compressed[:, 0], ours["ddp"][:, 0])
    assert 1e-5 < abs(compressed - ours["ddp"]).max() < 0.02


SUMS = """
    x = torch.randn(1000, generator=torch.Generator().manual_seed(rank))
    dist.all_reduce(x)
    if rank == 0:
        print(x.numpy().tobytes().hex())
"""


def sums_by(method):
    import torch

    arrays = [torch.randn(1000, generator=torch.Generator().manual_seed(rank)).numpy() for rank in range(4)]
    return gcl.all_reduce(arrays, system="pod4", method=method).outputs[0].tobytes().hex()


def test_sums_are_made_in_the_order_of_the_method(launch, script):
    assert sums_by("tree") != sums_by("clockwise_ring")
    for method in ("tree", "clockwise_ring"):
        run, printed = launch(script(SUMS), method=method)
        assert printed == [sums_by(method)]
        predicted = gcl.predict("all_reduce", 4000, "pod4", method=method).seconds
        assert workloads.simulate(run.workload, "pod4", compute_scale=0).seconds == pytest.approx(predicted)


def test_it_works_under_plain_torchrun(script):
    printed = under_torchrun("-m", "gclsim.torch", script(SUMS), GCL_SYSTEM="pod4", GCL_METHOD="tree")
    assert printed == [sums_by("tree")]
