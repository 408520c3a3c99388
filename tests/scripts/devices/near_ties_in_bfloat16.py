"""Runs a neighbour search on a grid, where many distances tie, in bfloat16."""

from devices import torch
from hand_edit import nearest
from small_host import D, FutureGraph, make


class OnAGrid(FutureGraph):
    def connect(self, points):
        return nearest(points.reshape(-1, 2), 3)

    def forward(self, time, x, points):
        senders, receivers = self.connect(points)
        nodes = self.message(x).flatten(0, 2)
        inbox = torch.zeros_like(nodes).index_add(0, receivers, nodes[senders])
        return x + time * self.out_proj(inbox).view_as(x)


graph = make(OnAGrid).future_graph.bfloat16()
grid = torch.cartesian_prod(torch.arange(3.0), torch.arange(3.0)).expand(6, 2, 9, 2) / 3
graph(torch.tensor(0.5, device="cpu"), torch.randn(6, 2, 9, D).bfloat16(), grid)
