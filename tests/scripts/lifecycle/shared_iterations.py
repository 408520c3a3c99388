"""Runs five iterations with the named optimizers, and prints the warm-up's percentage."""

import sys

from devices import torch
from small_host import loss_of, make, ratio, twin_of

model = make()
everything = list(model.parameters())
groups = {
    "one_for_each_shape": [[p for p in everything if p.ndim == n] for n in (1, 2)],
    "two_for_everything": [everything, everything],
    "only_the_head": [model.head.parameters()],
}
optimizers = [torch.optim.SGD(group, 0) for group in groups[sys.argv[1]]]
for _ in range(5):
    model.zero_grad()
    loss_of(model).backward()
    for optimizer in optimizers:
        optimizer.step()
print(round(100 * ratio(model.future_graph) / ratio(twin_of(model).twin_graph)))
