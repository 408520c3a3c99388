"""Trains the named set-up for the given number of steps, and prints each step."""

import sys

import torch
from small_host import FutureGraph, make, train


class FaultyCap(FutureGraph):
    """Its cap passes no gradient to a residual of zero."""

    def forward(self, x):
        res = self.residual(x)
        size = res.norm(dim=-1, keepdim=True)
        return x + res * size.clamp(max=0.5) / (size + 1e-6)


def healthy():
    return make(), None


def faulty_cap():
    return make(FaultyCap), None


def compiled_faulty_cap():
    return torch.compile(make(FaultyCap), backend="eager"), None


def only_the_head_optimized():
    model = make()
    return model, torch.optim.SGD(model.head.parameters(), 0.1)


def frozen():
    model = make()
    model.future_graph.requires_grad_(False)
    return model, None


def frozen_in_eval_mode():
    model = make()
    model.future_graph.requires_grad_(False).eval()
    return model, None


def nan_input():
    model = make()
    model.encoder.bias.data.fill_(torch.nan)
    return model, None


model, optimizer = globals()[sys.argv[1]]()
train(model, int(sys.argv[2]), optimizer, after=print)
