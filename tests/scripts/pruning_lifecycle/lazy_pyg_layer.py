"""Loads a pruned lazy layer of PyG into one that has not run, and counts the zeros."""

from small_host import D, train
from torch import nn
from torch_geometric.nn import Linear

model, loaded = (nn.Sequential(Linear(-1, D), Linear(D, 2)) for _ in range(2))
train(model, 3)
loaded.load_state_dict(model.state_dict())
train(loaded, 2)
print(int((loaded[0].weight == 0).sum()))
