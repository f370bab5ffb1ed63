"""Planning on a fitted system, whose parameters mean something only beside the methods of its fit."""

from gcl.calls.call import Call
from gcl.methods import Method
from gcl.methods.gcl_rule import Chosen
from gcl.methods.registry import parse_method
from gcl.planning.auto import auto
from gcl.planning.search import Search
from gcl.timing.measured import Footprint
from gclsim_core.errors import InputError
from topology import ClusterWiring, System

__all__ = ["check_fit_bears_on", "fitted_choice", "fitted_methods"]


def fitted_methods(system: System, search: Search) -> list[Method]:
    """Every tuning of the methods that the system was fitted with, for the search's collective."""
    recorded = dict(system.fit.methods if system.fit else ())
    names = recorded.get(search.collective.name, [system.default_method])
    tunings: list[Method] = []
    for method in map(parse_method, names):
        if isinstance(method, Method):
            tunings.append(search.on_every_level(method))
        elif isinstance(method, type) and search.collective in method.collectives:
            tunings += search.tunings(method)
    return search.worth_trying(tunings, search.collective, search.layout)


def fitted_choice(call: Call, search: Search) -> Chosen:
    """The choice of both `auto` and `fastest`. No log supports the time of any method outside the fit."""
    methods = fitted_methods(call.system, search)
    if not methods:
        method, why = auto(call, search)
        return method, f"{why}; the logs that {call.system.name} was fitted to vouch for nothing quicker"
    reason = f"it is the quickest of the methods that {call.system.name} was fitted through"
    return search.quickest(methods), f"{reason}, and its logs vouch for no other"


def check_fit_bears_on(call: Call) -> None:
    """Logs of one node say nothing of the network, so its rate must come from the user."""
    system, fit = call.system, call.system.fit
    if fit is None or not isinstance(system.wiring, ClusterWiring) or any(run.nodes > 1 for run in fit.runs):
        return
    if system.parameters["nic_rate"].status == "assumed" and Footprint.of(call).nodes > 1:
        raise InputError(
            f"{system.name} was fitted within one node, which says nothing of the network; calibrate with a "
            "log of two or more nodes too, or give the NICs' rate, as in --set nic_rate=200Gb/s"
        )
