"""`gclsim simulate`."""

import click

from gclsim import workloads
from gclsim.cli.bundles import SystemFlags
from gclsim.cli.flags import takes
from gclsim.cli.paths import Source, declare_inputs
from gclsim.cli.terminal import progress
from gclsim.cli.workload_outputs import WorkloadOutputs
from gclsim.workloads.astra.pricing import shape_of
from gclsim.workloads.astra.settings import AstraSystem
from gclsim.workloads.chakra.files import TraceSet
from gclsim.workloads.chakra.reader import stated_size
from gclsim_core.errors import InputError
from gclsim_core.files import user_path
from gclsim_core.names import letters
from gclsim_core.units import ceil_div
from topology.files.reader import is_astra_network

__all__ = ["simulate"]


@click.command()
@click.argument("named", metavar="PREFIX", nargs=-1, required=True)
@click.option(
    "--groups", type=Source(), help="JSON with each process group's ranks. [default: one beside the traces]"
)
@click.option("--astra-system", type=Source(), help="ASTRA-sim's system JSON, for its algorithms and delays.")
@click.option(
    "--ranks",
    "--replicas",
    type=click.IntRange(1),
    metavar="N",
    help="[default: one for each file, or for a single file, one for each device]",
)
@takes("system", "method", "compute_scale", what_ifs=SystemFlags, outputs=WorkloadOutputs)
def simulate(
    named: tuple[str, ...],
    groups: str | None,
    astra_system: str | None,
    ranks: int | None,
    system_name: str | None,
    method: str | None,
    compute_scale: float,
    what_ifs: SystemFlags,
    outputs: WorkloadOutputs,
) -> None:
    """Time the Chakra traces PREFIX.RANK.et on a system.

    The files themselves, or their folder, will do for PREFIX. --system also takes ASTRA-sim's network YAML.
    Without it, the system is the smallest POD that fits.
    """
    traces, *others = named
    found = TraceSet(traces)
    if strangers := sorted(set(map(user_path, others)) - set(found.files.values())):
        raise InputError(f"{strangers[0]} is not one of the traces {found.prefix}.RANK.et; name one set")
    if (system_name or "").lower().endswith(".json") or is_astra_network(astra_system or ""):
        raise InputError("--system takes ASTRA-sim's network YAML, and --astra-system its system JSON")
    declare_inputs(*found.files.values(), found.group_file() or "", given_as="PREFIX")
    astra = None if astra_system is None else AstraSystem.read(astra_system)
    if astra and astra.roofline and {"halfflops", "memoryrate"} & set(map(letters, what_ifs.parameters)):
        raise InputError(
            f"{astra.name} sets the roofline, so change its peak-perf or local-mem-bw, not --set"
        )
    traced, width = stated_size(found)
    system = what_ifs.system(system_name, devices=(ranks or traced or 0) * width)
    if traced and traced * width > system.num_ipus:
        per_node = getattr(system.wiring, "devices_per_node", None)
        advice = f"give --nodes {ceil_div(traced * width, per_node)}" if per_node else "use a larger system"
        raise InputError(
            f"{found.prefix} is for {traced * width:,} devices, but {system.name} has {system.num_ipus:,}; "
            f"{advice}"
        )
    # ASTRA-sim's network is of the job's own size, so with fewer files than devices some are missing.
    if ranks is None and (traced is None or is_astra_network(system_name or "")):
        ranks = system.num_ipus // width
    with progress("reading the traces") as say:
        workload = workloads.read_chakra(
            traces,
            groups=groups,
            ranks=ranks,
            shape=shape_of(system),
            roofline=astra.roofline if astra else None,
            progress=say,
        )
        outputs.check(workload)
        say(f"timing {len(workload):,} operations")
        simulation = workloads.simulate(
            workload, system, method=method, compute_scale=compute_scale, astra_system=astra
        )
        files = outputs.write(simulation, say)
    outputs.show(simulation, files)
