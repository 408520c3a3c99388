"""Initialises and trains one model twice, and prints the losses of each fold."""

from devices import torch
from small_host import make, train
from torch import nn

model = make()
for _ in range(2):
    torch.manual_seed(0)
    model.apply(lambda each: isinstance(each, nn.Linear) and each.reset_parameters())
    print(train(model, 6))
