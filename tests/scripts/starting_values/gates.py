"""Graphs with each kind of gate, by name."""

import torch
from small_host import D, FutureGraph
from torch import nn


class Unnamed(FutureGraph):
    def __init__(self):
        super().__init__()
        del self.gate
        self.aggregate = nn.Linear(D, D)
        self.alpha = nn.Parameter(torch.ones(1))

    def opening(self, x):
        return self.alpha.sigmoid()


class Deep(Unnamed):
    def __init__(self):
        super().__init__()
        self.mix = nn.Sequential(nn.Linear(D, D), nn.ReLU(), nn.Linear(D, 1), nn.Sigmoid())

    def opening(self, x):
        return self.mix(x)


class Tanh(FutureGraph):
    def opening(self, x):
        return self.gate(x).tanh()


class Gateless(Unnamed):
    def opening(self, x):
        return 1


GRAPHS = {graph.__name__: graph for graph in (FutureGraph, Unnamed, Deep, Tanh, Gateless)}
