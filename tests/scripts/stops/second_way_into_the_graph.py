"""Trains, then samples through a method that adds the residual outside forward()."""

import torch
from small_host import FutureGraph, batch, make, train


class Graph(FutureGraph):
    def sample(self, x):
        return x + self.residual(x)


class Sampler:
    def run(self, model):
        return model.future_graph.sample(model.encoder(batch()))


model = make(Graph)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
train(model, 3, optimizer)
print(float(model.future_graph.residual(model.encoder(batch())).detach().norm()) > 0)
Sampler().run(model)
