"""Adds noise to gradients behind autograd's back, and counts the zeros after each step."""

import torch
from small_host import loss_of, make

model = make()
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
for step in range(9):
    loss_of(model).backward()
    model.head.weight.grad.data.add_(0.01 * (step % 3 == 0))
    optimizer.step()
    print(int((model.head.weight == 0).sum()))
