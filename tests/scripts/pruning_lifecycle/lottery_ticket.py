"""Rewinds three times to the given step, and counts the zeros after each round."""

import copy
import sys

from counting import gate_zeros
from small_host import make, train

model = make()
train(model, int(sys.argv[1]))
early = copy.deepcopy(model.state_dict())
for _ in range(3):
    train(model, 4)
    print(gate_zeros(model))
    model.load_state_dict(early)
