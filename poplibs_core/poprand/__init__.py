"""Random numbers.

Besides the parameters that `poplibs_core` describes, the calls share these.

Parameters
----------
seed
    Two UNSIGNED_INT, with which a call repeats exactly; or None, to draw on the replica's running generator.
seed_modifier
    An integer that is mixed into the seed, so that one seed can serve many calls.
reference
    A tensor whose shape and tiles the result takes. Its values are not read.
out_type
    The result's element type.
"""

from poplar_core import Graph
from poplibs_core.poprand.distributions import bernoulli, log_uniform, normal, truncated_normal, uniform
from poplibs_core.poprand.dropout import dropout, shaped_dropout
from poplibs_core.poprand.seeds import set_seed

__all__ = [
    "add_codelets",
    "bernoulli",
    "dropout",
    "log_uniform",
    "normal",
    "set_seed",
    "shaped_dropout",
    "truncated_normal",
    "uniform",
]


def add_codelets(graph: Graph) -> None:
    """Let the graph use poprand."""
    graph.add_library("poprand")
