"""Prunes on a ramp with RigL from Python and prints the losses, then prunes by a pattern."""

import contextlib

import torch
from small_host import train
from sparse_rules import EveryKind
from torch import nn

import sra_patch

model = EveryKind()
optimizer, losses, target = torch.optim.AdamW(model.parameters(), 1e-2), [], {"target": "!encoder"}
for step in range(1, 13):
    keeping = sra_patch.dense_gradients(model, **target)
    with keeping if step in (4, 7, 9) else contextlib.nullcontext():
        losses += train(model, 1, optimizer, start=step - 1)
    if step in (2, 4, 6):
        sra_patch.prune_to_sparsity(model, 0.7, progress=step / 6, **target)
    if step in (4, 7, 9):
        sra_patch.regrow(model, "rigl", 0.3, **target)
print(losses)
print(sra_patch.prune_by_pattern(nn.Linear(8, 2), "1:4"))
