"""Plans for the lookups of an embedding layer."""

from collections.abc import Sequence as Many
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from poplar_core import Graph
from poplar_core.options import Options
from poplar_core.overloads import optional_argument
from poplibs_core.popops.indexing import SLICE_OPTIONS
from poplibs_core.poputil.call import MOVABLE, Call

__all__ = ["SlicePlan", "plan"]


@dataclass(frozen=True)
class SlicePlan:
    """What a table was planned for. PopLibs lays tensors out by it; here they are always spread evenly."""

    num_entries: int = 0
    output_size: int = 0
    num_lookups: tuple[int, ...] = ()
    group_size: int = 1


@optional_argument(2, "group_size", lambda rest: len(rest) > 3 and isinstance(rest[2], Integral))
def plan(
    graph: Graph,
    data_type: Any,
    num_entries: int,
    output_size: int,
    num_lookups: Many[int],
    options: Options = None,
    *,
    group_size: int = 1,
) -> SlicePlan:
    """A plan to give to the slicing calls.

    Parameters
    ----------
    num_entries, output_size
        The table's rows, and their width.
    num_lookups
        How many rows each lookup will read.
    group_size
        The number of tables, for the grouped calls. It may also come straight after `data_type`.
    """
    call = Call(graph, "popops.embedding.plan", needs_codelets=False)
    call.element_type("data_type", data_type, MOVABLE)
    call.options(SLICE_OPTIONS, options)
    rows, width, groups = call.whole_numbers("each size", [num_entries, output_size, group_size])
    return SlicePlan(rows, width, call.whole_numbers("num_lookups", num_lookups), groups)
