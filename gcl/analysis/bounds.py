"""`lower_bound`: how far a time is from the best that there could be."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from gcl.bounds.bound import Bound
from gcl.calls.options import MethodLike
from gcl.collectives.declarations import Collective
from gcl.collectives.operators import CollectiveOperator
from gcl.groups.comm_group import CommGroup
from gcl.groups.placement import SystemLike
from gcl.planning.planner import PLANNER
from gcl.prediction import Size, sized_call
from gcl.wires import WireLike
from poplar_core.options import Options

__all__ = ["Bound", "lower_bound"]


def lower_bound(
    collective: Collective | str,
    size: Size,
    system: SystemLike = None,
    *,
    method: MethodLike = None,
    dtype: DTypeLike = "float32",
    op: CollectiveOperator | str | None = None,
    group: CommGroup | str | None = None,
    root: int = 0,
    replicas: int | None = None,
    ipus_per_replica: int = 1,
    ranks: Sequence[int] | None = None,
    options: Options = None,
    wire: WireLike = None,
    accumulator: DTypeLike | None = None,
) -> Bound:
    """A time that no schedule can beat in the timing model. It need not be one that any can reach.

    The parameters and the errors are those of `predict`. The bound holds whatever the `method`.

    Returns
    -------
    The least `seconds`, and the floors on latency, bandwidth and reduction that add up to it.

    Examples
    --------
    >>> bound = gcl.lower_bound("all_gather", "64MiB", "pod16")
    >>> bound.seconds < gcl.predict("all_gather", "64MiB", "pod16", method="fastest").seconds
    True
    """
    return PLANNER.bound(sized_call(**locals()))
