"""Trains on lone agents for 15 steps, then on groups, and prints whether the graph is alive."""

import torch
from small_host import D, batch, make, ratio
from torch import nn

model = make()
model.future_graph.out_proj = nn.Linear(D, D, bias=False)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(20):
    model(batch(step)[:, :, : 1 if step < 15 else 4]).sum().backward()
    optimizer.step()
print(ratio(model.future_graph) > 0)
