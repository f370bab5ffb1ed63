"""Saving and loading schedules."""

import os
import warnings
from dataclasses import dataclass, field
from typing import Self

from gcl.schedules.schedule import Schedule
from gcl.schedules.verify import check_one_group
from gclsim_core.errors import InputError
from gclsim_core.files import user_path, write_text
from gclsim_core.limits import TooLargeError, check_limit

__all__ = ["SUFFIXES", "ScheduleFile", "load_schedule", "save_schedule"]

SUFFIXES = (".json", ".xml")
MAX_FILE_BYTES = 2**27
_BYTES_PER_TRANSFER = 32
"""The most that a transfer takes in JSON, when ranks and slots have four digits."""


@dataclass(frozen=True)
class ScheduleFile:
    """A file's content as it was when it was read. Reading is quick, and only parsing need be cached."""

    path: str
    content: bytes = field(repr=False)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        try:
            file = user_path(path)
            check_limit(file.stat().st_size, MAX_FILE_BYTES, f"bytes in {path}", "use fewer ranks or chunks")
            return cls(str(path), file.read_bytes())
        except OSError as error:
            raise InputError(f"cannot read the schedule file {path}: {error.strerror}") from None

    def parse(self) -> Schedule:
        from gcl.schedules.json_format import from_json
        from gcl.schedules.msccl.reader import from_xml

        try:
            return from_xml(self.content) if _is_xml(self.path) else from_json(self.content)
        except InputError as error:
            raise type(error)(f"{self.path}: {error}") from None


def load_schedule(path: str | os.PathLike[str]) -> Schedule:
    """Read a schedule from a file, and verify it. Nothing in the file is run.

    Parameters
    ----------
    path
        MSCCL XML if its name ends .xml, and otherwise the JSON that `save_schedule` writes.

    Returns
    -------
    The schedule, which goes wherever a method does.

    Raises
    ------
    InputError
        If the file cannot be read or is over 128 MiB.
    ScheduleError
        If it is no schedule, or one that does not do its collective. In XML, also for a race or a
        deadlock, with the rank, the thread block and the step.
    """
    return ScheduleFile.read(path).parse()


def save_schedule(schedule: Schedule, path: str | os.PathLike[str]) -> None:
    """Write a schedule to a file, whole or not at all.

    Parameters
    ----------
    schedule
        One group's: from a builder, or `timing.plan.group_schedule`.
    path
        Where to write it: as MSCCL XML if the name ends .xml, and otherwise as JSON.

    Raises
    ------
    InputError
        If the file cannot be written, or would be too large to load again.

    Warns
    -----
    UserWarning
        If the XML exceeds a limit of the MSCCL runtimes, or leaves out pinned routes, which it cannot hold.

    Examples
    --------
    >>> import gcl
    >>> tree = gcl.predict("broadcast", "1MiB", "pod4", method="tree").plan.group_schedule
    >>> gcl.save_schedule(tree, "tree.json")
    >>> gcl.load_schedule("tree.json").digest == tree.digest
    True
    """
    from gcl.schedules.json_format import to_json
    from gcl.schedules.msccl.writer import to_xml

    check_one_group(schedule)
    most = MAX_FILE_BYTES // _BYTES_PER_TRANSFER
    check_limit(schedule.moves, most, "transfers in a file", "use fewer ranks or chunks")
    text, exceeded = to_xml(schedule) if _is_xml(path) else (to_json(schedule), [])
    check_limit(len(text), MAX_FILE_BYTES, "bytes in a file", "save it as JSON, or use fewer ranks or chunks")
    if _is_xml(path):
        _check_readable(text)
    write_text(path, text)
    if exceeded:
        warnings.warn(f"{path} exceeds the MSCCL runtimes' limits, with {'; '.join(exceeded)}", stacklevel=2)
    if schedule.pins_routes and _is_xml(path):
        message = f"{path} leaves out the schedule's pinned routes, so it may be slower; JSON keeps them"
        warnings.warn(message, stacklevel=2)


def _check_readable(xml: str) -> None:
    """The reader's limits depend on how the thread blocks interleave, which only reading shows."""
    from gcl.schedules.msccl.reader import from_xml

    try:
        from_xml(xml.encode())
    except TooLargeError as error:
        raise TooLargeError(f"save it as JSON, since its XML could not be loaded again: {error}") from None


def _is_xml(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(".xml")
