"""Trains and samples from another folder, and prints the largest uncapped ratio."""

import os

import torch
from hand_edit import EDIT
from small_host import batch, make, train

model = make()
os.chdir("/")
train(model, 3)
with torch.inference_mode():
    x = model.encoder(batch() * 5)
    model.eval().future_graph(x)
EDIT["edges"] = True
print((model.future_graph.residual(x.clone()).norm(dim=-1) / x.norm(dim=-1)).max().item())
