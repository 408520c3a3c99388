"""Checks that a soft start zeroes initialised weights, but not averaged or loaded ones."""

import copy

import torch
from ema_pytorch import EMA
from small_host import batch, make, ratio, train
from torch import nn


def initialise(module):
    if isinstance(module, nn.Linear):
        nn.init.normal_(module.weight)
        nn.init.ones_(module.bias)


def weight(model):
    return model.future_graph.out_proj.weight


model = make().apply(initialise)
assert not weight(model).any()
for module in model.modules():
    initialise(module)
ema = EMA(model, update_every=1, update_after_step=0)
by_hand = make(seed=1)


def update(step):
    ema.update()
    weight(by_hand).data.lerp_(weight(model).data, 0.5)


assert ratio(model.future_graph) == 0
train(model, 3, after=update)
late = make(seed=2)
weight(late).data.copy_(weight(model) * 2)
for follower in (ema.ema_model, by_hand, late, copy.deepcopy(model)):
    assert ratio(follower.future_graph) > 0

state = torch.load("plain.pt")
loaded, copied, second_fold = make(), make(), make().apply(initialise)
loaded.load_state_dict(state)
for name, parameter in copied.named_parameters():
    parameter.data = state[name].clone()
for other in (loaded, copied, second_fold):
    other(batch())
assert weight(loaded).equal(state["future_graph.out_proj.weight"])
assert weight(copied).equal(weight(loaded))
assert not weight(second_fold).any()
