"""Finding a node by the name or the number that a user gives."""

import re
from numbers import Integral

from gclsim_core.errors import InputError
from gclsim_core.names import abridged, letters, printable, shown
from topology.wiring import Wiring

__all__ = ["find_node"]

_NUMBERED = re.compile(r"(ipu|gpu|device)?(\d{1,18})")


def find_node(wiring: Wiring, which: int | str, system_name: str) -> int:
    """A node's number. An integer is the number itself, and text is tried as a name and then as a number.

    "IPU 3", "GPU 3" and "device 3" all name device 3.
    """
    nodes = range(wiring.num_nodes)
    if isinstance(which, Integral) and not isinstance(which, bool) and int(which) in nodes:
        return int(which)
    if isinstance(which, str):
        if (node := wiring.node_named(printable(which))) is not None:
            return node
        numbered = _NUMBERED.fullmatch(letters(printable(which))) if "-" not in which else None
        if numbered and int(numbered[2]) < (wiring.num_devices if numbered[1] else len(nodes)):
            return int(numbered[2])
    names = abridged(list(map(wiring.node_name, nodes)))
    raise InputError(f"{system_name} has no node {shown(which)}; give 0 to {nodes[-1]} or a name: {names}")
