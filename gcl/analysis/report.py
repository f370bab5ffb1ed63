"""The HTML report of one collective."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

import viz
from gcl.analysis.comparisons import Contender, compare_calls
from gcl.analysis.explanation import Explanation, explain, parts_of, title_of
from gcl.analysis.sweeps import sizes_between
from gcl.analysis.traces import timeline
from gcl.calls.call import Call
from gcl.calls.options import MethodLike, method_from
from gcl.collectives.operators import CollectiveOperator
from gcl.methods import METHODS, Method, methods_for
from gcl.methods.ring import RingMethod
from gcl.planning.planner import PLANNER
from gcl.planning.search import TOO_SLOW
from gcl.timing.timing import Step, Timing
from gcl.timing.traffic import NO_STEP, even_traffic, uneven_traffic
from gcl.wires import WireLike
from gclsim_core.tables import Table
from gclsim_core.units import counted, format_seconds, format_size
from poplar_core.options import Options
from topology.description import what_ifs

__all__ = ["write_explanation", "write_report"]

_EVERY_METHOD_UP_TO = 1024  # Replicas. Past that, methods that join all pairs take gigabytes to plan.


def write_report(
    timing: Timing,
    path: str | os.PathLike[str],
    notes: Sequence[Table] = (),
    *,
    dtype: DTypeLike | None = None,
    op: CollectiveOperator | str | None = None,
    options: Options = None,
    wire: WireLike = None,
) -> Path:
    """Write one HTML page with a collective's explanation, its steps, and every method against size.

    Parameters
    ----------
    timing
        From `predict`, or from a result.
    path
        The file to write. It is returned.
    notes
        More tables, to go under the summary.
    dtype, op, options, wire
        For the plot of every method, in place of the timing's own.

    Raises
    ------
    InputError
        If the system is too large to draw, or the file cannot be written.

    Examples
    --------
    >>> gcl.write_report(gcl.predict("all_reduce", "1MiB", "pod4"), "report.html").name
    'report.html'
    """
    call = timing.call
    other = Call.of(call.collective, system=call.system, op=op, options=options, wire=wire)
    given = {"op": op, "settings": options, "wire": wire}
    plotted = replace(call, **{name: getattr(other, name) for name in given if given[name] is not None})
    plotted = plotted.with_size(call.size, call.tensors[0].dtype if dtype is None else dtype)
    return write_explanation(explain(timing), path, notes, plotted)


def write_explanation(
    explanation: Explanation,
    path: str | os.PathLike[str],
    notes: Sequence[Table],
    plotted: Call | None = None,
) -> Path:
    """`write_report`, for a caller who has the explanation already. Every method is timed on `plotted`."""
    timing = explanation.timing
    system = timing.system
    sections: dict[str, viz.PagePart | list[viz.PagePart]] = {
        "The schedule": _stepper(timing),
        "Link loads": viz.LinkLoads(system, timing.link_bytes, timing.seconds),
        "Timeline": viz.TimelineView(timeline(timing, every_step=True)),
        "Methods against size": _methods_against_size(plotted or timing.call),
    }
    summary, *details = explanation.tables()
    return viz.write_page(path, title_of(timing), [summary, *notes, *details], sections, what_ifs(system))


def _stepper(timing: Timing) -> viz.Stepper:
    """The steps in which something crosses a link. Those that are alike share a view."""
    distinct_steps = [each for each in timing.costs.traffic.order.tolist() if each != NO_STEP]
    transfers = _transfers_by_step(timing)
    places: dict[int, int] = {}
    views: list[viz.StepView] = []
    order = []
    for distinct, step in zip(distinct_steps, timing.timeline(), strict=True):
        if step.time.steps:
            if distinct not in places:
                places[distinct] = len(views)
                views.append(_view(timing, step, *transfers[distinct]))
            order.append(places[distinct])
    return viz.Stepper(timing.system, views, order)


def _transfers_by_step(timing: Timing) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each distinct step, its transfers' pairs (as sender * replicas + receiver) and their bytes."""
    schedule, counts = timing.plan.schedule, timing.call.counts
    _, batches = even_traffic(schedule) if counts is None else uneven_traffic(schedule, counts)
    transfers: list[tuple[np.ndarray, np.ndarray]] = []
    for batch in batches:
        pairs = batch.senders.astype(np.int64) * timing.plan.placement.replicas + batch.receivers
        cuts = batch.step.searchsorted(np.arange(1, batch.steps.stop - batch.steps.start))
        transfers += zip(
            np.split(pairs, cuts), np.split(batch.amounts * timing.chunk_bytes, cuts), strict=True
        )
    return transfers


def _view(timing: Timing, step: Step, pairs: np.ndarray, nbytes: np.ndarray) -> viz.StepView:
    time = step.time
    copy_map = timing.plan.copy_map(time.name, "", list(step.flows))
    drawn = copy_map.senders * copy_map.replicas + copy_map.receivers
    crosses = pairs // copy_map.replicas != pairs % copy_map.replicas
    bytes_of_pair = np.bincount(drawn.searchsorted(pairs[crosses]), nbytes[crosses], len(drawn))
    is_outline = any(flow.is_outline for flow in step.flows)
    count = "" if is_outline else f"{counted(int(crosses.sum()), 'transfer')}, "
    parts = ", ".join(f"{part} {format_seconds(getattr(time, part))}" for part in parts_of(timing))
    caption = (
        f"{time.name}: {count}up to {format_size(time.bytes_sent)} from a replica, "
        f"in {format_seconds(time.seconds)} ({parts})"
    )
    return viz.StepView(copy_map, bytes_of_pair, caption, is_outline)


def _methods_against_size(call: Call) -> list[viz.PagePart]:
    """The table of winners, and the plot with the lower bound on it."""
    dtype = call.tensors[0].dtype
    call = call.with_size(call.size, dtype)  # Uneven shards become even ones.
    sizes = sorted({*sizes_between("1KiB", max(4 * call.size, 2**28), factor=4), max(call.size, 1024)})
    methods, left_out = _methods_to_compare(call)
    contenders = [Contender(call.by(method_from(method)), method, optional=True) for method in methods]
    comparison = compare_calls(contenders, sizes)

    least = [PLANNER.bound(call.with_size(size, dtype)).seconds for size in sizes]
    to_busbw = call.collective.bus_factor(call.groups.size) / 1e9
    busbw = [size * to_busbw / time if time else 0.0 for size, time in zip(sizes, least, strict=True)]
    plot = comparison.plot()
    plot = replace(plot, series=[*plot.series, viz.Series("lower bound", sizes, least, busbw, role="bound")])
    parts: list[viz.PagePart] = [comparison.winners(), plot]
    if left_out := left_out | dict(comparison.left_out):
        parts.append(Table((), list(left_out.items()), "Left out"))
    return parts


def _methods_to_compare(call: Call) -> tuple[list[MethodLike], dict[str, str]]:
    """The methods that `fastest` would try, `auto`, `fastest` and the call's own. Then why others are not."""
    if call.groups.replicas > _EVERY_METHOD_UP_TO:
        rings = [name for name in methods_for(call.collective) if issubclass(METHODS[name], RingMethod)]
        methods: list[MethodLike] = [*rings, "auto"]
        left_out = {"all but the rings": f"there are over {_EVERY_METHOD_UP_TO:,} replicas"}
    else:
        search = PLANNER.search(call)
        names, left_out = [], {}
        for name in methods_for(call.collective):
            if not METHODS[name].suits(call.collective, search.layout):
                continue
            if search.is_too_slow(METHODS[name]):
                left_out[name] = TOO_SLOW
            else:
                names.append(name)
        methods = [*names, "auto", "fastest"]
    asked = call.settings.method
    if isinstance(asked, Method):
        methods.append(asked)
    elif isinstance(asked, type) and asked.name not in methods:
        methods.append(asked.name)
        left_out.pop(asked.name, None)
    return methods, left_out
