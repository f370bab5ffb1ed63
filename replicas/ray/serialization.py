"""Functions and data on their way to an actor and back."""

import contextlib
import io
import pickle
import sys
import threading
from functools import cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from ray import cloudpickle

__all__ = ["Serialized", "serialize"]

_SEPARATE_BYTES = 2**16  # Larger arrays go beside the pickle, where Ray moves them without copying.
_registry = threading.RLock()


class Serialized(NamedTuple):
    """Unlike an argument or a result that Ray unpickles, it can be loaded where a failure has a name."""

    pickled: bytes
    buffers: list[np.ndarray]

    @property
    def nbytes(self) -> int:
        return len(self.pickled) + sum(buffer.nbytes for buffer in self.buffers)

    def snapshot(self) -> "Serialized":
        """A copy that later changes to the value's arrays do not reach."""
        return Serialized(self.pickled, [each.copy() for each in self.buffers])

    def load(self, copy: bool = True) -> Any:
        """Without `copy`, large arrays are read-only views of Ray's object store."""
        return pickle.loads(self.pickled, buffers=[each.copy() if copy else each for each in self.buffers])


def serialize(value: Any) -> Serialized:
    file, buffers = io.BytesIO(), []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _SEPARATE_BYTES:
            return True
        buffers.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    with _registry, contextlib.ExitStack() as undo:
        _Pickler(file, undo, protocol=5, buffer_callback=stays_inside).dump(value)
    return Serialized(file.getvalue(), buffers)


class _Pickler(cloudpickle.Pickler):
    """Sends the code itself, as cloudpickle does for a script's, when an actor could not import it."""

    def __init__(self, file: io.BytesIO, undo: contextlib.ExitStack, **options: Any) -> None:
        super().__init__(file, **options)
        self._undo = undo

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            module = sys.modules.get(value.__module__)
            if (
                module
                and _out_of_reach(module)
                and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
            ):
                cloudpickle.register_pickle_by_value(module)
                self._undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return super().reducer_override(value)


@cache
def _out_of_reach(module: ModuleType) -> bool:
    """Whether it is a test module, or was loaded from a file that no import would find."""
    if module.__name__ == "__main__" or not str(getattr(module, "__file__", "")).endswith(".py"):
        return False
    package, name = module.__name__.partition(".")[0], module.__name__.rpartition(".")[2]
    if name.startswith("test_") or name.endswith("_test") or name == "conftest":
        return True
    return not any(finder.find_spec(package, None) for finder in sys.meta_path)
