"""`gclsim run`."""

from dataclasses import replace
from pathlib import Path

import click

from gcl.analysis import explain
from gcl.analysis.checking import Verdict, check_results
from gcl.analysis.samples import sample_inputs
from gclsim.cli.bundles import BackendFlags, CollectiveFlags, PlacementFlags
from gclsim.cli.data_run import DataRun
from gclsim.cli.flags import DEFAULT_SIZE, takes
from gclsim.cli.npy import check_rows, read_rows, write_rows
from gclsim.cli.outputs import PictureFlags, listing
from gclsim.cli.paths import Destination
from gclsim.cli.terminal import print_json, print_text, progress
from gclsim_core.errors import InputError
from gclsim_core.tables import Table
from gclsim_core.units import counted
from poplar_core.numbers import as_dtype

__all__ = ["run"]


@click.command()
@click.option("--output", type=Destination(), metavar="FILE.npy", help="Save every replica's result.")
@takes(
    "collective",
    "system",
    "size",
    "source",
    "method",
    "as_json",
    how=CollectiveFlags,
    placing=PlacementFlags,
    hosts=BackendFlags,
    pictures=PictureFlags,
)
def run(
    collective: str,
    system_name: str | None,
    size: str | None,
    source: str | None,
    output: Path | None,
    method: str | None,
    as_json: bool,
    how: CollectiveFlags,
    placing: PlacementFlags,
    hosts: BackendFlags,
    pictures: PictureFlags,
) -> int:
    """Run a collective on replicas with real data, and check the result.

    The data is --input, or else 4MiB (or --size) of random values. The exit status is 1 if any is wrong.
    """
    if source is not None and size is not None:
        raise InputError("give --input or --size, but not both: the input has a size of its own")
    inputs = None if source is None else read_rows(source, how.dtype)
    rows = None if inputs is None else len(inputs)
    if system_name is None and placing.replicas is None:
        placing = replace(placing, replicas=rows)
    job = DataRun.of(collective, placing.system_for_replicas(system_name), method, how, placing)
    call = job.call
    pictures.check(call.placement.system)
    if source is None or inputs is None:
        dtype = as_dtype(how.type_name())
        shape = call.with_size(DEFAULT_SIZE if size is None else size, dtype).tensors[0].shape
    else:
        check_rows(source, inputs, call.placement.replicas, call.placement.system)
        if call.collective.reduces and call.collective.scatters:
            inputs = inputs.reshape(len(inputs), inputs[0].size)
        dtype, shape = inputs.dtype, inputs.shape[1:]

    with progress("verifying the schedule") as say:
        timing = job.prepare(shape, dtype)
        if inputs is None:
            inputs = sample_inputs(timing.call)
        with job.launch(hosts, say) as cluster:
            say(f"running {call.collective.label}")
            outputs, through = job.run(cluster, inputs)
            actors = cluster.actors
        say("checking the result")
        verdict = check_results(timing.call, inputs, outputs)
        where = counted(actors, "Ray actor") if hosts.backend == "ray" else "this process"
        check = _check_table(verdict, f"{through}, on {where}")
        files = [write_rows(output, outputs)] if output else []
        explanation = explain(timing)
        files += pictures.write(explanation, say, check)
    if as_json:
        found = {
            "wrong": verdict.wrong,
            "overflows": verdict.overflows,
            "flushes": verdict.flushes,
            "doubt": verdict.doubt,
            "actors": actors,
            "backend": hosts.backend,
            "through": through,
            "files": files,
        }
        print_json(explanation.as_dict() | found)
    else:
        print_text(explanation.summary(), check, listing(files))
    return int(verdict.wrong > 0)


def _check_table(verdict: Verdict, ran_as: str) -> Table:
    facts = [("ran as", ran_as), ("wrong", f"{verdict.wrong:,} of {verdict.elements:,} elements")]
    if verdict.differing:
        facts.append(("differing", f"{verdict.differing:,} do not have the replay's bits"))
    if verdict.overflows:
        facts.append(
            ("overflows", f"{verdict.overflows:,} went past their format's range; see `gclsim accuracy`")
        )
    if verdict.flushes:
        facts.append(("flushes", f"{verdict.flushes:,} are zero although the exact result is not"))
    if verdict.doubt:
        facts.append(("cannot tell", verdict.doubt))
    return Table((), facts, "Checked against a replay on the host")
