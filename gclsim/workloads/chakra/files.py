"""Finding the files of a set of traces, and reading one within the limits."""

import gzip
import os
import re
import zlib
from pathlib import Path

from gclsim_core.errors import InputError
from gclsim_core.files import user_path
from gclsim_core.limits import TooLargeError, check_limit
from gclsim_core.names import abridged
from gclsim_core.units import format_size

__all__ = ["MAX_FILE_BYTES", "MAX_TOTAL_BYTES", "MAX_TRACE_RANKS", "TraceSet", "content_of"]

MAX_TRACE_RANKS = 65_536
MAX_FILE_BYTES = 512 << 20  # after unzipping
MAX_TOTAL_BYTES = 64 << 30

_TRACE_NAME = re.compile(r"(?P<prefix>.*)\.(?P<rank>[0-9]{1,18})\.et(?P<zipped>\.gz)?", re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b"
_USUAL_GROUP_FILES = ("comm_groups.json", "comm_group.json")


class TraceSet:
    """The files PREFIX.RANK.et or PREFIX.RANK.et.gz, named by the prefix, one of them, or their folder."""

    def __init__(self, named: str | os.PathLike[str]) -> None:
        self.prefix, self.files = _find(named)
        check_limit(len(self.files), MAX_TRACE_RANKS, "files", "time fewer ranks")

    def for_ranks(self, ranks: int) -> list[Path]:
        """A file for each of the first so many ranks."""
        if (missing := next((rank for rank in range(ranks) if rank not in self.files), None)) is not None:
            raise InputError(
                f"{self.prefix}.{missing}.et is missing, so rank {missing} of {ranks:,} has no trace"
            )
        paths = [self.files[rank] for rank in range(ranks)]
        check_limit(sum(map(os.path.getsize, paths)), MAX_TOTAL_BYTES, "bytes of traces", "trace fewer steps")
        return paths

    def group_file(self) -> Path | None:
        """One that lies beside the traces, under our name for it or a usual one."""
        names = (f"{self.prefix.name}.groups.json", *_USUAL_GROUP_FILES)
        return next((path for name in names if (path := self.prefix.parent / name).is_file()), None)


def _find(named: str | os.PathLike[str]) -> tuple[Path, dict[int, Path]]:
    """The prefix of a set, and its files by rank. A file that is not named for a rank is a set of one."""
    path = user_path(named)
    beside = _sets_in(path.parent)
    prefix = path.name.removesuffix(".")
    if prefix in beside and not os.fspath(named).endswith(os.sep):
        return path.parent / prefix, beside[prefix]
    if os.path.isdir(path):
        inside = _sets_in(path)
        if not inside:
            raise InputError(f"{path} has no traces, which are named PREFIX.RANK.et")
        if len(inside) > 1:
            raise InputError(f"{path} has several sets of traces ({abridged(sorted(inside))}); name one")
        prefix, files = inside.popitem()
        return path / prefix, files
    if not os.path.isfile(path):
        others = f"; beside it are {abridged(sorted(beside))}" if beside else ""
        raise InputError(f"there is no {path}, and no trace named like {path}.0.et{others}")
    if (parts := _TRACE_NAME.fullmatch(path.name)) and parts["prefix"] in beside:
        return path.parent / parts["prefix"], beside[parts["prefix"]]
    return path.with_suffix(""), {0: path}


def _sets_in(folder: Path) -> dict[str, dict[int, Path]]:
    """By prefix and then rank. Where a file is there both plain and zipped, the plain one counts.

    The "._" files that macOS adds to an archive are left out.
    """
    try:
        with os.scandir(folder) as entries:
            names = sorted(
                entry.name for entry in entries if not entry.name.startswith("._") and entry.is_file()
            )
    except OSError:
        return {}
    sets: dict[str, dict[int, Path]] = {}
    for parts in filter(None, map(_TRACE_NAME.fullmatch, names)):
        sets.setdefault(parts["prefix"], {}).setdefault(int(parts["rank"]), folder / parts[0])
    return sets


def content_of(path: Path) -> bytes:
    """A trace's bytes, unzipped if need be."""
    try:
        with open(path, "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
            content = b"" if too_large else file.read()
            if content.startswith(_GZIP_MAGIC):
                file.seek(0)
                unzipped = gzip.GzipFile(fileobj=file)
                too_large = unzipped.seek(MAX_FILE_BYTES + 1) > MAX_FILE_BYTES  # This keeps none of it.
                content = b"" if too_large else gzip.decompress(content)
    except EOFError:
        raise InputError("it is cut short, in the middle of its gzip stream") from None
    except (OSError, zlib.error) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None
    if too_large:
        raise TooLargeError(f"a trace may be up to {format_size(MAX_FILE_BYTES)} unzipped; trace fewer steps")
    if not content:
        raise InputError("it is empty")
    return content
