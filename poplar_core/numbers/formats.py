"""Floating-point formats narrower than float32, described by data, and the names of every array type."""

import functools
import importlib
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gclsim_core.errors import InputError
from gclsim_core.names import letters

__all__ = [
    "F143",
    "F152",
    "FORMATS",
    "MOST_BLOCK_SCALE",
    "FloatFormat",
    "as_dtype",
    "float_format",
    "is_narrow",
]

MOST_BLOCK_SCALE = 126
"""A block's scale is a power of two within this either way, so it fits a byte and is a normal float32."""


@dataclass(frozen=True, repr=False)
class FloatFormat:
    """A sign bit, an exponent and a mantissa, with subnormals, in 8 or 16 bits."""

    name: str
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: Literal["ieee", "top code", "negative zero"]
    """Where NaN lives: in the top exponent beside the infinities, in the top code, or in place of -0."""
    overflow: Literal["nan", "infinity"]
    """What a finite value past the largest becomes, unless it is asked to saturate."""
    array_type: str
    aliases: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)  # Every conversion looks its format up, so this must be quick.

    @functools.cached_property
    def dtype(self) -> np.dtype:
        module, name = self.array_type.split(".")
        return np.dtype(getattr(importlib.import_module(module), name))

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal number."""
        return 1 - self.bias

    @property
    def max_code(self) -> int:
        reserved = {"ieee": 1 << self.mantissa_bits, "top code": 1, "negative zero": 0}[self.specials]
        return self.sign_bit - 1 - reserved

    @property
    def infinity_code(self) -> int | None:
        return self.max_code + 1 if self.specials == "ieee" else None

    @property
    def nan_code(self) -> int:
        quiet = 1 << (self.mantissa_bits - 1) if self.specials == "ieee" else 0
        return self.max_code + 1 + quiet

    @property
    def max(self) -> float:
        exponent, mantissa = divmod(self.max_code, 1 << self.mantissa_bits)
        return math.ldexp(1 + mantissa * self.eps, exponent - self.bias)

    @property
    def eps(self) -> float:
        """The gap between 1 and the next number."""
        return math.ldexp(1, -self.mantissa_bits)

    @property
    def min_normal(self) -> float:
        return math.ldexp(1, self.min_exponent)

    @property
    def min_subnormal(self) -> float:
        return self.min_normal * self.eps


FORMATS = {
    row.name: row
    for row in (
        FloatFormat("half", 5, 10, 15, "ieee", "nan", "numpy.float16", ("fp16",)),
        FloatFormat("bfloat16", 8, 7, 127, "ieee", "infinity", "ml_dtypes.bfloat16", ("bf16",)),
        FloatFormat("f143", 4, 3, 8, "negative zero", "nan", "ml_dtypes.float8_e4m3fnuz", ("e4m3fnuz",)),
        FloatFormat("f152", 5, 2, 16, "negative zero", "nan", "ml_dtypes.float8_e5m2fnuz", ("e5m2fnuz",)),
        FloatFormat("e4m3fn", 4, 3, 7, "top code", "nan", "ml_dtypes.float8_e4m3fn", ("e4m3",)),
        FloatFormat("e5m2", 5, 2, 15, "ieee", "infinity", "ml_dtypes.float8_e5m2"),
    )
}
F143, F152 = FORMATS["f143"], FORMATS["f152"]

_BY_TYPE_NAME = {row.array_type.split(".")[1]: row for row in FORMATS.values()}
_BY_NAME = {
    letters(name): row
    for its_type, row in _BY_TYPE_NAME.items()
    for name in (row.name, its_type, *row.aliases)
}
_NUMPY_NAMES = [
    "bool",
    "float32",
    "float64",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
]
# Poplar's meaning wins where numpy has the same word: "float" and "int" have 32 bits.
_WIDE_NAMES = {name: name for name in _NUMPY_NAMES} | {
    "float": "float32", "fp32": "float32", "single": "float32", "double": "float64", "fp64": "float64",
    "char": "int8", "signedchar": "int8", "short": "int16", "int": "int32", "longlong": "int64",
    "unsignedchar": "uint8", "unsignedshort": "uint16", "unsignedint": "uint32", "unsigned": "uint32",
    "uint": "uint32", "unsignedlonglong": "uint64",
}  # fmt: skip


def as_dtype(kind: Any) -> np.dtype:
    """The array type meant by a dtype, a format, or numpy's, Poplar's or a format's name in any case."""
    if isinstance(kind, str):
        name = letters(kind)
        if name in _WIDE_NAMES:
            return np.dtype(_WIDE_NAMES[name])
        if name in _BY_NAME:
            return _BY_NAME[name].dtype
    elif kind is not None:
        try:
            dtype = np.dtype(kind.dtype if isinstance(kind, FloatFormat) else kind)
        except (TypeError, ValueError):
            pass
        else:
            if dtype.kind in "biu" or dtype.char in "fd" or is_narrow(dtype):
                return dtype if dtype.isnative else dtype.newbyteorder("=")
    raise InputError(f"unknown number type {kind!r}; the types are {', '.join([*FORMATS, *_NUMPY_NAMES])}")


def is_narrow(dtype: Any) -> bool:
    """Whether this is one of FORMATS, whose arithmetic goes through `decode` and `encode`."""
    return (dtype if isinstance(dtype, np.dtype) else as_dtype(dtype)).type.__name__ in _BY_TYPE_NAME


def float_format(kind: Any) -> FloatFormat:
    """The format meant by a name, a dtype or a format."""
    if isinstance(kind, FloatFormat):
        return kind
    if isinstance(kind, str):
        found = _BY_NAME.get(letters(kind))
    else:
        found = _BY_TYPE_NAME.get((kind if isinstance(kind, np.dtype) else as_dtype(kind)).type.__name__)
    if found is None:
        raise InputError(f"'{kind}' is not a narrow float format; those are {', '.join(FORMATS)}")
    return found
