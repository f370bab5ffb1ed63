"""Users' own data: .npy files with a row per replica."""

import io
from pathlib import Path
from textwrap import shorten

import numpy as np

from gcl.collectives.operators import family_of
from gclsim_core.errors import InputError
from gclsim_core.files import replacing
from poplar_core.numbers import as_dtype, encode, is_narrow
from topology import System

__all__ = ["check_rows", "read_rows", "write_rows"]


_ZIP_MAGIC = b"PK"


def _read_array(path: str) -> np.ndarray:
    try:
        with open(path, "rb") as file:
            if not file.peek(len(_ZIP_MAGIC)).startswith(_ZIP_MAGIC):
                return np.lib.format.read_array(file if file.seekable() else io.BytesIO(file.read()))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; --input takes a .npy file") from None
    except Exception as error:  # numpy parses the header as Python, so a damaged one can raise anything.
        cause = (
            shorten(str(error), 120) if isinstance(error, ValueError | MemoryError) else "a damaged header"
        )
        raise InputError(f"{path} is not one whole array of numbers from numpy.save: {cause}") from None
    raise InputError(
        f"{path} is an archive, as numpy.savez and torch.save write; --input takes one array, from numpy.save"
    )


def read_rows(path: str, type_name: str | None) -> np.ndarray:
    """The file's array, in C order and this machine's byte order, and converted if a type is named."""
    rows = _read_array(path)
    if not rows.ndim or not len(rows):
        raise InputError(f"{path} has shape {rows.shape}; its leading axis must be the replica")
    dtype = None if type_name is None else as_dtype(type_name)
    if rows.dtype.kind == "V" and not rows.dtype.names:  # All that numpy.save keeps of bfloat16 and FP8.
        if dtype is None or dtype.itemsize != rows.itemsize:
            raise InputError(
                f"{path} holds {rows.itemsize}-byte values of no known type; name it with --dtype"
            )
        rows = rows.view(dtype)
    family_of(rows.dtype)  # It refuses text, objects and other types that no collective takes.
    rows = rows.astype(rows.dtype.newbyteorder("="), order="C", copy=False)
    if dtype is None or dtype == rows.dtype:
        return rows
    with np.errstate(all="ignore"):
        converted = encode(rows, dtype) if is_narrow(dtype) else rows.astype(dtype)
    if family_of(dtype) in ("integer", "bool"):
        lost = converted != rows
    else:  # Rounding is what was asked for, but overflow would turn the run into one on NaNs.
        lost = np.isfinite(rows) & ~np.isfinite(converted)
    if lost.any():
        raise InputError(
            f"{path} holds {rows.dtype} values that {dtype} cannot, such as {rows.flat[lost.argmax()]}; "
            "leave out --dtype"
        )
    return converted


def check_rows(path: str, rows: np.ndarray, replicas: int, system: System) -> None:
    if len(rows) != replicas:
        advice = f", or pass --replicas {len(rows)}" if len(rows) < replicas else ""
        raise InputError(
            f"{path} has shape {rows.shape}, but its leading axis must be the {replicas} replicas "
            f"of {system.name}; give an array of shape ({replicas}, ...){advice}"
        )


def write_rows(path: Path, rows: np.ndarray) -> Path:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, rows)
    return path
