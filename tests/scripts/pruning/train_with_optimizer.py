"""Trains with the named optimizer and its options in JSON, and saves the run."""

import json
import sys

import torch
from pruning_host import Mixed
from small_host import train

model = Mixed()
optimizer = getattr(torch.optim, sys.argv[1])(model.parameters(), **json.loads(sys.argv[2]))
losses = train(model, 12, optimizer)
gradients = {name: p.grad for name, p in model.named_parameters()}
torch.save((losses, model.state_dict(), gradients), "run.pt")
