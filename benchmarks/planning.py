"""Planning a training step, as whole processes, beside Calculon for the same models on A100s.

To time Calculon too, set CALCULON to the folder of a clone of it. It needs pandas.
"""

import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import ProcessRun, Row, gclsim_command, peer_path, whole_process
from gclsim.training.models import MODELS

SEQUENCE = 2048
GPUS_PER_NODE = 8
# Calculon's search makes debug records whatever its verbosity, and they would be most of its time.
QUIET_CALCULON = """
import logging, runpy, sys
logging.disable(logging.DEBUG)
sys.path.insert(0, sys.argv.pop(1))
runpy.run_path(sys.path[0] + "/bin/calculon", run_name="__main__")
"""


def run_ours(flags: str) -> tuple[ProcessRun, str]:
    """The run, and a note of what it cost and what it found."""
    run = whole_process(gclsim_command(f"plan {flags} --json"), rounds=3)
    answer = json.loads(run.printed)
    return run, f"ours: {described(run, answer['samples_per_second'], answer.get('layouts_considered'))}"


def described(run: ProcessRun, samples_per_second: float, layouts: int | None = None) -> str:
    note = f"{run.usage}, {samples_per_second:,.1f} samples/s"
    if layouts:
        note += f", {layouts:,} layouts at {run.cpu_seconds / layouts * 1e3:.2f} CPU ms each"
    return note


def on_a100s(model: str, gpus: int, batch: int) -> str:
    nodes = gpus // GPUS_PER_NODE
    return f"--model {model} --system dgx-a100 --nodes {nodes} --batch {batch} --sequence {SEQUENCE}"


def run_calculon(
    clone: Path, model: str, line: str, layout: dict[str, object] | None = None
) -> tuple[ProcessRun, Any]:
    """Run a command that reads model.json, system.json and layout.json, and writes answer.json."""
    sizes = MODELS[model]
    application = {
        "num_blocks": sizes.layers,
        "hidden": sizes.hidden,
        "feedforward": sizes.feed_forward,
        "attn_heads": sizes.heads,
        "attn_size": sizes.head_size,
        "seq_size": SEQUENCE,
    }
    system = json.loads((clone / "systems" / "a100_80g.json").read_text())
    system["mem2"]["GiB"] = 0  # Or it would also search for ways of offloading to the host, which we do not.
    command = [sys.executable, "-c", QUIET_CALCULON, str(clone), *line.split()]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for stem, content in {"model": application, "system": system, "layout": layout}.items():
            (folder / f"{stem}.json").write_text(json.dumps(content))
        run = whole_process(command, folder, rounds=3 if layout else 1)
        return run, json.loads((folder / "answer.json").read_text())


def one_layout(calculon: Path | None) -> Row:
    model = "gpt-1t"
    gpus = batch = 3072
    tensor, pipeline = 8, 64
    work = f"One layout of {model} on {gpus:,} GPUs, whole process"
    flags = f"{on_a100s(model, gpus, batch)} --tensor {tensor} --pipeline {pipeline} --recompute full"
    ours, note = run_ours(flags)
    if not calculon:
        return Row(work, ours.seconds, note=note, limit=2)
    example = json.loads((calculon / "examples" / "3072_t4_p64_d12_mbs4_full.json").read_text())
    layout = example | {
        "num_procs": gpus,
        "batch_size": batch,
        "tensor_par": tensor,
        "pipeline_par": pipeline,
        "data_par": gpus // (tensor * pipeline),
        "microbatch_size": 1,
        "activation_recompute": "full",
        "optimizer_sharding": False,
        "tensor_par_comm_type": "p2p_rs_ag",
        "data_par_overlap": True,
    }
    line = "llm model.json layout.json system.json answer.json"
    theirs, answer = run_calculon(calculon, model, line, layout)
    note += f"; theirs: {described(theirs, answer['sample_rate'])}"
    return Row(work, ours.seconds, "Calculon", theirs.seconds, note=note, limit=2)


def search(model: str, gpus: int, batch: int, calculon: Path | None) -> Row:
    work = f"A search for {model} on {gpus:,} GPUs, whole process"
    ours, note = run_ours(f"{on_a100s(model, gpus, batch)} --search")
    if not calculon:
        return Row(work, ours.seconds, note=note, limit=10)
    # These flags make its search as short as it can be. It uses every core.
    line = f"llm-optimal-execution model.json {gpus} {batch} float16 system.json answer.json"
    theirs, answer = run_calculon(calculon, model, f"{line} --mbs-break --no-tp-overlap --no-dp-overlap")
    (layouts,) = re.findall(r"Total executions: (\d+)", theirs.printed)
    note += f"; theirs: {described(theirs, answer['0']['stats']['sample_rate'], int(layouts))}"
    return Row(work, ours.seconds, "Calculon", theirs.seconds, note=note, limit=10)


def measure() -> Iterator[Row]:
    calculon = peer_path("CALCULON")
    yield one_layout(calculon)
    yield search("gpt-22b", 8, 16, calculon)
    yield search("gpt-175b", 1024, 1536, calculon)
    run, note = run_ours("--model bert-large --system pod64 --batch 1536 --sequence 512 --search")
    yield Row("A search for bert-large on a POD64, whole process", run.seconds, note=note, limit=10)
