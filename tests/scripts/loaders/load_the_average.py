"""Loads the average "alone" or "after_the_model", and prints its scale."""

import sys

import torch
from small_host import make, ratio, twin_of

model, ema = make(), make()
state, average = torch.load("both.pt")
if sys.argv[1] == "after_the_model":
    model.load_state_dict(state)
ema.load_state_dict(average)
print(round(ratio(ema.future_graph) / ratio(twin_of(ema).twin_graph), 3))
