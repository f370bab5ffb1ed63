"""Schedules as versioned JSON. A file holds only numbers and names, and is verified as it is read."""

import json
from itertools import groupby
from typing import Annotated, Any

import msgspec
import numpy as np

from gcl.errors import ScheduleError
from gcl.schedules.builder import ScheduleBuilder
from gcl.schedules.schedule import UNPINNED, Schedule, Transfers
from gclsim_core.schema import read_versioned_json

__all__ = ["from_json", "to_json"]

FORMAT = "gcl-sim schedule"
VERSION = 2
"""Version 2 added pinned routes. A schedule with none is still written as version 1."""

_SHORT_RUN = 16  # Fewer transfers than this are quicker to add one by one than as arrays.

_Number = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


class _StoredTransfer(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    sender: _Number
    source: _Number
    receiver: _Number
    target: _Number
    action: str
    via: tuple[_Number, ...] = ()


class _StoredStep(msgspec.Struct, forbid_unknown_fields=True):
    transfers: list[_StoredTransfer]
    phase: str | None = None


class _StoredSchedule(msgspec.Struct, forbid_unknown_fields=True):
    collective: str
    ranks: int
    chunks: int
    steps: list[_StoredStep]
    name: str | None = None
    root: int | None = None


def to_json(schedule: Schedule) -> str:
    """A step to a line, so that a person can read and edit the file."""
    lines = []
    for step, (running, expanded) in enumerate(zip(schedule.steps, schedule.expand(), strict=True)):
        if running:
            transfers = _listed(expanded, schedule.routes_in(step))
            entry = {"phase": schedule.flows[running[0]].phase, "transfers": transfers}
            lines.append(json.dumps(entry, separators=(",", ":")))
    head = {
        "format": FORMAT,
        "version": VERSION if schedule.pins_routes else 1,
        "name": schedule.name,
        "collective": schedule.collective.name,
        "ranks": schedule.ranks,
        "chunks": schedule.chunks,
        "root": schedule.root,
    }
    return json.dumps(head).removesuffix("}") + ', "steps": [\n' + ",\n".join(lines) + "\n]}\n"


def _listed(step: Transfers, routes: np.ndarray | None) -> list[list[Any]]:
    """A step's transfers in the form of `_StoredTransfer`."""
    transfers = [[*ends, "reduce" if reduce else "copy"] for *ends, reduce in np.array(step).T.tolist()]
    if routes is not None:
        for transfer, route in zip(transfers, routes.tolist(), strict=True):
            if links := [link for link in route if link != UNPINNED]:
                transfer.append(links)
    return transfers


def from_json(content: bytes) -> Schedule:
    stored = read_versioned_json(content, FORMAT, VERSION, _StoredSchedule, ScheduleError)
    name = "custom" if stored.name is None else stored.name
    builder = ScheduleBuilder(
        stored.collective, stored.ranks, stored.chunks, root=stored.root or 0, name=name
    )
    adders = {"copy": builder.send, "reduce": builder.reduce}
    for index, step in enumerate(stored.steps):
        builder.next_step(step.phase)
        for (action, via_length), run in groupby(
            step.transfers, lambda each: (each.action.lower(), len(each.via))
        ):
            if action not in adders:
                raise ScheduleError(
                    f'step {index}: a transfer does a "copy" or a "reduce", not {action!r:.80}'
                )
            rows = [(each.sender, each.receiver, each.source, each.target, *each.via) for each in run]
            if len(rows) < _SHORT_RUN and not via_length:
                for row in rows:
                    adders[action](*row)
            else:
                table = np.array(rows)
                adders[action](*table.T[:4], via=table[:, 4:] if via_length else None)
    return builder.build()
