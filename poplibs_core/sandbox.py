"""A graph and a program that are ready to use, for trying an operation in a few lines."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from poplar_core import FLOAT, INT, Engine, Graph, IPUModel, Sequence, Tensor
from poplibs_core import poplin, popnn, popops, poprand, popsparse

__all__ = ["Sandbox"]

_TYPE_OF_PYTHON_NUMBERS = {np.dtype(float): FLOAT, np.dtype(int): INT}


class Sandbox:
    """One simulated IPU, with a graph that can use every library and a program to add steps to.

    Attributes
    ----------
    graph, prog
        What PopLibs' calls take under these names.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> roots = popops.sqrt(box.graph, box.variable([1.0, 4.0, 9.0]), box.prog)
    >>> box.read(roots)
    array([1., 2., 3.], dtype=float32)
    """

    def __init__(self) -> None:
        self._device = IPUModel().create_device()
        self._reads = 0
        self.graph = Graph(self._device)
        self.prog = Sequence()
        for library in poplin, popnn, popops, poprand, popsparse:
            library.add_codelets(self.graph)

    def variable(self, values: ArrayLike, type: Any = None) -> Tensor:
        """A variable that starts with these values. Without a type, 64-bit numbers become FLOAT or INT."""
        array = np.asarray(values)
        if type is None:
            type = _TYPE_OF_PYTHON_NUMBERS.get(array.dtype, array.dtype)
        tensor = self.graph.add_variable(type, array.shape, mapping="linear")
        self.graph.set_initial_value(tensor, array)
        return tensor

    def read(self, tensor: Tensor) -> np.ndarray:
        """Run the whole program from the variables' first values, and give the tensor's values at its end."""
        self._reads += 1
        handle = f"sandbox read {self._reads}"
        self.graph.create_host_read(handle, tensor)
        with Engine(self.graph, self.prog) as engine:
            engine.load_and_run(self._device)
            return engine.read_tensor(handle, replica=0)
