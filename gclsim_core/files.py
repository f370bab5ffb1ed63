"""Reading a file of a limited size, and writing one whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gclsim_core.errors import InputError

__all__ = ["read_text", "replacing", "user_path", "write_text"]


def user_path(path: str | os.PathLike[str]) -> Path:
    """A path as a user means it: `~` is the home folder, even where no shell has expanded it."""
    if "\0" in os.fspath(path):
        raise InputError(f"{os.fspath(path)!r} is not a file name: it has a null character")
    return Path(os.path.expanduser(path))


def read_text(path: str | os.PathLike[str], most: int, errors: str = "strict") -> str:
    """A UTF-8 file of at most `most` characters. `errors` is as for `open`. No message names the file."""
    try:
        with open(user_path(path), encoding="utf-8-sig", errors=errors) as file:
            text = file.read(most + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError("it must be text in UTF-8, and this is not UTF-8") from None
    if len(text) > most:
        raise InputError(f"it may be up to {most >> 20} MiB, and this is larger")
    return text


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path, which takes the place of `path` if the block succeeds."""
    path = user_path(path)
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{os.urandom(4).hex()}{target.suffix}")
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must stay what it is.
            yield path
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def write_text(path: str | os.PathLike[str], text: str) -> Path:
    """Write a file in UTF-8, whole or not at all, and return its path."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return user_path(path)
