"""Prints which parameters of an out_proj with several layers are not zero."""

from small_host import D, FutureGraph, make
from torch import nn


class Deep(FutureGraph):
    def __init__(self):
        super().__init__()
        self.out_proj = nn.Sequential(nn.Linear(D, 5), nn.Linear(5, D), nn.Dropout())


print([bool(p.any()) for p in make(Deep).future_graph.out_proj.parameters()])
