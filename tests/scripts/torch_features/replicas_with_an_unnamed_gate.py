"""Checks that a gate which is not called gate starts at 0.1 in a first call on replicas."""

import torch
from replicas import in_parallel
from small_host import D, FutureGraph, batch, close, make


class Unnamed(FutureGraph):
    def __init__(self):
        super().__init__()
        self.mix = self._modules.pop("gate")

    def opening(self, x):
        return self.mix(x).sigmoid()


model = make(Unnamed)
first = in_parallel(model, batch())
close(model.future_graph.opening(torch.randn(D)), torch.full((D,), 0.1))
close(first, model(batch()))
