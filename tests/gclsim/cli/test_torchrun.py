"""Command lines as they are copied from PyTorch's torchrun."""

import subprocess
import sys

import pytest

from tests.replicas import scripts


def torchrun(folder, source, line):
    """In a process of its own, since the command forks."""
    (folder / "train.py").write_text(source)
    command = [sys.executable, "-m", "gclsim", "torchrun", *line.split()]
    return subprocess.run(command, cwd=folder, env=scripts.environment(), capture_output=True, text=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--standalone", "leave out --standalone"),
        ("--nproc_per_node=2 --master_port=1234", "leave out --master_port"),
        ("--rdzv-backend c10d", "leave out --rdzv-backend"),
        ("--nnodes 2", "a cluster's --nodes, or the whole job's --ranks"),
        ("--ranks 2 --nproc-per-node 2", "not both"),
        ("--stepz 2", "No such option"),
    ],
)
def test_a_flag_that_does_not_apply_says_what_to_do(gclsim, flags, message):
    status, _, err = gclsim(f"torchrun {flags} train.py")
    assert status and message in err


def test_ranks_for_each_node_are_multiplied_by_the_nodes(tmp_path):
    line = "--system dgx-a100 --nodes 4 --nproc-per-node 8 --dry train.py"
    done = torchrun(tmp_path, "import os; print(os.environ['WORLD_SIZE'])", line)
    assert done.stdout.startswith("32\n"), done.stderr


def test_a_script_that_fails_on_our_options_is_told_where_they_go(tmp_path):
    source = "import argparse; argparse.ArgumentParser().parse_args()"
    done = torchrun(tmp_path, source, "--ranks 1 train.py --system=pod4")
    assert done.stderr.endswith("The script was given --system. Options for gclsim go before train.py.\n")
