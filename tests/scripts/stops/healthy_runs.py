"""Trains in the named way, which for a while looks like a dead graph."""

import sys

import torch
from small_host import D, batch, make, train
from torch import nn


def lone_agents(model, optimizer):
    model.future_graph.out_proj = nn.Linear(D, D, bias=False)
    for step in range(30):
        model(batch(step)[:, :, : 1 if 8 < step < 25 else 4]).sum().backward()
        optimizer.step()


def masked_nan_padding(model, _):
    optimizer = torch.optim.SGD(model.head.parameters(), 0.01)
    for step in range(20):
        positions = batch(step).index_fill(0, torch.tensor(2), torch.nan)
        model.head(model.future_graph(model.encoder(positions))[:2]).sum().backward()
        optimizer.step()


def another_optimizers_phase(model, optimizer):
    critic = nn.Linear(2, 1)
    other = torch.optim.SGD(critic.parameters(), 0.01)
    for step in range(20):
        critic(model(batch(step)).detach() if step > 9 else batch()).sum().backward()
        other.step()
    train(model, 3, optimizer)


model = make()
optimizer = torch.optim.SGD(model.parameters(), 0.001)
globals()[sys.argv[1]](model, optimizer)
print("finished")
