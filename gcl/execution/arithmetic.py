"""What one operator does to values: on the way in, at each sum, on each link and on the way out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from gcl.collectives.operators import CollectiveOperator
from gcl.execution.draws import NO_DRAWS, Draws
from gcl.schedules.sums import SumTree
from gcl.wires import Codec
from poplar_core import numbers

__all__ = ["Arithmetic"]

Combine = Callable[..., np.ndarray]
"""Called like a numpy ufunc, with two arrays and `out=`."""

_COMBINES: dict[CollectiveOperator, tuple[np.ufunc, str]] = {
    CollectiveOperator.ADD: (np.add, "add"),
    CollectiveOperator.MEAN: (np.add, "add"),
    CollectiveOperator.SQUARE_ADD: (np.add, "add"),
    CollectiveOperator.MUL: (np.multiply, "mul"),
    CollectiveOperator.MIN: (np.minimum, "min"),
    CollectiveOperator.MAX: (np.maximum, "max"),
    CollectiveOperator.LOGICAL_AND: (np.logical_and, ""),
    CollectiveOperator.LOGICAL_OR: (np.logical_or, ""),
}
"""How each operator combines two values: numpy's function, and the name that `numbers.combine` has for it."""
_WIDER = {"float16": np.float32, "bfloat16": np.float64, "float32": np.float64, "float64": np.longdouble}
"""The next type with a wider range. bfloat16 already has float32's."""
ENTERED_AT_ONCE = 2**18
"""Bytes. Any more are converted an operand at a time, so that each is still in the cache for its sum."""


class _LazyOperands(dict[int, np.ndarray]):
    """Values by place. An operand is made when it is read and is not kept, so that few exist at once."""

    def __init__(self, make: Callable[[int], np.ndarray]) -> None:
        self._make = make

    def __missing__(self, place: int) -> np.ndarray:
        return self._make(place)


@dataclass(frozen=True)
class Arithmetic:
    """How a reduction computes: an input `enter`s as an operand, `fold` sums, and `finish` gives the result.

    A *narrow* type is a float of 8 or 16 bits, which is rounded by the IPU's rules and not by numpy's.
    """

    op: CollectiveOperator
    dtype: np.dtype
    ranks: int
    wire: Codec | None = None
    """A value is encoded when it first crosses a link. Its sender keeps what the receivers decode."""
    accumulator: np.dtype | None = None
    nanoo: bool = True
    """The IPU's setting for NaN on overflow. Without it, a narrow type overflows to its largest value."""
    seed: int | None = None
    """With one, arithmetic in a narrow type rounds stochastically."""

    def stochastic(self, seed: int) -> Self:
        """This arithmetic on a device that is told to round stochastically."""
        rounds = numbers.is_narrow(self.dtype)
        return replace(self, wire=self.wire and self.wire.stochastic(seed), seed=seed if rounds else None)

    def for_tensors(self, tensors: Iterable[np.ndarray]) -> Self:
        """This arithmetic, with a wire's one scale for the whole tensor taken from a group's inputs."""
        squared = self.op is CollectiveOperator.SQUARE_ADD
        return replace(self, wire=self.wire and self.wire.for_tensors(tensors, squared))

    @cached_property
    def needs_draws(self) -> bool:
        return self.seed is not None or (self.wire is not None and self.wire.seed is not None)

    @property
    def exact(self) -> bool:
        """Whether every order of the sums gives the same bits."""
        return self.dtype.kind in "biu"

    @cached_property
    def picks_wide_floats(self) -> bool:
        """Whether a result is one of the inputs, so that order decides only among zeros or NaNs."""
        picks = self.op in (CollectiveOperator.MIN, CollectiveOperator.MAX)
        return picks and self.plain and self.dtype.char in "fd"

    @cached_property
    def working(self) -> np.dtype:
        """The type of partial results. MEAN takes the next wider, so that its sum cannot overflow."""
        if self.accumulator is not None and self.accumulator != self.dtype:
            return self.accumulator
        return np.dtype(_WIDER[self.dtype.name]) if self.op is CollectiveOperator.MEAN else self.dtype

    @cached_property
    def plain(self) -> bool:
        """Whether inputs are operands, and the last sum is the result, just as they are."""
        converts = self.working != self.dtype or self.op is CollectiveOperator.SQUARE_ADD
        return not converts and self.wire is None and self.seed is None

    @cached_property
    def adds_wide_floats(self) -> bool:
        """Whether a sum is one addition of the host's processor, on inputs as they are."""
        adds = self.op in (CollectiveOperator.ADD, CollectiveOperator.MEAN) and self.wire is None
        return adds and self.dtype.char in "fd" and self.working.char in "fd"

    def reduce(
        self, tree: SumTree, inputs: list[np.ndarray] | np.ndarray, out: np.ndarray, draws: Draws = NO_DRAWS
    ) -> None:
        """Enter, fold and finish. The inputs may be rows of one array. `out` must not overlap them."""
        if self.plain and tree.sums:
            self.fold(tree, list(inputs), out=out)
            return
        operands: list[np.ndarray] | _LazyOperands
        alike = self.wire is None and self.seed is None  # Every operand enters in the same way.
        if alike and isinstance(inputs, np.ndarray) and inputs.nbytes <= ENTERED_AT_ONCE:
            operands = list(self.enter(inputs, sent=False))
        else:
            sent = tree.sent_operands
            operands = _LazyOperands(
                lambda place: self.enter(inputs[place], place in sent, draws.operands[place])
            )
        self.finish(self.fold(tree, operands, draws=draws), out, draws.result)

    def enter(self, values: np.ndarray, sent: bool, draw: Any = 0) -> np.ndarray:
        """Make an input into an operand. `sent` says whether it crosses a link before it is summed."""
        values = numbers.convert(values, self.working)
        if self.op is CollectiveOperator.SQUARE_ADD:
            if self._sums_draw:
                values = self._round(np.square(numbers.widen(values)), self.working, draw)
            else:
                values = self._multiply(values, values, out=np.empty_like(values))
        return self._over_the_wire(values, draw) if sent else values

    def fold(
        self,
        tree: SumTree,
        values: list[np.ndarray] | dict[int, np.ndarray],
        out: np.ndarray | None = None,
        draws: Draws = NO_DRAWS,
    ) -> np.ndarray:
        """Do the tree's sums and return their total. The operands stay as they are."""
        combine = self._combine
        rounds_further = self._sums_draw or self.wire is not None
        for a, b in tree.sums:
            left = target = values[a]
            if b == a + 1:  # The first sum of a subtree has an operand on its left, not a sum of ours.
                values[a] = target = np.empty_like(left) if a or out is None else out
            if rounds_further:
                values[a] = self.add(left, values[b], target, b in tree.sent_sums, draws.sums[b])
            else:
                combine(left, values[b], out=target)
        return values[0]

    def add(self, left: np.ndarray, right: np.ndarray, out: np.ndarray, sent: bool, draw: Any) -> np.ndarray:
        """One sum, made in `out`, which may be either side. If it is `sent`, return what a link delivers."""
        if self._sums_draw:
            exact = _COMBINES[self.op][0](numbers.widen(left), numbers.widen(right))
            out[...] = self._round(exact, self.working, draw)
        else:
            self._combine(left, right, out=out)
        return self._over_the_wire(out, draw) if sent else out

    def finish(self, total: np.ndarray, out: np.ndarray, draw: Any = 0) -> None:
        """Write the last sum to `out` as the result, in the tensor's own type."""
        if self.op is CollectiveOperator.MEAN:
            total = numbers.widen(total) / self.ranks
        out[...] = self._round(total, self.dtype, draw)

    @cached_property
    def _sums_draw(self) -> bool:
        """Whether each sum is rounded stochastically."""
        return self.seed is not None and numbers.is_narrow(self.working)

    @cached_property
    def _combine(self) -> Combine:
        return self._combiner(self.op)

    @cached_property
    def _multiply(self) -> Combine:
        return self._combiner(CollectiveOperator.MUL)

    def _combiner(self, op: CollectiveOperator) -> Combine:
        ufunc, name = _COMBINES[op]
        return partial(numbers.combine, name, nanoo=self.nanoo) if numbers.is_narrow(self.working) else ufunc

    def _over_the_wire(self, values: np.ndarray, draw: Any) -> np.ndarray:
        return values if self.wire is None else self.wire.round_trip(values, draw=draw, nanoo=self.nanoo)

    def _round(self, values: np.ndarray, dtype: np.dtype, draw: Any) -> np.ndarray:
        # The wire may round the same value next, with the same seed and draw, so this takes another stream.
        seed = None if self.seed is None else (self.seed, 1)
        return numbers.convert(values, dtype, nanoo=self.nanoo, seed=seed, offset=draw)
