"""A prediction with its reasons: the method, the phases, the links, the bound and the assumptions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gcl.analysis.assumptions import (
    Assumption,
    assumed_range,
    assumption_tables,
    assumptions_of,
    quick_to_time,
)
from gcl.bounds.bound import Bound
from gcl.calls.call import Call
from gcl.collectives.operators import CollectiveOperator
from gcl.methods.custom import CustomSchedule
from gcl.planning.planner import PLANNER
from gcl.timing.timing import Timing
from gclsim_core.tables import Displayed, Table
from gclsim_core.units import counted, format_rate, format_seconds, format_size
from topology.description import what_ifs

__all__ = [
    "PARTS",
    "Bottleneck",
    "Explanation",
    "asked_method",
    "changes_of",
    "explain",
    "headline",
    "parts_of",
    "title_of",
]

PARTS = ("latency", "bandwidth", "overhead", "reduction", "casts")
"""What a step spends its time on."""

_MOST_ROWS = 24
_MOST_SUSPECTS = 16  # The busiest links, which are slowed one at a time to see which holds a step up.


@dataclass(frozen=True)
class Bottleneck:
    """The link that limits a collective, with the bytes that it carries."""

    link: int
    """Its id in `system.links`."""
    name: str
    source: int
    target: int
    bytes: float
    seconds: float
    """How long those bytes keep it busy."""
    ties: int
    """How many other links are busy for just as long."""


def title_of(timing: Timing) -> str:
    return f"{timing.call.collective.label} of {format_size(timing.size)} on {timing.system.name}"


def headline(timing: Timing) -> dict[str, Any]:
    """A timing's main figures as plain data. Only a POD has cycles."""
    names = ("size", "replicas", "method", "steps", "seconds", "cycles", "algbw", "busbw")
    figures = {name: getattr(timing, name) for name in names}
    if not timing.system.ladder:
        figures["cycles"] = None
    return {"collective": timing.call.collective.name, "system": timing.system.name, **figures}


def asked_method(timing: Timing) -> str:
    """What was asked for, in its proper spelling: "auto", say, where `timing.method` is what that chose."""
    asked = timing.call.settings.method
    if isinstance(asked, CustomSchedule):
        return timing.method
    return asked.name if isinstance(asked, type) else str(asked)


def parts_of(timing: Timing) -> tuple[str, ...]:
    """The parts that are worth a column. Only a wire format has casts."""
    return tuple(part for part in PARTS if part != "casts" or timing.call.wire)


def changes_of(call: Call) -> dict[str, str]:
    """Whatever else shaped the answer, besides the system, the size and the method, to be shown with it."""
    changes = {
        "operator": None if call.op is None or call.op is CollectiveOperator.ADD else call.op.name.lower(),
        "root": call.root or None,
        "wire": call.wire,
        "accumulator": call.accumulator,
        "options": ", ".join(call.settings.in_force) or None,
        "fitted to": call.system.fit,
    }
    return {name: str(value) for name, value in changes.items() if value is not None}


def explain(timing: Timing) -> "Explanation":
    """Say why a collective takes the time that it does.

    Parameters
    ----------
    timing
        From `predict`, or from a result.

    Returns
    -------
    Its `parts`, `bottleneck`, `bound` and `assumptions`. It prints as tables, in a notebook too.

    Examples
    --------
    >>> why = gcl.explain(gcl.predict("all_reduce", "64MiB", "pod16"))
    >>> max(why.parts, key=why.parts.get)
    'bandwidth'
    """
    return Explanation(timing)


@dataclass(frozen=True, repr=False)
class Explanation(Displayed):
    """A timing with its reasons: the phases, the links, the lower bound and the assumptions."""

    timing: Timing

    @cached_property
    def parts(self) -> dict[str, float]:
        """The seconds spent on waiting and on each part of the steps. They add up to the whole."""
        spent = {part: sum(getattr(phase, part) for phase in self.timing.phases) for part in PARTS}
        return {"wait": self.timing.wait, **spent}

    @cached_property
    def bottleneck(self) -> Bottleneck | None:
        """The link that is busy for longest, of those that hold some step up."""
        links, loads = self.timing.system.links, self.timing.link_bytes
        if not loads.any():
            return None
        busiest = np.argsort(-loads / links.rate, kind="stable")[:_MOST_SUSPECTS].tolist()
        suspects = busiest if quick_to_time(self.timing) else []
        link = next(filter(self._holds_a_step_up, suspects), busiest[0])
        ends = int(links.source[link]), int(links.target[link])
        seconds = float(loads[link] / links.rate[link])
        ties = int(links.as_busy_as(seconds, loads).sum()) - 1
        return Bottleneck(link, links.name(link), *ends, float(loads[link]), seconds, ties)

    def _holds_a_step_up(self, link: int) -> bool:
        """A link can be busy for long in all, and yet never be the last to drain in a step."""
        slower = self.timing.on(self.timing.system.with_slow_link_id(link, 0.99))
        return slower.seconds > self.timing.seconds

    @cached_property
    def bound(self) -> Bound:
        """A time that no schedule can beat."""
        return PLANNER.bound(self.timing.call) if self.timing.steps else Bound()

    @cached_property
    def assumptions(self) -> tuple[Assumption, ...]:
        """What the time takes on trust, with whatever moves it most first."""
        return assumptions_of(self.timing)

    @cached_property
    def range(self) -> tuple[float, float]:
        """Seconds with every assumed parameter at its best, and with every one at its worst."""
        return assumed_range(self.timing)

    def as_dict(self) -> dict[str, Any]:
        """All of it as plain data, which is what `gclsim predict --json` prints."""
        timing = self.timing
        cycles = ["cycles"] if timing.system.ladder else []
        return {name: value for name, value in headline(timing).items() if value is not None} | {
            "group_size": timing.call.groups.size,
            "reason": timing.reason,
            "changes": changes_of(timing.call),
            "what_ifs": what_ifs(timing.system),
            "protocol": timing.protocol or None,
            "parts": self.parts,
            "phases": [
                {name: getattr(phase, name) for name in ("name", "steps", "seconds", *cycles, *PARTS)}
                for phase in timing.phases
            ],
            "links": self._link_kinds(),
            "bottleneck": self.bottleneck and asdict(self.bottleneck),
            "lower_bound": self.bound.seconds,
            "assumptions": [asdict(each.parameter) | {"seconds": each.seconds} for each in self.assumptions],
            "range": self.range,
        }

    def tables(self) -> list[Table]:
        assumed = assumption_tables(self.timing, self.assumptions, self.range)
        details = [self._phases(), self._links(), *self.bound.tables(), *assumed]
        return [self.summary(), *(table for table in details if table.rows)]

    def summary(self) -> Table:
        """The first of the tables: the time, the method, the bottleneck and the bound."""
        timing, neck = self.timing, self.bottleneck
        replicas = f"{timing.replicas:,}"
        if (width := timing.call.placement.ipus_per_replica) > 1:
            replicas += f" of {width} {timing.system.device.word}s"
        facts = [
            ("simulated time", f"{format_seconds(timing.seconds)} in {counted(timing.steps, 'step')}"),
            ("bandwidth", f"algbw {timing.algbw:.4g} GB/s, busbw {timing.busbw:.4g} GB/s"),
            ("replicas", f"{replicas}, in {timing.call.groups}"),
            ("method", f"{timing.method}, protocol {timing.protocol}" if timing.protocol else timing.method),
            ("because", timing.reason),
            *changes_of(timing.call).items(),
            *(("what if", text) for text in what_ifs(timing.system)),
        ]
        if neck and timing.seconds:
            busy = f"{format_size(neck.bytes)}, busy {neck.seconds / timing.seconds:.0%} of the time"
            ties = f"; tied with {counted(neck.ties, 'other link')}" if neck.ties else ""
            facts.append(("bottleneck", f"{neck.name}: {busy}{ties}"))
        if least := self.bound.seconds:
            facts.append(
                ("lower bound", f"{format_seconds(least)}; this takes {timing.seconds / least:.2f}x that")
            )
        return Table((), facts, title_of(timing))

    def _phases(self) -> Table:
        timing, whole = self.timing, self.timing.seconds
        parts = ("wait", *parts_of(timing)) if timing.wait else parts_of(timing)

        def row(name: str, steps: int, spent: Mapping[str, float], cycles: int) -> tuple[Any, ...]:
            times = [spent.get(part, 0.0) for part in parts]
            return name, steps, *map(format_seconds, [*times, sum(times)]), cycles

        rows = [row(phase.name, phase.steps, asdict(phase), phase.cycles) for phase in timing.phases]
        if timing.wait:
            cycles = round(timing.wait * timing.system.chip.clock)
            rows.insert(0, row("wait for the latest", 0, {"wait": timing.wait}, cycles))
        if whole:
            rows.append(row("total", timing.steps, self.parts, timing.cycles))
            rows.append(("share", "", *(f"{self.parts[part] / whole:.0%}" for part in parts), "", ""))
        columns = ("phase", "steps", *parts, "time", *(["cycles"] if timing.system.ladder else []))
        return Table(columns, [each[: len(columns)] for each in rows], "Where the time goes")

    def _link_kinds(self) -> list[dict[str, Any]]:
        links, loads = self.timing.system.links, self.timing.link_bytes
        kinds = []
        for kind in dict.fromkeys(links.kind.tolist()):
            mine = links.kind == kind
            carried, rates = loads[mine], links.rate[mine]
            busiest = int(np.argmax(carried / rates))
            kinds.append(
                {
                    "kind": kind,
                    "count": len(carried),
                    "used": int(np.count_nonzero(carried)),
                    "bytes": float(carried.sum()),
                    "busiest_bytes": float(carried[busiest]),
                    "busiest_rate": float(rates[busiest]),
                    "least_rate": float(rates.min()),
                    "greatest_rate": float(rates.max()),
                }
            )
        return kinds

    def _links(self) -> Table:
        kinds = self._link_kinds()[:_MOST_ROWS]
        rows = [
            (
                each["kind"],
                each["count"],
                each["used"],
                format_size(each["bytes"]),
                format_size(each["busiest_bytes"]),
                format_rate(each["busiest_rate"]),
                format_seconds(each["busiest_bytes"] / each["busiest_rate"]),
            )
            for each in kinds
        ]
        mixed = [
            f"{each['kind']} from {format_rate(each['least_rate'])} to {format_rate(each['greatest_rate'])}"
            for each in kinds
            if each["least_rate"] < each["greatest_rate"]
        ]
        note = f"  Rates are mixed: {'; '.join(mixed)}." if mixed else ""
        columns = ("kind", "links", "in use", "bytes on all", "on the busiest", "its rate", "busy for")
        title = "What the links carry, each direction apart"
        return Table(columns, rows if self.bottleneck else [], title, note)
