"""Takes four steps with an optimizer that calls its base class, and prints the scale."""

import torch
from measuring import scale
from small_host import make, train


class Wrapping(torch.optim.SGD):
    def step(self):
        super().step()


model = make()
torch.optim.SGD(model.parameters(), 0.1)  # makes torch hook the base class's step too
train(model, 4, Wrapping(model.parameters(), 0.1))
print(scale(model))
