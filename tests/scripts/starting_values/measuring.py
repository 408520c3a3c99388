"""The scale that a warm-up has reached, as the host sees it."""

import torch
from small_host import D


def scale(model):
    x, graph = torch.ones(1, 1, 4, D), model.future_graph
    with torch.no_grad():
        return round(((graph(x) - x).norm() / graph.residual(x).norm()).item(), 3)
