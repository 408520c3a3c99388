"""Resumes from last.pt if there is one, trains for the given number of steps, and saves."""

import os
import sys

import torch
from pruning_host import Mixed
from small_host import train

model = Mixed()
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
start = 0
if os.path.exists("last.pt"):
    start, weights, state = torch.load("last.pt")
    model.load_state_dict(weights)
    optimizer.load_state_dict(state)
steps = int(sys.argv[1])
print(*train(model, steps, optimizer, start=start))
torch.save((start + steps, model.state_dict(), optimizer.state_dict()), "last.pt")
