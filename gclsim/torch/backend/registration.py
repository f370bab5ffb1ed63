"""Making "gcl" known to torch.distributed, and making its groups."""

import inspect
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

import replicas
from gclsim.torch.backend.calls import CallSettings, Mover
from gclsim.torch.backend.group import BACKEND, GclProcessGroup
from gclsim.torch.backend.moving import CommMover
from gclsim.torch.recording.recorder import StreamRecorder
from gclsim_core.errors import InputError

__all__ = ["THIS_PROCESS", "register", "replace_every_backend"]


@dataclass
class ProcessSetup:
    """What `gclsim torchrun` decides for a rank. Under any other launcher it stays empty."""

    settings: CallSettings | None = None
    recorder: StreamRecorder | None = None
    mover: Mover | None = None
    """In a dry run, the mover that is used in place of the one for real data."""
    host: str | None = None
    size: int | None = None


THIS_PROCESS = ProcessSetup()


def register() -> None:
    dist.Backend.register_backend(BACKEND, _new_group, extended_api=True, devices=["cpu"])


def replace_every_backend(on_new_group: Callable[[tuple[int, ...]], None] = lambda ranks: None) -> None:
    """Give a script our back end, whichever one it names.

    `on_new_group` is called with the ranks of each new subgroup, whether or not this rank is among them.
    """
    make = distributed_c10d._new_process_group_helper

    @wraps(make)
    def make_ours(*arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(make).bind(*arguments, **keywords).arguments
        if ranks := given["global_ranks_in_group"]:
            on_new_group(tuple(ranks))
        given.update(backend=dist.Backend(BACKEND), backend_options=None, device_id=None)
        return make(**given)

    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """PyTorch's own works only with Gloo. Our plain barrier already names the ranks that never come."""
        dist.barrier(group)

    distributed_c10d._new_process_group_helper = make_ours
    dist.monitored_barrier = monitored_barrier


def _new_group(options: Any, backend_options: object) -> GclProcessGroup:
    ranks = tuple(options.global_ranks_in_group)
    if not ranks:
        ranks, mover = tuple(range(options.group_size)), _join(options)
    elif isinstance(world := dist.group.WORLD, GclProcessGroup):
        mover = world.mover.subgroup(ranks, options.group_id)
    else:
        raise InputError(f'a "{BACKEND}" subgroup needs init_process_group("{BACKEND}") first')
    return GclProcessGroup(options.group_rank, ranks, options.group_id, mover, THIS_PROCESS.recorder)


def _join(options: Any) -> Mover:
    # A script that logs its own progress at INFO has not asked for a line on each collective.
    if not (log := logging.getLogger("gcl")).level:
        log.setLevel(logging.WARNING)
    setup, size = THIS_PROCESS, options.group_size
    if setup.size not in (None, size):
        raise InputError(f"the script asks for a world of {size}, and {setup.size} ranks were started")
    if setup.mover:
        return setup.mover
    settings = setup.settings or CallSettings(
        *(os.environ.get(f"GCL_{name}") or None for name in ("SYSTEM", "METHOD", "WIRE"))
    )
    comm = replicas.join(
        "torch",
        options.group_rank,
        size,
        settings.system,
        store=options.store,
        host=setup.host,
        timeout=options.timeout.total_seconds(),
    )
    return CommMover(comm, settings)
