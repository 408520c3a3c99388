"""Trains one rank of a launcher's DDP run, and saves its state."""

import torch
import torch.distributed as dist
from small_host import make, ratio, train
from torch import nn

dist.init_process_group("gloo")
model = make(seed=dist.get_rank())
with torch.no_grad():
    model.future_graph.message.weight.round_(decimals=1)  # ties
parallel = nn.parallel.DistributedDataParallel(model)
train(parallel, 6, start=10 * dist.get_rank())
assert 0 < ratio(model.future_graph) < 0.0301
torch.save(model.state_dict(), f"rank{dist.get_rank()}.pt")
dist.destroy_process_group()
