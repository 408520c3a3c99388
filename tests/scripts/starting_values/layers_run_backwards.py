"""Calls a graph whose out_proj runs its last layer first."""

from small_host import D, batch, make
from torch import nn


class Backwards(nn.ModuleList):
    def forward(self, x):
        return self[0](self[1](x))


model = make()
model.future_graph.out_proj = Backwards([nn.Linear(D, D), nn.Linear(D, D)])
model(batch())
