"""The file that `Executable.serialize` writes: a line of JSON, and then a pickle.

An executable holds Python code, and unpickling runs whatever the file's author chose. So nothing is unpickled
unless the caller says that the file is trusted. Like Poplar's, an executable is a cache: only the release
that wrote it can load it. The header says which that was, and has a checksum to catch a damaged file.
"""

import json
import pickle
import sys
from dataclasses import asdict, dataclass
from typing import Any
from zlib import crc32

from gclsim_core.errors import InputError
from poplar_core.errors import ParseError
from poplar_core.files import File, read_bytes, write

__all__ = ["load", "save"]

_FORMAT, _VERSION = "gcl-sim executable", 1


@dataclass(frozen=True)
class _ExecutableHeader:
    written_by: str
    crc32: int


def _this_release() -> str:
    from importlib.metadata import version

    return f"gcl-sim {version('gcl-sim')} on Python {sys.version_info.major}.{sys.version_info.minor}"


def save(executable: object, out: File) -> None:
    import cloudpickle

    try:
        payload = cloudpickle.dumps(executable)
    except (pickle.PicklingError, TypeError) as reason:
        raise InputError(f"cannot save the executable, because of a vertex or a kernel: {reason}") from None
    header = _ExecutableHeader(_this_release(), crc32(payload))
    line = json.dumps({"format": _FORMAT, "version": _VERSION, **asdict(header)})
    write(out, line.encode() + b"\n" + payload)


def load(source: File, trust: bool) -> Any:
    from gclsim_core.schema import read_versioned_json

    if not trust:
        raise InputError(
            "a saved executable holds Python code, which runs when it is loaded; "
            "pass trust=True if you saved it yourself, or trust whoever did"
        )
    line, _, payload = read_bytes(source).partition(b"\n")
    try:
        header = read_versioned_json(line, _FORMAT, _VERSION, _ExecutableHeader)
    except InputError as reason:
        raise ParseError(f"cannot read the saved executable: {reason}") from None
    if header.written_by != _this_release():
        raise ParseError(
            f"the executable was saved by {header.written_by}, and this is {_this_release()}; "
            "compile the graph again"
        )
    if header.crc32 != crc32(payload):
        raise ParseError("the saved executable is damaged or cut short; compile the graph again")
    try:
        return pickle.loads(payload)
    except Exception as reason:  # It may import the modules that define its vertices, and so raise anything.
        raise ParseError(f"cannot load the executable ({reason!r}); compile the graph again") from reason
