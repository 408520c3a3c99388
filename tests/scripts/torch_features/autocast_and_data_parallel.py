"""Compares the model with the hand edit under autocast, and inside DataParallel."""

import torch
from small_host import batch, close, loss_of, make, twin_of
from torch import nn

model = make()
twin = twin_of(model, edges=True, cap_rel=0.03)
with torch.autocast("cpu", torch.bfloat16):
    losses = loss_of(model), loss_of(twin)
sum(losses).backward()
close(*losses, 1e-2)
close(*([p.grad for p in m.parameters()] for m in (model, twin)), 5e-2)
close(nn.DataParallel(model)(batch()).cpu(), twin(batch()))
