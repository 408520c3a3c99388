"""Trains a model and its copy for 8 and 4 steps, and prints each warm-up's percentage."""

import copy

from devices import torch
from small_host import make, ratio, train, twin_of
from torch import nn

both = nn.ModuleDict({"sparse": make()})
both["dense"] = copy.deepcopy(both["sparse"])
optimizers = {name: torch.optim.AdamW(net.parameters()) for name, net in both.items()}
for _ in range(4):
    train(both["dense"], 1, optimizers["dense"])
train(both["sparse"], 8, optimizers["sparse"])
for net in both.values():
    print(round(100 * ratio(net.future_graph) / ratio(twin_of(net).twin_graph)))
