"""`gclsim sweep`."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import click

import gcl.analysis
from gclsim.cli.bundles import BackendFlags, CollectiveFlags, PlacementFlags, SizeFlags
from gclsim.cli.flags import takes
from gclsim.cli.outputs import SheetFlags
from gclsim.cli.terminal import print_json, print_text, progress, with_progress
from poplar_core.numbers import as_dtype

__all__ = ["sweep"]


@click.command()
@click.option("--check", is_flag=True, help="Also move real data on replicas, and count wrong elements.")
@takes(
    "collective",
    "system",
    "method",
    "as_json",
    sizes=SizeFlags,
    how=CollectiveFlags,
    placing=PlacementFlags,
    hosts=BackendFlags,
    sheets=SheetFlags,
)
def sweep(
    collective: str,
    system_name: str | None,
    method: str | None,
    check: bool,
    as_json: bool,
    sizes: SizeFlags,
    how: CollectiveFlags,
    placing: PlacementFlags,
    hosts: BackendFlags,
    sheets: SheetFlags,
) -> int:
    """Time a range of sizes, in nccl-tests' table.

    The range is -b 8 -e 128M -f 2 unless given.
    """
    system = placing.system_for_replicas(system_name)
    listed = sizes.listed("8", "128M", 2)
    dtype = as_dtype(how.type_name())
    keywords: dict[str, Any] = dict(how.keywords(), **placing.keywords(), method=method, dtype=dtype)
    with progress("sweeping") as say, ExitStack() as stack:
        if check:
            from gclsim.cli.data_run import DataRun  # It brings in the engine, which predictions do without.

            job = DataRun.of(collective, system, method, how, placing)
            job.prepare(job.call.with_size(max(listed), dtype).tensors[0].shape, dtype)
            keywords["check"] = partial(job.run_with_comm, stack.enter_context(job.launch(hosts, say)))
        result = gcl.analysis.sweep(collective, with_progress(listed, say), system, **keywords)
        sheets.write(result)
    if as_json:
        print_json(result.as_dict())
    else:
        print_text(result)
    return int(result.total_wrong > 0)
