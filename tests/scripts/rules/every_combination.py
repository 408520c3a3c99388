"""Compares each combination of toggles with the hand edit, and prints each fork's status."""

import itertools
import multiprocessing
import os

import torch._dynamo  # noqa: F401 (once, not in each fork)
from small_host import close, make, train, twin_of

import sra_patch

TOGGLES = {
    "SRA_EDGE_FIX": ("edges", 1),
    "SRA_RES_CAP_REL": ("cap_rel", 0.1),
    "SRA_RES_CAP": ("cap", 0.15),
    "SRA_GATE_SCALE": ("scale", 0.5),
    "SRA_SOFT_START": ("soft", 1),
}


def check(variables, edit):
    os.environ.update(variables)
    sra_patch.activate()
    sra_patch.activate()
    model = make()
    twin = twin_of(model, **edit)
    assert model.future_graph.out_proj.weight.any() != ("soft" in edit)
    close(train(model, 8), train(twin, 8))
    close(list(model.parameters()), list(twin.parameters()), 1e-2)
    assert model.future_graph.out_proj.weight.any()


combinations = [names for count in range(1, 6) for names in itertools.combinations(TOGGLES, count)]
for names in combinations:
    case = {name: str(TOGGLES[name][1]) for name in names}, dict(TOGGLES[name] for name in names)
    process = multiprocessing.get_context("fork").Process(target=check, args=case)
    process.start()
    process.join()
    print(process.exitcode, case if process.exitcode else "")
