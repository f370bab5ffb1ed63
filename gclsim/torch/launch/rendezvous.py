"""Making a script's ranks meet at the launcher's store, since at any other they would wait for ever."""

import os
import sys
from typing import Any

import torch
import torch.distributed as dist

from gclsim_core.errors import InputError

__all__ = ["meet_only_at"]

_ALREADY_STARTED = (
    "the script starts its own ranks with torch.multiprocessing, but gclsim torchrun has started them "
    "already, as torchrun does; call the ranks' function directly, with RANK and WORLD_SIZE from os.environ"
)


def meet_only_at(address: str, port: int) -> None:
    """Use this store whichever address the script names, and refuse ranks that the script starts itself."""
    rendezvous = vars(sys.modules["torch.distributed.rendezvous"])
    create_store = rendezvous["_create_c10d_store"]
    start_processes = torch.multiprocessing.start_processes
    rank_process = os.getpid()

    def create_our_store(_address: str, _port: int, *arguments: Any, **keywords: Any) -> Any:
        if os.getpid() != rank_process:
            raise InputError(_ALREADY_STARTED)
        return create_store(address, port, *arguments, **keywords)

    def start_unless_ranks(*arguments: Any, **keywords: Any) -> Any:
        if not dist.is_initialized():
            raise InputError(_ALREADY_STARTED)
        return start_processes(*arguments, **keywords)

    rendezvous["_create_c10d_store"] = create_our_store
    for module in ("torch.multiprocessing", "torch.multiprocessing.spawn"):
        vars(sys.modules[module])["start_processes"] = start_unless_ranks
