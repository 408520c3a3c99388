"""Prints the losses of a run, and of one that resumes in a new model at every step."""

import copy

import torch
from small_host import train
from sparse_rules import EveryKind

model = EveryKind()
print(train(model, 12))
losses, state = [], None
for step in range(12):
    model = EveryKind(seed=step)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    if state:
        model.load_state_dict(state[0])
        optimizer.load_state_dict(state[1])
    losses += train(model, 1, optimizer, start=step)
    state = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
print(losses)
