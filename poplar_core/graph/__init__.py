"""The graph: everything that one replica is built from."""

from poplar_core.graph.codelets import Codelets
from poplar_core.graph.description import Description
from poplar_core.graph.host import HostLinks
from poplar_core.graph.variables import VariableMappingMethod, Variables
from poplar_core.programs.control import Function
from poplar_core.programs.protocol import Program, Sequence

__all__ = ["Graph", "VariableMappingMethod"]


class Graph(Variables, Codelets, HostLinks, Description):
    """The variables, vertices and streams of one replica. Every replica has its own copy of each variable.

    Parameters
    ----------
    target
        The IPUs to build for: a Target, or a device.
    replication_factor
        How many replicas share those IPUs. It must divide their number.

    Examples
    --------
    >>> from poplar_core import FLOAT, Graph, Target
    >>> graph = Graph(Target.create_ipu_target(4, "ipu2"), replication_factor=2)
    >>> graph.target.num_ipus
    2
    >>> graph.add_variable(FLOAT, [2, 3], "x").transpose()
    'x' (float [3, 2])
    """

    def add_function(self, program: Program) -> Function:
        """Make a program into a function, which `Call` runs. It takes a copy, so fill the program first."""
        return Function(Sequence(program))
