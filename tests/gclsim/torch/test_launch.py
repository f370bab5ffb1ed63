"""The ranks' processes: their environment, their output and their ends."""

import json
import secrets
import shutil
import subprocess
import sys
import time

import psutil
import pytest

import topology
from gclsim import workloads
from gclsim.torch import ScriptError
from gclsim_core.errors import InputError
from replicas import NotEnoughMemoryError
from replicas.ray.head import quiet_variables
from replicas.transport.resources import private_folder
from tests.replicas import scripts

WITH_A_CHILD = """
    import subprocess, sys, time
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(300)"])
    open(f"{sys.argv[1]}/{rank}.pids", "w").write(f"{os.getpid()} {child.pid}")
    dist.barrier()
"""


def assert_all_gone(folder):
    pids = [int(pid) for path in folder.glob("*.pids") for pid in path.read_text().split()]
    assert len(pids) == 8
    deadline = time.monotonic() + 30
    while scripts.alive([process for process in psutil.process_iter() if process.pid in pids]):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_ranks_get_torchruns_variables_and_their_own_random_numbers(launch, script):
    source = """
        import atexit, sys
        names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK"
        atexit.register(print, *map(os.environ.get, names), __name__, *sys.argv[1:], torch.rand(1).item())
        sys.exit(0)
    """
    lines = [line.rsplit(" ", 1) for line in sorted(launch(script(source), "--lr", "1", ranks=2)[1])]
    assert [fixed for fixed, _ in lines] == ["0 0 2 2 0 __main__ --lr 1", "1 1 2 2 0 __main__ --lr 1"]
    assert lines[0][1] != lines[1][1]


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("1 / 0", r'(?s)rank 2 failed:\nTraceback[^\n]*\n  File "[^"]*train.py", line 9.*ZeroDivisionError'),
        ("os.kill(os.getpid(), 9)", "rank 2 was killed by SIGKILL"),
        pytest.param(
            "os.kill(os.getpid(), 40)",
            "rank 2 was killed by signal 40",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="it needs real-time signals"),
        ),
        ("sys.exit(3)", r"rank 2 called sys.exit\(3\)"),
        ("sys.exit(0)", "replica 2"),
        ("torch.empty(2**42)", "rank 2 does not fit .* --dry"),
    ],
)
def test_a_ranks_end_ends_the_job_and_leaves_nothing(launch, script, tmp_path, ending, message):
    path = script(f"{WITH_A_CHILD}    if rank == 2:\n        {ending}\n    dist.all_reduce(torch.ones(1))")
    with pytest.raises(ScriptError, match=message):
        launch(path, tmp_path)
    assert_all_gone(tmp_path)


def test_a_data_loaders_workers_run(launch, script):
    source = """
        loader = torch.utils.data.DataLoader(torch.arange(4096.0), batch_size=2048, num_workers=1)
        print([int(batch[0]) for batch in loader])
    """
    assert launch(script(source), ranks=1)[1] == ["[0, 2048]"]


def test_too_many_ranks_are_refused_at_once(launch, script):
    with pytest.raises(NotEnoughMemoryError, match=r"65,536 ranks need .* --dry"):
        launch(script(""), system=topology.ring(65536))


def test_a_job_that_fills_the_memory_is_stopped(launch, script, tmp_path, monkeypatch):
    full = tmp_path / "full"
    monkeypatch.setattr("gclsim.torch.launch.host.free_memory", lambda: 0 if full.exists() else 2**40)
    with pytest.raises(ScriptError, match=r"does not fit in this machine's memory.* --dry"):
        launch(script(f"{WITH_A_CHILD}    open('{full}', 'w')\n    time.sleep(300)"), tmp_path)
    assert_all_gone(tmp_path)


def test_bad_arguments_are_refused_before_any_rank_starts(launch):
    for name, options, message in [
        ("missing.py", {}, "no script at"),
        ("stack.py", {"wire": "f144"}, "f143"),
        ("stack.py", {"ranks": 8}, "pod4"),
        ("stack.py", {"assume": True}, "add --dry"),
    ]:
        with pytest.raises(InputError, match=message):
            launch(name, **options)


def test_the_command_writes_its_outputs(script, tmp_path):
    source = """
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        while True:
            model(torch.ones(8, 64)).sum().backward()
            print("stepping")
            optimizer.step()
    """
    flags = "--system pod4 --steps 3 --json --summary s.json --trace t.json --report r.html --chakra job"
    command = [sys.executable, "-m", "gclsim", "torchrun", *flags.split(), script(source), "--its-own"]
    done = subprocess.run(command, cwd=tmp_path, env=scripts.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("stepping") == 12
    summary = json.loads((tmp_path / "s.json").read_text())
    assert summary.items() <= json.loads(done.stdout).items()
    assert len(summary["steps"]) == 3 and 0 < summary["compute"] < summary["exposed_communication"]
    assert {"collective": "all_reduce", "group_size": 4, "nbytes": 16640, "calls": 3} in summary[
        "collectives"
    ]
    assert "Optimiser steps" in (tmp_path / "r.html").read_text()
    assert "optimizer step" in (tmp_path / "t.json").read_text()
    replayed = workloads.simulate(workloads.read_chakra(tmp_path / "job"), "pod4")
    assert replayed.seconds == pytest.approx(summary["seconds"], rel=1e-3)


def test_ranks_end_when_the_driver_is_killed(script, tmp_path):
    path = script(f"{WITH_A_CHILD}    print('ready')\n    time.sleep(300)")
    command = [sys.executable, "-m", "gclsim", "torchrun", "--ranks", "4", path, tmp_path]
    with subprocess.Popen(command, env=scripts.environment(), stdout=subprocess.PIPE, text=True) as driver:
        assert [driver.stdout.readline() for _ in range(4)] == ["ready\n"] * 4
        driver.kill()
    assert_all_gone(tmp_path)


def test_without_torch_the_command_says_how_to_get_it():
    code = "import sys; sys.modules['torch'] = None; from gclsim.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "torchrun", "train.py"],
        env=scripts.environment(),
        capture_output=True,
        text=True,
    )
    assert (
        done.stderr
        == 'gclsim: error: gclsim torchrun needs PyTorch: in a clone of gcl-sim, pip install ".[torch]"\n'
    )


def test_ranks_are_spread_over_the_nodes_of_a_ray_cluster(script, tmp_path):
    path = script(
        "dist.all_reduce(x := torch.tensor(rank))\nprint('node', os.environ['GROUP_RANK'], x.item())"
    )
    program = f"""
        from ray.cluster_utils import Cluster
        from gclsim.cli.main import main

        nodes = Cluster()
        for _ in range(2):
            nodes.add_node(num_cpus=1, object_store_memory=2**27, resources={{"TPU": 0}})
        try:
            main(["torchrun", "--system", "pod4", "--address", nodes.address, "{path}"])
        finally:
            nodes.shutdown()
    """
    folder = private_folder()
    try:
        quiet = quiet_variables(folder) | {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        printed = scripts.run(tmp_path, program, **quiet).stdout.splitlines()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    assert sorted(line for line in printed if line.startswith("node")) == ["node 0 6"] * 2 + ["node 1 6"] * 2


def test_a_scripts_log_has_our_lines_only_if_they_are_asked_for(launch, script, monkeypatch):
    path = script("""
        import logging, sys
        logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
        dist.all_reduce(torch.ones(8))
        logging.info("summed")
    """)
    assert launch(path, ranks=2)[1] == ["summed"] * 2
    monkeypatch.setenv("GCL_LOG_LEVEL", "INFO")
    assert any(line.startswith("all-reduce of 32 bytes") for line in launch(path, ranks=2)[1])


def test_a_script_that_spawns_its_own_ranks_is_told_what_to_change(launch, tmp_path):
    (tmp_path / "spawns.py").write_text("import torch\ntorch.multiprocessing.spawn(print, nprocs=2)")
    with pytest.raises(ScriptError, match=r"starts its own ranks .* call the ranks' function directly"):
        launch(tmp_path / "spawns.py", ranks=2)


@pytest.mark.parametrize("init_method", ["env://", "tcp://127.0.0.1:29417"])
def test_ranks_meet_whichever_port_the_script_names(launch, tmp_path, init_method):
    (tmp_path / "own_port.py").write_text(
        "import os, torch, torch.distributed as dist\n"
        "os.environ.update(MASTER_ADDR='127.0.0.1', MASTER_PORT='29417')\n"
        f"dist.init_process_group('gloo', '{init_method}', rank=int(os.environ['RANK']), world_size=2)\n"
        "dist.all_reduce(total := torch.ones(1))\n"
        "print(total.item())"
    )
    assert launch(tmp_path / "own_port.py", ranks=2)[1] == ["2.0"] * 2


def test_a_forked_rank_of_the_scripts_own_fails_at_once(launch, tmp_path, capfd):
    (tmp_path / "forks.py").write_text(
        "import torch\n"
        "rank = torch.multiprocessing.Process(target=torch.distributed.init_process_group)\n"
        "rank.start()\n"
        "rank.join()\n"
        "raise SystemExit(rank.exitcode)"
    )
    with pytest.raises(ScriptError):
        launch(tmp_path / "forks.py", ranks=2)
    assert "starts its own ranks" in capfd.readouterr().err
