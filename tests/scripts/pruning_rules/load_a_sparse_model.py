"""Loads sparse.pt after a first call, trains, and counts the zeros."""

import torch
from small_host import batch, train
from sparse_rules import EveryKind

model = EveryKind()
model(batch())
model.load_state_dict(torch.load("sparse.pt"))
train(model, 3)
print(int((model.conv.weight == 0).sum()))
