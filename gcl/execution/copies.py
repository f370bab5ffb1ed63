"""Collectives that only copy. Their declaration says where each shard ends, so it is put straight there."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gcl.collectives.declarations import Collective, Holding
from gcl.execution.draws import draw_number
from gcl.groups.comm_group import Groups
from gcl.wires import Codec
from gclsim_core.ranks.protocol import Buffers

if TYPE_CHECKING:  # Each actor imports this module as it starts, and a call brings in all of planning.
    from gcl.calls.call import Counts

__all__ = ["Copying", "CopyingOnAWire", "GroupedMove", "LocalCopy"]

SHORT_ROW_BYTES = 2048
"""Below this, one copy of all the inputs costs less than a numpy call for each row."""


@dataclass(frozen=True, eq=False)
class GroupedMove(ABC):
    """A move in which a replica's output depends on its own group alone."""

    groups: Groups

    @cached_property
    def rows(self) -> list[list[int]]:
        """For each group, its replicas in rank order."""
        return self.groups.members.tolist()

    def sources(self, replica: int) -> Sequence[int]:
        """The replicas whose inputs this one's output depends on."""
        return self.rows[self.groups.locate(replica)[0]]

    @abstractmethod
    def perform(self, inputs: Buffers, outputs: Buffers, share: int = 0, shares: int = 1) -> None:
        """Fill the outputs from the inputs, or do one of several shares of that work. See `Move`."""

    def stochastic(self, seed: int) -> Self:
        """The same move on a device that is told to round stochastically."""
        return self

    def _targets(self, outputs: Buffers, share: int, shares: int) -> Iterator[tuple[int, int, np.ndarray]]:
        """The (group, rank, output) of each output that falls to this share, group by group."""
        wanted = {
            replica: output for replica, output in enumerate(outputs) if output is not None and len(output)
        }
        mine = list(wanted)[len(wanted) * share // shares : len(wanted) * (share + 1) // shares]
        for (group, rank), replica in sorted((self.groups.locate(replica), replica) for replica in mine):
            yield group, rank, wanted[replica]


@dataclass(frozen=True, eq=False)
class Copying(GroupedMove):
    """A rank's output is some pieces of its group's inputs, end to end."""

    collective: Collective
    root: int = 0
    counts: "Counts | None" = None
    """The elements of each shard, where they are uneven."""

    @property
    def takes_shards(self) -> bool:
        """Whether a rank gets only its own shard of each input that it reads, rather than all of it."""
        return self.collective.transposes or self.collective.scatters

    def sources(self, replica: int) -> Sequence[int]:
        group, rank = self.groups.locate(replica)
        if not self.collective.gets(rank, self.root):
            return ()
        return self._givers[group]

    def piece(self, giver: int, rank: int, length: int) -> slice:
        """The part of a giver's input, which has `length` elements, that goes to a rank of its group."""
        if not self.takes_shards:
            return slice(0, length)
        if self.counts is None:
            shard = length // self.groups.size
            return slice(rank * shard, (rank + 1) * shard)
        edges = self._edges[giver if self.collective.transposes else 0]
        return slice(edges[rank], edges[rank + 1])

    def output_length(self, rank: int) -> int:
        """Where shards are uneven, the elements that a rank of the group gets."""
        if self.takes_shards:
            return sum(edges[rank + 1] - edges[rank] for edges in self._edges)
        return self._edges[0][-1]

    def perform(self, inputs: Buffers, outputs: Buffers, share: int = 0, shares: int = 1) -> None:
        arrays: Sequence[Any] = inputs
        ranks = self.groups.size
        current = None  # The group of the last output.
        first_output = None  # That group's first output, if its others are the same.
        stack = None  # That group's inputs as one array, if their rows are short.
        for group, rank, output in self._targets(outputs, share, shares):
            if group != current:
                current, first_output, stack = group, None, None
                given = [arrays[replica] for replica in self._givers[group]]
            if first_output is not None:
                output[:] = first_output
            elif not self.takes_shards:
                first_output = np.concatenate(given, out=output)
            elif self.counts is None and len(given) > 1 and output.nbytes < SHORT_ROW_BYTES * ranks:
                if stack is None:
                    stack = np.array(given).reshape(ranks, ranks, -1)
                output.reshape(ranks, -1)[:] = stack[:, rank]
            else:
                pieces = [array[self.piece(giver, rank, len(array))] for giver, array in enumerate(given)]
                np.concatenate(pieces, out=output)

    @cached_property
    def _giving_ranks(self) -> list[int]:
        return [rank for rank in range(self.groups.size) if self.collective.gives(rank, self.root)]

    @cached_property
    def _givers(self) -> list[list[int]]:
        """For each group, the replicas whose inputs are read."""
        return self.groups.members[:, self._giving_ranks].tolist()

    @cached_property
    def _edges(self) -> list[list[int]]:
        """Where each uneven shard starts, and the last ends. An all-to-all has a row for each giver."""
        return np.pad(np.cumsum(np.array(self.counts, ndmin=2), axis=1), [(0, 0), (1, 0)]).tolist()


@dataclass(frozen=True, eq=False, kw_only=True)
class CopyingOnAWire(Copying):
    """Each piece is encoded once, by its giver, in blocks from its own start, so all methods agree.

    A giver whose piece others get keeps what they decode. A piece that only its giver gets stays exact.
    """

    wire: Codec
    nanoo: bool = True
    first: int = 0
    """The elements of the call's earlier tensors, after which this one's stochastic roundings draw."""

    def stochastic(self, seed: int) -> Self:
        return replace(self, wire=self.wire.stochastic(seed))

    def perform(self, inputs: Buffers, outputs: Buffers, share: int = 0, shares: int = 1) -> None:
        arrays: Sequence[Any] = inputs
        all_alike = not self.takes_shards and self.collective.after is Holding.WHOLE
        current, first_output = None, None
        for group, rank, output in self._targets(outputs, share, shares):
            if all_alike and group == current:
                output[:] = first_output
                continue
            current, first_output = group, output
            given = [arrays[replica] for replica in self._givers[group]]
            spans = [self.piece(index, rank, len(array)) for index, array in enumerate(given)]
            pieces = [array[span] for array, span in zip(given, spans, strict=True)]
            draws = draw_number(self._giving_ranks, 1, [self.first + span.start for span in spans])
            if self.counts is None and output.nbytes < SHORT_ROW_BYTES * len(pieces):
                decoded = list(self._rounded(np.array(pieces), draws))
            else:
                decoded = list(map(self._rounded, pieces, draws))
            if not all_alike and rank in self._giving_ranks:
                own = self._giving_ranks.index(rank)
                decoded[own] = pieces[own]
            np.concatenate(decoded, out=output)

    def _rounded(self, values: np.ndarray, draw: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.wire.round_trip(values, draw=draw, nanoo=self.nanoo) if values.size else values


@dataclass(frozen=True, eq=False)
class LocalCopy(GroupedMove):
    """The LOCAL operator: each rank keeps its own input, or its own shard of it."""

    scatter: bool

    def sources(self, replica: int) -> Sequence[int]:
        return [replica]

    def perform(self, inputs: Buffers, outputs: Buffers, share: int = 0, shares: int = 1) -> None:
        arrays: Sequence[Any] = inputs
        for group, rank, output in self._targets(outputs, share, shares):
            start = rank * len(output) if self.scatter else 0
            kept = arrays[self.rows[group][rank]][start : start + len(output)]
            output[: len(kept)] = kept
            output[len(kept) :] = 0
