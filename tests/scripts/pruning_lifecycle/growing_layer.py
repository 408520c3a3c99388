"""Adds rows to a pruned layer at the named end, and counts the zeros every three steps."""

import sys

from devices import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 16, bias=False))


def train_three_steps():
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        model(torch.randn(4, 16)).sum().backward()
        optimizer.step()
    print(int((model[0].weight == 0).sum()))


train_three_steps()
old, new = model[0].weight.data, torch.zeros(4, 16)
rows = {"new_rows_last": [old, new], "new_rows_first": [new, old]}[sys.argv[1]]
model[0].weight = nn.Parameter(torch.cat(rows))
train_three_steps()
train_three_steps()
