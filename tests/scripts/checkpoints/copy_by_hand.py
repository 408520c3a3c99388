"""Copies the given folder's parameters one by one, trains on, and counts the pruned weights."""

import sys

import torch
from small_host import batch, close, make, train

model, saved = make(seed=9), torch.load(f"{sys.argv[1]}/checkpoint.pt")
for name, parameter in model.named_parameters():
    parameter.data.copy_(saved["model"][name])
close(model(batch()), saved["output"])
train(model, 2)
print(int((model.future_graph.gate.weight == 0).sum()))
