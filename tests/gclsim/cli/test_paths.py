"""No output replaces an input, and no file of the user's gives a traceback."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gcl
import topology

ROOT = Path(gcl.__file__).parents[1]


@pytest.fixture
def inputs(gclsim):
    topology.save(topology.system("pod4"), "a.toml")
    gcl.save_schedule(gcl.predict("all_reduce", 4096, "pod4").plan.group_schedule, "a.json")
    Path("default.toml").write_text('version = 1\npreset = "pod4"\ndefault_method = "a.json"\n')
    np.save("a.npy", np.ones((4, 8), np.float32))
    os.symlink("a.toml", "soft.toml")
    os.link("a.npy", "hard.npy")
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "predict all-reduce --system a.toml --report a.toml",
        "predict all-reduce --report ./a.toml --system soft.toml",
        "predict all-reduce --system pod4 --method a.json --trace a.json",
        "predict all-reduce --system pod4 --option method=a.json --trace a.json",
        "predict all-reduce --system default.toml --trace a.json",
        "run all-reduce --input a.npy --output a.npy",
        "run all-reduce --input a.npy --output hard.npy",
        "sweep all-reduce --system a.toml --csv a.toml",
        "compare all-reduce --system pod16,a.toml --csv a.toml",
        "compare all-reduce --system pod4 --method tree,a.json --csv a.json",
        "accuracy --input a.npy --csv a.npy",
        "system a.toml --late 0 1us --export a.toml",
    ],
)
def test_an_output_that_is_an_input_is_refused(gclsim, inputs, line):
    ran = gclsim(line)
    assert ran.status == 1 and "would overwrite" in ran.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == inputs


def test_a_schedule_named_by_the_environment_is_an_input_too(gclsim, inputs, monkeypatch):
    monkeypatch.setenv("GCL_OPTIONS", '{"method": "a.json"}')
    assert "read as GCL_OPTIONS" in gclsim("predict all-reduce --system pod4 --trace a.json").err


def test_a_tilde_is_the_home_folder(gclsim, inputs, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    line = "run all-reduce --system=~/a.toml --input=~/a.npy --backend local"
    assert gclsim(f"{line} --trace=~/t.json --output=~/b.npy --graphs=~/maps").status == 0
    assert {path.name for path in set(Path().iterdir()) - set(inputs)} == {"t.json", "b.npy", "maps"}
    assert "would overwrite" in gclsim(f"{line} --output a.npy").err


@pytest.mark.parametrize(
    "shape",
    [b"(4, 8", b"(4, '8')", b"(-4, 8)", b"(4, 8 8)", b"(999999, 99999999999999999999)", b"(4, 99999999999)"],
)
def test_a_damaged_npy_header_gets_one_line(gclsim, inputs, shape):
    whole = Path("a.npy").read_bytes()
    header, rest = whole[:127], whole[127:]
    Path("bad.npy").write_bytes(header.replace(b"(4, 8)", shape)[:127].ljust(127) + rest)
    (message,) = gclsim("run all-reduce --input bad.npy --backend local").err.splitlines()
    assert "bad.npy is not one whole array" in message


def test_an_npz_is_called_an_archive(gclsim):
    np.savez("many.npz", np.ones((4, 8)))
    assert "archive, as numpy.savez" in gclsim("accuracy --input many.npz").err


def beside(folder, name, *arguments):
    (folder / name).write_text("")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_predictions_do_without_viz(tmp_path):
    script = (
        "import gcl, gclsim.cli.main as cli; gcl.sweep('all_reduce', ['1M'], 'pod4'); "
        "gcl.compare('all_reduce', ['1M'], 'pod4', ['auto', 'tree']); cli.main(['predict', 'all-reduce'])"
    )
    ran = beside(tmp_path, "viz.py", "-c", script)
    assert (ran.returncode, ran.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("topology.py", ["-m", "gclsim", "predict", "all-reduce"]),
        ("viz.py", ["-m", "gclsim", "predict", "all-reduce", "--report", "r.html"]),
        ("topology.py", ["-c", "import gcl; gcl.predict"]),
        ("viz.py", ["-c", "import gcl; gcl.heat_map"]),
    ],
)
def test_a_file_in_the_way_is_named(tmp_path, name, arguments):
    lines = beside(tmp_path, name, *arguments).stderr.splitlines()
    assert f"{tmp_path / name} hides gcl-sim's own package" in lines[-1]
    assert len(lines) == 1 or arguments[0] == "-c"


def test_a_schedule_is_not_saved_under_a_name_that_no_command_would_take(gclsim, tmp_path):
    status, _, error = gclsim("synthesize all-gather --system pod4 -o schedule.txt")
    assert status and "must end .json or .xml" in error
    assert not (tmp_path / "schedule.txt").exists()
