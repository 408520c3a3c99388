"""Prints the scale of a model and of its new average, after each step of a second fold."""

import copy

from measuring import scale
from small_host import make, train

model = make()
initial = copy.deepcopy(model.state_dict())
train(model, 30)
model.load_state_dict(initial)
averages = [copy.deepcopy(model), make()]


def update(step):
    for ema in averages:
        for average, parameter in zip(ema.parameters(), model.parameters(), strict=True):
            average.data.lerp_(parameter.data, 0.1)
    print(*(f"{float(scale(each)):.2f}" for each in (model, *averages)))


train(model, 3, after=update)
