"""Resumes from ema.pt, and prints the scale at every second step."""

import torch
from measuring import scale
from small_host import make, train

model = make()
model.load_state_dict(torch.load("ema.pt"))
print(scale(model))
train(model, 6, after=lambda step: step % 2 or print(scale(model)))
