"""Running a script on a simulated system, from its arguments to its recording."""

import contextlib
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, TextIO

from gcl.calls.options import method_from
from gcl.groups.placement import Placement, SystemLike
from gcl.wires import wire_from
from gclsim.torch.backend.calls import CallSettings
from gclsim.torch.dry.representatives import records_for_all
from gclsim.torch.launch.host import RankHost
from gclsim.torch.launch.rank_process import JobSpec
from gclsim.torch.launch.ranks import RunningRanks
from gclsim.torch.recording.joining import join_records
from gclsim.torch.recording.script_run import ScriptRun
from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from gclsim_core.timeline.operations import spell_ranks

__all__ = ["run_script"]

_ROOFLINE = (
    "Each PyTorch operator takes as long as its arithmetic at the device's peak for its type, or its bytes "
    "at the memory's rate.",
    "Real kernels are slower than that, and nothing checks that the tensors fit on the device.",
)


def run_script(
    script: str | os.PathLike[str],
    arguments: Sequence[str] = (),
    *,
    system: SystemLike = None,
    ranks: int | None = None,
    method: str | None = None,
    wire: str | None = None,
    steps: int | None = None,
    dry: bool = False,
    all_ranks: bool = False,
    assume: bool | None = None,
    module: bool = False,
    address: str | None = None,
    stdout: TextIO | None = None,
    start_method: str = "forkserver",
) -> ScriptRun:
    """Run a script that was written for torchrun, with a process for each rank, and record what it does.

    As with `multiprocessing`, a program that calls this needs `if __name__ == "__main__":`.

    Parameters
    ----------
    script, arguments
        A Python file, or with `module` a module's name, and its command line.
    system, ranks
        A name, a file or a `System`, and how many of its devices to use. By default all of them.
    method
        The algorithm, such as "tree", for every collective that it can do.
    wire
        The format in which sums of floats cross links, such as "f143".
    steps
        Stop the script after so many optimiser steps.
    dry
        Use no data, and run only the ranks that differ, unless `all_ranks` is set.
    assume
        In a dry run, the outcome of any test that depends on values. By default such a test is an error.
    address
        A Ray cluster whose nodes run the ranks. By default RAY_ADDRESS, or else they run on this machine.
    stdout
        Where the ranks' standard output goes.
    start_method
        Of `multiprocessing`. "fork" starts sooner, but only suits a process that has no threads.

    Returns
    -------
    ScriptRun
        Its `workload` is for `gclsim.workloads.simulate`.

    Raises
    ------
    InputError
        For arguments that cannot be used.
    ScriptError
        If a rank fails or runs out of memory, or if a dry run needs values.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("sum.py").write_text(
    ...     "import torch, torch.distributed as d; d.init_process_group(); d.all_reduce(torch.ones(8))"
    ... )
    >>> run_script("sum.py", system="pod64", dry=True).collectives()
    [CallTotal(collective='all_reduce', group_size=64, nbytes=32, calls=1)]
    """
    placement = Placement.of(system, ranks, 1)
    size = placement.replicas
    if not module and not os.path.exists(script):
        raise InputError(f"there is no script at {os.fspath(script)}")
    if not dry and (all_ranks or assume is not None):
        raise InputError("--all-ranks and --assume belong to a dry run; add --dry")
    if dry and address:
        raise InputError("a dry run needs only this machine, so it takes no address")
    if method is not None:  # A misspelt name is refused now, and not by every rank.
        method_from(method)
    wire_from(wire)
    job = JobSpec(
        script=os.fspath(script),
        arguments=tuple(map(str, arguments)),
        is_module=module,
        size=size,
        settings=CallSettings(placement.system, method, wire),
        dry=dry,
        all_run=all_ranks or not dry,
        assume=assume,
        steps=steps if steps is None else whole_number("the number of steps", steps),
        folder=os.getcwd(),
    )
    with contextlib.ExitStack() as cleanup:
        address = None if dry else address or os.environ.get("RAY_ADDRESS")
        hosts, host_of = _start_hosts(cleanup, size, address, start_method)
        running = RunningRanks(job, hosts, host_of, stdout or sys.stdout)
        running.run(range(size) if job.all_run else [0])
        while (records := records_for_all(running.records, size)) is None:
            running.run(range(size))
    workload = join_records(records, job.settings)
    workload.notes.extend(_ROOFLINE)
    if len(running.records) < size:
        workload.notes.append(
            f"Only {spell_ranks(running.records)} ran. The others are taken to do the same in their groups."
        )
    return ScriptRun(workload, records, tuple(sorted(running.records)))


def _start_hosts(
    cleanup: contextlib.ExitStack, size: int, address: str | None, start_method: str
) -> tuple[list[Any], list[int]]:
    """A `RankHost` for each machine, and for each rank the index of its host."""
    if address:
        from replicas.ray.node_agents import node_agents

        hosts, host_of = cleanup.enter_context(node_agents(partial(RankHost, "forkserver"), size, address))
    else:
        hosts, host_of = [RankHost(start_method)], [0] * size
    for host in hosts:
        cleanup.callback(host.stop)
    return hosts, host_of
