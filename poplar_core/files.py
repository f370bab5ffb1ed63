"""Poplar reads and writes C++ streams. Here a path will do as well as an open file."""

import os
from typing import IO, Any

from gclsim_core.errors import InputError
from gclsim_core.files import replacing, user_path

__all__ = ["File", "read_bytes", "write"]

File = str | os.PathLike[str] | IO[Any]


def _is_open_for_text(file: File) -> bool:
    return hasattr(file, "encoding")  # tempfile's wrappers have it too, though they are no TextIOBase.


def write(out: File, content: str | bytes) -> None:
    """A path is written whole or not at all."""
    data = content.encode() if isinstance(content, str) else content
    if isinstance(out, str | os.PathLike):
        with replacing(out) as scratch:
            scratch.write_bytes(data)
    elif not _is_open_for_text(out):
        out.write(data)
    elif isinstance(content, str):
        out.write(content)
    else:
        raise InputError(f'{getattr(out, "name", "the file")} is open for text; open it with "wb"')


def read_bytes(source: File) -> bytes:
    if _is_open_for_text(source):
        raise InputError(f'{getattr(source, "name", "the file")} is open for text; open it with "rb"')
    if not isinstance(source, str | os.PathLike):
        return source.read()
    try:
        return user_path(source).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from None
