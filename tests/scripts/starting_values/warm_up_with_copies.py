"""Prints the scale at each of four steps, then that of two copies, and saves one."""

import copy

import torch
from measuring import scale
from small_host import make, train

model = make()
ema, by_hand = copy.deepcopy(model), make()
print(scale(model))


def update(step):
    print(scale(model))
    for average, parameter in zip(by_hand.parameters(), model.parameters(), strict=True):
        average.data.lerp_(parameter.data, 0.5)


train(model, 4, after=update)
print(scale(ema), scale(by_hand))
torch.save(ema.state_dict(), "ema.pt")
