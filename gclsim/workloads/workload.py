"""Describing a job by hand."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gcl.calls.options import MethodLike
from gcl.collectives.declarations import Collective
from gcl.collectives.operators import CollectiveOperator
from gcl.communications import CollectiveCall, Message, collective_of, unplaced
from gcl.groups.comm_group import CommGroup
from gcl.prediction import Size, sized_call
from gclsim_core.errors import InputError
from gclsim_core.timeline.graph import After, OperationGraph, Ranks
from gclsim_core.timeline.operations import MAIN_STREAM, RankGroups
from gclsim_core.timeline.prices import BARRIER
from gclsim_core.units import parse_size
from poplar_core.options import Options

__all__ = ["Workload"]

_parsed_size = lru_cache(maxsize=256)(parse_size)  # Reading "4MiB" takes longer than adding an operation.


class Workload(OperationGraph):
    """Operations on the streams of some ranks, for `simulate` to time on any system.

    Each method adds an operation and returns its number, which later ones can name in `after`.

    Parameters
    ----------
    ranks
        How many there are.
    devices_per_rank
        Rank r has so many devices, from r * devices_per_rank on.

    Examples
    --------
    >>> from gclsim import workloads
    >>> w = workloads.Workload(ranks=8)
    >>> backward = w.compute("1 ms")
    >>> gradients = w.collective("all_reduce", "64MiB", after=[backward], stream="gradients")
    >>> w
    <workload of 2 operations on 8 ranks>
    """

    def __init__(self, ranks: int, devices_per_rank: int = 1) -> None:
        super().__init__(ranks, devices_per_rank)
        self._calls: dict[Any, tuple[CollectiveCall, RankGroups]] = {}

    def collective(
        self,
        collective: Collective | str,
        size: Size,
        *,
        ranks: Ranks = None,
        group: CommGroup | str | None = None,
        groups: RankGroups | Iterable[Iterable[int]] | None = None,
        after: After = (),
        stream: str = MAIN_STREAM,
        name: str = "",
        method: MethodLike = None,
        dtype: DTypeLike = "float32",
        op: CollectiveOperator | str | None = None,
        root: int = 0,
        options: Options = None,
        wire: Any = None,
        accumulator: DTypeLike | None = None,
    ) -> int:
        """Add a collective. In each of its groups, it starts when all the members are ready.

        Parameters
        ----------
        collective, size, ranks, group, method, dtype, op, root, options, wire, accumulator
            As for `gcl.predict`. The size is that of the whole array.
        groups
            In place of `ranks` and `group`: a list of ranks for each of several groups of one size.
        after, stream, name
            As for `compute`.

        Raises
        ------
        InputError
            If an argument does not suit the collective.
        """
        if groups is None:
            members = self.rank_set(ranks)
        elif ranks is None and group is None:
            members = self.rank_groups(groups)
        else:
            raise InputError("give groups, or else ranks and group, but not both")
        how: dict[str, Any] = {"method": method, "op": op, "root": root, "options": options}
        how |= {"wire": wire, "accumulator": accumulator}
        key = collective, size, dtype, members, group, *how.values()
        described = None
        with suppress(TypeError):  # A list of sizes or a dictionary of options cannot be in a key.
            described = self._calls.get(key)
        if described is None:
            described = self._described(collective, size, dtype, members, group, **how)
            with suppress(TypeError):
                self._calls[key] = described
        return self.join(*described, after=after, stream=stream, name=name)

    def send(
        self,
        source: int | Sequence[int],
        destination: int | Sequence[int],
        size: int | str,
        *,
        after: After = (),
        stream: str = MAIN_STREAM,
        name: str = "",
    ) -> int:
        """Add a message, or one for each pair from two lists of ranks.

        It starts when its source is ready, and holds the source's stream until the last byte arrives.
        To have the destination wait for it, name it in `after`.
        """
        pairs: Any = [(source, destination)]
        if type(source) is not int or type(destination) is not int:
            try:
                pairs = np.column_stack(np.broadcast_arrays(source, destination)).tolist()
            except ValueError:
                raise InputError("give as many destinations as sources, or a single one") from None
        if type(size) is str:
            nbytes = _parsed_size(size)
        else:
            nbytes = size if type(size) is int and 0 <= size < 2**63 else parse_size(size)
        message = Message(nbytes, self.devices_per_rank)
        return self.transfer(message, pairs, after=after, stream=stream, name=name)

    def barrier(
        self, ranks: Ranks = None, *, after: After = (), stream: str = MAIN_STREAM, name: str = ""
    ) -> int:
        """Add a point at which some ranks wait for each other. It takes no time of its own."""
        return self.join(BARRIER, self.rank_set(ranks), after=after, stream=stream, name=name)

    def _described(
        self, collective: Any, size: Size, dtype: DTypeLike, members: RankGroups, group: Any, **how: Any
    ) -> tuple[CollectiveCall, RankGroups]:
        if len(sizes := {len(one) for one in members.groups}) > 1:
            raise InputError(f"groups of one collective have one size, not {min(sizes)} and {max(sizes)}")
        several = len(members.groups) > 1
        call = sized_call(
            collective,
            size,
            dtype,
            ranks=members.groups[0],
            group=None if several else group,
            **unplaced(self.ranks, self.devices_per_rank),
            **how,
        )
        communication, groups = collective_of(call)
        return communication, members if several else self.rank_groups(groups)
