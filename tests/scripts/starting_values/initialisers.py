"""Runs the named initialiser before and after a graph gets its name, and prints the ratios."""

import sys

from small_host import FutureGraph, make, ratio
from torch import nn

INITIALISERS = {
    "normal": lambda w: w.data.normal_(0, 0.02),
    "orthogonal": lambda w: nn.init.orthogonal_(w),
    "truncated_normal": lambda w: w.data.uniform_(-0.9, 0.9).erfinv_().mul_(0.02).clamp_(-2, 2),
    "scaled": lambda w: w.data.mul_(0.01),
    "constant": lambda w: w.data.fill_(1),
}


def initialised(graph):
    INITIALISERS[sys.argv[1]](graph.out_proj.weight)
    return graph


early, late = make(lambda: initialised(FutureGraph())), make()
initialised(late.future_graph)
print(ratio(early.future_graph), ratio(late.future_graph))
