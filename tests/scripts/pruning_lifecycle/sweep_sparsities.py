"""Prunes one checkpoint to a high and then a low sparsity, and counts the zeros."""

import copy

from counting import gate_zeros
from small_host import make, train

import sra_patch

model = make()
sra_patch.prune_by_fraction(model, 0)
train(model, 2)
state = copy.deepcopy(model.state_dict())
for sparsity in (0.75, 0.25):
    model.load_state_dict(state)
    sra_patch.prune_to_sparsity(model, sparsity)
    train(model, 2)
    print(gate_zeros(model))
