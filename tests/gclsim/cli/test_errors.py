import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import replicas

FAULTS = {
    "run all-reduce --system pod17": "pod16, pod32",
    "run all-reduce --size lots": "64MiB",
    "run all-reduce --size -1": "64MiB",
    "run all-reduce --size 1000G": "gclsim predict",
    "run all-reduce --input missing.npy": "missing.npy: No such file",
    "run all-reduce --input .": "Is a directory",
    "run all-reduce --input text": "numpy.save",
    "run all-reduce --input empty": "numpy.save",
    "run all-reduce --input cut.npy": "numpy.save",
    "run all-reduce --input objects.npy": "numpy.save",
    "run all-reduce --input words.npy": "bool, integer and float",
    "run all-reduce --input scalar.npy": "leading axis",
    "run all-reduce --input x.npy --system pod16": "(16, ...), or pass --replicas 4",
    "run all-reduce --input x.npy --size 1K": "not both",
    "run all-reduce --input x.npy --dtype int32": "int32 cannot",
    "run all-reduce --input huge.npy --dtype half": "float16 cannot, such as 1000000.0",
    "run all-reduce --input huge.npy --dtype f143": "cannot, such as 1000000.0",
    "run all-reduce --output out --trace ./out": "would both write",
    "sweep all-reduce --size 1,000,000": "one size or several",
    "compare all-reduce --size 65,536": "one size or several",
    "calibrate text --output ./text": "which is read as LOG",
    "run all-to-all --input x.npy": "must start with 4",
    "run all-reduce --output .": "is a folder",
    "run all-reduce --graphs text": "not a folder",
    "run all-reduce --report text/report.html": "not a folder",
    "run all-reduce --heat-map heat.bmp": ".svg",
    "run all-reduce --render svg": "--graphs",
    "run all-reduce --op mean --dtype int32": "MEAN takes float",
    "run all-reduce --op nand": "logical_and",
    "run all-reduce --dtype float7": "float7",
    "run all-reduce --group consecutive:3": "1, 2, 4, 8, 16",
    "run all-reduce --method best": "clockwise_ring",
    "run all-reduce --method none.json": "none.json",
    "run all-reduce --option speed": "KEY=VALUE",
    "run all-reduce --option speed=high": "syncful.maxBroadcastSize",
    "run all-reduce --replicas 4097 --size 4K": "the limit is 4,096",
    "accuracy --size 1000G": "of memory",
    "run all-gather --wire f143(block=0)": "1 or more",
    "run all-reduce --replicas 0": "1 or more",
    "run all-reduce --replicas 17 --system pod16": "at most 16",
    "run all-reduce --ipus-per-replica 0": "1 or more",
    "run all-reduce --backend mpi": "'ray', 'local'",
    "run all-reduce --system pod4 --fail-link 0 2 --fail-link 1 3": "{IPU 0, IPU 1} and {IPU 2, IPU 3}",
    "run all-reduce --slow-link 0 9 0.5": "has links to",
    "run all-reduce --late 0 5": "no unit",
    "run all-reduce --set speed=1": "step_overhead",
    "run broadcast --root 16": "0 to 15",
    "run gossip": "all-reduce, reduce-scatter",
    "run": "COLLECTIVE",
    "walk": "run, predict",
    "predict all-reduce --replicas 9000 --report r.html": "8,192",
    "sweep all-reduce -b 1M -e 1K": "above the last",
    "sweep all-reduce -e 1000G --check": "gclsim predict",
    "sweep all-reduce --plot p.gv": ".png",
    "compare all-gather --method flood": "methods that do",
    "accuracy --input x.npy --system pod16": "leading axis",
    "accuracy --input x.npy --seed 1": "--seed",
    "predict all-reduce --late 0 1e308s": "at most 1e+09 s",
    "predict all-reduce --slow-link 0 2 1e-320": "from 1e-12",
    "predict all-reduce --slow-link 0 2 nan": "cannot read nan",
    "predict all-reduce --size 1e999999": "64MiB",
    "predict all-reduce --size HUGE": "more than 200 digits",
    "predict all-reduce --replicas HUGE": "more than 200 digits",
    "predict all-reduce --group consecutive:HUGE": "more than 200 digits",
    "predict all-reduce --late HUGE 1us": "more than 200 digits",
    "predict all-reduce --fail-link 0 HUGE": "more than 200 digits",
    "predict all-reduce --option syncful.maxBroadcastSize=HUGE": "more than 200 digits",
    "predict all-reduce --set step_overhead=HUGEs": "more than 200 digits",
    "sweep all-reduce -f nan": "must grow",
    "accuracy --scale 1e308": "float32",
    "system --draw all.svg": "which system",
    "system pod16 --racks 2": "not both",
    "calibrate text --output fit.toml": "text",
}


@pytest.mark.parametrize("line", FAULTS)
def test_bad_input_gets_one_line_before_anything_starts_or_is_written(gclsim, monkeypatch, line):
    monkeypatch.setattr(replicas, "launch", lambda *_, **__: pytest.fail("replicas were started"))
    arrays = {"x": np.full((4, 3), 0.5), "scalar": 1, "words": ["a", "b"], "objects": np.array([{}])}
    arrays["huge"] = [[1.0, np.inf, 1e6]] * 4
    for name, array in arrays.items():
        np.save(name, array)
    for name, content in {
        "text": b"1, 2\n",
        "empty": b"",
        "cut.npy": Path("x.npy").read_bytes()[:-9],
    }.items():
        Path(name).write_bytes(content)
    before = set(Path().iterdir())
    ran = gclsim(line.replace("HUGE", "9" * 5000))
    assert ran.status != 0 and ran.out == "" and set(Path().iterdir()) == before
    (message,) = ran.err.splitlines()
    assert message.startswith("gclsim: error: ") and FAULTS[line] in message
    assert len(message) < 600


def test_a_factor_too_large_for_a_second_size_gives_one(gclsim):
    assert len(gclsim("sweep all-reduce -f 1e308 --json").json["rows"]) == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
def test_a_full_disk_under_stdout_is_one_line():
    with open("/dev/full", "w") as full:
        ran = subprocess.run([sys.executable, "-m", "gclsim", "system"], stdout=full, stderr=subprocess.PIPE)
    assert ran.returncode != 0 and b"No space left" in ran.stderr and b"Traceback" not in ran.stderr
