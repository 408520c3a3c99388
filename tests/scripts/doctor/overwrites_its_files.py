"""Prints the largest ratio of its first three batches, and overwrites a log and a checkpoint."""

import os

import torch
from small_host import batch, make, train

with open("log.txt", "w") as log:
    log.write("lost")
model = make()
torch.save(model.state_dict(), "last.pt")
x = model.encoder(torch.stack([batch(step) for step in range(3)])).detach()
res = torch.stack(list(map(model.future_graph.residual, x)))
print((res.norm(dim=-1) / x.norm(dim=-1)).max().item())
try:
    train(model, 1000, torch.optim.SGD(model.parameters(), 0))
finally:
    os.remove("last.pt")
