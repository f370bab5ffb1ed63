"""Timing some methods on one call, to find the quickest."""

from collections.abc import Iterable
from math import inf
from typing import Protocol, TypeVar

from gcl.collectives.declarations import Collective
from gcl.groups.layout import Layout
from gcl.methods import METHODS, Method, methods_for
from gcl.methods.two_level import TwoLevel
from gclsim_core.limits import TooLargeError
from topology import OutOfReachError

__all__ = ["TOO_SLOW", "Search"]

TOO_SLOW = "too slow to plan at this size"

M = TypeVar("M", bound=Method)


class SecondsBy(Protocol):
    """Times a method. It may answer infinity as soon as it knows that the time is above `to_beat`."""

    def __call__(self, method: Method, to_beat: float = inf) -> float: ...


class Search:
    """The methods that could serve one call, and a way to find the quickest of any of them."""

    def __init__(
        self, collective: Collective, layout: Layout, seconds_by: SecondsBy, if_even: "Search | None" = None
    ) -> None:
        self.collective = collective
        self.layout = layout
        self.seconds_by = seconds_by
        self.if_even = if_even
        """For a call with uneven shards, the search for a call of the same size with even ones."""
        self.untried: dict[str, str] = {}
        """The methods that were passed over, by name, and why."""

    def quickest(self, methods: Iterable[M]) -> M:
        """The quickest, or the first of any that tie.

        If size or reach rules them all out, this is the first, which raises its error when it is planned.
        """
        candidates = list(dict.fromkeys(methods))
        best, least = candidates[0], inf
        if len(candidates) == 1:
            return best
        for method in candidates:
            try:
                seconds = self.seconds_by(method, to_beat=least)
            except TooLargeError:
                self.pass_over(method, "too large to plan")
            except OutOfReachError:
                self.pass_over(method, "out of reach")
            else:
                if seconds < least * (1 - 1e-12):  # Rounding must not break a tie.
                    best, least = method, seconds
        return best

    def can_plan(self, method: Method) -> bool:
        try:
            self.seconds_by(method)
        except (TooLargeError, OutOfReachError):
            return False
        return True

    def pass_over(self, method: Method, why: str) -> None:
        """Record that a method was not tried, so that the answer can say so."""
        name = method.inner.name if isinstance(method, TwoLevel) else method.name
        self.untried.setdefault(name, why)

    def on_every_level(self, method: Method) -> Method:
        """Across racks, one method does every phase. Off a POD, a method has phases only if it says so."""
        if self.layout.axes and isinstance(method, TwoLevel):
            return method.spelt_in_full()
        return TwoLevel.of(method, method) if self._runs_rack_by_rack(method) else method

    def _runs_rack_by_rack(self, method: Method | type[Method]) -> bool:
        """A collective that is only declared has no phases, so it runs over the whole group at once."""
        return bool(self.layout.per_rack) and method.per_level and self.collective in TwoLevel.collectives

    def tunings(self, method: type[Method]) -> list[Method]:
        """The tunings among which a method's bare name chooses."""
        layout = self.layout
        if self._runs_rack_by_rack(method):
            layout = layout.by_rack[0]
        return [self.on_every_level(each) for each in method.variants(self.collective, layout)]

    def worth_trying(self, methods: Iterable[M], collective: Collective, layout: Layout) -> list[M]:
        """Those that serve the collective, less any that would take too long to plan."""
        kept = []
        for method in methods:
            if not method.serves(collective):
                continue
            if method.worth_trying(collective, layout):
                kept.append(method)
            else:
                self.pass_over(method, TOO_SLOW)
        return kept

    def is_too_slow(self, method: type[Method]) -> bool:
        """Whether no tuning of a method is worth the time that it would take to plan."""
        return not self.worth_trying(self.tunings(method), self.collective, self.layout)

    def candidates(self) -> list[Method]:
        """Every tuning of every method, for the whole group."""
        classes = [
            METHODS[name]
            for name in methods_for(self.collective)
            if METHODS[name].suits(self.collective, self.layout)
        ]
        tunings = (each for method in classes for each in self.tunings(method))
        return self.worth_trying(tunings, self.collective, self.layout)

    def phase_candidates(self, collective: Collective, layout: Layout) -> list[Method]:
        """Every tuning of every method that can be one phase, on a part of the group."""
        classes = [METHODS[name] for name in methods_for(collective)]
        classes = [method for method in classes if method.per_level and method.suits(collective, layout)]
        tunings = (each for method in classes for each in method.variants(collective, layout))
        return self.worth_trying(tunings, collective, layout)
