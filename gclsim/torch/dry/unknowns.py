"""What a script gets when it reads or prints a value that a dry run does not have."""

import math
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gclsim.torch.dry.marks import is_hollow

__all__ = ["UnknownValues", "ValueNeeded", "user_line"]

_LIBRARIES = (
    "<",
    str(Path(__file__).parents[2]) + os.sep,
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_UNKNOWN = "UnknownNumber"


class ValueNeeded(BaseException):
    """The script cannot go on without real data. `except Exception` lets it through."""

    @classmethod
    def at(cls, what: str, advice: str = "", frames: traceback.StackSummary | None = None) -> "ValueNeeded":
        place, code = user_line(frames)
        return cls(
            f"{what} at {place} depends on values, and a dry run has none:\n    {code}\n"
            f"Run it without --dry{advice}."
        )

    @classmethod
    def behind(cls, error: BaseException) -> "ValueNeeded | None":
        """The missing value that caused an error, if one did.

        PyTorch refuses an unknown number as a size with a TypeError, without asking for its value.
        """
        if isinstance(error, TypeError) and _UNKNOWN in str(error):
            return cls.at("an integer", frames=traceback.extract_tb(error.__traceback__))
        return error if isinstance(error, cls) else None


class UnknownValues:
    """Answers a script that reads a hollow tensor, and adds a note on the answer to the run's summary.

    Making one changes `Tensor` for the rest of the process.
    """

    def __init__(self, notes: dict[str, None], assume: bool | None) -> None:
        """`assume` is the answer to any test of an unknown value. With None, such a test ends the run."""
        self._notes = notes
        self._assume = assume
        self._in_item = self._was_unknown = False
        self._number = _unknown_number(self)
        self._replace_readers()

    def scalar(self, dtype: torch.dtype) -> float | bool:
        """The one element of a hollow tensor, for PyTorch's own code."""
        if self._in_item:
            self._was_unknown = True
            return 0
        if dtype == torch.bool:
            return self.decide()
        if not dtype.is_floating_point:
            raise ValueNeeded.at("an integer")
        self._note_nan()
        return math.nan

    def decide(self) -> bool:
        """The outcome of a test of an unknown value."""
        if self._assume is None:
            raise ValueNeeded.at(
                "the control flow", ", or say how such tests come out with --assume true or false"
            )
        self._notes[
            f"The control flow at {user_line()[0]} depends on values. Its test was {self._assume}."
        ] = None
        return self._assume

    def _note_nan(self) -> None:
        self._notes[f"The values read at {user_line()[0]} were NaN. Any test of them went unseen."] = None

    def _replace_readers(self) -> None:
        """Replace the methods that read a tensor's memory directly, or turn it into a Python number."""
        original_item = Tensor.item

        def item(tensor: Tensor) -> Any:
            self._in_item, self._was_unknown = True, False
            try:
                value = original_item(tensor)
            finally:
                self._in_item = False
            return self._number if self._was_unknown else value

        def numpy(tensor: Tensor) -> np.ndarray:
            if not tensor.is_floating_point():
                raise ValueNeeded.at("an array of integers")
            self._note_nan()
            return np.broadcast_to(np.float32("nan"), tensor.shape)

        def tolist(tensor: Tensor) -> Any:
            return _nested(self._number, tuple(tensor.shape))

        def describe(tensor: Tensor) -> str:
            return f"tensor(..., size={tuple(tensor.shape)})" if tensor.ndim else "tensor(nan)"

        Tensor.item = item  # type: ignore[method-assign, assignment]
        for name, replacement in {"numpy": numpy, "tolist": tolist, "__repr__": describe}.items():
            setattr(Tensor, name, _when_hollow(replacement, getattr(Tensor, name)))


def _when_hollow(replacement: Callable[[Tensor], Any], original: Callable[..., Any]) -> Callable[..., Any]:
    def method(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        return replacement(tensor) if is_hollow(tensor) else original(tensor, *args, **kwargs)

    return method


def _nested(value: float, shape: tuple[int, ...]) -> Any:
    return [_nested(value, shape[1:]) for _ in range(shape[0])] if shape else value


def _unknown_number(values: UnknownValues) -> float:
    """A NaN that can be printed and added up, but that tells `values` when it is tested, and is no size."""

    def itself(number: float, *_: object) -> float:
        return number

    def arithmetic(number: float, other: object) -> Any:
        return number if isinstance(other, int | float) else NotImplemented

    def as_integer(number: float) -> int:
        raise ValueNeeded.at("an integer")

    methods: dict[str, Any] = {
        "__format__": lambda number, spec: "nan",
        "__reduce__": lambda number: (float, ("nan",)),
        "__hash__": float.__hash__,
    }
    methods |= {f"__{side}{name}__": arithmetic for name in _ARITHMETIC for side in ("", "r")}
    methods |= {f"__{name}__": itself for name in ("neg", "pos", "abs", "round")}
    methods |= {f"__{name}__": as_integer for name in ("int", "index")}
    methods |= {
        f"__{name}__": lambda *_: values.decide() for name in ("bool", "lt", "le", "gt", "ge", "eq", "ne")
    }
    return type(_UNKNOWN, (float,), methods)("nan")


def user_line(frames: traceback.StackSummary | None = None) -> tuple[str, str]:
    """The innermost line that is not a library's, and its code."""
    frames = frames or traceback.extract_stack()
    own = [
        frame
        for frame in frames
        if frame.filename == sys.argv[0] or not frame.filename.startswith(_LIBRARIES)
    ]
    frame = (own or frames)[-1]
    return f"{frame.filename}:{frame.lineno}", frame.line or ""
