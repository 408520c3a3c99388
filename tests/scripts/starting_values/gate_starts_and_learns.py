"""Checks that the named graph's gate starts at 0.2, and prints whether it has moved since."""

import copy
import sys

import torch
from gates import GRAPHS
from small_host import D, batch, make, train

graph = GRAPHS[sys.argv[1]]
model = make(graph)
ema, x = copy.deepcopy(model), torch.randn(5, D)
model(batch())
for each in (model, ema):
    assert (each.future_graph.opening(x) - 0.2).abs().max() < 1e-6
train(model, 3)
resumed = make(graph)
resumed.load_state_dict(model.state_dict())
assert resumed(batch()).equal(model(batch()))
print((resumed.future_graph.opening(x) - 0.2).abs().max().item() > 1e-6)
