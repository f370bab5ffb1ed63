"""`send` and `recv`. A send is buffered, so it never waits for its receiver."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from gcl.calls.operands import as_array, check_apart
from gcl.communications import Message
from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from gclsim_core.ranks.communicator import Communicator
from gclsim_core.ranks.requests import ReceiveRequest
from gclsim_core.timeline.prices import late_ranks
from replicas.comm.replica_run import ReplicaRun
from replicas.comm.tensors import as_arrays
from replicas.comm.work import Work

__all__ = ["start_receive", "start_send"]


def start_send(
    run: ReplicaRun, communicator: Communicator, data: Any, receiver: int, tag: int, blocking: bool
) -> Work:
    context, array = run.context, as_array(as_arrays(data))
    if array.dtype.hasobject:
        raise InputError("send takes an array of numbers, not of Python objects")
    destination = _peer(run, communicator, receiver, "send to")
    tag = whole_number("a tag", tag, least=0)
    message = Message(array.nbytes, run.ipus_per_replica, context.size)
    pairs = ((context.rank, destination),)
    seconds = message.price(run.system, pairs).seconds
    delay = late_ranks(run.system, run.ipus_per_replica, context.size).get(context.rank, 0.0)
    with context.calling():
        work = Work(run, context.send(communicator, destination, tag, array, seconds, delay), lambda: None)
        run.keeper.concurrent = True
        write = partial(
            run.keeper.recorder.send,
            message,
            pairs,
            tag=(communicator.key, tag),
            blocking=blocking,
            stream=f"to {destination}",
        )
        work.record_start(write)
    return work


def start_receive(
    run: ReplicaRun, communicator: Communicator, sender: int | None, tag: int, out: Any, blocking: bool
) -> Work:
    context, target = run.context, as_arrays(out)
    source = None if sender is None else _peer(run, communicator, sender, "receive from")
    tag = whole_number("a tag", tag, least=0)
    if out is not None:
        if not (isinstance(target, np.ndarray) and target.flags.writeable):
            raise InputError("out must be a writable array")
        check_apart([target])

    def write() -> Any:
        pairs: Any = ((request.message.source if request.message else source, context.rank),)
        return run.keeper.recorder.receive(pairs, tag=(communicator.key, tag), blocking=blocking)

    with context.calling():
        request = context.new_receive(communicator, source, tag)
        work = Work(run, request, partial(_unpack, request, out, target))
        context.rendezvous.start_receive(request)
        run.keeper.concurrent = True
        work.record_start(write, once_done=request if source is None else None)
    return work


def _peer(run: ReplicaRun, communicator: Communicator, member: Any, doing: str) -> int:
    """The replica that has this rank in the communicator."""
    ranks = communicator.ranks
    own = communicator.member_of[run.context.rank]
    if not isinstance(member, Integral) or member not in range(len(ranks)) or member == own:
        raise InputError(f"rank {own} cannot {doing} {member!r}; give another rank, 0 to {len(ranks) - 1}")
    return ranks[int(member)]


def _unpack(request: ReceiveRequest, out: Any, target: np.ndarray | None) -> Any:
    message = request.message
    assert message
    data = message.data
    try:
        if target is None:
            return data.copy() if message.release else data
        if (data.size, data.dtype) != (target.size, target.dtype.newbyteorder("=")):
            raise InputError(
                f"replica {message.source} sent {data.dtype}{list(data.shape)}, and replica {request.rank} "
                f"called {request.signature} with an out of {target.dtype}{list(target.shape)}"
            )
        target[...] = data.reshape(target.shape)
        return out
    finally:
        if release := message.release:
            message.release = None
            release()
