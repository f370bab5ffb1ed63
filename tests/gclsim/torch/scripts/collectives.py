"""Every form of every collective on 4 ranks, against what a rank works out alone. It prints what holds."""

import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.distributed import _functional_collectives as functional

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
TYPES = [*FLOATS, *INTEGERS, *UNSIGNED, *FP8, torch.bool, torch.complex64, torch.complex128]


def of(member, shape=(8, 3), dtype=torch.float32):
    """Small whole numbers, whose sums are exact in every type."""
    return torch.randint(3, shape, generator=torch.Generator().manual_seed(member)).to(dtype)


def everyones(*arguments, **keywords):
    return torch.stack([of(member, *arguments, **keywords) for member in range(size)])


def same(got, wanted):
    assert got.shape == wanted.shape, (got.shape, wanted.shape)
    assert torch.equal(got.to(torch.complex128), wanted.to(got.dtype).to(torch.complex128)), (got, wanted)


def strided(tensor):
    return tensor.t().contiguous().t()


def every_type():
    for dtype in TYPES:
        total = everyones().sum(0)
        dist.all_reduce(x := of(rank, dtype=dtype))
        same(x, total)
        dist.broadcast(x := of(rank, dtype=dtype), 2)
        same(x, of(2))
        dist.all_gather_single(y := torch.empty(size * 8, 3, dtype=dtype), of(rank, dtype=dtype))
        same(y, everyones().flatten(0, 1))
        dist.reduce_scatter_single(y := torch.empty(2, 3, dtype=dtype), of(rank, dtype=dtype))
        same(y, total.chunk(size)[rank])
        dist.all_to_all_single(y := torch.empty(8, 3, dtype=dtype), of(rank, dtype=dtype))
        same(y, everyones()[:, 2 * rank : 2 * rank + 2].flatten(0, 1))
        dist.send(of(rank, dtype=dtype), (rank + 1) % size)
        dist.recv(y, (rank - 1) % size)
        same(y, of((rank - 1) % size))


def every_operator():
    a, b, c, d = rows = everyones(dtype=torch.int32) + 1
    wanted = {
        ReduceOp.PRODUCT: rows.prod(0),
        ReduceOp.MIN: rows.amin(0),
        ReduceOp.MAX: rows.amax(0),
        ReduceOp.AVG: rows.sum(0) // size,
        ReduceOp.BAND: a & b & c & d,
        ReduceOp.BOR: a | b | c | d,
        ReduceOp.BXOR: a ^ b ^ c ^ d,
    }
    for op, result in wanted.items():
        dist.all_reduce(x := rows[rank].clone(), op)
        same(x, result)
        dist.reduce_scatter_single(y := torch.empty(2, 3, dtype=torch.int32), rows[rank], op)
        same(y, result.chunk(size)[rank])
    dist.all_reduce(x := of(rank), ReduceOp.AVG)
    same(x, everyones().mean(0))
    dist.all_reduce(x := of(rank), dist._make_nccl_premul_sum(0.5))
    same(x, everyones().sum(0) / 2)


def strided_and_asynchronous():
    for is_async in (False, True):
        x, y, z = strided(of(rank)), strided(torch.empty(size * 8, 3)), torch.zeros(8, 6)
        z[:, ::2] = of(rank)
        works = [
            dist.all_reduce(x, async_op=is_async),
            dist.all_gather_single(y, strided(of(rank)), async_op=is_async),
            dist.broadcast(z[:, ::2], 1, async_op=is_async),
        ]
        for work in reversed(works if is_async else []):
            work.wait()
        same(x, everyones().sum(0))
        same(y, everyones().flatten(0, 1))
        same(z[:, ::2], of(1))
        assert not z[:, 1::2].any()
    future = dist.all_reduce(of(rank), async_op=True).get_future()
    same(future.then(lambda done: 2 * done.value()[0]).wait(), 2 * everyones().sum(0))


def rooted_and_lists():
    dist.reduce(x := of(rank), 3)
    same(x, everyones().sum(0) if rank == 3 else of(rank))
    pieces = [torch.zeros(8, 3) for _ in range(size)]
    dist.gather(of(rank), pieces if rank == 1 else None, 1)
    same(torch.stack(pieces), everyones() * (rank == 1))
    dist.scatter(x, list(everyones()) if rank == 2 else None, 2)
    same(x, of(rank))
    dist.all_gather(pieces, of(rank))
    same(torch.stack(pieces), everyones())
    dist.reduce_scatter(y := torch.empty(3), list(of(rank, (size, 3))))
    same(y, everyones((size, 3)).sum(0)[rank])


def scalars_and_empty_tensors():
    dist.all_reduce(x := torch.tensor(1.0 + rank))
    assert x.item() == 10
    dist.all_gather(pieces := [torch.tensor(0) for _ in range(size)], torch.tensor(rank))
    assert [piece.item() for piece in pieces] == [0, 1, 2, 3]
    dist.all_reduce(torch.empty(0))
    dist.all_gather_single(torch.empty(0), torch.empty(0))


def uneven():
    pieces = [torch.empty(member, 2) for member in range(size)]
    dist.all_gather(pieces, of(rank, (rank, 2)))
    same(torch.cat(pieces), torch.cat([of(member, (member, 2)) for member in range(size)]))
    dist.reduce_scatter(y := torch.empty(rank + 1), [of(rank, (member + 1,)) for member in range(size)])
    same(y, everyones((rank + 1,)).sum(0))
    rows = [(rank + member) % 3 for member in range(size)]
    sent = torch.cat([of(size * rank + member, (count, 2)) for member, count in enumerate(rows)])
    work = dist.all_to_all_single(y := torch.empty(sum(rows), 2), sent, rows, rows, async_op=True)
    (result,) = work.get_future().wait()
    assert result is y
    same(y, torch.cat([of(size * member + rank, (count, 2)) for member, count in enumerate(rows)]))


def coalesced():
    types = [torch.float32, torch.int64, torch.float32]
    for device in (None, torch.device("cpu")):
        sums = [of(rank, dtype=dtype) for dtype in types]
        with dist._coalescing_manager(device=device, async_ops=True) as calls:
            for tensor in sums:
                dist.all_reduce(tensor)
        calls.wait()
        for tensor in sums:
            same(tensor, everyones().sum(0))
    inputs, world = [of(rank), of(rank, (4,))], dist.group.WORLD
    first, second = functional.all_gather_into_tensor_coalesced(inputs, world)
    same(first + 0, everyones().flatten(0, 1))
    same(second + 0, everyones((4,)).flatten())
    first, second = functional.reduce_scatter_tensor_coalesced(inputs, "sum", [0, 0], world)
    same(first + 0, everyones().sum(0).chunk(size)[rank])
    same(second + 0, everyones((4,)).sum(0).chunk(size)[rank])


def messages():
    x, y = torch.empty(8, 3), torch.empty(8, 3)
    left, right = (rank - 1) % size, (rank + 1) % size
    batch = [(dist.irecv, x, left), (dist.irecv, y, right), (dist.isend, of(rank), right)]
    for work in dist.batch_isend_irecv(
        [dist.P2POp(*each) for each in [*batch, (dist.isend, -of(rank), left)]]
    ):
        work.wait()
    same(x, of(left))
    same(y, -of(right))
    if rank:
        dist.send(of(rank), 0, tag=7)
    for _ in range(0 if rank else size - 1):
        sender = dist.recv(x, tag=7)
        same(x, of(sender))


def objects():
    dist.all_gather_object(everything := [None] * size, {"rank": "x" * rank})
    assert everything == [{"rank": "x" * member} for member in range(size)]
    dist.broadcast_object_list(box := [f"from {rank}"], 3)
    assert box == ["from 3"]
    dist.scatter_object_list(box, list("abcd") if rank == 0 else None)
    assert box == ["abcd"[rank]]


def groups():
    odd, alone = dist.new_group([1, 3]), dist.new_group([0])
    if rank % 2:
        dist.all_reduce(x := of(rank), group=odd)
        same(x, of(1) + of(3))
        dist.broadcast(x := of(rank), 3, group=odd)
        same(x, of(3))
        dist.destroy_process_group(odd)
    elif rank == 0:
        dist.all_reduce(x := of(0), group=alone)
        same(x, of(0))
    dist.barrier(async_op=True).wait()
    dist.monitored_barrier()


def calls_in_different_orders():
    first, second = dist.new_group(), dist.new_group()
    x, y = of(rank), -of(rank)
    calls = [(x, first), (y, second)]
    for work in [dist.all_reduce(t, group=g, async_op=True) for t, g in calls[:: 1 if rank else -1]]:
        work.wait()
    same(x - y, 2 * everyones().sum(0))


def refusals():
    with pytest.raises(RuntimeError, match="cannot turn 24 elements into 5"):
        dist.all_gather_single(torch.empty(5), of(rank))
    with pytest.raises(RuntimeError, match="a tensor for each of the 4 ranks, not 1"):
        dist.all_gather([of(rank)], of(rank))
    with pytest.raises(RuntimeError, match="BAND takes integers"):
        dist.all_reduce(of(rank), ReduceOp.BAND)


def starting_again():
    dist.destroy_process_group()
    dist.init_process_group("gcl")
    dist.all_reduce(x := of(rank))
    same(x, everyones().sum(0))


dist.init_process_group("nccl")
rank, size = dist.get_rank(), dist.get_world_size()
for name in sys.argv[1:]:
    globals()[name]()
    print(name + "\n", end="", flush=True)
