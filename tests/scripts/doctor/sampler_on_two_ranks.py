"""A sampler whose pass needs the other rank. Usage: sampler_on_two_ranks.py fsdp|all_reduce"""

import sys

import torch.distributed as dist
from small_host import batch, make, torch
from two_ranks import on_two_ranks


def sample(rank):
    model, state = make().eval(), batch()
    if sys.argv[1] == "fsdp":
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=init_device_mesh("cpu", (2,)), reshard_after_forward=True)
    for _ in range(3):
        with torch.no_grad():
            state = state + 0.1 * model(state)
            dist.all_reduce(state)


on_two_ranks(sample)
