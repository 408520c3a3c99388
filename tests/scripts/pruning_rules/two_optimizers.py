"""Trains with two optimizers that each have half of the parameters, and prints the losses."""

import types

import torch
from small_host import train
from sparse_rules import EveryKind

model = EveryKind()
halves = [[p for n, p in enumerate(model.parameters()) if n // 3 % 2 == odd] for odd in (0, 1)]
optimizers = [torch.optim.AdamW(half, 1e-2) for half in halves]


def step_both():
    for optimizer in optimizers:
        optimizer.step()


print(train(model, 12, types.SimpleNamespace(zero_grad=model.zero_grad, step=step_both)))
