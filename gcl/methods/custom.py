"""Methods that are not chosen: the user's own schedule, and the LOCAL operator, which sends nothing."""

from dataclasses import dataclass, field
from typing import Self

from gcl.collectives.declarations import Collective
from gcl.groups.layout import Layout
from gcl.methods.method import Method
from gcl.schedules.files import ScheduleFile
from gcl.schedules.schedule import Schedule
from gcl.schedules.verify import check_one_group, check_provable, verify
from gclsim_core.errors import InputError

__all__ = ["CustomSchedule", "Local"]


@dataclass(frozen=True)
class CustomSchedule(Method):
    """A user's schedule as a method. It is compared by its transfers, so only equal ones share a plan."""

    per_level = False

    identity: tuple[str, str] | ScheduleFile
    source: Schedule | ScheduleFile = field(compare=False)

    @classmethod
    def of(cls, source: Schedule | ScheduleFile) -> Self:
        if isinstance(source, ScheduleFile):
            return cls(source, source)
        check_one_group(source)
        check_provable(source)
        return cls((source.name, source.digest), source)

    def serves(self, collective: Collective) -> bool:
        """Always, so that `schedule` reports a mismatch, with its clearer message."""
        return True

    def schedule(self, collective: Collective, layout: Layout, root: int = 0) -> Schedule:
        if isinstance(given := self.source, ScheduleFile):
            given = given.parse()
        else:
            verify(given)
        if (given.collective, given.ranks) != (collective, layout.ranks):
            raise InputError(
                f"schedule {given.name!r} does {given.collective.label} on {given.ranks} ranks, "
                f"but this is {collective.label} on {layout.ranks}"
            )
        if collective.rooted and given.root != root:
            raise InputError(f"schedule {given.name!r} has rank {given.root} as its root, not rank {root}")
        return given

    def __str__(self) -> str:
        return self.source.path if isinstance(self.source, ScheduleFile) else self.source.name


class Local(Method):
    name = "local"
    per_level = False

    def schedule(self, collective: Collective, layout: Layout, root: int = 0) -> Schedule:
        return Schedule(collective, layout.ranks, layout.ranks, (), root=root)
