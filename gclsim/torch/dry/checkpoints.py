"""Checkpoints in a dry run, which has no values to write and must not spoil those of a real run."""

import os
import shutil
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from gclsim.torch.dry.unknowns import ValueNeeded, user_line

__all__ = ["SkippedCheckpoints"]

_SUFFIXES = (".pt", ".pth", ".tar", ".ckpt", ".bin", ".safetensors", ".distcp")


class SkippedCheckpoints:
    """Writes no checkpoint, and lets the script rename, copy, remove or load one as if it were there.

    It stops a script that would delete an earlier run's, as one does that keeps only its latest few.
    Making one changes the functions that do those things, for the rest of the process.
    """

    def __init__(self, notes: dict[str, None]) -> None:
        self._notes = notes
        self._started = time.time()
        self._saved: dict[str, Any] = {}
        """By path, what `torch.save` was given, or None for another format."""
        self._save, self._load = torch.save, torch.load
        vars(torch).update(save=self._skip_save, load=self._load_skipped)
        saver = import_module("torch.distributed.checkpoint.state_dict_saver")
        vars(saver)["_save_state_dict"] = self._skip_shards
        if find_spec("safetensors"):
            vars(import_module("safetensors.torch"))["serialize_file"] = self._skip_safetensors
        for name in ("rename", "replace"):
            setattr(os, name, self._carrying(getattr(os, name), keeps_source=False))
        for name in ("copyfile", "copy", "copy2"):
            setattr(shutil, name, self._carrying(getattr(shutil, name), keeps_source=True))
        for name in ("remove", "unlink"):
            setattr(os, name, self._removing(getattr(os, name)))
        self._rmtree = shutil.rmtree
        vars(shutil)["rmtree"] = self._remove_tree

    def _skip(self, path: Any, value: Any = None) -> None:
        self._notes[f"The checkpoint at {user_line()[0]} was not written."] = None
        self._saved[_key_of(path)] = value

    def _is_skipped(self, path: Any) -> bool:
        return isinstance(path, str | os.PathLike) and _key_of(path) in self._saved

    # The parameters have the names of the functions that these stand for, since a script may use those.

    def _skip_save(self, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(f, str | os.PathLike):
            self._skip(f, obj)
        else:  # Pickling a tensor comes here too.
            self._save(obj, f, *args, **kwargs)

    def _skip_shards(self, state_dict: Any, storage_writer: Any, *_: Any, **__: Any) -> None:
        self._skip(getattr(storage_writer, "path", ""))

    def _skip_safetensors(self, tensors: Any, filename: Any, *_: Any, **__: Any) -> None:
        self._skip(filename)

    def _load_skipped(self, f: Any, *args: Any, **kwargs: Any) -> Any:
        return self._saved[_key_of(f)] if self._is_skipped(f) else self._load(f, *args, **kwargs)

    def _carrying(self, original: Callable[..., Any], keeps_source: bool) -> Callable[..., Any]:
        def carry(src: Any, dst: Any, **options: Any) -> Any:
            if not self._is_skipped(src):
                return original(src, dst, **options)
            if keeps_source and os.path.isdir(dst):
                dst = os.path.join(dst, os.path.basename(src))
            source = _key_of(src)
            self._saved[_key_of(dst)] = self._saved[source] if keeps_source else self._saved.pop(source)
            return dst

        return carry

    def _removing(self, original: Callable[..., None]) -> Callable[..., None]:
        def remove(path: Any, *, dir_fd: int | None = None) -> None:
            if dir_fd is not None:  # As rmtree calls it, once the whole tree has been checked.
                original(path, dir_fd=dir_fd)
            elif self._is_skipped(path):
                del self._saved[_key_of(path)]
            else:
                self._check_expendable(path)
                original(path)

        return remove

    def _remove_tree(self, path: Any, *args: Any, **kwargs: Any) -> None:
        if self._is_skipped(path):
            del self._saved[_key_of(path)]
            return
        for each in Path(_key_of(path)).rglob("*"):
            self._check_expendable(each)
        self._rmtree(path, *args, **kwargs)

    def _check_expendable(self, path: Any) -> None:
        file = Path(_key_of(path))
        is_beside_skipped = any(Path(skipped).parent == file.parent for skipped in self._saved)
        is_checkpoint = file.suffix in _SUFFIXES or is_beside_skipped
        if is_checkpoint and file.is_file() and file.stat().st_mtime < self._started:
            place, code = user_line()
            raise ValueNeeded(
                f"{place} would delete {file}, and a dry run writes no checkpoint to take its place:\n"
                f"    {code}\nGive the script an empty folder for its checkpoints."
            )


def _key_of(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))
