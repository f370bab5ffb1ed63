"""From the text of a system file to a System."""

import os
import tomllib
from pathlib import Path

from gclsim_core.errors import InputError, blaming
from gclsim_core.files import read_text
from gclsim_core.names import shown
from topology.model import System

__all__ = ["VERSION", "from_toml", "is_astra_network", "load"]

VERSION = 1
_MAX_BYTES = 32 << 20


def load(path: str | os.PathLike[str]) -> System:
    """The system in a file, named after the file unless it names itself. Errors name the key at fault.

    The file is TOML, or with the suffix .yml or .yaml, ASTRA-sim's description of a network.
    """
    with blaming(path):
        text = read_text(path, _MAX_BYTES)
        if is_astra_network(path):
            from topology.files.astra import from_astra_yaml

            return from_astra_yaml(text, Path(path).stem)
        return from_toml(text, Path(path).stem)


def is_astra_network(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith((".yml", ".yaml"))


def from_toml(text: str, name: str = "system") -> System:
    """The system that this text describes, called `name` unless the text names it.

    Examples
    --------
    >>> from_toml('version = 1\\ntorus = { shape = [4, 4], bandwidth = "25 GB/s" }', "mine")
    <System mine: 16 devices>
    """
    from topology.files.document import system_of

    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'not TOML: {error}. Names and units go in quotes, like "500 ns"') from None
    except RecursionError:
        raise InputError("not a system file: its lists or tables are nested too deeply") from None
    except ValueError:
        raise InputError("not a system file: a number in it has thousands of digits") from None
    # The version comes first, because a newer file may have keys that this reader has never met.
    version = next((value for key, value in document.items() if key.lower() == "version"), VERSION)
    if version is True or version not in (VERSION, str(VERSION), str(float(VERSION))):
        raise InputError(f"version: this release reads version {VERSION}, but the file has {shown(version)}")
    return system_of(document, name)
