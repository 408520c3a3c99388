"""Updates a sharded EMA from a different step on each rank, and checks its masks."""

import torch
from small_host import make, train
from torch.distributed.fsdp import fully_shard
from two_ranks import on_two_ranks


def main(rank):
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    model, ema = (fully_shard(make(), mesh=mesh) for _ in range(2))

    def update(step):
        for average, parameter in zip(ema.parameters(), model.parameters(), strict=True):
            if step > 4 * rank:
                average.data.to_local().lerp_(parameter.data.to_local(), 0.1)

    train(model, 10, after=update)
    weights = (each.future_graph.gate.weight.full_tensor() for each in (model, ema))
    assert torch.equal(*(each == 0 for each in weights))


on_two_ranks(main)
