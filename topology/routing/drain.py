"""The rule that times a step: it ends when its last link drains.

A transfer starts to load its links once its route's latency has passed. Take the transfers of a step in
classes of equal latency, the latest first. No link can drain before a class's latency plus the time to
carry that class and all the later ones, and the step takes the greatest of these times. So each class is a
straight line in the size, and this module finds the slopes.
"""

import numpy as np

from gclsim_core.ragged import ragged_ranges
from topology.links import Links
from topology.routing.traffic import LinkTraffic

__all__ = ["drain_slopes"]

_CELLS_PER_RUN = 16  # A table of classes by links beats sorting while it is no larger than this.
_RUNS_PER_CALL = 512  # Sorting this many runs costs about what one more numpy call for a step does.
_BLOCK = 1 << 22  # Cells of a table that are held at once.


def drain_slopes(traffic: LinkTraffic, first: np.ndarray, links: Links) -> np.ndarray:
    """For each class, the seconds that the busiest link needs for it and the later classes of its step.

    The traffic is labelled by class. Step k has the classes from `first[k]` up to `first[k + 1]`.
    """
    classes, rate = np.diff(first), links.rate
    steps = len(classes)
    if steps == 1 and classes[0] * len(rate) <= _CELLS_PER_RUN * (traffic.runs + _RUNS_PER_CALL):
        return _by_table(traffic, classes[0], rate)
    slopes, step_of = np.zeros(first[-1]), np.repeat(np.arange(steps), classes)

    def table_busy_steps(
        traffic: LinkTraffic, work: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> LinkTraffic:
        """Settle the steps that fill their links, `low` to `high`. Return the others' traffic."""
        busy = (work > _RUNS_PER_CALL) & (classes * (high - low) <= _CELLS_PER_RUN * work)
        if not busy.any():
            return traffic
        step = step_of[traffic.label]
        order = np.argsort(step, kind="stable")
        bounds = np.concatenate([[0], np.bincount(step, minlength=steps).cumsum()])
        for k in np.flatnonzero(busy).tolist():
            label, start, stop, amount = traffic.select(order[bounds[k] : bounds[k + 1]])
            own = LinkTraffic(label - first[k], start - low[k], stop - low[k], amount)
            slopes[first[k] : first[k + 1]] = _by_table(own, classes[k], rate[low[k] : high[k]])
        return traffic.select(~busy[step])

    runs = np.bincount(step_of[traffic.label], minlength=steps)
    traffic = table_busy_steps(traffic, runs, np.zeros(steps, int), np.full(steps, len(rate)))
    if traffic.hops > 4 * traffic.runs + _RUNS_PER_CALL:
        traffic, peak_steps, rate = _on_peaks(traffic, step_of, links)
        hops = np.bincount(step_of[traffic.label], traffic.stop - traffic.start, steps)
        first_peak = peak_steps.searchsorted(np.arange(steps + 1))
        traffic = table_busy_steps(traffic, hops, first_peak[:-1], first_peak[1:])
    if traffic.runs:
        slopes = np.maximum(slopes, _by_sorting(traffic.link_by_link(), step_of, rate))
    # Complex numbers compare by their real parts first, so this maximum starts afresh at each step.
    return np.maximum.accumulate(step_of + 1j * slopes).imag


def _by_table(traffic: LinkTraffic, classes: int, rate: np.ndarray) -> np.ndarray:
    """The slopes of one step, from the load of every class on every link."""
    rows = max(1, max(_BLOCK, traffic.runs) // (len(rate) + 1))
    slopes, so_far = [], np.zeros(1)
    for top in range(0, classes, rows):
        block = traffic
        if classes > rows:
            block = traffic.select((traffic.label >= top) & (traffic.label < top + rows))
            block = block._replace(label=block.label - top)
        load = block.table(min(rows, classes - top), len(rate))
        load[0] += so_far
        if len(load) > 1:
            load = load.cumsum(axis=0)
        so_far = load[-1]
        slopes.append((load / rate).max(axis=1, initial=0))
    return np.concatenate(slopes)


def _by_sorting(hops: LinkTraffic, step_of: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Each class's slope on the links that it uses itself, in any number of steps."""
    label, link, _, amount = hops.select(np.argsort(hops.start * len(step_of) + hops.label))
    step = step_of[label]
    opens = np.concatenate([[True], (link[1:] != link[:-1]) | (step[1:] != step[:-1])])
    total = amount.cumsum()
    before = np.concatenate([[0], total[:-1]])[opens][opens.cumsum() - 1]
    slopes = np.zeros(len(step_of))
    np.maximum.at(slopes, label, (total - before) / rate[link])
    return slopes


def _on_peaks(
    traffic: LinkTraffic, step_of: np.ndarray, links: Links
) -> tuple[LinkTraffic, np.ndarray, np.ndarray]:
    """Keep only the links that can be the last to drain: the traffic on them, their steps and their rates.

    Along links of one rate, a link at which no run starts carries part of what the one before it does, and
    likewise where none stops. That leaves the peaks, where a start is followed by a stop.
    """
    edges, width = links.rate_edges, len(links) + 1
    first_piece = edges.searchsorted(traffic.start, "right") - 1
    run, piece = ragged_ranges(first_piece, edges.searchsorted(traffic.stop) - first_piece)
    label, start, stop, amount = traffic.select(run)
    origin = step_of[label] * width
    start, stop = origin + np.maximum(start, edges[piece]), origin + np.minimum(stop, edges[piece + 1])
    place, starts = np.divmod(np.sort(np.concatenate([2 * start + 1, 2 * stop])), 2)
    peaks = place[:-1][starts[:-1] > starts[1:]]
    step, link = np.divmod(peaks, width)
    return (
        LinkTraffic(label, peaks.searchsorted(start), peaks.searchsorted(stop), amount),
        step,
        links.rate[link],
    )
