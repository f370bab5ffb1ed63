"""An all-reduce whose ranks sum in different orders, so that each gets floats of its own."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gcl.execution.copies import GroupedMove
from gcl.execution.reduction import Reduction
from gclsim_core.ranks.protocol import Buffers

__all__ = ["ReductionByRank"]


@dataclass(frozen=True, eq=False)
class ReductionByRank(GroupedMove):
    """Does the whole reduction once for each rank, in that rank's own order."""

    reductions: tuple[Reduction, ...]
    """For each rank, the reduction that gives its result."""

    @classmethod
    def of(cls, reduction: Reduction) -> Self:
        """Split a reduction whose orders have `by_rank`."""

        def for_rank(rank: int) -> Reduction:
            orders = tuple(order.by_rank[rank] if order.by_rank else order for order in reduction.orders)
            return replace(reduction, orders=orders)

        return cls(reduction.groups, tuple(map(for_rank, range(reduction.groups.size))))

    def stochastic(self, seed: int) -> Self:
        return replace(self, reductions=tuple(each.stochastic(seed) for each in self.reductions))

    def perform(self, inputs: Buffers, outputs: Buffers, share: int = 0, shares: int = 1) -> None:
        """An output may be an input too, so one share makes all the results before it writes any."""
        if share:
            return
        results = {
            replica: np.empty_like(output) for replica, output in enumerate(outputs) if output is not None
        }
        for rank, reduction in enumerate(self.reductions):
            its_own = {row[rank] for row in self.rows}
            reduction.perform(
                inputs, [results.get(each) if each in its_own else None for each in range(len(outputs))]
            )
        for replica, output in enumerate(outputs):
            if output is not None:
                output[...] = results[replica]
