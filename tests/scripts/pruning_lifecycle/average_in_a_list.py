"""Keeps an average in a list, puts it in the model in the named way, and counts the zeros."""

import sys

from counting import gate_zeros
from small_host import batch, make, train


def copy_data(parameter, new):
    parameter.data.copy_(new)


def assign_data(parameter, new):
    parameter.data = new.clone()


put = globals()[sys.argv[1]]
model = make()
shadow = [p.detach().clone() for p in model.parameters()]
pairs = list(zip(shadow, model.parameters(), strict=True))
train(model, 5, after=lambda _: [s.lerp_(p.data, 0.1) for s, p in pairs])
for p, new in zip(model.parameters(), shadow, strict=True):
    put(p, new)
model(batch())
print(gate_zeros(model))
