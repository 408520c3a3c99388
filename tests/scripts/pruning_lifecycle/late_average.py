"""Updates an average for the first time after 30 steps, evaluates it, and counts its zeros."""

import copy

from counting import gate_zeros
from devices import torch
from small_host import batch, make, train

model = make()
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
average = copy.deepcopy(model)
train(model, 30, optimizer)
for ours, theirs in zip(average.parameters(), model.parameters(), strict=True):
    ours.data.lerp_(theirs.data, 0.1)
torch.no_grad()(average)(batch())
print(gate_zeros(average))
