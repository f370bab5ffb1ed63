"""What one rank did in simulated time, kept so that a whole run can be timed afterwards."""

from __future__ import annotations

import pickle
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gclsim_core.ranks.clock import Clock
from gclsim_core.ranks.requests import Request
from gclsim_core.timeline.graph import OperationGraph
from gclsim_core.timeline.matching import match
from gclsim_core.timeline.operations import COLLECTIVE, TRANSFER
from gclsim_core.timeline.prices import Communication
from gclsim_core.timeline.programs import ProgramLoop, ProgramStep, RankProgram, Recorder
from gclsim_core.timeline.simulator import simulate
from topology import System

__all__ = ["RankRecord", "RecordKeeper", "clocks_after", "workload_of"]


_PACKED_STEPS = 4200  # A little more than the recorder needs to find a loop of a thousand steps.
_LOOK_EVERY = 251  # A prime, so that a loop does not always have something in flight at that moment.


class RankRecord(NamedTuple):
    """One rank's operations, with its loops folded. It can be pickled."""

    packed: tuple[bytes, ...]
    """The earlier operations, compressed."""
    communications: tuple[Communication, ...]
    """The compressed operations refer to these by number."""
    latest: RankProgram
    ipus_per_replica: int
    concurrent: bool
    """Whether any of them might have run beside another rank's, and shared a link with it."""

    @property
    def program(self) -> RankProgram:
        earlier = (item for each in self.packed for item in pickle.loads(zlib.decompress(each)))
        return (*_with_costs(earlier, self.communications.__getitem__), *self.latest)


class RecordKeeper:
    """Keeps a rank's operations in its own order, though some can be written only once they are done.

    An uneven collective needs the other members' sizes, and a receive from any source needs its sender.
    What the recorder cannot fold into a loop is compressed, to a few bytes a call.
    """

    def __init__(self) -> None:
        self.recorder = Recorder()
        self.concurrent = False
        self._packed: list[bytes] = []
        self._numbers: dict[Communication, int] = {}
        self._added = 0
        self._unwritten: deque[tuple[Request | None, Callable[..., Any], tuple[Any, ...]]] = deque()

    def add(self, write: Callable[..., Any], *arguments: Any, once_done: Request | None = None) -> None:
        """Call `write(*arguments)` after all that was added before, and not until `once_done` is done."""
        self._added += 1
        if not self._added % _LOOK_EVERY and (steps := self.recorder.take(_PACKED_STEPS)):
            numbered = _with_costs(steps, lambda each: self._numbers.setdefault(each, len(self._numbers)))
            self._packed.append(zlib.compress(pickle.dumps(numbered), 1))
        unwritten = self._unwritten
        if not unwritten and once_done is None:
            write(*arguments)
            return
        unwritten.append((once_done, write, arguments))
        while unwritten and (unwritten[0][0] is None or unwritten[0][0].done):
            _, write, arguments = unwritten.popleft()
            write(*arguments)

    def write_compute(self, seconds: float, name: str) -> None:
        self.recorder.compute(seconds, name=name)

    def record(self, ipus_per_replica: int) -> RankRecord:
        return RankRecord(
            tuple(self._packed),
            tuple(self._numbers),
            self.recorder.program(),
            ipus_per_replica,
            self.concurrent,
        )


def _with_costs(items: Iterable[ProgramStep | ProgramLoop], convert: Callable[[Any], Any]) -> RankProgram:
    """The same steps, with the description of each communication converted."""
    converted: list[ProgramStep | ProgramLoop] = []
    for item in items:
        if isinstance(item, ProgramLoop):
            converted.append(item._replace(body=_with_costs(item.body, convert)))
        elif item.kind in (COLLECTIVE, TRANSFER):
            converted.append(item._replace(cost=convert(item.cost)))
        else:
            converted.append(item)
    return tuple(converted)


def workload_of(records: Sequence[RankRecord]) -> OperationGraph:
    """Join the ranks' records into one workload, which `gclsim.workloads.simulate` times on any system.

    Parameters
    ----------
    records
        The `comm.record` of every replica, in rank order.

    Returns
    -------
    OperationGraph
        Each collective is one operation for all its members, and each send is paired with its receive.

    Raises
    ------
    InputError
        If the records do not fit together, as when they were taken at different points of a run.

    Examples
    --------
    >>> import replicas
    >>> with replicas.launch("pod4", backend="local") as cluster:
    ...     records = cluster.run(lambda comm: (comm.barrier(), comm.record)[1])
    >>> workload_of(records).ranks
    4
    """
    return match([record.program for record in records], devices_per_rank=records[0].ipus_per_replica)


def clocks_after(workload: OperationGraph, system: System, before: Sequence[Clock]) -> list[Clock]:
    """The clocks of ranks that each begin a workload at their own time."""
    first = min(clock.now for clock in before)
    starts = [clock.now - first for clock in before]
    during = simulate(workload, system, starts=starts).clocks()
    return [
        Clock(
            old.computing + new.computing,
            old.waiting + max(0.0, new.waiting - start),
            old.communicating + new.communicating,
        )
        for old, new, start in zip(before, during, starts, strict=True)
    ]
