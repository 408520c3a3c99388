"""Freezes a layer, trains past the pruning, and goes back to a dense checkpoint."""

import copy

from counting import gate_zeros
from devices import torch
from small_host import batch, make, train

model = make()
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
train(model, 2, optimizer)
best, expected = copy.deepcopy(model.state_dict()), model(batch())
model.encoder.requires_grad_(False)
train(model, 3, optimizer)
print(gate_zeros(model))
model.load_state_dict(best)
print(model.eval()(batch()).allclose(expected))
