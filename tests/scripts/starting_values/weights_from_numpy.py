"""Fills out_proj from NumPy at the named time, and prints whether the values were kept."""

import copy
import sys

import numpy as np
import torch
from small_host import D, FutureGraph, batch, make

trained = np.random.default_rng(0).normal(size=(D, D)).astype("float32")


def fill(graph):
    graph.out_proj.weight.detach().numpy()[:] = trained
    return graph


def after_building():
    model = make()
    fill(model.future_graph)
    return model


def while_building():
    return make(lambda: fill(FutureGraph()))


def through_apply():
    return make().apply(lambda each: isinstance(each, FutureGraph) and fill(each))


model = globals()[sys.argv[1]]()
torch.optim.SGD(model.parameters(), 0.1)
copy.deepcopy(model)
print((model.state_dict()["future_graph.out_proj.weight"].numpy() == trained).all())
model(batch())
