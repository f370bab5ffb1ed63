"""A collective's steps as a timeline, with a track per replica."""

import os
from itertools import groupby
from pathlib import Path

from gcl.analysis.explanation import PARTS, title_of
from gcl.timing.timing import Timing
from gclsim_core.timeline import trace
from gclsim_core.timeline.trace import Span, Timeline
from gclsim_core.units import format_size

__all__ = ["timeline", "write_trace"]

_MOST_SPANS = 200_000  # Some tens of MB of trace. Tracks that would pass it show phases and not steps.


def _spans(timing: Timing, detailed: bool) -> list[Span]:
    """A span per phase. If `detailed`, also its steps, and within each step what the time goes on."""
    found = []
    number = 0
    for phase, run in groupby(timing.timeline(), lambda step: step.time.name):
        steps = list(run)
        seconds = steps[-1].start + steps[-1].time.seconds - steps[0].start
        found.append(Span(phase, steps[0].start, seconds, "phase", {"steps": len(steps)}))
        for step in steps if detailed else ():
            at = step.start
            number += step.time.steps  # It is 0 for work that stays within replicas.
            name = f"{phase} step {number}" if step.time.steps else f"{phase}, within replicas"
            found.append(
                Span(name, at, step.time.seconds, "step", {"sent": format_size(step.time.bytes_sent)})
            )
            for part in PARTS:
                if length := getattr(step.time, part):
                    found.append(Span(part, at, length, part))
                    at += length
    return found


def timeline(timing: Timing, *, every_step: bool = False) -> Timeline:
    """A collective's phases and steps, with a track for each replica that takes part.

    All replicas start each step together, so tracks differ only in how long each waits for the latest.
    To keep a trace small, the tracks past 200,000 spans have phases alone. With `every_step`, they all
    have the steps if the first does.
    """
    whole = Span(
        title_of(timing), timing.wait, timing.seconds - timing.wait, "collective", {"method": timing.method}
    )
    detailed_tracks = _MOST_SPANS // (timing.steps * (len(PARTS) + 1) + 1)
    if every_step and detailed_tracks:
        detailed_tracks = timing.replicas
    late = {rank: min(delay, timing.wait) for rank, delay in timing.call.delays.items()}
    keys = [(late.get(replica, 0.0), replica < detailed_tracks) for replica in range(timing.replicas)]
    bodies = {detailed: [whole, *_spans(timing, detailed)] for detailed in {key[1] for key in keys}}
    tracks = {}
    for delay, detailed in set(keys):
        before = [Span("late", 0.0, delay, "late"), Span("wait", delay, timing.wait - delay, "wait")]
        tracks[delay, detailed] = [span for span in before if span.seconds] + bodies[detailed]
    return Timeline([tracks[key] for key in keys], title_of(timing))


def write_trace(timing: Timing, path: str | os.PathLike[str]) -> Path:
    """Write a collective's steps as a Chrome trace, which Perfetto opens.

    Parameters
    ----------
    timing
        From `predict`, or from a result.
    path
        The file to write. It is returned.

    Raises
    ------
    InputError
        If the file cannot be written.

    Examples
    --------
    >>> gcl.write_trace(gcl.predict("all_reduce", "1MiB", "pod4"), "trace.json").name
    'trace.json'
    """
    return trace.write_trace(timeline(timing), path)
