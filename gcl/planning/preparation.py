"""The way in for real data: from a call's arguments to the work that gives its results."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from gcl.calls.call import Tensors
from gcl.calls.options import MethodLike
from gcl.collectives.declarations import Collective
from gcl.collectives.operators import CollectiveOperator
from gcl.groups.comm_group import CommGroup
from gcl.groups.placement import SystemLike
from gcl.planning.planner import PLANNER
from gcl.planning.prepared import Prepared
from gcl.planning.spelling import by_spelling, checked_call
from gcl.wires import WireLike
from poplar_core.options import Options

__all__ = ["prepare"]


def prepare(
    collective: Collective | str,
    tensors: Tensors,
    replicas: int | None = None,
    *,
    system: SystemLike = None,
    ipus_per_replica: int = 1,
    ranks: Sequence[int] | None = None,
    group: CommGroup | str | None = None,
    op: CollectiveOperator | str | None = None,
    root: int = 0,
    method: MethodLike = None,
    options: Options = None,
    wire: WireLike = None,
    accumulator: DTypeLike | None = None,
) -> Prepared:
    """Check, plan, prove and time one collective, ready for its data.

    Parameters
    ----------
    collective
        Such as "all_reduce".
    tensors
        The (shape, type) of each of one rank's inputs.
    replicas, system, ipus_per_replica, ranks, group, op, root, method, options, wire, accumulator
        As for `predict`.

    Returns
    -------
    The operation that replicas run together, the shapes of their results, and the timing.

    Raises
    ------
    InputError
        For anything that would stop the collective, before any data exists.

    Examples
    --------
    >>> import gcl
    >>> gcl.prepare("all_gather", [((3,), "float32")], replicas=4).shapes_of(rank=0)
    ((4, 3),)
    """
    return by_spelling(
        _prepare,
        collective,
        tensors,
        system=system,
        replicas=replicas,
        ipus_per_replica=ipus_per_replica,
        ranks=ranks,
        group=group,
        op=op,
        root=root,
        method=method,
        options=options,
        wire=wire,
        accumulator=accumulator,
    )


def _prepare(collective: Collective | str, tensors: Tensors, **keywords: Any) -> Prepared:
    return PLANNER.prepare(checked_call(collective, **keywords).with_tensors(tensors))
