"""Taking the host's values into a device type, with nothing lost but ordinary rounding."""

from typing import Any

import numpy as np

from poplar_core.errors import PoplarOverflowError, PoplarTypeError
from poplar_core.numbers import encode, float_format, widen
from poplar_core.types import BFLOAT16, FLOAT, Type

__all__ = ["device_values", "type_limits"]


def type_limits(type: Type) -> tuple[Any, Any]:
    """The lowest and the greatest finite value. FP8's depend on its metadata; these are its bytes'."""
    if type.is_floating_point and not type.requires_metadata:
        greatest = float(np.finfo(np.float32).max if type is FLOAT else float_format(type.storage).max)
        return -greatest, greatest
    return (0, 1) if type is Type.BOOL else (int(np.iinfo(type.dtype).min), int(np.iinfo(type.dtype).max))


def device_values(values: Any, type: Type, what: str, *, copy: bool = False) -> np.ndarray:
    """A C-ordered array of this type. `what` names the tensor or stream in errors."""
    try:
        array = np.asarray(values)
    except ValueError as reason:
        raise PoplarTypeError(f"{what} needs a regular array of numbers: {reason}") from None
    if array.dtype == type.dtype:
        return np.array(array, order="C", copy=copy or None)
    if type.size == 8 and array.dtype.kind in "fO" and not isinstance(values, np.ndarray):
        exact = np.array(values, object)  # numpy takes a list of large integers through float64.
        array = exact if all(isinstance(value, int) for value in exact.flat) else _as_numbers(array, what)
    else:
        array = _as_numbers(array, what)
    if type.is_floating_point and not type.requires_metadata:
        return _rounded(array, type, what)
    return _whole(array, type, what)


def _rounded(array: np.ndarray, type: Type, what: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        result = encode(array, "bfloat16") if type is BFLOAT16 else array.astype(type.dtype, order="C")
    finite = np.isfinite(result)
    if not finite.all() and (overflowed := ~finite & np.isfinite(array)).any():
        raise _out_of_range(array[overflowed].flat[0], type, what)
    return np.asarray(result, order="C")


def _whole(array: np.ndarray, type: Type, what: str) -> np.ndarray:
    if array.dtype.kind == "f" and (broken := ~np.isfinite(array) | (array != np.trunc(array))).any():
        raise PoplarOverflowError(f"{what} is {type}, which would truncate {array[broken].flat[0]}")
    low, high = type_limits(type)
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not low <= extreme <= high:
            raise _out_of_range(extreme, type, what)
    return array.astype(type.dtype, order="C")


def _out_of_range(value: object, type: Type, what: str) -> PoplarOverflowError:
    low, high = type_limits(type)
    return PoplarOverflowError(f"{what} is {type}, which holds {low} to {high} and not {value}")


def _as_numbers(array: np.ndarray, what: str) -> np.ndarray:
    """An array in one of numpy's own types, for ml_dtypes' arrays and very large Python integers too."""
    if array.dtype.kind in "biuf" and array.dtype.isbuiltin != 2:
        return array
    if array.dtype == object and all(isinstance(value, int | float) for value in array.flat):
        return array.astype(np.float64)
    if "float" in array.dtype.name:
        return widen(array)
    raise PoplarTypeError(f"{what} needs real numbers, not {array.dtype.name} values")
