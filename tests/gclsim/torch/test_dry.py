"""Runs with no data."""

from pathlib import Path

import pytest

import topology
from gclsim import workloads
from gclsim.torch import ScriptError

LLAMA = Path(__file__).parents[3] / "examples" / "torch_llama.py"


@pytest.mark.parametrize(
    ("ways", "processes"),
    [
        (["ddp", "fsdp", "fsdp1", "tensor_parallel", "fsdp_and_tensor_parallel"], (0,)),
        (["pipeline"], (0, 2)),
        (["experts"], (0, 1, 2, 3)),
    ],
)
def test_dry_and_real_runs_record_the_same(launch, ways, processes):
    (real, _), (dry, _) = (launch("training.py", *ways, dry=dry) for dry in (False, True))
    assert dry.processes == processes
    for rank in range(4):
        assert dry.collectives(rank) == real.collectives(rank) != []
        assert dry.operations(rank) == real.operations(rank) > 0
    timed = [workloads.simulate(run.workload, "pod4") for run in (real, dry)]
    assert timed[1].seconds == pytest.approx(timed[0].seconds, rel=0.01)
    assert timed[1].compute == pytest.approx(timed[0].compute, rel=0.01)


def test_one_process_times_17_billion_parameters_on_1024_devices(launch):
    cluster = topology.cluster("dgx-h100", nodes=128)
    run, printed = launch(LLAMA, "--size=17b", "--tensor=8", "--steps=1", system=cluster, dry=True)
    assert printed == ["step 1: loss nan with 16,822,318,080 parameters"]
    assert run.processes == (0,)
    padding = 2 * 64 * 5120  # FSDP rounds 13,824 / 8 rows up to a multiple of 128, in two of the matrices.
    block = (4 * 5120**2 + 3 * 5120 * 13824) // 8 + 2 * 5120 + padding
    assert ("reduce_scatter", 128, 4 * block, 52) in run.collectives(1023)


def test_a_tensor_may_be_larger_than_the_machine(launch, script):
    _, printed = launch(script("print((torch.ones(2**20, 2**18) * 2).sum(0))"), dry=True)
    assert printed == ["tensor(..., size=(262144,))"]


def test_ranks_with_groups_of_their_own_are_run(launch, script):
    source = """
        pair = dist.new_group([2, 3])
        if rank >= 2:
            dist.all_reduce(torch.ones(2048), group=pair)
    """
    run, _ = launch(script(source), dry=True)
    assert (run.collectives(0), run.collectives(3)) == ([], [("all_reduce", 2, 8192, 1)])


@pytest.mark.parametrize("dry", [False, True])
def test_a_mean_of_integers_is_rounded_towards_zero(launch, script, dry):
    source = """
        dist.all_reduce(x := torch.tensor([rank, -rank]), dist.ReduceOp.AVG)
        dist.all_reduce(flag := torch.tensor(rank == 1), dist.ReduceOp.AVG)
        print(x.tolist(), flag.item())
    """
    assert set(launch(script(source), dry=dry, all_ranks=dry)[1]) == {"[1, -1] True"}


def test_objects_arrive(launch, script):
    source = """
        dist.broadcast_object_list(box := [rank], 2)
        dist.all_gather_object(ranks := [None] * 4, rank)
        print(box, ranks)
    """
    assert set(launch(script(source), dry=True, all_ranks=True)[1]) == {"[2] [0, 1, 2, 3]"}


@pytest.mark.parametrize(
    "line",
    [
        "if loss > 0: pass",
        "if 2 * loss.item() < 0.1: pass",
        "torch.zeros(x.argmax().item())",
        "x[x > 0]",
        "assert torch.equal(x, x)",
    ],
)
def test_a_line_that_needs_values_is_named(launch, script, line):
    path = script(f"x = torch.randn(4096)\nloss = x.sum()\nprint(f'{{loss.item():.3f}}', loss)\n{line}")
    with pytest.raises(ScriptError, match=r"train\.py:7 depends on values") as error:
        launch(path, dry=True)
    assert line in str(error.value)


def test_a_tests_outcome_can_be_assumed(launch, script):
    run, printed = launch(script("print(bool(torch.randn(4096).sum() > 0))"), dry=True, assume=True)
    assert printed == ["True"]
    assert any("train.py:4 depends on values" in note for note in run.workload.notes)


def test_checkpoints_are_left_as_they_were(launch, script, tmp_path):
    (tmp_path / "model.pt").write_text("trained")
    source = f"""
        import torch.distributed.checkpoint as checkpoint, safetensors.torch
        state = {{"weight": torch.randn(4096)}}
        torch.save(state, "{tmp_path}/model.pt")
        safetensors.torch.save_file(state, "{tmp_path}/model.pt")
        checkpoint.save(state, checkpoint_id="{tmp_path}")
    """
    run, _ = launch(script(source), dry=True)
    assert (tmp_path / "model.pt").read_text() == "trained"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.pt", "train.py"]
    assert sum("was not written" in note for note in run.workload.notes) == 3


def test_an_unwritten_checkpoint_can_be_renamed_copied_loaded_and_removed(launch, script, tmp_path):
    for name in ("last.pt", "best.pt"):
        (tmp_path / name).write_text(name)
    source = f"""
        import pathlib, shutil, torch.distributed.checkpoint as checkpoint
        os.chdir("{tmp_path}")
        torch.save({{"weight": torch.randn(4096), "epoch": 3}}, f="last.tmp")
        os.replace("last.tmp", "last.pt")
        shutil.copy("./last.pt", "best.pt")
        pathlib.Path("last.pt").unlink()
        checkpoint.save({{"weight": torch.randn(4096)}}, checkpoint_id="shards.tmp")
        shutil.move("shards.tmp", "shards")
        print(torch.load("best.pt", map_location="cpu"))
        pathlib.Path("log.tmp").write_text("its own")
        os.rename("log.tmp", "log")
    """
    assert launch(script(source), dry=True)[1] == ["{'weight': tensor(..., size=(4096,)), 'epoch': 3}"]
    files = {path.name: path.read_text() for path in tmp_path.iterdir() if path.name != "train.py"}
    assert files == {"last.pt": "last.pt", "best.pt": "best.pt", "log": "its own"}


@pytest.mark.parametrize(
    "pruning",
    [
        "os.remove('run/1.pt')",
        "shutil.rmtree('run')",
        "torch.save(2, 'run/step-2'); pathlib.Path('run/step-1').unlink()",
    ],
)
def test_an_earlier_runs_checkpoints_are_never_deleted(launch, script, tmp_path, pruning):
    (run := tmp_path / "run").mkdir()
    for name in ("1.pt", "step-1"):
        (run / name).write_text("weights")
    with pytest.raises(ScriptError, match=r"train.py.* would delete .*/run/.*\n.*\nGive the script an empty"):
        launch(script(f"import pathlib, shutil\nos.chdir('{tmp_path}')\n{pruning}"), dry=True)
    assert sorted(path.name for path in run.iterdir()) == ["1.pt", "step-1"]


def test_a_stale_log_and_the_scripts_own_files_can_be_deleted(launch, script, tmp_path):
    (tmp_path / "old.log").write_text("lines")
    source = f"""
        import pathlib, shutil
        os.chdir("{tmp_path}")
        os.remove("old.log")
        os.mkdir("scratch")
        pathlib.Path("scratch/tokens.bin").write_text("its own")
        shutil.rmtree("scratch")
    """
    launch(script(source), ranks=1, dry=True)
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]


def test_any_other_use_of_an_unwritten_checkpoint_is_explained(launch, script, tmp_path):
    source = f"torch.save(1, '{tmp_path}/last.pt')\nos.path.getsize('{tmp_path}/last.pt')"
    with pytest.raises(ScriptError, match=r"last.pt'\nA dry run writes no checkpoints"):
        launch(script(source), dry=True)


def test_a_deadlock_is_reported(launch, script):
    with pytest.raises(ScriptError, match="deadlock: ranks 0-1"):
        launch(script("dist.recv(torch.empty(1), 1 - rank)"), ranks=2, dry=True)
