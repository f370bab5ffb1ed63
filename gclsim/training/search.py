"""The quickest layouts that fit, by branch and bound."""

import heapq
import math
from dataclasses import replace

from gclsim.training.bounds import bounds_for
from gclsim.training.job import TrainingJob
from gclsim.training.layouts import Choices, ParallelLayout, every_layout, usual_layout
from gclsim.training.memory import MemoryUse, memory_of
from gclsim.training.step import LayoutRanking, RankedLayout, TrainingStep, simulate_step
from gclsim.training.work import StepWork
from gclsim_core.errors import InputError
from gclsim_core.garbage import without_garbage_collection

__all__ = ["placed_state", "search_layouts"]

_RANKED = 10
# Effort is counted in the operations that have been simulated, so that answers repeat.
_EFFORT_FOR_RUNNERS_UP = 50_000
_MOST_EFFORT = 1_000_000  # Only loose bounds lead so far, as when a what-if makes a link very slow.
_EFFORT_OF_A_LAYOUT = 1_000  # To price its collectives.


def placed_state(
    job: TrainingJob, layout: ParallelLayout, given: Choices
) -> tuple[ParallelLayout, MemoryUse]:
    """The layout and its memory, once it is settled where the optimiser's state lies.

    Unless `given` says otherwise, an IPU that is short of room keeps that state in streaming memory.
    """
    memory = memory_of(job, layout)
    if job.on_ipus and not memory.fits and "streaming_optimiser" not in given:
        layout = layout._replace(streaming_optimiser=True)
        memory = memory_of(job, layout)
    return layout, memory


@without_garbage_collection()
def search_layouts(job: TrainingJob, given: Choices) -> TrainingStep:
    """The quickest layout that fits, with the ranking. If none fits, the one that needs least memory.

    The layouts are taken in the order of a bound on their time, which is tightened before one is simulated.
    """
    candidates = [placed_state(job, layout, given) for layout in every_layout(job, given)]
    if not candidates:
        usual_layout(job, given)  # It names the choice that is at fault.
        raise InputError("no layout has all these choices")
    fitting = [(layout, memory) for layout, memory in candidates if memory.fits]
    if not fitting:
        layout, _ = min(candidates, key=lambda candidate: candidate[1].total)
        return replace(simulate_step(job, layout), ranking=LayoutRanking((), len(candidates), 0, math.inf))

    bounds = bounds_for(job)
    queue = [(0.0, 0, layout) for layout, _ in fitting]  # With its bound, and how many have been tried on it.
    heapq.heapify(queue)
    timed: list[RankedLayout] = []
    best: TrainingStep | None = None
    effort = 0
    while queue and effort <= _MOST_EFFORT:
        bound, tightened, layout = queue[0]
        if best and bound >= best.seconds:
            is_ranked = len(timed) >= _RANKED and bound >= timed[_RANKED - 1].seconds
            if is_ranked or effort > _EFFORT_FOR_RUNNERS_UP:
                break
        heapq.heappop(queue)
        if tightened < len(bounds):
            simplified, bound_of = bounds[tightened]
            tighter = bound_of(StepWork(simplified, layout))
            heapq.heappush(queue, (max(tighter, bound), tightened + 1, layout))
            continue
        step = simulate_step(job, layout)
        effort += _EFFORT_OF_A_LAYOUT + len(step.simulation.workload)
        timed.append(RankedLayout(layout, step.seconds, step.memory.total))
        timed.sort(key=lambda each: each.seconds)
        if best is None or step.seconds < best.seconds:
            best = step
    assert best is not None
    untimed = queue[0][0] if queue else math.inf
    return replace(
        best, ranking=LayoutRanking(tuple(timed[:_RANKED]), len(candidates), len(fitting), untimed)
    )
