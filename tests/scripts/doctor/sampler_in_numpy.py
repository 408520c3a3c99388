"""A sampler that takes its steps in numpy, as one built on scipy's solvers does."""

import torch
from small_host import batch, make, train

model, state = make(), batch().numpy().ravel()
train(model, 3)
with torch.no_grad():
    for _ in range(4):
        velocity = model.eval()(torch.from_numpy(state).view(batch().shape))
        state = state + 0.1 * velocity.numpy().ravel()
