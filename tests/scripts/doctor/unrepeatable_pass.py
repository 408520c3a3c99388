"""Samples with a graph whose result depends on how often it has been called."""

import torch
from small_host import FutureGraph, batch, make


class Counting(FutureGraph):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x + self.calls * self.residual(x)


model, state = make(Counting), batch()
with torch.no_grad():
    for _ in range(3):
        state = model(state)
