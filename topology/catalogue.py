"""Finding a system from what a user calls it: a preset, a shipped example or a file."""

import os
from functools import cache
from pathlib import Path

from gclsim_core.errors import InputError
from gclsim_core.files import user_path
from gclsim_core.names import letters, shown
from topology.builders.cluster import CLUSTER_PRESETS, cluster
from topology.builders.pod import POD_PRESETS, pod_preset
from topology.files import load
from topology.model import System

__all__ = ["system", "system_names"]

_EXAMPLES = Path(__file__).with_name("examples")


@cache
def _named(name: str) -> System:
    if name in POD_PRESETS:
        return pod_preset(name)
    return cluster(name) if name in CLUSTER_PRESETS else load(_EXAMPLES / f"{name}.toml")


def system_names() -> list[str]:
    """The names that `system` knows: the presets, and then the example files that come with gcl-sim."""
    return [*POD_PRESETS, *CLUSTER_PRESETS, *sorted(path.stem for path in _EXAMPLES.glob("*.toml"))]


def system(which: str | os.PathLike[str] | System) -> System:
    """Find a system by its name, or read it from its file.

    Parameters
    ----------
    which
        One of `system_names`, in any letter case and spacing; the path of a file; or a `System`.

    Raises
    ------
    InputError
        If there is no such system, or its file cannot be used.

    Examples
    --------
    >>> system("IPU-POD16"), system("Bow Pod 64")
    (<System pod16: 16 IPUs>, <System bow-pod64: 64 IPUs>)
    """
    if isinstance(which, System):
        return which
    if isinstance(which, str) and (name := _names().get(letters(which).removeprefix("ipu"))):
        return _named(name)
    if isinstance(which, os.PathLike) or (
        isinstance(which, str)
        and (os.path.isfile(user_path(which)) or which.lower().endswith((".toml", ".yml", ".yaml")))
    ):
        return load(which)
    raise InputError(f"unknown system {shown(which)}; give a TOML file or one of {', '.join(system_names())}")


@cache
def _names() -> dict[str, str]:
    return {letters(name): name for name in system_names()}
