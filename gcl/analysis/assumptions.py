"""What a prediction takes on trust: assumed parameters, and a fit carried beyond its logs."""

from collections.abc import Sequence
from dataclasses import dataclass

from gcl.planning.planner import PLANNER
from gcl.timing.measured import Footprint, measured_run
from gcl.timing.timing import Timing
from gclsim_core.names import listed
from gclsim_core.tables import Table
from gclsim_core.units import counted, format_quantity, format_size
from topology import Parameter

__all__ = [
    "Assumption",
    "assumed_range",
    "assumption_tables",
    "assumptions_of",
    "quick_to_time",
]

_MOST_WORK = 1_500_000
"""Links and transfers, summed over the distinct steps, for which every parameter is tried alone."""
_WORK_OF_A_STEP = 4000  # What a step costs to time however small it is, in the same unit.
_LESS_IS_BETTER = ("s", ": 1")  # The units of a time and of an oversubscription.


@dataclass(frozen=True)
class Assumption:
    """A parameter that nobody has measured, and how far it could move the answer."""

    parameter: Parameter
    seconds: tuple[float, float] | None
    """The least and the most that the collective takes over its range. None if it was not tried alone."""

    @property
    def is_premise(self) -> bool:
        """Whether it is a statement that is taken to be true, its `meaning`, and so has no range."""
        return self.parameter.unit == "flag"


def quick_to_time(timing: Timing) -> bool:
    """Whether its schedule can be timed again a dozen times without keeping the user waiting."""
    transfers = sum(len(flow.senders) for flow in timing.plan.schedule.flows)
    return len(timing.costs.fixed) * (len(timing.system.links) + _WORK_OF_A_STEP) + transfers <= _MOST_WORK


def assumptions_of(timing: Timing) -> tuple[Assumption, ...]:
    """The assumed parameters that move the time, most first, and then each way that it goes beyond a fit."""
    premises = (
        Parameter.exact(name, 1.0, "flag", text, "assumed") for name, text in beyond_fit(timing).items()
    )
    return (*_moving_parameters(timing), *(Assumption(premise, None) for premise in premises))


def beyond_fit(timing: Timing) -> dict[str, str]:
    """A sentence for each respect in which the logs of a fitted system do not show this call."""
    call, fit = timing.call, timing.system.fit
    if fit is None or not timing.steps:
        return {}
    footprint = Footprint.of(call)
    run = measured_run(call)
    same = [each for each in fit.runs if each.collective == call.collective.name]
    beyond = {}
    if not same:
        beyond["fitted_collectives"] = f"it was fitted to {fit}, and no log has {call.collective.label}"
    nearest = [run] if run else same or fit.runs
    lies = footprint.ranks, footprint.per_node, footprint.groups
    if all((each.ranks, each.per_node, each.groups) != lies for each in nearest) or (same and not run):
        here = counted(footprint.ranks, "rank")
        if footprint.per_node > 1:
            here += f" in {counted(footprint.nodes, 'node')}"
        if footprint.groups > 1:
            here += f", {footprint.groups} at once"
        beyond["fitted_ranks"] = (
            f"it was fitted to {listed(map(str, same)) if same else fit}, and this has {here}"
        )
    if not any(each.covers(call.wire_size) for each in nearest):
        sizes = [size for each in nearest for size in each.sizes]
        span = f"{format_size(min(sizes))} to {format_size(max(sizes))}"
        beyond["fitted_sizes"] = f"it was fitted from {span}, and this is {format_size(call.wire_size)}"
    if not _by_the_fitted_choice(timing):
        beyond["fitted_methods"] = (
            f"its logs do not show {timing.method}, which may meet other latencies and rates"
        )
    return beyond


def assumed_range(timing: Timing) -> tuple[float, float]:
    """Seconds with every assumed parameter at its best, and with every one at its worst."""
    return _time_range(timing, _assumed(timing))


def assumption_tables(
    timing: Timing, assumptions: Sequence[Assumption], whole: tuple[float, float]
) -> list[Table]:
    """The parameters and the premises as tables. `whole` is the range with all parameters moved at once."""

    def between(ends: tuple[float, float], unit: str) -> str:
        return " to ".join(format_quantity(end, unit) for end in ends)

    rows = []
    for each in assumptions:
        if not each.is_premise:
            parameter, unit = each.parameter, each.parameter.unit
            could_be = between((parameter.low, parameter.high), unit)
            time = between(each.seconds, "s") if each.seconds else "too large to try alone"
            rows.append((parameter.name, format_quantity(parameter.value, unit), could_be, time))
    if rows:
        rows.append(("all at once", "", "", between(whole, "s")))
    system = timing.system
    note = ""
    if system.ladder and timing.link_bytes[system.links.kind == "gw-link"].any():
        note = "No measurement across racks is public, so that part rests on datasheet rates."
    premises = [[each.parameter.meaning] for each in assumptions if each.is_premise]
    return [
        Table(("parameter", "assumed", "could be", "giving"), rows, "What the answer assumes", note),
        Table((), premises, f"It assumes that the fit of {system.name} holds beyond its logs"),
    ]


def _by_the_fitted_choice(timing: Timing) -> bool:
    """Whether the call left its method to the system, or named the one that the system would choose."""
    call = timing.call
    return (
        isinstance(call.settings.method, str) or timing.algorithm == PLANNER.time(call.by("auto")).algorithm
    )


def _assumed(timing: Timing) -> list[Parameter]:
    """The system's assumed parameters. There are none for a call that its logs measured."""
    if timing.system.fit and not beyond_fit(timing):
        return []
    return [parameter for parameter in timing.system.parameters.values() if parameter.status == "assumed"]


def _moving_parameters(timing: Timing) -> tuple[Assumption, ...]:
    assumed = _assumed(timing)
    if not quick_to_time(timing):
        return tuple(Assumption(parameter, None) for parameter in assumed)
    ranges = {parameter: _time_range(timing, [parameter]) for parameter in assumed}
    spread = {parameter: high - low for parameter, (low, high) in ranges.items()}
    moving = [parameter for parameter in assumed if spread[parameter] > 1e-9 * timing.seconds]
    return tuple(Assumption(each, ranges[each]) for each in sorted(moving, key=lambda each: -spread[each]))


def _time_range(timing: Timing, parameters: Sequence[Parameter]) -> tuple[float, float]:
    """The seconds with all of these at their best, and with all at their worst."""
    best = {each.name: each.low if each.unit in _LESS_IS_BETTER else each.high for each in parameters}
    worst = {each.name: each.high if each.unit in _LESS_IS_BETTER else each.low for each in parameters}
    times = timing.seconds, _seconds_with(timing, best), _seconds_with(timing, worst)
    return min(times), max(times)


def _seconds_with(timing: Timing, values: dict[str, float]) -> float:
    system, plan = timing.system, timing.plan
    relays = "reach" in values and any(flow.each(flow.relayed).any() for flow in plan.schedule.flows)
    changed = {name: value for name, value in values.items() if value != system.parameters[name].value}
    if not changed or (changed.keys() == {"reach"} and not relays):
        return timing.seconds
    system = system.with_parameters(**changed)
    if relays and "reach" in changed:  # The one parameter that changes the schedule, by saving relays.
        replanned = PLANNER.time(timing.call.on(system).by(timing.algorithm))
        return replanned.seconds
    return timing.on(system).seconds
