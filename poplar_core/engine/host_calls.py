"""The functions that an engine has each replica run, wherever the device keeps them.

`Device.execute` passes each one a single argument. Here that is a tuple, which starts with the engine's key.
"""

from typing import Any, NamedTuple

import numpy as np

from gclsim_core.ranks.context import RankContext
from poplar_core.engine.record import Record
from poplar_core.engine.replica import Image, Replica
from poplar_core.errors import RecoverableRuntimeError
from poplar_core.programs.host_copies import remote_metadata, remote_rows
from poplar_core.streams import RemoteBuffer
from poplar_core.tensors.tensor import Tensor

__all__ = ["load", "read", "read_remote", "run", "write", "write_remote"]


class _LoadedReplica(NamedTuple):
    replica: Replica
    host_reads: dict[str, Tensor]
    host_writes: dict[str, Tensor]


def load(context: RankContext, argument: tuple[str, Image, dict[str, Tensor], dict[str, Tensor]]) -> None:
    key, image, reads, writes = argument
    context.state[key] = _LoadedReplica(Replica(image, context), reads, writes)


def _loaded(context: RankContext, key: str) -> _LoadedReplica:
    if key not in context.state:
        raise RecoverableRuntimeError(
            "its tensors were lost when it was replaced or detached; load the engine again"
        )
    return context.state[key]


def run(context: RankContext, argument: tuple[str, int]) -> Record:
    key, index = argument
    return _loaded(context, key).replica.run_program(context, index)


def write(context: RankContext, argument: tuple[str, str, np.ndarray, Any]) -> None:
    key, handle, values, metadata = argument
    replica, _, tensors = _loaded(context, key)
    if metadata is not None:
        replica.set_metadata(tensors[handle], metadata)
    replica.write(tensors[handle], values)


def read(context: RankContext, argument: tuple[str, str, int | None]) -> tuple[np.ndarray, Any] | None:
    key, handle, only = argument
    replica, tensors, _ = _loaded(context, key)
    tensor = tensors[handle]
    if only not in (None, context.rank):
        return None
    return replica.read(tensor), replica.metadata(tensor) if tensor.has_metadata() else None


def write_remote(context: RankContext, argument: tuple[str, RemoteBuffer, int, np.ndarray | None]) -> None:
    key, buffer, row, values = argument
    replica = _loaded(context, key).replica
    if values is not None:
        remote_rows(replica, buffer)[row] = values
        remote_metadata(replica, buffer).pop(row, None)


def read_remote(context: RankContext, argument: tuple[str, RemoteBuffer, int, int]) -> np.ndarray | None:
    key, buffer, row, only = argument
    replica = _loaded(context, key).replica
    return remote_rows(replica, buffer)[row].copy() if context.rank == only else None
