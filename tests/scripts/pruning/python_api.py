"""Prunes by magnitude and by fraction from Python, trains, reloads and saves an output."""

import pytest
import torch
from pruning_host import Mixed
from small_host import batch, train
from torch import nn

from sra_patch import effective_sparsity, prune_by_fraction, prune_by_magnitude

model = Mixed()
assert effective_sparsity(nn.Linear(2, 2)) == 0
for bad in (
    lambda: prune_by_magnitude(model, 0.4),
    lambda: prune_by_fraction(model, 1),
    lambda: prune_by_magnitude(model, -1),
    lambda: prune_by_fraction(nn.ReLU(), 0),
):
    with pytest.raises(ValueError):
        bad()
assert effective_sparsity(model) == 0
count = prune_by_magnitude(model, 0.05) + prune_by_fraction(model, 0.25)
assert effective_sparsity(model) == count / 480
train(model, 5)
fresh = Mixed(seed=1)
fresh.load_state_dict(model.state_dict())
assert effective_sparsity(fresh) == count / 480
torch.save(fresh(batch()).detach(), "output.pt")
