"""Trains a compiled model with a neighbour search, and counts its compilations."""

import torch
from hand_edit import nearest
from small_host import D, FutureGraph, close, make, train


class Neighbours(FutureGraph):
    def find(self, points):
        return nearest(points.reshape(-1, D), 2)

    def forward(self, x):
        senders, receivers = self.find(x.detach())
        nodes = x.flatten(0, 2)
        res = self.out_proj(torch.zeros_like(nodes).index_add(0, receivers, nodes[senders]))
        return torch.tanh(x + res.view_as(x))


eager, model = make(Neighbours), make(Neighbours)
compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
close(train(compiled, 12), train(eager, 12))
print(torch._dynamo.utils.counters["stats"]["unique_graphs"])
