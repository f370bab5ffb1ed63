"""PopLibs for the simulated replica. Each library is imported when it is first used.

A call computes nothing at once. It checks its arguments, adds a step to a program, and returns the tensor
that the step will fill. Many calls share the parameters below, so their own docstrings leave them out.

Where C++ has an overload with one more argument, that argument is a keyword here. It may also be given
by position, in the place where C++ has it, and the call's docstring says where that is.

Parameters
----------
graph
    Where new tensors are made. The library's `add_codelets(graph)` must have been called.
prog
    The Sequence that gains the step. Where PopLibs takes a compute set, or a list of them, so does this.
debug_context
    A name for the step in errors, profiles and traces.
options
    A dict or OptionFlags. An unknown name is an InvalidOption.
cache
    A PlanningCache, which is accepted and not used. Plans are always cached.

Raises
------
PoplibsError
    If an argument has the wrong type, shape or value. The message names the call and the argument.

Examples
--------
A whole program is shown here. The other examples use a `Sandbox`, which does the setting up.

>>> from poplar_core import FLOAT, Engine, Graph, IPUModel, Sequence
>>> from poplibs_core import popops
>>> device = IPUModel().create_device()
>>> graph, prog = Graph(device), Sequence()
>>> popops.add_codelets(graph)
>>> x = graph.add_variable(FLOAT, [3], "x", mapping="linear")
>>> graph.set_initial_value(x, [1, 4, 9])
>>> graph.create_host_read("roots", popops.sqrt(graph, x, prog))
>>> engine = Engine(graph, prog)
>>> engine.load_and_run(device)
>>> engine.read_tensor("roots", replica=0).tolist()
[1.0, 2.0, 3.0]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from poplibs_core import poplin, popnn, popops, poprand, popsparse, poputil
    from poplibs_core.sandbox import Sandbox

__all__ = ["Sandbox", "poplin", "popnn", "popops", "poprand", "popsparse", "poputil"]


def __getattr__(name: str) -> Any:
    if name == "Sandbox":
        return import_module(f"{__name__}.sandbox").Sandbox
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
