"""Samples with a graph that is handed its edges, by a builder that mixes scenes."""

import torch
from hand_edit import nearest
from small_host import FutureGraph, batch, make


class Given(FutureGraph):
    def forward(self, x, edge_index):
        nodes = x.flatten(0, 2)
        inbox = torch.zeros_like(nodes).index_add(0, edge_index[1], nodes[edge_index[0]])
        return x + self.out_proj(inbox).view_as(x)


def build_edges(points):
    return nearest(points.reshape(-1, 2), 2)


model, state = make(Given), batch()
with torch.no_grad():
    for _ in range(3):
        state = model.head(model.future_graph(model.encoder(state), build_edges(state)))
