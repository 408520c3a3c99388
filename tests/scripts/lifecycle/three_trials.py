"""Trains three equal models, each with an EMA, and prints a line of losses for each."""

import copy
import sys

from devices import torch
from small_host import loss_of, make, train
from torch import nn

BUILT = {"one_by_one": iter, "all_at_once": list}

for model in BUILT[sys.argv[1]](make() for _ in range(3)):
    torch.manual_seed(1)
    model.apply(lambda m: isinstance(m, nn.Linear) and nn.init.xavier_uniform_(m.weight))
    ema = copy.deepcopy(model).requires_grad_(False)
    with torch.no_grad():
        first = loss_of(model).item(), loss_of(ema).item()

    def update(step, ema=ema, model=model):
        for average, parameter in zip(ema.parameters(), model.parameters(), strict=True):
            average.data.lerp_(parameter.data, 0.1)

    print(first, train(model, 12, after=update), loss_of(ema).item())
