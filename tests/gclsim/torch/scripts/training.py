"""Five steps in each way of training on 4 ranks. It prints JSON, and knows only PyTorch."""

import json
import sys
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

STEPS, WIDTH, ROWS = 5, 64, 32


def blocks(count=2):
    torch.manual_seed(0)
    layers = [(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)) for _ in range(count)]
    return nn.Sequential(*(nn.Sequential(*each) for each in layers))


def batch(seed):
    inputs = torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs.flip(1).tanh()


def train(model, backward, rate=1e-2):
    optimizer, losses = torch.optim.Adam(model.parameters(), rate), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        losses.append(backward())
        optimizer.step()
    return losses


def regress(model, seed):
    inputs, targets = batch(seed)

    def backward():
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        return loss.item()

    return train(model, backward)


def split_blocks(model, mesh):
    for block in model:
        parallelize_module(block, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return model


def shard_blocks(model, mesh):
    for block in model:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def ddp():
    return regress(DistributedDataParallel(blocks(), bucket_cap_mb=0.03), rank)


def fsdp():
    return regress(shard_blocks(blocks(), init_device_mesh("cpu", (size,))), rank)


def fsdp1():
    wrap = partial(FullyShardedDataParallel, device_id=torch.device("cpu"))
    return regress(wrap(nn.Sequential(*map(wrap, blocks()))), rank)


def tensor_parallel():
    return regress(split_blocks(blocks(), init_device_mesh("cpu", (size,))), 0)


def fsdp_and_tensor_parallel():
    mesh = init_device_mesh("cpu", (size // 2, 2), mesh_dim_names=("dp", "tp"))
    return regress(shard_blocks(split_blocks(blocks(), mesh["tp"]), mesh["dp"]), rank // 2)


def pipeline():
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    group = init_device_mesh("cpu", (2, size // 2), mesh_dim_names=("pp", "dp"))["pp"].get_group()
    index = group.rank()
    model = blocks()[index]
    stage = PipelineStage(model, index, 2, torch.device("cpu"), group=group)
    schedule = Schedule1F1B(stage, 4, nn.functional.mse_loss)
    inputs, targets = batch(rank % (size // 2))

    def backward():
        losses = []
        if index == 0:
            schedule.step(inputs)
        else:
            schedule.step(target=targets, losses=losses)
        return sum(loss.item() for loss in losses)

    return train(model, backward)


def experts():
    from torch.distributed._functional_collectives import all_to_all_single_autograd as exchange

    model, (inputs, targets) = blocks(size)[rank], batch(rank)
    chosen = torch.randint(size, (ROWS,), generator=torch.Generator().manual_seed(rank))
    sent = torch.stack([(chosen == expert).sum() for expert in range(size)])
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    sent, received, world = sent.tolist(), received.tolist(), dist.group.WORLD
    assert len(set(sent)) > 1

    def backward():
        tokens = torch.empty(sum(received), WIDTH)
        dist.all_to_all_single(tokens, inputs, received, sent)
        loss = nn.functional.mse_loss(exchange(model(tokens), sent, received, world), targets)
        loss.backward()
        return loss.item()

    return train(model, backward)


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"vocab_size": 128, "n_positions": 32, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    model = DistributedDataParallel(GPT2LMHeadModel(config))
    tokens = torch.randint(128, (4, 32), generator=torch.Generator().manual_seed(rank))

    def backward():
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        return loss.item()

    return train(model, backward)


dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
for name in sys.argv[1:]:
    line = {"name": name, "rank": rank, "backend": dist.get_backend(), "losses": globals()[name]()}
    print(json.dumps(line) + "\n", end="", flush=True)
dist.destroy_process_group()
