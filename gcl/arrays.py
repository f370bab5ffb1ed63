"""Collectives on numpy arrays in this process: one array per replica, or one list of arrays per replica.

Each function here hands its arguments, just as they are, to `run`, which describes them all.
"""

from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from gcl.calls.options import MethodLike
from gcl.collectives import declarations
from gcl.collectives.declarations import Collective
from gcl.collectives.operators import CollectiveOperator
from gcl.groups.comm_group import CommGroup
from gcl.groups.placement import SystemLike
from gcl.performing import Arrays, perform, replica_inputs
from gcl.planning.announcing import announce
from gcl.planning.preparation import prepare
from gcl.timing.timing import Timing
from gcl.wires import WireLike
from poplar_core.options import Options

__all__ = [
    "Result",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "run",
    "scatter",
]


@dataclass(frozen=True, eq=False)
class Result:
    """What a collective gave, and how long it took."""

    outputs: Any
    """`outputs[r]` is replica r's array, or its list of arrays, or None if it gets nothing."""
    timing: Timing

    def _repr_html_(self) -> str:
        return self.timing._repr_html_()


def run(
    collective: Collective | str,
    arrays: Arrays,
    *,
    op: CollectiveOperator | str | None = None,
    root: int = 0,
    out: Any = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    group: CommGroup | str | None = None,
    method: MethodLike = None,
    options: Options = None,
    wire: WireLike = None,
    accumulator: DTypeLike | None = None,
) -> Result:
    """Run any collective on real data, with the bits that the simulated machine would give.

    Parameters
    ----------
    collective
        Such as "all_reduce".
    arrays
        An array for each replica, all of one shape and type, or one array with a row for each. Give each
        replica a list of arrays, and they travel together. Inputs are never changed.
    op
        For a reduction: "add" (the default), "mean", "mul", "min", "max", "square_add", "logical_and",
        "logical_or" or "local". NCCL's "sum", "avg" and "prod" work too.
    root
        For a collective that has one: a rank within each group.
    out
        A destination for each replica, none sharing memory with another. `out=arrays` works in place.
    system
        A name, a file or a `System`. The smallest POD that fits, unless given.
    ipus_per_replica
        Replica r has so many IPUs, from r times that on.
    group
        How the replicas are cut into groups that run side by side, such as "consecutive:4".
    method
        "auto", "fastest", a method or its spelling, a schedule, or a schedule's file.
    options
        GCL's options, by name.
    wire
        The format in which floats cross links: a name such as "half" or "f143", or a `Wire`.
    accumulator
        The type in which a reduction keeps its partial results.

    Returns
    -------
    The `outputs` by replica, and the `timing`.

    Raises
    ------
    InputError
        If the arrays differ, or an argument does not suit them or the system.

    Examples
    --------
    >>> gcl.run("all_gather", np.arange(3)).outputs[0]
    array([0, 1, 2])
    """
    inputs = replica_inputs(arrays)
    prepared = prepare(
        collective,
        tuple((each.shape, each.dtype) for each in inputs.tensors[0]),
        len(inputs.tensors),
        system=system,
        ipus_per_replica=ipus_per_replica,
        group=group,
        op=op,
        root=root,
        method=method,
        options=options,
        wire=wire,
        accumulator=accumulator,
    )
    announce(prepared.timing)
    return Result(perform(prepared, inputs, out), prepared.timing)


def all_reduce(
    arrays: Arrays,
    op: CollectiveOperator | str = "add",
    *,
    out: Any = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    group: CommGroup | str | None = None,
    method: MethodLike = None,
    options: Options = None,
    wire: WireLike = None,
    accumulator: DTypeLike | None = None,
) -> Result:
    """Every member of a group gets the reduction of its members' arrays.

    The parameters, the result and the errors are those of `run`.

    Examples
    --------
    >>> gcl.all_reduce(np.array([[1, 2], [10, 20]])).outputs.tolist()
    [[11, 22], [11, 22]]
    """
    return run(declarations.ALL_REDUCE, **locals())


def reduce_scatter(
    arrays: Arrays,
    op: CollectiveOperator | str = "add",
    *,
    out: Any = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    group: CommGroup | str | None = None,
    method: MethodLike = None,
    options: Options = None,
    wire: WireLike = None,
    accumulator: DTypeLike | None = None,
) -> Result:
    """Rank r gets shard r of the reduction. Shards are cut along the first axis, padded with zeros.

    The parameters, the result and the errors are those of `run`.

    Examples
    --------
    >>> gcl.reduce_scatter(np.array([[1, 2, 3], [10, 20, 30]])).outputs.tolist()
    [[11, 22], [33, 0]]
    """
    return run(declarations.REDUCE_SCATTER, **locals())


def reduce(
    arrays: Arrays,
    op: CollectiveOperator | str = "add",
    root: int = 0,
    *,
    out: Any = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    group: CommGroup | str | None = None,
    method: MethodLike = None,
    options: Options = None,
    wire: WireLike = None,
    accumulator: DTypeLike | None = None,
) -> Result:
    """Each group's rank `root` gets the reduction of its members' arrays, and the others get None.

    The parameters, the result and the errors are those of `run`.

    Examples
    --------
    >>> gcl.reduce(np.array([[1, 2], [10, 20]]), root=1).outputs
    [None, array([11, 22])]
    """
    return run(declarations.REDUCE, **locals())


def all_gather(
    arrays: Arrays,
    *,
    out: Any = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    group: CommGroup | str | None = None,
    method: MethodLike = None,
    options: Options = None,
    wire: WireLike = None,
) -> Result:
    """Every member gets its group's arrays, stacked in rank order.

    The parameters, the result and the errors are those of `run`.

    Examples
    --------
    >>> gcl.all_gather(np.array([[1, 2], [3, 4]])).outputs[0].tolist()
    [[1, 2], [3, 4]]
    """
    return run(declarations.ALL_GATHER, **locals())


def gather(
    arrays: Arrays,
    root: int = 0,
    *,
    out: Any = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    group: CommGroup | str | None = None,
    method: MethodLike = None,
    options: Options = None,
    wire: WireLike = None,
) -> Result:
    """Each group's rank `root` gets its group's arrays, stacked in rank order, and the others get None.

    The parameters, the result and the errors are those of `run`.

    Examples
    --------
    >>> gcl.gather(np.array([1, 2, 3])).outputs
    [array([1, 2, 3]), None, None]
    """
    return run(declarations.GATHER, **locals())


def all_to_all(
    arrays: Arrays,
    *,
    out: Any = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    group: CommGroup | str | None = None,
    method: MethodLike = None,
    options: Options = None,
    wire: WireLike = None,
) -> Result:
    """Each array has a row for each rank. Row j of rank i's result is row i of rank j's array.

    The parameters, the result and the errors are those of `run`.

    Examples
    --------
    >>> gcl.all_to_all(np.array([[1, 2], [3, 4]])).outputs.tolist()
    [[1, 3], [2, 4]]
    """
    return run(declarations.ALL_TO_ALL, **locals())


def broadcast(
    arrays: Arrays,
    root: int = 0,
    *,
    out: Any = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    group: CommGroup | str | None = None,
    method: MethodLike = None,
    options: Options = None,
    wire: WireLike = None,
) -> Result:
    """Every member gets the array of its group's rank `root`.

    The parameters, the result and the errors are those of `run`.

    Examples
    --------
    >>> gcl.broadcast(np.array([[1, 2], [3, 4]]), root=1).outputs.tolist()
    [[3, 4], [3, 4]]
    """
    return run(declarations.BROADCAST, **locals())


def scatter(
    arrays: Arrays,
    root: int = 0,
    *,
    out: Any = None,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    group: CommGroup | str | None = None,
    method: MethodLike = None,
    options: Options = None,
    wire: WireLike = None,
) -> Result:
    """Each array has a row for each rank. Rank r gets row r of the array of its group's rank `root`.

    The parameters, the result and the errors are those of `run`.

    Examples
    --------
    >>> gcl.scatter(np.array([[1, 2], [0, 0]])).outputs.tolist()
    [1, 2]
    """
    return run(declarations.SCATTER, **locals())
