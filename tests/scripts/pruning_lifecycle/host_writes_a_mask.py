"""Masks a row of the gate in the named way, and counts the zeros before and after pruning."""

import sys

from counting import gate_zeros
from devices import torch
from small_host import make, train


def in_place(gate):
    gate.edge_mask.data[0] = False


def by_assignment(gate):
    gate.edge_mask = (torch.arange(64) >= 8).view(8, 8).float()


model = make()
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
gate = model.future_graph.gate
train(model, 1, optimizer)
globals()[sys.argv[1]](gate)
train(model, 1, optimizer)
print(gate_zeros(model), gate.weight.grad[0].any().item())
train(model, 2, optimizer)
print(gate_zeros(model))
