"""From the method that a call asks for to the one that runs, and the reason."""

from gcl.calls.call import Call
from gcl.collectives.operators import CollectiveOperator
from gcl.methods import METHODS, methods_for
from gcl.methods.custom import CustomSchedule, Local
from gcl.methods.gcl_rule import Chosen
from gcl.methods.registry import RULES
from gcl.methods.ring import RingMethod
from gcl.methods.synthesized import Synthesized
from gcl.planning.auto import auto
from gcl.planning.fastest import BoundOf, fastest
from gcl.planning.fitted import check_fit_bears_on, fitted_choice
from gcl.planning.search import Search
from gclsim_core.errors import InputError

__all__ = ["select"]


def select(call: Call, search: Search, bound: BoundOf) -> Chosen:
    """The method that a call runs, and why."""
    settings = call.settings
    asked, reason = settings.method, settings.method_origin
    if call.op is CollectiveOperator.LOCAL:
        return Local(), "the LOCAL operator sends nothing"
    check_fit_bears_on(call)
    if isinstance(asked, CustomSchedule):
        return asked, reason
    if call.collective.transposes and settings.all_to_all != "auto":
        # Every ring method does an all-to-all by dropping off, so it already obeys that option.
        on_a_ring = issubclass(asked if isinstance(asked, type) else type(asked), RingMethod)
        if not (on_a_ring and settings.all_to_all == "drop_off"):
            asked, reason = METHODS[settings.all_to_all], "the option syncful.allToAll asked for it"
    if call.system.fit and isinstance(asked, str) and call.system.default_method != "fastest":
        return fitted_choice(call, search)
    if asked is Synthesized or isinstance(asked, Synthesized):
        return (asked if isinstance(asked, Synthesized) else Synthesized()).for_size(call.wire_size), reason
    if asked == "auto":
        return auto(call, search)
    if isinstance(asked, str):
        return fastest(call, search, auto(call, search)[0], bound)
    tunings = search.tunings(asked) if isinstance(asked, type) else [search.on_every_level(asked)]
    if not (serving := [method for method in tunings if method.serves(call.collective)]):
        name = asked.name if isinstance(asked, type) else asked
        others = ", ".join([*RULES, *methods_for(call.collective)])
        raise InputError(f"method {name} does not do {call.collective.label}; methods that do: {others}")
    return search.quickest(serving), reason
