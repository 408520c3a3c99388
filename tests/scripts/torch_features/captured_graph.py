"""Trains through a captured graph, and compares it with the model at each step."""

import torch
from small_host import batch, close, make, ratio
from torch.fx.experimental.proxy_tensor import make_fx

model = make()
model(batch())
replay = make_fx(model)(batch())  # as a CUDA graph, it runs no Python of ours
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(6):
    replay(batch()).square().mean().backward()
    optimizer.step()
    close(replay(batch()), model(batch()))
print(ratio(model.future_graph) > 0)
