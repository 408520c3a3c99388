"""Compares a compiled model with the hand edit, and counts the compiled graphs that ran."""

import os
import sys

import torch
from small_host import batch, close, make, train, twin_of

runs = []


def backend(graph, inputs):
    def run(*args):
        runs.append(1)
        return graph(*args)

    return run


model = make()
twin = twin_of(model, edges="SRA_EDGE_FIX" in os.environ, cap_rel=0.03, scale=1.0)
compiled = torch.compile(model, backend=backend, fullgraph=sys.argv[1] == "fullgraph")
compiled(batch())
runs.clear()
close(train(compiled, 4), train(twin, 4))
close(compiled(batch(scenes=5)), twin(batch(scenes=5)))
with torch.no_grad():
    close(compiled.eval()(batch()), twin(batch()))
print(len(runs))
