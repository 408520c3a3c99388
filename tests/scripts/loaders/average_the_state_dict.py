"""Averages a whole state dict while it trains, and saves the model's and the average."""

import copy

import torch
from small_host import make, train

model = make()
shadow = copy.deepcopy(model.state_dict())


def average(step):
    for key, value in model.state_dict().items():
        shadow[key].lerp_(value, 0.01)


train(model, 12, after=average)
torch.save([model.state_dict(), shadow], "both.pt")
