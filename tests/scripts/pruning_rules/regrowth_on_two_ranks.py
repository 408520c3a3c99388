"""Compares the masks of every step between two ranks, and between DDP and FSDP2."""

import torch
from small_host import loss_of, make
from torch import nn
from torch.distributed.fsdp import fully_shard
from two_ranks import on_two_ranks


def main(rank):
    masks = []
    for wrap in (nn.parallel.DistributedDataParallel, fully_shard):
        parallel = wrap(model := make())
        optimizer, stream = torch.optim.SGD(model.parameters(), 0.1), torch.get_rng_state()
        for step in range(10):
            optimizer.zero_grad()
            for part in range(2):
                loss_of(parallel, 4 * step + 2 * part + rank).backward()
            optimizer.step()
            mask = model.head.edge_mask
            masks.append(mask.full_tensor() if hasattr(mask, "full_tensor") else mask.clone())
        assert stream.equal(torch.get_rng_state())
    torch.save(torch.stack(masks).view(-1, 10, 16), f"{rank}.pt")


on_two_ranks(main)
first, second = torch.load("0.pt"), torch.load("1.pt")
print(first.equal(second), first[0].equal(first[-1]), first[0, 5].equal(first[0, 6]))
print(first[0, 5:].sum(1).tolist())
