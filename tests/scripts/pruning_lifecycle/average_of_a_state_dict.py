"""Averages a whole state dict in the named way, loads it, and counts the zeros."""

import sys

from counting import gate_zeros
from devices import torch
from small_host import make, train


def mul_and_add(shadow, key, value):
    shadow[key].mul_(0.9).add_(value, alpha=0.1)


def lerp(shadow, key, value):
    shadow[key].lerp_(value, 0.1)


def new_tensor(shadow, key, value):
    shadow[key] = 0.9 * shadow[key] + 0.1 * value


def foreach_lerp(shadow, key, value):
    torch._foreach_lerp_([shadow[key]], [value], 0.1)


update = globals()[sys.argv[1]]
model = make()
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
shadow = {key: value.clone() for key, value in model.state_dict().items()}
for _ in range(6):
    train(model, 1, optimizer)
    for key, value in model.state_dict().items():
        update(shadow, key, value)
    torch.save(shadow, "shadow.pt")
    shadow = torch.load("shadow.pt")
for net in (make(), model):
    net.load_state_dict(shadow)
    print(gate_zeros(net))
