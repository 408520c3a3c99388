"""Compiles the named part of the model, and compares its training with the hand edit's."""

import sys

import torch
from small_host import close, make, train, twin_of


def whole_model(model):
    # Probing the CPU and precompiling headers would take longer than compiling this model.
    if torch.__version__ >= "2.13":
        from torch._inductor import config

        config.cpp.vec_isa_ok, config.cpp_cache_precompile_headers = False, False
    return torch.compile(model)


def graph_alone(model):
    model.future_graph = torch.compile(model.future_graph, backend="aot_eager")
    return model


def forward_alone(model):
    model.forward = torch.compile(model.forward, backend="aot_eager")
    return model


model = make()
twin = twin_of(model, edges=True, cap_rel=0.03)
model = globals()[sys.argv[1]](model)
close(train(model, 3), train(twin, 3))
