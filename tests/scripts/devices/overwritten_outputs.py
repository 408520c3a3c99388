"""Trains "eager", or "compiled" by a back end that spoils old outputs as CUDA graphs do."""

import sys

from devices import torch
from small_host import batch, loss_of, make

outputs = []


def as_cuda_graphs(graph, inputs):
    def run(*args):
        for each in outputs:
            each.data.fill_(torch.nan)
        outputs[:] = results = graph(*args)
        return results

    return run


model = make()
if sys.argv[1] == "compiled":
    model = torch.compile(model, backend=as_cuda_graphs, fullgraph=True)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(4):
    loss_of(model, step).backward()
    with torch.no_grad():
        model(batch(1))
        model(batch(2))
    optimizer.step()
