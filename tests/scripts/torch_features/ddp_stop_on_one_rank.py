"""Trains with collectives in the graph, then bypasses forward() on rank 1 alone."""

import datetime
import time

import torch
import torch.distributed as dist
from small_host import FutureGraph, batch, make
from torch import nn

dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))


class Synchronised(FutureGraph):
    def forward(self, x):
        if self.training:  # as SyncBatchNorm, which needs a GPU itself
            dist.all_reduce(torch.ones(1))
            dist.all_gather([torch.ones(2), torch.ones(2)], torch.ones(2))
        return super().forward(x)


model = make(Synchronised)
parallel = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
try:
    # The ranks meet new sizes, and so make their trial calls, at different steps.
    for scenes in [(3, 3, 1), (1, 2, 3)][dist.get_rank()]:
        if dist.get_rank() == 0:
            with torch.no_grad():
                parallel.eval()(batch())
        parallel.train()(batch(scenes=scenes)).sum().backward()
        optimizer.step()
    print("trained", flush=True)
    dist.barrier()
    if dist.get_rank() == 1:
        x = model.encoder(batch())
        x + model.future_graph.residual(x)
    time.sleep(50)
    print("left waiting")
finally:
    dist.barrier()
