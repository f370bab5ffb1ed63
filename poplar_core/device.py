"""What a device is: somewhere that replicas live, and a way for them to exchange data."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from gclsim_core.ranks.context import RankContext
from gclsim_core.timeline.graph import OperationGraph
from poplar_core.target import Target

__all__ = ["Device"]

T = TypeVar("T")


class Device(Protocol):
    """What an engine is loaded on: it runs a function on every replica."""

    @property
    def target(self) -> Target: ...

    def execute(
        self,
        function: Callable[[RankContext, Any], T],
        arguments: Sequence[Any],
        serve: Callable[[Any], Any] | None = None,
    ) -> list[T]:
        """Run `function(context, argument)` at once on the first `len(arguments)` replicas."""

    def keep_workload(self, workload: Callable[[], OperationGraph]) -> None:
        """Called after each run of an engine, with a function that builds that run's workload."""

    def forget(self, key: Any) -> None:
        """Drop `context.state[key]` everywhere. It never blocks or raises, so a finaliser may call it."""
