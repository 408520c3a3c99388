"""Fills two twins from a third model, and counts the zeros of the model and of each twin."""

import copy

from counting import gate_zeros
from devices import torch
from small_host import make, train

model = make()
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
twins = [copy.deepcopy(model), make(seed=1)]
train(model, 2, optimizer)
for twin in twins:
    for ours, theirs in zip(twin.parameters(), make(seed=2).parameters(), strict=True):
        ours.data.copy_(theirs)
train(model, 4, optimizer)
print(gate_zeros(model), *map(gate_zeros, twins))
